//! Work queues. Each worker hands out a batch of jobs at a time, and works on those of the others.
//!
//! Whoever takes a job reports it on a second channel, and only then finishes it. So once a queue has
//! ended, each of its jobs must have been reported, and no attempt twice.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use fastbox::mpmc::{Job, Receiver, Sender};
use fastbox::{ErrorKind, Result};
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

const NAME: &str = "jobs";
/// A job starts with its batch's salt and its number.
const LABEL: usize = 16;

pub struct WorkQueues {
    worker: &'static Worker,
    rng: Rng,
}

/// Checks every byte of a job, and returns its salt and its number.
fn check(job: &[u8]) -> Contents {
    let [salt, number] = decode(&job[..LABEL]);
    let contents = Contents { salt, number };
    if !contents.matches(&job[LABEL..]) {
        fail(Kind::Torn, format_args!("job {number} of a work queue is damaged"));
    }
    contents
}

impl WorkQueues {
    pub fn new(worker: &'static Worker, rng: &mut Rng) -> Self {
        Self { worker, rng: rng.fork() }
    }

    fn reports_name(&self, owner: usize, salt: u64) -> String {
        self.worker.socket_name(&format!("reports-{salt:x}"), owner)
    }

    fn run_batch(&mut self) -> Result<()> {
        let (worker, salt, count) = (self.worker, self.rng.u64(..), self.rng.u64(1..200));
        let reports =
            Receiver::bind_with(&self.reports_name(worker.index(), salt), worker.config())?;
        let name = worker.socket_name(NAME, worker.index());
        let queue = Sender::bind_with(&name, worker.config())?;
        let own = Receiver::connect_with(&name, worker.config())?;
        for number in 0..count {
            let longest = [40, 40, 300, 9000, 40_000][self.rng.usize(..5)];
            let draft = Draft::new(Contents { salt, number }, self.rng.usize(8..longest));
            queue.send(&[encode(&[salt, number]), draft.in_vec().1].concat())?;
        }
        worker.activity(Thread::Queue).set(&"working");
        if let Err(error) = self.work_for_partner() {
            expect_departure("working on a queue", &error);
        }
        // This gives the partners time to take jobs.
        thread::sleep(4 * POLL_INTERVAL);
        drop(queue);

        worker.activity(Thread::Queue).set(&"waiting for jobs that are out");
        let mut attempts = BTreeMap::<u64, BTreeSet<u64>>::new();
        let mut note = |number, attempt| {
            if !attempts.entry(number).or_default().insert(attempt) {
                fail(
                    Kind::Doubled,
                    format_args!("attempt {attempt} at job {number} was made twice"),
                );
            }
        };
        for job in own.jobs() {
            let job = job?;
            note(check(&job).number, job.attempt().into());
            job.done();
        }
        while let Ok(report) = reports.try_recv() {
            let [attempt] = decode(&report[..8]);
            note(check(&report[8..]).number, attempt);
        }
        if let Some(number) = (0..count).find(|number| !attempts.contains_key(number)) {
            fail(Kind::Lost, format_args!("job {number} of a work queue was never done"));
        }
        Ok(())
    }

    /// Holds a few of a partner's jobs at a time, and gives some of them up.
    fn work_for_partner(&mut self) -> Result<()> {
        let (worker, partner) = (self.worker, self.worker.pick_partner(&mut self.rng));
        let queue = Receiver::connect_with(&worker.socket_name(NAME, partner), worker.config())?;
        worker.counters().connections.add(1);
        let mut reports = None;
        loop {
            let mut jobs: Vec<Job> = Vec::new();
            for _ in 0..self.rng.usize(1..5) {
                match queue.try_take() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                    job => jobs.push(job?),
                }
            }
            for job in jobs {
                let salt = check(&job).salt;
                let reports = match &mut reports {
                    Some(reports) => reports,
                    none => {
                        let name = self.reports_name(partner, salt);
                        none.insert(Sender::connect_with(&name, worker.config())?)
                    }
                };
                if worker.bug() != Some(Bug::LostJob) {
                    reports.send(&[&encode(&[job.attempt().into()]), &job[..]].concat())?;
                }
                worker.count(Path::Jobs, 1);
                if self.rng.u8(..8) > 0 {
                    job.done();
                }
            }
        }
    }
}

impl Driver for WorkQueues {
    fn exchange(&mut self, _: Step) {
        self.worker.activity(Thread::Queue).set(&"sending");
        self.run_batch().unwrap_or_else(|error| fail(Kind::Error, error));
    }

    /// Each batch ends with its exchange.
    fn disconnect(&mut self) {}

    fn idle(&mut self, step: Step) {
        self.worker.activity(Thread::Queue).set(&"idle");
        poll_until(|| self.worker.shared().step() != step);
    }
}
