//! Exchanges over links. One thread of each worker connects to others, and one accepts.
//!
//! The two sides of a link take turns. Each sends a burst of messages and then a mark, which passes
//! the turn to the other side, until one of them closes the link or is killed.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use fastbox::{ErrorKind, Link, Listener, Payload, Receiver, Result, Sender};
use fastrand::Rng;

use crate::stress::bug::Bug;
use crate::stress::burst::Burst;
use crate::stress::catalog::{Path, Thread};
use crate::stress::draft::{Draft, Sent, scratch};
use crate::stress::driver::Driver;
use crate::stress::failure::expect_departure;
use crate::stress::flow::{HELLO, Inflow, MARK, Outflow, encode};
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker, await_readable, poll_until};

/// The pattern's part of a socket's name.
const NAME: &str = "link";
/// The activity of a thread that has no link.
const IDLE: &str = "idle";
/// A timeout so short that it often expires in the middle of a message.
const SHORT_TIMEOUT: Duration = Duration::from_micros(300);

pub struct Links {
    worker: &'static Worker,
    caller: Side,
    /// The accepting side, until it moves to its own thread.
    acceptor: Option<(Side, Listener)>,
}

impl Links {
    pub fn bind(worker: &'static Worker, rng: &mut Rng) -> Result<Self> {
        let [caller, acceptor] = [Thread::Caller, Thread::Acceptor].map(|thread| Side {
            worker,
            thread,
            rng: rng.fork(),
            scratch: scratch(),
        });
        let name = worker.socket_name(NAME, worker.index());
        let listener = Listener::bind_with(&name, worker.config())?;
        Ok(Self { worker, caller, acceptor: Some((acceptor, listener)) })
    }
}

impl Driver for Links {
    fn spawn_threads(&mut self) -> io::Result<()> {
        let (mut side, listener) = self.acceptor.take().expect("the threads are spawned once");
        thread::Builder::new().spawn(move || side.accept_for_ever(&listener)).map(drop)
    }

    fn exchange(&mut self, _: Step) {
        let worker = self.worker;
        worker.activity(Thread::Caller).set(&"connecting");
        let name = worker.socket_name(NAME, worker.pick_partner(&mut self.caller.rng));
        match Link::connect_with(&name, worker.config()) {
            Ok(link) => {
                worker.counters().connections.add(1);
                self.caller.take_turns(link);
            }
            Err(error) => {
                expect_departure("connecting a link", &error);
                // The partner is being restarted, and needs time to bind its name.
                thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Each link ends with its exchange, so this only waits for the acceptor to drop its last one.
    fn disconnect(&mut self) {
        poll_until(|| self.worker.activity(Thread::Acceptor).get() == IDLE);
    }

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Caller).set(&IDLE);
        poll_until(|| self.worker.shared().step() != step);
    }
}

/// How a send or a receive waits.
#[derive(Clone, Copy)]
enum WaitMode {
    Blocking,
    /// The call has a short timeout, and is repeated.
    Timed,
    /// The call does not block, and the thread sleeps in `poll`.
    Polling,
}

impl WaitMode {
    fn pick(rng: &mut Rng) -> Self {
        [Self::Timed, Self::Polling].get(rng.usize(..5)).copied().unwrap_or(Self::Blocking)
    }

    fn timeout(self) -> Duration {
        match self {
            Self::Blocking => Duration::MAX,
            Self::Timed => SHORT_TIMEOUT,
            Self::Polling => Duration::ZERO,
        }
    }
}

/// The state of one of the two threads.
struct Side {
    worker: &'static Worker,
    thread: Thread,
    rng: Rng,
    scratch: Vec<u8>,
}

impl Side {
    fn accept_for_ever(&mut self, listener: &Listener) {
        loop {
            self.worker.activity(self.thread).set(&IDLE);
            match listener.accept() {
                Ok(link) => self.take_turns(link),
                Err(error) => expect_departure("accepting a link", &error),
            }
        }
    }

    fn take_turns(&mut self, link: Link) {
        let (worker, (mut sender, mut receiver)) = (self.worker, link.split());
        let activity = worker.activity(self.thread);
        let (outflow, hello) = Outflow::open(worker, self.rng.u64(..));
        let mut inflow = Inflow::new(worker, "a link");
        // After a failed send this side goes on receiving, to check the rest of the peer's messages.
        let succeeded =
            |sent: Result<()>| sent.inspect_err(|error| expect_departure("sending", error)).is_ok();
        let mut can_send = succeeded(sender.send((HELLO, &hello)));
        let mut has_the_turn = self.thread == Thread::Caller;
        loop {
            if can_send && has_the_turn {
                activity.set(&"sending");
                can_send = succeeded(self.send_burst(&mut sender, outflow));
                if can_send && (self.rng.u8(..12) == 0 || !worker.is_in_fault_phase()) {
                    if worker.bug() == Some(Bug::LostLast) {
                        outflow.confirm(outflow.begin().number + 1);
                    }
                    break;
                }
                if can_send && worker.bug() != Some(Bug::Hang) {
                    can_send = succeeded(sender.send((MARK, &encode(&[outflow.count()]))));
                }
            }
            activity.set(&"receiving");
            if let Err(end) = self.receive_up_to_mark(&mut receiver, &mut inflow) {
                inflow.check_end(&end);
                break;
            }
            has_the_turn = true;
        }
        outflow.close();
        worker.bug().inspect(|bug| bug.leak());
        // The inflow goes last, to check that a lent message stays valid after its link is gone.
        drop((sender, receiver, inflow));
    }

    fn send_burst(&mut self, sender: &mut Sender, outflow: Outflow) -> Result<()> {
        let Self { worker, rng, scratch, .. } = self;
        let burst = Burst::pick(rng, sender.limits());
        let (mode, form) = (WaitMode::pick(rng), rng.u8(..8));
        let rendezvous_before = sender.stats().single_copies_sent();
        let transmit = |draft: Draft| {
            match form {
                _ if burst.path() == Path::Loans => {
                    send(sender, mode, (draft.tag(), &draft.in_pool(worker.pool())?))
                }
                0 => {
                    let mut reservation = sender.reserve(draft.len())?;
                    reservation.set_tag(draft.tag());
                    draft.write(&mut reservation);
                    reservation.commit()
                }
                1 => {
                    let (tag, bytes) = draft.in_scratch(scratch);
                    let (front, back) = bytes.split_at(bytes.len() / 3);
                    send(sender, mode, (tag, &[IoSlice::new(front), IoSlice::new(back)]))
                }
                _ => send(sender, mode, draft.in_scratch(scratch)),
            }
            .map(|()| Sent::Completed)
        };
        let sent = burst.send(worker, rng, outflow, transmit);
        worker.count(Path::Rendezvous, sender.stats().single_copies_sent() - rendezvous_before);
        sent
    }

    fn receive_up_to_mark(&mut self, receiver: &mut Receiver, inflow: &mut Inflow) -> Result<()> {
        let (form, timeout) = (self.rng.u8(..3), WaitMode::pick(&mut self.rng).timeout());
        loop {
            let is_mark = match form {
                0 => receiver
                    .recv_timeout(timeout)
                    .map(|message| inflow.check_owned(message).is_some()),
                1 => receiver
                    .recv_with_timeout(timeout, |message| inflow.check(message.tag(), &message)),
                _ => receiver.peek_timeout(timeout).and_then(|next| {
                    let len = receiver.recv_into_timeout(&mut self.scratch, timeout)?;
                    Ok(inflow.check(next.tag(), &self.scratch[..len]))
                }),
            };
            match is_mark {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if receiver.arm() {
                        await_readable(receiver.as_fd());
                    }
                }
                Err(end) => return Err(end),
            }
        }
    }
}

#[inline]
fn send(sender: &mut Sender, mode: WaitMode, payload: impl Payload) -> Result<()> {
    if let WaitMode::Blocking = mode {
        return sender.send(payload);
    }
    loop {
        match sender.send_timeout(payload, mode.timeout()) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if sender.arm() {
                    await_readable(sender.as_fd());
                }
            }
            sent => return sent,
        }
    }
}
