//! Onward loans, handovers and parcels. The model's own thread is the source and the last stage, and
//! a process that it starts is the middle stage.

use fastbox::{Config, Parcel, Pool, Receiver, Sender, model};

use crate::support::*;

const LEN: usize = 64;

fn pool_of_one() -> Pool {
    Pool::new_with(&Config::new().pool_limit(LEN)).unwrap()
}

/// The pool's only frame is on its way to the middle stage's input. The first of the halves is the
/// source's, and the last is the last stage's.
fn pipeline() -> (Pool, Sender, (Receiver, Sender), Receiver) {
    let ((mut source, input), (output, last), pool) = (channel(), channel(), pool_of_one());
    model::unexplored(|| source.send(&buffer(&pool, 0, LEN)).unwrap());
    (pool, source, (input, output), last)
}

fn pass_on(input: &mut Receiver, output: &mut Sender) {
    output.send(&input.recv().unwrap().into_buf().unwrap()).unwrap();
}

#[test]
fn the_last_stage_wakes_the_source_through_a_sleeping_one() {
    check(2, || {
        let (pool, source, (mut input, mut output), mut last) = pipeline();
        let middle = model::spawn(move || {
            model::unexplored(|| pass_on(&mut input, &mut output));
            kind(input.recv())
        });
        let frame = last.recv().unwrap();
        assert!(frame.is_lent() && frame == message(0, LEN));
        drop(frame);
        buffer(&pool, 1, LEN);
        model::unexplored(|| drop(source));
        middle.join();
    });
}

#[test]
fn the_source_rewrites_a_frame_only_after_the_last_stage_has_read_it() {
    check(1, || {
        let (pool, source, (mut input, mut output), mut last) = pipeline();
        let middle = model::spawn(move || {
            pass_on(&mut input, &mut output);
            kind(input.recv())
        });
        let reading = model::spawn(move || receive_all(&mut last, &[LEN]));
        buffer(&pool, 1, LEN);
        model::unexplored(|| drop(source));
        let _ended = (middle.join(), reading.join());
    });
}

/// The frame is whole if it arrives, and comes back in any case.
#[test]
fn a_frame_outlives_a_middle_stage_that_is_killed() {
    check(1, || {
        let (pool, source, (mut input, mut output), mut last) = pipeline();
        let middle = model::spawn_mortal(move || {
            pass_on(&mut input, &mut output);
            kind(input.recv())
        });
        let reading = model::spawn(move || {
            if let Ok(frame) = last.recv() {
                drop(last);
                assert_eq!(frame, message(0, LEN));
            }
        });
        buffer(&pool, 1, LEN);
        model::unexplored(|| drop(source));
        let _ended = (middle.join(), reading.join());
    });
}

#[test]
fn a_last_stage_that_is_killed_wakes_the_source() {
    check(1, || {
        let (pool, source, (mut input, mut output), mut last) = pipeline();
        let middle = model::spawn(move || {
            let frame = model::unexplored(|| input.recv().unwrap().into_buf().unwrap());
            let _ = output.send(&frame);
            drop(frame);
            kind(input.recv())
        });
        let reading = model::spawn_mortal(move || receive_all(&mut last, &[LEN]));
        buffer(&pool, 1, LEN);
        model::unexplored(|| drop(source));
        let _ended = (middle.join(), reading.join());
    });
}

#[test]
fn a_handover_is_written_by_its_owner_its_receiver_and_its_owner_again() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let writing = model::spawn(move || {
            let mut frame = receiver.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
            assert_eq!(frame, message(0, LEN));
            frame.fill(1);
        });
        sender.send(&buffer(&pool, 0, LEN).try_into_mut().unwrap().into_handover()).unwrap();
        buffer(&pool, 1, LEN);
        writing.join();
    });
}

#[test]
fn a_handover_that_races_with_a_close_has_one_writer() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let handover = buffer(&pool, 0, LEN).try_into_mut().unwrap().into_handover();
        let closing = model::spawn(move || {
            let received = receiver.try_recv().ok();
            drop(receiver);
            received.map(|it| it.into_buf().unwrap().try_into_mut().unwrap().fill(1)).is_some()
        });
        let is_sent = sender.send(&handover).is_ok();
        let is_back = handover.take_back().map(|mut frame| frame.fill(2)).is_some();
        let is_received = closing.join().unwrap();
        assert!(is_sent != is_back && !(is_back && is_received));
    });
}

#[test]
fn one_of_two_sends_of_a_handover_succeeds() {
    check(1, || {
        let handover = buffer(&pool_of_one(), 0, LEN).try_into_mut().unwrap().into_handover();
        let handover = std::sync::Arc::new(handover);
        let sends = [channel(), channel()].map(|(mut sender, receiver)| {
            let handover = handover.clone();
            model::spawn(move || (sender.send(&*handover).is_ok(), receiver))
        });
        let [first, second] = sends.map(|send| send.join().unwrap());
        assert_ne!(first.0, second.0);
    });
}

#[test]
fn a_parcel_arrives_whole_or_not_at_all_from_a_sender_that_is_killed() {
    check(1, || {
        let ((mut sender, mut receiver), sent) = (channel(), Count::default());
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            let frame = buffer(&Pool::new().unwrap(), 1, LEN);
            sender.send(Parcel::new(&message(0, 8), &[(&frame).into()])).unwrap();
            counted.add();
        });
        let received = receiver.recv().map(|mut parcel| {
            assert!(parcel == message(0, 8) && parcel.take_bufs()[0] == message(1, LEN));
        });
        sending.join();
        assert!(received.is_ok() || sent.get() == 0);
    });
}

/// The receiver holds another pool's loan, so that its close comes without a hang-up.
#[test]
fn a_close_ends_the_loans_of_a_parcel_that_was_never_received() {
    check(2, || {
        let ((mut sender, mut receiver), pool) = (channel(), pool_of_one());
        let _held = model::unexplored(|| {
            sender.send(&buffer(&Pool::new().unwrap(), 0, LEN)).unwrap();
            let held = receiver.recv().unwrap();
            sender.send(Parcel::new("", &[(&buffer(&pool, 1, LEN)).into()])).unwrap();
            held
        });
        let closing = model::spawn(move || drop(receiver));
        buffer(&pool, 2, LEN);
        closing.join();
    });
}
