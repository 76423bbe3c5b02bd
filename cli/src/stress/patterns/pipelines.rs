//! Pipelines through several workers, which may lead back to their source or to an earlier stage.
//!
//! Each message is a parcel with a lent frame, a handover and a descriptor. Every stage checks all
//! three, writes the handover anew, and passes them on. It keeps each frame until the next has come,
//! and then checks it again. The source has a small pool, so a frame that came back too early would
//! be overwritten at once, and one that never came back would show as a hang.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastbox::{Buf, BufMut, ErrorKind, Link, Listener, Message, Parcel, Pool, Result};
use fastrand::Rng;

use crate::stress::bug::Bug;
use crate::stress::catalog::{Path, Thread};
use crate::stress::contents::Contents;
use crate::stress::driver::Driver;
use crate::stress::failure::{Kind, expect_departure, fail};
use crate::stress::flow::{HELLO, MARK, decode, encode};
use crate::stress::shared::Step;
use crate::stress::worker::{POLL_INTERVAL, Worker, poll_until};

/// The pattern's part of a socket's name.
const NAME: &str = "pipeline";
const MAX_STAGES: u64 = 4;
const MAX_FRAMES: u64 = 100;
const MAX_FRAME_LEN: usize = 16 << 10;
/// Each stage may keep one frame, and the source needs two more buffers to go on.
const POOL_LIMIT: usize = (MAX_STAGES as usize + 4) * MAX_FRAME_LEN;
/// A wait passes returns on only if it began after the first loan, so this one begins again and again.
const ACCEPT_TIMEOUT: Duration = Duration::from_millis(50);

pub struct Pipelines {
    worker: &'static Worker,
    rng: Rng,
    listener: Option<Listener>,
    /// Each thread that is a stage has a clone.
    stages: Arc<()>,
}

impl Pipelines {
    pub fn bind(worker: &'static Worker, rng: &mut Rng) -> Result<Self> {
        let name = worker.socket_name(NAME, worker.index());
        let listener = Some(Listener::bind_with(&name, worker.config())?);
        Ok(Self { worker, rng: rng.fork(), listener, stages: Arc::default() })
    }

    fn be_the_source(&mut self, pool: &Pool) -> Result<()> {
        let Self { worker, rng, .. } = self;
        let route = Route { salt: rng.u64(..), stages: rng.u64(1..=MAX_STAGES) };
        let mut output = route.connect(worker, rng)?;
        let (pipe, _) = io::pipe().unwrap_or_else(|error| fail(Kind::Error, error));
        let (file, count) = (File::from(std::os::fd::OwnedFd::from(pipe)), rng.u64(1..=MAX_FRAMES));
        for number in 0..count {
            let mut alloc = || pool.alloc(rng.usize(..=MAX_FRAME_LEN));
            let (mut frame, handover) = (alloc()?, alloc()?);
            route.frame(number).write(&mut frame);
            route.send(worker, &mut output, number, &frame.freeze(), handover, &file)?;
        }
        output.send((MARK, &encode(&[count])))
    }
}

impl Driver for Pipelines {
    fn spawn_threads(&mut self) -> io::Result<()> {
        let listener = self.listener.take().expect("the threads are spawned once");
        let (worker, mut rng, stages) =
            (self.worker, self.rng.fork(), Arc::downgrade(&self.stages));
        let accept_for_ever = move || loop {
            match listener.accept_timeout(ACCEPT_TIMEOUT) {
                Ok(input) => {
                    let (rng, counted) = (rng.fork(), stages.upgrade());
                    thread::spawn(move || {
                        be_a_stage(worker, rng, input);
                        drop(counted);
                    });
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(error) => expect_departure("accepting a stage's input", &error),
            }
        };
        thread::Builder::new().spawn(accept_for_ever).map(drop)
    }

    fn exchange(&mut self, _: Step) {
        let activity = self.worker.activity(Thread::Source);
        let pool = Pool::new_with(&self.worker.config().clone().pool_limit(POOL_LIMIT));
        let pool = pool.unwrap_or_else(|error| fail(Kind::Error, error));
        activity.set(&"sending");
        if let Err(error) = self.be_the_source(&pool) {
            expect_departure("feeding a pipeline", &error);
            thread::sleep(POLL_INTERVAL);
        }
        activity.set(&"waiting for its frames");
        pool.alloc(POOL_LIMIT).unwrap_or_else(|error| fail(Kind::Error, error)).fill(0);
    }

    fn disconnect(&mut self) {
        poll_until(|| Arc::strong_count(&self.stages) == 1);
    }

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Source).set(&"idle");
        poll_until(|| self.worker.shared().step() != step);
    }
}

/// What the first message on each link of a pipeline says.
#[derive(Clone, Copy)]
struct Route {
    salt: u64,
    /// How many stages are left, with the receiver of this link.
    stages: u64,
}

impl Route {
    fn frame(self, number: u64) -> Contents {
        Contents { salt: self.salt, number }
    }

    /// It differs from link to link.
    fn handover(self, number: u64) -> Contents {
        Contents { salt: self.salt.rotate_left(self.stages as u32 * 8), number }
    }

    fn connect(self, worker: &Worker, rng: &mut Rng) -> Result<Link> {
        let name = worker.socket_name(NAME, worker.pick_partner(rng));
        let mut output = Link::connect_with(&name, worker.config())?;
        worker.counters().connections.add(1);
        output.send((HELLO, &encode(&[self.salt, self.stages]))).map(|()| output)
    }

    fn send(
        self,
        worker: &Worker,
        output: &mut Link,
        number: u64,
        frame: &Buf,
        mut handover: BufMut,
        file: &File,
    ) -> Result<()> {
        self.handover(number).write(&mut handover);
        if let (Some(Bug::TornHandover), Some(byte)) = (worker.bug(), handover.last_mut()) {
            *byte ^= 1;
        }
        let handover = handover.into_handover();
        let attachments = [frame.into(), (&handover).into(), file.as_fd().into()];
        output.send(Parcel::new(&encode(&[number, inode(file)]), &attachments))?;
        [Path::Parcels, Path::Handovers].into_iter().for_each(|path| worker.count(path, 1));
        Ok(())
    }

    /// Takes apart the parcel that should have this number.
    fn check(self, mut message: Message, due: u64) -> (Buf, BufMut, File) {
        let [number, sent_inode] = decode(&message);
        if number != due {
            let kind = if number > due { Kind::Lost } else { Kind::Doubled };
            fail(kind, format_args!("in a pipeline, parcel {number} came in place of {due}"));
        }
        let attached = (message.take_bufs().try_into(), <[_; 1]>::try_from(message.take_fds()));
        let (Ok::<[Buf; 2], _>([frame, handover]), Ok([fd])) = attached else {
            fail(Kind::Torn, format_args!("in a pipeline, parcel {number} has other attachments"))
        };
        let file = File::from(fd);
        check_bytes("the frame", self.frame(number), &frame);
        check_bytes("the handover", self.handover(number), &handover);
        match handover.try_into_mut() {
            Ok(handover) if inode(&file) == sent_inode => (frame, handover, file),
            Ok(_) => fail(Kind::Torn, format_args!("parcel {number} has another's descriptor")),
            Err(_) => fail(Kind::Error, format_args!("handover {number} cannot be written")),
        }
    }
}

fn inode(file: &File) -> u64 {
    file.metadata().unwrap_or_else(|error| fail(Kind::Error, error)).ino()
}

fn check_bytes(what: &str, contents: Contents, bytes: &[u8]) {
    if !contents.matches(bytes) {
        let (number, damage) = (contents.number, contents.describe_damage(bytes));
        fail(Kind::Torn, format_args!("in a pipeline, {what} of parcel {number}: {damage}"));
    }
}

fn be_a_stage(worker: &'static Worker, mut rng: Rng, mut input: Link) {
    let departed = |error: fastbox::Error| expect_departure("being a stage", &error);
    let Ok([salt, stages]) = input.recv().map(|hello| decode(&hello)).map_err(departed) else {
        return;
    };
    let (route, next) = (Route { salt, stages }, Route { salt, stages: stages - 1 });
    let mut output =
        (next.stages > 0).then(|| next.connect(worker, &mut rng).map_err(departed).ok()).flatten();
    let (mut held, mut count) = (None::<Buf>, 0);
    let check_held = |held: Option<Buf>, count: u64| {
        held.inspect(|frame| check_bytes("the held frame", route.frame(count - 1), frame));
    };
    loop {
        let message = match input.recv() {
            Ok(mark) if mark.tag() == MARK && decode(&mark) == [count] => break,
            Ok(message) if message.tag() != MARK => message,
            Err(error) if error.kind() == ErrorKind::PeerDied => break,
            end => {
                fail(Kind::Lost, format_args!("a pipeline ended after {count} parcels: {end:?}"))
            }
        };
        let (frame, handover, file) = route.check(message, count);
        if let Some(link) = &mut output {
            let sent = next.send(worker, link, count, &frame, handover, &file);
            worker.count(Path::OnwardLoans, sent.is_ok().into());
            output = output.filter(|_| sent.map_err(departed).is_ok());
        }
        check_held(held.replace(frame), count);
        count += 1;
    }
    worker.counters().messages.add(count);
    output.map(|mut link| link.send((MARK, &encode(&[count]))).map_err(departed));
    drop(input);
    // The last frame has outlived both links, and perhaps every stage before this one.
    thread::yield_now();
    check_held(held, count);
}
