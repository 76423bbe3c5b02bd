//! Publishing and subscribing. Each worker has a topic, to which one of its threads subscribes twice:
//! once to check that nothing is lost, and once as a viewer that is often lapped.
//!
//! Its other thread opens a publisher on another worker's topic, sends a few bursts, and leaves.

use std::collections::HashMap;
use std::time::Duration;
use std::{io, thread};

use fastbox::topic::{Delivery, Event, Publisher, PublisherId, Subscriber};
use fastbox::{ErrorKind, Result};
use fastrand::Rng;

use crate::stress::burst::Burst;
use crate::stress::catalog::Thread;
use crate::stress::contents::Contents;
use crate::stress::draft::{Draft, Sent, scratch};
use crate::stress::driver::Driver;
use crate::stress::failure::{Kind, fail};
use crate::stress::flow::{HELLO, Inflow, Outflow, decode};
use crate::stress::shared::{Phase, Step};
use crate::stress::worker::{Worker, poll_until};

/// The pattern's part of a topic's name.
const NAME: &str = "topic";
/// The activity of a thread that is no member of a topic.
const IDLE: &str = "idle";
/// How long the subscriber sleeps before it looks whether its phase is over.
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(20);
/// The viewer catches up once in about so many messages.
const MESSAGES_PER_VIEW: u32 = 2000;

pub struct Topics {
    worker: &'static Worker,
    rng: Rng,
    scratch: Vec<u8>,
}

impl Topics {
    pub fn new(worker: &'static Worker, rng: &mut Rng) -> Self {
        Self { worker, rng: rng.fork(), scratch: scratch() }
    }

    fn publish(&mut self) -> Result<()> {
        let Self { worker, rng, scratch } = self;
        let config = match rng.bool() {
            true => worker.config().clone().fifo_size(64 << 10).max_lent_bytes(256 << 10),
            false => worker.config().clone().history(rng.usize(..3)),
        };
        let name = worker.socket_name(NAME, worker.pick_partner(rng));
        let mut publisher = Publisher::open_with(&name, &config)?;
        worker.counters().connections.add(1);
        let (outflow, hello) = Outflow::open(worker, rng.u64(..));
        publisher.send((HELLO, &hello))?;
        for _ in 0..rng.u8(1..6) {
            let (burst, form) = (Burst::pick_for_topic(rng), rng.u8(..4));
            let transmit = |draft: Draft| {
                match form {
                    0 if burst.count() < 1000 => {
                        publisher.send((draft.tag(), &draft.in_pool(worker.pool())?))
                    }
                    1 => {
                        let mut reservation = publisher.reserve(draft.len())?;
                        reservation.set_tag(draft.tag());
                        draft.write(&mut reservation);
                        reservation.commit()
                    }
                    _ => publisher.send(draft.in_scratch(scratch)),
                }
                .map(|()| Sent::Completed)
            };
            burst.send(worker, rng, outflow, transmit)?;
        }
        outflow.close();
        Ok(())
    }
}

impl Driver for Topics {
    fn spawn_threads(&mut self) -> io::Result<()> {
        let (worker, mut rng) = (self.worker, self.rng.fork());
        let subscribe_for_ever = move || {
            loop {
                worker.activity(Thread::Subscriber).set(&IDLE);
                poll_until(|| worker.is_in_fault_phase());
                worker.activity(Thread::Subscriber).set(&"receiving");
                if let Err(error) = subscribe(worker, &mut rng) {
                    fail(Kind::Error, format_args!("subscribing: {:?}: {error}", error.kind()));
                }
            }
        };
        thread::Builder::new().spawn(subscribe_for_ever).map(drop)
    }

    fn exchange(&mut self, _: Step) {
        self.worker.activity(Thread::Publisher).set(&"sending");
        // No death or departure of a subscriber is an error of a publisher's.
        if let Err(error) = self.publish() {
            fail(Kind::Error, format_args!("publishing: {:?}: {error}", error.kind()));
        }
    }

    /// Each publisher ends with its exchange, so this only waits for the subscribers to be dropped.
    fn disconnect(&mut self) {
        poll_until(|| self.worker.activity(Thread::Subscriber).get() == IDLE);
    }

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Publisher).set(&IDLE);
        poll_until(|| self.worker.shared().step() != step);
    }
}

/// One publisher's messages, which the subscriber has seen from their hello on.
struct Flow {
    inflow: Inflow,
    /// The earliest message that the viewer may still get.
    unviewed: Contents,
    /// Its publisher injects no bug.
    is_sound: bool,
}

/// Receives until the publishers have finished their round.
fn subscribe(worker: &'static Worker, rng: &mut Rng) -> Result<()> {
    let name = worker.socket_name(NAME, worker.index());
    let lossy = if rng.bool() { Delivery::Recent } else { Delivery::Latest };
    let mut subscriber = Subscriber::open_with(&name, Delivery::Every, worker.config())?;
    let mut viewer = Subscriber::open_with(&name, lossy, worker.config())?;
    // A publisher that began before this subscriber did has no entry, and is not checked.
    let mut flows = HashMap::new();
    while matches!(worker.shared().step().phase(), Phase::Faults | Phase::Drain) {
        let (id, end) = match subscriber.recv_event_timeout(RECEIVE_TIMEOUT) {
            Ok(Event::Message(id, message)) => {
                if message.tag() == HELLO {
                    let [sender, .., salt] = decode::<4>(&message);
                    let is_sound = !worker.injects_bug(sender as usize);
                    let (inflow, unviewed) =
                        (Inflow::new(worker, "a topic"), Contents { salt, number: 0 });
                    flows.entry(id).or_insert(Flow { inflow, unviewed, is_sound });
                }
                flows.get_mut(&id).map(|flow| flow.inflow.check_owned(message));
                if rng.u32(..MESSAGES_PER_VIEW) == 0 {
                    view(&mut viewer, &mut flows)?;
                }
                continue;
            }
            Ok(Event::Left(id)) => (id, ErrorKind::Closed),
            Ok(Event::Died(id)) => (id, ErrorKind::PeerDied),
            Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
            _ => continue,
        };
        view(&mut viewer, &mut flows)?;
        flows.remove(&id).inspect(|flow| flow.inflow.check_end(&end.into()));
    }
    Ok(())
}

/// Checks that what the viewer gets is whole, and later than what it got before.
fn view(viewer: &mut Subscriber, flows: &mut HashMap<PublisherId, Flow>) -> Result<()> {
    for _ in 0..MESSAGES_PER_VIEW {
        let Some(message) = viewer.try_iter().next().transpose()? else { break };
        // An injected bug is left to the other subscriber, which can tell what kind it is. And a
        // message shorter than a word does not tell its number.
        let flow =
            viewer.last_publisher().and_then(|id| flows.get_mut(&id)).filter(|it| it.is_sound);
        let Some(flow) = flow.filter(|_| message.tag() != HELLO && message.len() >= 8) else {
            continue;
        };
        match flow.unviewed.recognize(message.tag(), &message) {
            None => fail(Kind::Torn, "on a topic, a viewer got a damaged message"),
            Some(number) if number < flow.unviewed.number => fail(
                Kind::Reordered,
                format_args!("on a topic, a viewer's message {number} came after later ones"),
            ),
            Some(number) => flow.unviewed.number = number + 1,
        }
    }
    Ok(())
}
