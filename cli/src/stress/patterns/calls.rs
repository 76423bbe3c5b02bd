//! Calls. One thread of each worker makes them, several at once, and one answers those of others.
//!
//! A request's header says what the server is to do, and the contents of request and reply follow
//! from it. So a reply that is damaged, or belongs to another call, shows.

use std::io;
use std::thread;
use std::time::Duration;

use fastbox::rpc::{Client, Pending, Request, Server};
use fastbox::{ErrorKind, Message, Result};
use fastrand::Rng;

use crate::stress::bug::Bug;
use crate::stress::catalog::{Path, Thread};
use crate::stress::contents::Contents;
use crate::stress::draft::Draft;
use crate::stress::driver::Driver;
use crate::stress::failure::{Kind, expect_departure, fail};
use crate::stress::flow::{decode, encode};
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker, poll_until};

const NAME: &str = "calls";

/// What a caller asks for.
#[derive(Clone, Copy)]
struct Order {
    salt: u64,
    /// The length of each part of the reply.
    len: u64,
    /// With none, the server is to drop the request.
    parts: u64,
}

impl Order {
    fn pick(rng: &mut Rng) -> Self {
        let longest = [50, 50, 5000, 200_000][rng.usize(..4)];
        Self {
            salt: rng.u64(..),
            len: rng.u64(8..longest),
            parts: [0, 1, 1, 1, 1, 5][rng.usize(..6)],
        }
    }

    /// Number 0 is the request, and the parts of the reply follow.
    fn draft(self, number: u64) -> Draft {
        Draft::new(Contents { salt: self.salt, number }, self.len as usize)
    }

    fn check(self, number: u64, message: &Message) {
        let contents = Contents { salt: self.salt, number };
        if message.len() as u64 != self.len || !contents.matches(message) {
            let what = if number == 0 { "the request" } else { "the reply" };
            fail(Kind::Torn, format_args!("{what} of a call is damaged, or that of another"));
        }
    }
}

pub struct Calls {
    worker: &'static Worker,
    rng: Rng,
    /// It stays for many exchanges, so that it sees its server restarted.
    client: Option<Client>,
    /// The server, until it moves to its own thread.
    server: Option<Server>,
}

impl Calls {
    pub fn bind(worker: &'static Worker, rng: &mut Rng) -> Result<Self> {
        let server = Server::bind_with(&worker.socket_name(NAME, worker.index()), worker.config())?;
        Ok(Self { worker, rng: rng.fork(), client: None, server: Some(server) })
    }

    fn make_calls(&mut self) -> Result<()> {
        let Self { worker, rng, client, .. } = self;
        let client = match client.take().filter(|_| rng.u8(..20) > 0) {
            Some(kept) => client.insert(kept),
            None => {
                let name = worker.socket_name(NAME, worker.pick_partner(rng));
                worker.counters().connections.add(1);
                client.insert(Client::connect_with(&name, worker.config())?)
            }
        };
        let mut calls = Vec::new();
        for _ in 0..rng.usize(1..30) {
            let order = Order::pick(rng);
            let header = encode(&[order.salt, order.len, order.parts]);
            let payload = (&header, &order.draft(0).in_pool(worker.pool())?);
            let timeout = if rng.bool() { Duration::MAX } else { Duration::from_secs(3600) };
            calls.push((order, client.start_timeout(payload, timeout)?));
        }
        // Some calls are cancelled, and the others are read in any order.
        calls.retain(|_| rng.u8(..10) > 0);
        rng.shuffle(&mut calls);
        worker.count(Path::Calls, calls.len() as u64);
        calls.into_iter().try_for_each(|(order, pending)| check_reply(order, pending))
    }
}

fn check_reply(order: Order, pending: Pending) -> Result<()> {
    let mut count = 0;
    for part in pending {
        count += 1;
        match part {
            Err(error) if error.kind() == ErrorKind::NoReply && order.parts == 0 => return Ok(()),
            part => order.check(count, &part?),
        }
    }
    if count != order.parts {
        fail(Kind::Lost, format_args!("a reply had {count} of its {} parts", order.parts));
    }
    Ok(())
}

impl Driver for Calls {
    fn spawn_threads(&mut self) -> io::Result<()> {
        let (worker, mut server) = (self.worker, self.server.take().expect("it is spawned once"));
        thread::Builder::new().spawn(move || serve_for_ever(worker, &mut server)).map(drop)
    }

    fn exchange(&mut self, _: Step) {
        self.worker.activity(Thread::Client).set(&"calling");
        if let Err(error) = self.make_calls() {
            expect_departure("calling", &error);
        }
        // This leaves the cores to the other patterns, and a partner time to restart.
        thread::sleep(POLL_INTERVAL);
    }

    fn disconnect(&mut self) {
        self.client = None;
    }

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Client).set(&"idle");
        poll_until(|| self.worker.shared().step() != step);
    }
}

/// Takes a few requests at a time, and answers the last first.
fn serve_for_ever(worker: &Worker, server: &mut Server) {
    loop {
        worker.activity(Thread::Server).set(&"idle");
        let first = server.recv().unwrap_or_else(|error| fail(Kind::Error, error));
        worker.activity(Thread::Server).set(&"replying");
        let more = std::iter::from_fn(|| server.try_recv().ok()).take(3);
        let (mut orders, requests): (Vec<_>, Vec<_>) =
            [first].into_iter().chain(more).map(read).unzip();
        if worker.bug() == Some(Bug::WrongReply) && orders.iter().all(|order| order.parts == 1) {
            orders.rotate_left(1);
        }
        for (order, request) in orders.into_iter().zip(requests).rev() {
            if let Err(error) = answer(worker, order, request) {
                expect_departure("replying", &error);
            }
        }
    }
}

fn read(request: Request) -> (Order, Request) {
    let [salt, len, parts] = decode(request.header());
    let order = Order { salt, len, parts };
    order.check(0, &request);
    (order, request)
}

fn answer(worker: &Worker, order: Order, request: Request) -> Result<()> {
    let (_, mut responder) = request.into_parts();
    for number in 1..order.parts {
        responder.send_part(&order.draft(number).in_vec().1)?;
    }
    match (order.parts, order.salt % 2) {
        (0, _) => Ok(()),
        (last, 0) => responder.reply(&order.draft(last).in_vec().1),
        (last, _) => responder.reply(&order.draft(last).in_pool(worker.pool())?),
    }
}
