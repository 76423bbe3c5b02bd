//! A parent counts primes with a pool of worker processes, and loses no job when one of them dies.
//!
//! `cargo run --example workers` has a worker killed in the middle of a job.
//! `cargo run --example workers panic` has one job make every worker panic that takes it.

use std::collections::BTreeMap;
use std::process::{self, Command};
use std::{env, io, thread};

use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{Link, Parcel};

const WORKERS: usize = 4;
const JOBS: u64 = 100;
const NUMBERS_PER_JOB: u64 = 1000;
/// The job at which a worker is made to fail, to show what follows.
const UNLUCKY_JOB: u64 = 42;
/// A job that has ended this many workers is itself the cause, and is set aside.
const MAX_ATTEMPTS: u32 = 3;

fn number(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(bytes.try_into().expect("both sides send eight bytes"))
}

fn is_prime(number: &u64) -> bool {
    *number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// Answers each job with its number, and its count of primes unless it is set aside.
fn work(jobs: &Receiver, results: &Sender, fault: &str) -> fastbox::Result<()> {
    for job in jobs.jobs() {
        let job = job?;
        let first = number(&job) * NUMBERS_PER_JOB;
        if job.attempt() > MAX_ATTEMPTS {
            results.send(&job[..])?;
        } else if number(&job) == UNLUCKY_JOB && fault == "panic" {
            panic!("this worker cannot bear job {UNLUCKY_JOB}");
        } else if number(&job) == UNLUCKY_JOB && job.attempt() == 1 {
            // SAFETY: this takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        } else {
            let primes = (first..first + NUMBERS_PER_JOB).filter(is_prime).count() as u64;
            results.send(&[&job[..], &primes.to_ne_bytes()].concat())?;
        }
        job.done();
    }
    Ok(())
}

/// Starts a worker, and another whenever that fails, until one has found no job left.
fn supervise(jobs: &Receiver, results: &Sender, fault: &str) -> io::Result<()> {
    loop {
        let mut command = Command::new(env::current_exe()?);
        command.arg("worker");
        let (mut link, mut child) = Link::spawn(command)?;
        link.send(Parcel::new(fault, &[jobs.attachments(), results.attachments()].concat()))?;
        match child.wait()? {
            status if status.success() => return Ok(()),
            status => println!("a worker ended with {status}, and is replaced"),
        }
    }
}

fn main() -> io::Result<()> {
    let argument = env::args().nth(1).unwrap_or_default();
    if argument == "worker" {
        let mut setup = Link::from_parent()?.recv()?;
        let mut fds = setup.take_fds().into_iter();
        let (jobs, results) = (Receiver::from_fds(fds.by_ref().take(3))?, Sender::from_fds(fds)?);
        return Ok(work(&jobs, &results, &String::from_utf8_lossy(&setup))?);
    }

    let ((queue, jobs), (results, answers)) = (mpmc::channel()?, mpmc::channel()?);
    for _ in 0..WORKERS {
        let (jobs, results, fault) = (jobs.clone(), results.clone(), argument.clone());
        thread::spawn(move || {
            if let Err(error) = supervise(&jobs, &results, &fault) {
                eprintln!("could not run a worker: {error}");
                process::exit(1);
            }
        });
    }
    (0..JOBS).try_for_each(|job| queue.send(&job.to_ne_bytes()))?;
    // The workers end when the last job is done, and the answers when the last worker has ended.
    drop((queue, results));

    // A worker that dies between its answer and `done` makes an answer come twice.
    let mut primes = BTreeMap::new();
    for answer in answers.iter() {
        match answer?.split_at(8) {
            (job, []) => println!("job {} is set aside", number(job)),
            (job, count) => _ = primes.insert(number(job), number(count)),
        }
    }
    println!("{} jobs found {} primes", primes.len(), primes.values().sum::<u64>());
    Ok(())
}
