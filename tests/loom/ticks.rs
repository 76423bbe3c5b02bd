//! The clock ticks in the middle of a protocol, so a call leaves its fast path for periodic work.

use std::time::Duration;

use fastbox::model::Checker;
use fastbox::{Config, Endpoint, ErrorKind, model};

use crate::endpoints::{join, one_fifo, receives, sends, two};
use crate::groups::{ranks, runs};
use crate::regions::{assert_agree, mapped, puts};
use crate::support::*;

fn check_with_ticks(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    Checker::new().preemptions(preemptions).timers(false).with_ticks().check(model);
}

#[test]
fn a_sweep_at_any_call_loses_no_message() {
    check_with_ticks(1, || {
        let mut server = Endpoint::new().unwrap();
        let [(client, id), _idle, _also_idle] = join(&mut server, &Config::new());
        let sending = sends(client, &[8, 8]);
        receives(&mut server, id, &[8, 8]);
        sending.join();
    });
}

#[test]
fn a_tick_at_any_call_keeps_a_fifo_within_the_budget() {
    check_with_ticks(1, || {
        let ((mut server, id), client) = two(&one_fifo());
        let sending = sends(client, &[LONG, 8]);
        receives(&mut server, id, &[LONG, 8]);
        let _open = sending.join();
        assert!(server.stats().fifo_bytes_granted() <= 1024);
    });
}

#[test]
fn a_links_check_for_a_death_at_any_call_loses_no_message() {
    check_with_ticks(1, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || send_all(&mut sender, &[8, 8]));
        receive_all(&mut receiver, &[8, 8]);
        assert_eq!(kind(receiver.recv()), ErrorKind::Closed);
        sending.join();
    });
}

#[test]
fn revoking_waits_for_a_put_on_the_slow_path() {
    check_with_ticks(2, || {
        let (_owner, region, peer) = mapped(8);
        let putting = puts(peer, region.key());
        let bytes = region.revoke(Duration::MAX).unwrap().into_vec();
        assert_agree(putting.join().unwrap().0, &bytes, ErrorKind::Revoked);
    });
}

#[test]
fn a_barrier_on_the_slow_path_publishes_the_puts_before_it() {
    check_with_ticks(1, || {
        let [mut first, second] = ranks();
        let other = runs(second, |rank| rank.shift(7).unwrap());
        first.shift(7).unwrap();
        let second = other.join();
        model::unexplored(|| drop((first, second)));
    });
}
