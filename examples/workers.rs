//! A parent counts primes with a pool of worker processes, and replaces a worker that dies.
//!
//! `cargo run --example workers` kills a worker.
//! `cargo run --example workers panic` makes one panic.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, io, thread};

use fastbox::{ErrorKind, Link};

const WORKERS: u64 = 4;
const JOBS: u64 = 100;
const NUMBERS_PER_JOB: u64 = 1000;
/// The job before which its worker is made to fail, to show what follows.
const UNLUCKY_JOB: u64 = 42;
/// A job that ends this many workers is itself the cause, and is not tried again.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Panic,
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(bytes.try_into().expect("both sides send eight bytes"))
}

fn is_prime(number: &u64) -> bool {
    *number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn work(mut parent: Link) -> fastbox::Result<()> {
    loop {
        let first = match parent.recv() {
            Ok(job) => number(&job) * NUMBERS_PER_JOB,
            Err(end) if end.kind() == ErrorKind::Closed => return Ok(()),
            Err(error) => return Err(error),
        };
        let primes = (first..first + NUMBERS_PER_JOB).filter(is_prime).count() as u64;
        parent.send(&primes.to_ne_bytes())?;
    }
}

fn start_worker() -> io::Result<(Link, Child)> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("worker");
    Ok(Link::spawn(command)?)
}

/// Keeps one worker busy until the jobs run out, and returns the primes that it found.
fn supervise(next_job: &AtomicU64, fault: Fault) -> io::Result<u64> {
    let ((mut link, mut child), mut primes) = (start_worker()?, 0);
    while let job @ ..JOBS = next_job.fetch_add(1, Ordering::Relaxed) {
        if job == UNLUCKY_JOB {
            match fault {
                Fault::Kill => child.kill()?,
                Fault::Panic => link.send("no number")?,
            }
            child.wait()?;
        }
        let mut attempts = 1;
        primes += loop {
            match link.send(&job.to_ne_bytes()).and_then(|()| link.recv()) {
                Ok(answer) => break number(&answer),
                // A worker that panics drops its link as it unwinds, which gives `Closed`.
                Err(error) if matches!(error.kind(), ErrorKind::PeerDied | ErrorKind::Closed) => {
                    if attempts == MAX_ATTEMPTS {
                        return Err(io::Error::other(format!(
                            "job {job} ended {attempts} workers"
                        )));
                    }
                    attempts += 1;
                    println!("a worker died ({}), and another takes its job", child.wait()?);
                    (link, child) = start_worker()?;
                }
                Err(error) => return Err(error.into()),
            }
        };
    }
    drop(link);
    child.wait()?;
    Ok(primes)
}

fn main() -> io::Result<()> {
    let fault = match env::args().nth(1).as_deref() {
        Some("worker") => return Ok(work(Link::from_parent()?)?),
        Some("panic") => Fault::Panic,
        _ => Fault::Kill,
    };
    let next_job = AtomicU64::new(0);
    let primes = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..WORKERS).map(|_| scope.spawn(|| supervise(&next_job, fault))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<io::Result<u64>>()
    })?;
    println!("{WORKERS} workers found {primes} primes below {}", JOBS * NUMBERS_PER_JOB);
    Ok(())
}
