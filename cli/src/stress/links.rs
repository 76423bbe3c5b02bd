//! Conversations over links. The two sides take turns: a burst, then a mark.

use std::io::IoSlice;
use std::os::fd::AsFd;
use std::time::Duration;

use fastbox::{ErrorKind, Link, Listener, Payload, Receiver, Result, Sender};
use fastrand::Rng;

use super::burst::{Burst, Draft, Path};
use super::failure::expect_departure;
use super::flow::{HELLO, Inflow, MARK, Outflow, encode};
use super::plant::Plant;
use super::worker::{ACCEPTOR, CALLER, Worker, await_readable};

pub const IDLE: &str = "idle";
/// So short that it often passes in the middle of a message.
const IMPATIENCE: Duration = Duration::from_micros(300);

pub fn call(worker: &'static Worker, rng: &mut Rng, scratch: &mut [u8]) {
    worker.slot.activities[CALLER].set(&"connecting");
    match Link::connect_with(&worker.listener_name(worker.pick_mate(rng)), &worker.config) {
        Ok(link) => {
            worker.slot.connections.add(1);
            converse(worker, CALLER, link, rng, scratch);
        }
        Err(error) => {
            expect_departure("connecting a link", &error);
            worker.pause();
        }
    }
}

pub fn accept(
    worker: &'static Worker,
    listener: &Listener,
    (mut rng, mut scratch): (Rng, Vec<u8>),
) {
    loop {
        worker.slot.activities[ACCEPTOR].set(&IDLE);
        match listener.accept() {
            Ok(link) => converse(worker, ACCEPTOR, link, &mut rng, &mut scratch),
            Err(error) => expect_departure("accepting a link", &error),
        }
    }
}

fn converse(worker: &'static Worker, role: usize, link: Link, rng: &mut Rng, scratch: &mut [u8]) {
    let ((mut sender, mut receiver), activity) = (link.split(), &worker.slot.activities[role]);
    let ((outflow, hello), mut inflow) =
        (Outflow::open(worker, rng.u64(..)), Inflow::new(worker, "a link"));
    // After a failed send, all that is left is to receive up to the end.
    let note =
        |sent: Result<()>| sent.inspect_err(|error| expect_departure("sending", error)).is_ok();
    let mut can_send = note(sender.send((HELLO, &hello)));
    let mut has_the_turn = role == CALLER;
    loop {
        if can_send && has_the_turn {
            activity.set(&"sending");
            can_send = note(send_burst(worker, &mut sender, outflow, rng, scratch));
            if can_send && (rng.u8(..12) == 0 || !worker.is_in_storm()) {
                if worker.plant == Some(Plant::LostLast) {
                    outflow.confirm(outflow.begin().number + 1);
                }
                break;
            }
            if can_send && worker.plant != Some(Plant::Hang) {
                can_send = note(sender.send((MARK, &encode(&[outflow.count()]))));
            }
        }
        activity.set(&"receiving");
        if let Err(end) = receive_up_to_mark(&mut receiver, &mut inflow, rng, scratch) {
            inflow.end(&end);
            break;
        }
        has_the_turn = true;
    }
    outflow.close();
    worker.plant.inspect(|plant| plant.leak());
    // A loan is held past its link.
    drop((sender, receiver, inflow));
}

#[derive(Clone, Copy)]
enum Manner {
    Blocking,
    Impatient,
    Polling,
}

impl Manner {
    fn pick(rng: &mut Rng) -> Self {
        [Self::Impatient, Self::Polling].get(rng.usize(..5)).copied().unwrap_or(Self::Blocking)
    }
}

#[inline]
fn send(sender: &mut Sender, manner: Manner, payload: impl Payload) -> Result<()> {
    let timeout = match manner {
        Manner::Blocking => return sender.send(payload),
        Manner::Impatient => IMPATIENCE,
        Manner::Polling => Duration::ZERO,
    };
    loop {
        match sender.send_timeout(payload, timeout) {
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

fn send_burst(
    worker: &Worker,
    sender: &mut Sender,
    outflow: Outflow,
    rng: &mut Rng,
    scratch: &mut [u8],
) -> Result<()> {
    let (burst, manner, form) = (Burst::pick(rng, sender.limits()), Manner::pick(rng), rng.u8(..8));
    let pulled = sender.stats().single_copies_sent();
    let transmit = |draft: Draft| {
        match form {
            _ if burst.path == Path::Loans => {
                send(sender, manner, (draft.pattern.tag(), &draft.lent(worker)?))
            }
            0 => {
                let mut room = sender.reserve(draft.len)?;
                room.set_tag(draft.pattern.tag());
                draft.write(&mut room);
                room.commit()
            }
            1 => {
                let (tag, bytes) = draft.staged(scratch);
                let (front, back) = bytes.split_at(bytes.len() / 3);
                send(sender, manner, (tag, &[IoSlice::new(front), IoSlice::new(back)]))
            }
            _ => send(sender, manner, draft.staged(scratch)),
        }
        .map(|()| true)
    };
    let sent = burst.send(worker, rng, outflow, transmit);
    worker.count(Path::Rendezvous, sender.stats().single_copies_sent() - pulled);
    sent
}

fn receive_up_to_mark(
    receiver: &mut Receiver,
    inflow: &mut Inflow,
    rng: &mut Rng,
    scratch: &mut [u8],
) -> Result<()> {
    let form = rng.u8(..3);
    let timeout = match Manner::pick(rng) {
        Manner::Blocking => Duration::MAX,
        Manner::Impatient => IMPATIENCE,
        Manner::Polling => Duration::ZERO,
    };
    loop {
        let is_mark = match form {
            0 => {
                receiver.recv_timeout(timeout).map(|message| inflow.check_owned(message).is_some())
            }
            1 => {
                receiver.recv_with_timeout(timeout, |message| inflow.check(message.tag(), &message))
            }
            _ => receiver.peek_timeout(timeout).and_then(|next| {
                let len = receiver.recv_into_timeout(scratch, timeout)?;
                Ok(inflow.check(next.tag(), &scratch[..len]))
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
