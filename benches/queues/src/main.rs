//! One sender and one receiver, in two processes on two cores: an mpmc channel against a link,
//! shaq's MPMC queue and ipc-channel.
//!
//! The transports take turns, and each figure is the best of many short samples, so that other work
//! on the machine does not count. Every receiver gets a value of its own. shaq's sides spin, since its
//! sender has no call that waits.

use std::fs::File;
use std::hint::{black_box, spin_loop};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use fastbox::{Link, mpmc};
use ipc_channel::ipc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

const ROUNDS: usize = 3;
const SAMPLES: usize = 60;
/// The bytes of shaq's queue: as many as a link's FIFO has on most machines.
const SHAQ_SIZE: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    RoundTrip,
    Flood,
}

/// One process's end of a pair of queues, for messages of `N` bytes.
trait End<const N: usize> {
    fn send(&mut self, message: &[u8; N]);
    fn recv(&mut self) -> u8;
}

impl<const N: usize> End<N> for Link {
    fn send(&mut self, message: &[u8; N]) {
        Link::send(self, message).unwrap();
    }

    fn recv(&mut self) -> u8 {
        Link::recv(self).unwrap()[N - 1]
    }
}

impl<const N: usize> End<N> for (mpmc::Sender, mpmc::Receiver) {
    fn send(&mut self, message: &[u8; N]) {
        self.0.send(message).unwrap();
    }

    fn recv(&mut self) -> u8 {
        self.1.recv().unwrap()[N - 1]
    }
}

/// The same, with each message taken as a job.
struct Jobs(mpmc::Sender, mpmc::Receiver);

impl<const N: usize> End<N> for Jobs {
    fn send(&mut self, message: &[u8; N]) {
        self.0.send(message).unwrap();
    }

    fn recv(&mut self) -> u8 {
        let job = self.1.take().unwrap();
        let last = job[N - 1];
        job.done();
        last
    }
}

impl<const N: usize> End<N> for (shaq::mpmc::Producer<[u8; N]>, shaq::mpmc::Consumer<[u8; N]>) {
    fn send(&mut self, message: &[u8; N]) {
        while self.0.try_write(*message).is_err() {
            spin_loop();
        }
    }

    fn recv(&mut self) -> u8 {
        loop {
            match self.1.try_read() {
                Some(message) => return black_box(&message)[N - 1],
                None => spin_loop(),
            }
        }
    }
}

impl<const N: usize> End<N> for (ipc::IpcBytesSender, ipc::IpcBytesReceiver) {
    fn send(&mut self, message: &[u8; N]) {
        self.0.send(message).unwrap();
    }

    fn recv(&mut self) -> u8 {
        self.1.recv().unwrap()[N - 1]
    }
}

/// Pins this process to one of the cores that it started with.
fn pin(cores: &CpuSet, which: usize) {
    let core = (0..CpuSet::count()).filter(|&core| cores.is_set(core) == Ok(true)).nth(which);
    let mut set = CpuSet::new();
    set.set(core.expect("this needs two cores")).unwrap();
    sched_setaffinity(Pid::from_raw(0), &set).unwrap();
}

/// Nanoseconds for each of `count` messages. `open` gives the end of process 0 or 1.
fn time<const N: usize, E: End<N>>(work: Work, count: usize, open: impl FnOnce(usize) -> E) -> f64 {
    let (cores, message) = (sched_getaffinity(Pid::from_raw(0)).unwrap(), [1; N]);
    let (batches, batch) = if work == Work::Flood { (1, count) } else { (count, 1) };
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        pin(&cores, 1);
        let mut end = open(1);
        for _ in 0..SAMPLES * batches {
            (0..batch).for_each(|_| assert_eq!(end.recv(), 1));
            end.send(&message);
        }
        std::process::exit(0);
    };
    pin(&cores, 0);
    let mut end = open(0);
    let samples = [(); SAMPLES].map(|()| {
        let start = Instant::now();
        for _ in 0..batches {
            (0..batch).for_each(|_| end.send(black_box(&message)));
            assert_eq!(end.recv(), 1);
        }
        start.elapsed()
    });
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    sched_setaffinity(Pid::from_raw(0), &cores).unwrap();
    samples.iter().min().unwrap().as_nanos() as f64 / count as f64
}

/// One round: a link, a channel, a channel's jobs, shaq and ipc-channel.
fn round<const N: usize>(work: Work) -> [f64; 5] {
    let count = if work == Work::Flood { (2 << 20) / (N + 32) } else { 200 };
    let sockets = <[UnixStream; 2]>::from(UnixStream::pair().unwrap());
    let link = time::<N, _>(work, count, |side| {
        Link::from_socket(sockets.into_iter().nth(side).unwrap()).unwrap()
    });

    let channels = [(); 2].map(|()| mpmc::channel().unwrap());
    let open =
        |side: usize| (channels[side].0.reopen().unwrap(), channels[1 - side].1.reopen().unwrap());
    let channel = time::<N, _>(work, count, open);
    let jobs = time::<N, _>(work, count, |side| {
        let (sender, receiver) = open(side);
        Jobs(sender, receiver)
    });

    let files = [(); 2].map(|()| File::from(memfd_create("shaq", MFdFlags::empty()).unwrap()));
    // SAFETY: each file is new, and all its users agree on the type.
    let create = |file| unsafe { shaq::mpmc::Producer::<[u8; N]>::create(file, SHAQ_SIZE) };
    let producers = files.each_ref().map(|file| create(file).unwrap());
    let shaq = time::<N, _>(work, count, |side| {
        (producers[side].clone(), producers[1 - side].join_as_consumer())
    });

    let [one, other] = [(); 2].map(|()| ipc::bytes_channel().unwrap());
    let ipc = time::<N, _>(work, count / 100 + 10, |side| {
        if side == 0 { (one.0, other.1) } else { (other.0, one.1) }
    });
    [link, channel, jobs, shaq, ipc]
}

fn row<const N: usize>(name: &str, work: Work) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round::<N>(work)).collect();
    let [link, channel, jobs, shaq, ipc] = std::array::from_fn(|column| {
        rounds.iter().map(|round| round[column]).fold(f64::MAX, f64::min)
    });
    println!(
        "{name:10} {N:5} {link:8.1} {channel:8.1} {jobs:8.1} {shaq:8.1} {ipc:11.0} {:9.2} {:9.2} {:8.0}",
        channel / link,
        channel / shaq,
        ipc / channel
    );
}

fn main() {
    println!(
        "ns         bytes     link     mpmc     jobs     shaq ipc-channel mpmc/link mpmc/shaq ipc/mpmc"
    );
    for (name, work) in [("round trip", Work::RoundTrip), ("flood", Work::Flood)] {
        row::<8>(name, work);
        row::<64>(name, work);
        row::<1024>(name, work);
    }
}
