//! `fastbox::tokio`, across real processes.
#![cfg(not(fastbox_loom))]

mod bytes;
#[path = "../common/mod.rs"]
mod common;
mod copies;
mod endpoints;
mod executor;
mod links;
mod meeting;
mod paused_clock;
mod pools;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use common::{PATIENCE, Random, pattern};
use fastbox::Config;
use tokio::runtime::Builder;

/// A lost wake-up is a failure: the timeout gives the test no last poll.
fn run_on<T>(builder: &mut Builder, test: impl Future<Output = T>) -> T {
    builder.enable_all().build().unwrap().block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("it hangs"),
            outcome = test => outcome,
        }
    })
}

fn run<T>(test: impl Future<Output = T>) -> T {
    run_on(&mut Builder::new_current_thread(), test)
}

/// Every wait sleeps, and the FIFO is soon full.
fn sleepy() -> Config {
    Config::new().spin(Duration::ZERO).fifo_size(64 << 10)
}

/// Drops the future once it has been pending `times` times.
async fn cancel_after<T>(mut times: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
        Poll::Pending => {
            times -= 1;
            if times == 0 { Poll::Ready(None) } else { Poll::Pending }
        }
    })
    .await
}

/// Makes the call until it is through, and drops most attempts at a random wait.
macro_rules! despite_cancels {
    ($random:expr, $call:expr) => {
        loop {
            match $crate::cancel_after(1 + $random.below(3), $call).await {
                Some(outcome) => break outcome,
                None => tokio::task::yield_now().await,
            }
        }
    };
}
use despite_cancels;

/// The message of this number. Its length is on any path, up to past a sleepy FIFO.
fn message(number: u64) -> Vec<u8> {
    let mut random = Random(number);
    let longest = [1, 60, 600, 9_000, 50_000, 200_000][random.below(6)];
    pattern(number, random.below(longest))
}
