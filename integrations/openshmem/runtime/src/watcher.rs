//! The thread that notices when a PE goes.
//!
//! A PE that computes makes no call in which it could learn of that, and yet has to end with its
//! job. So this thread sleeps on the group's endpoint, which the kernel wakes at a hang-up.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastbox::{Event, Waker};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::Result;
use crate::job::Job;

/// The pause after an error of the endpoint, so that one that lasts does not take a core.
const RETRY_PERIOD: Duration = Duration::from_millis(20);

pub struct Watcher {
    thread: JoinHandle<()>,
    waker: Waker,
    is_stopping: Arc<AtomicBool>,
}

impl Watcher {
    pub fn start(mut job: Job, on_departure: extern "C" fn(c_int)) -> Result<Self> {
        let waker = job.endpoint().waker()?;
        let is_stopping = Arc::new(AtomicBool::new(false));
        let flag = is_stopping.clone();
        let watch = move || watch(job, &flag, on_departure);
        // The thread inherits this mask, and so never takes one of the program's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = thread::Builder::new().name("shmem-watcher".into()).spawn(watch);
        mask.thread_set_mask()?;
        let thread = thread.map_err(|cause| {
            format!("could not start a thread: {cause}; raise the limit of processes (ulimit -u)")
        })?;
        Ok(Self { thread, waker, is_stopping })
    }

    /// Ends the thread, which drops the job.
    pub fn stop(self) {
        // The waker publishes this, so it can be relaxed.
        self.is_stopping.store(true, Ordering::Relaxed);
        self.waker.wake();
        // A panic of the thread has been printed already.
        let _ = self.thread.join();
    }
}

fn watch(mut job: Job, is_stopping: &AtomicBool, on_departure: extern "C" fn(c_int)) {
    let endpoint = job.endpoint();
    while !is_stopping.load(Ordering::Relaxed) {
        let reported = endpoint.wait(Duration::MAX).and_then(|_| {
            endpoint.progress(|_, event| {
                if let Event::Left(peer, _) = event
                    && let Some(pe) = peer.as_rank()
                {
                    on_departure(pe as c_int);
                }
            })
        });
        if reported.is_err() {
            thread::sleep(RETRY_PERIOD);
        }
    }
}
