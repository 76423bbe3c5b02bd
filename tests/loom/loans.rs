//! Loans, their return from any thread, and pools that wait for them.

use fastbox::{Config, ErrorKind, Message, Pool, Receiver, Sender, model};

use crate::support::*;

const LEN: usize = 64;

fn pool_of_one() -> Pool {
    Pool::new_with(&Config::new().pool_limit(LEN)).unwrap()
}

fn borrow(pool: &Pool, sender: &mut Sender, receiver: &mut Receiver, number: usize) -> Message {
    model::unexplored(|| {
        sender.send(&buffer(pool, number, LEN)).unwrap();
        receiver.recv().unwrap()
    })
}

fn read_and_return(loan: Message, number: usize) -> model::Process<()> {
    assert!(loan.is_lent());
    model::spawn(move || assert_eq!(*loan, message(number, LEN)))
}

/// Overwrites both buffers of the pool's first chunk if they are free, and so any that was lent.
fn reuse(pool: &Pool) {
    for _ in 0..2 {
        buffer(pool, 9, LEN);
    }
}

#[test]
fn a_loan_arrives_with_its_descriptor() {
    check(3, || {
        let (mut sender, mut receiver) = channel();
        let lending = model::spawn(move || {
            sender.send(&buffer(&Pool::new().unwrap(), 0, LEN)).unwrap();
            sender
        });
        receive_all(&mut receiver, &[LEN]);
        lending.join();
    });
}

#[test]
fn a_buffer_is_rewritten_only_after_another_thread_has_returned_it() {
    check(3, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let reading = read_and_return(borrow(&pool, &mut sender, &mut receiver, 0), 0);
        reuse(&pool);
        reading.join();
    });
}

#[test]
fn a_buffer_lent_to_two_peers_waits_for_both() {
    check(2, || {
        let (pool, mut channels) = (pool_of_one(), [channel(), channel()]);
        let loans = model::unexplored(|| {
            let frame = buffer(&pool, 0, LEN);
            channels.each_mut().map(|(sender, receiver)| {
                sender.send(&frame).unwrap();
                receiver.recv().unwrap()
            })
        });
        let readers = loans.map(|loan| read_and_return(loan, 0));
        buffer(&pool, 1, LEN);
        let _ended = readers.map(model::Process::join);
    });
}

#[test]
fn a_loan_outlives_both_ends_of_its_link() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let loan = borrow(&pool, &mut sender, &mut receiver, 0);
        model::unexplored(|| drop(sender));
        let borrowing = model::spawn(move || {
            drop(receiver);
            assert_eq!(*loan, message(0, LEN));
        });
        reuse(&pool);
        borrowing.join();
    });
}

#[test]
fn the_last_of_two_threads_hangs_up_for_both() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let reading = read_and_return(borrow(&pool, &mut sender, &mut receiver, 0), 0);
        let closing = model::spawn(move || drop(receiver));
        buffer(&pool, 1, LEN);
        let _ended = (reading.join(), closing.join());
    });
}

/// The receiver holds another pool's loan, so that its close comes without a hang-up.
#[test]
fn a_close_ends_the_loans_that_were_never_received() {
    check(3, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let _held = borrow(&Pool::new().unwrap(), &mut sender, &mut receiver, 0);
        model::unexplored(|| sender.send(&buffer(&pool, 1, LEN)).unwrap());
        let closing = model::spawn(move || drop(receiver));
        buffer(&pool, 2, LEN);
        closing.join();
    });
}

#[test]
fn a_close_does_not_end_a_loan_that_was_just_received() {
    check(3, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        model::unexplored(|| sender.send(&buffer(&pool, 0, LEN)).unwrap());
        let closing = model::spawn(move || receiver.recv().unwrap());
        assert_eq!(kind(pool.try_alloc(LEN)), ErrorKind::WouldBlock);
        assert_eq!(*closing.join().unwrap(), message(0, LEN));
    });
}

#[test]
fn a_lender_that_is_too_far_ahead_is_woken() {
    check(2, || {
        let (mut sender, mut receiver) = channel_with(&Config::new().max_lent_bytes(LEN));
        let pool = Pool::new().unwrap();
        model::unexplored(|| sender.send(&buffer(&pool, 0, LEN)).unwrap());
        let second = buffer(&pool, 1, LEN);
        let receiving = model::spawn(move || (receiver.recv().unwrap(), receiver));
        sender.send(&second).unwrap();
        let (first, mut receiver) = receiving.join().unwrap();
        assert_eq!(*first, message(0, LEN));
        assert_eq!(*receiver.recv().unwrap(), message(1, LEN));
    });
}

/// Two loans are held and two are on their way, so each new one needs a slot that was just freed.
fn a_lender_finds_a_slot(is_one_returned: bool) {
    check(2, move || {
        let ((mut sender, mut receiver), pool) = (channel(), Pool::new().unwrap());
        let [first, _second] = [0, 1].map(|n| borrow(&pool, &mut sender, &mut receiver, n));
        let frame = buffer(&pool, 2, LEN);
        model::unexplored(|| (0..2).for_each(|_| sender.send(&frame).unwrap()));
        let (returned, _held) =
            if is_one_returned { (Some(first), None) } else { (None, Some(first)) };
        let returning = returned.map(|loan| read_and_return(loan, 0));
        let receiving = model::spawn(move || (receiver.recv().unwrap(), receiver));
        sender.send(&frame).unwrap();
        let _ended = (returning.map(model::Process::join), receiving.join());
    });
}

#[test]
fn a_lender_finds_the_slot_of_a_loan_that_was_copied() {
    a_lender_finds_a_slot(false);
}

#[test]
fn a_lender_finds_the_slot_that_another_thread_freed() {
    a_lender_finds_a_slot(true);
}

#[test]
fn a_buffer_dropped_by_another_thread_wakes_the_pool() {
    check(3, || {
        let pool = pool_of_one();
        let frame = buffer(&pool, 0, LEN);
        let copy = frame.clone();
        let reading = model::spawn(move || assert_eq!(*copy, message(0, LEN)));
        drop(frame);
        reuse(&pool);
        reading.join();
    });
}

#[test]
fn two_threads_that_wait_for_one_buffer_each_get_it() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let loan = borrow(&pool, &mut sender, &mut receiver, 0);
        let waiters =
            [pool.clone(), pool].map(|pool| model::spawn(move || drop(buffer(&pool, 1, LEN))));
        assert_eq!(*loan, message(0, LEN));
        drop(loan);
        let _ended = waiters.map(model::Process::join);
    });
}

/// Only the first waiter listens to the bell, so it must hand that on when it gives up.
#[test]
fn a_waiter_outlasts_one_that_times_out() {
    model::Checker::new().check(|| {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let (loan, shared) = (borrow(&pool, &mut sender, &mut receiver, 0), pool.clone());
        let hasty = model::spawn(move || {
            kind(shared.alloc_timeout(LEN, std::time::Duration::from_secs(1)))
        });
        let patient = model::spawn(move || drop(buffer(&pool, 1, LEN)));
        assert_eq!(hasty.join(), Some(ErrorKind::TimedOut));
        drop(loan);
        patient.join();
    });
}

#[test]
fn a_pool_that_sleeps_hears_from_a_new_borrower() {
    check(3, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let frame = buffer(&pool, 0, LEN);
        let waiting = model::spawn(move || drop(buffer(&pool, 1, LEN)));
        sender.send(&frame).unwrap();
        drop(frame);
        receive_all(&mut receiver, &[LEN]);
        waiting.join();
    });
}

#[test]
fn a_message_that_must_not_wait_is_copied_and_lent() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let sending = model::spawn(move || sender.try_send(&message(0, 900)).unwrap());
        receive_all(&mut receiver, &[900]);
        sending.join();
    });
}
