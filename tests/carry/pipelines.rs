//! Frames that are lent through several stages, some of which are killed.

use std::time::Duration;

use fastbox::{Buf, Config, ErrorKind, Link, Listener, Pool, select};

use crate::common::system::{holdings, once_asleep, with_spare_descriptors};
use crate::common::{PATIENCE, Process, Role, alone, eventually, example, frozen, kind, output};
use crate::common::{pattern, role, unique_name};
use crate::{FRAME, frame, pass_on, pool_of_one, start_between};

/// A stage that takes each step when its parent says so, and sleeps in between.
fn obey(name: &str) {
    let (listener, mut parent) = (Listener::bind(name).unwrap(), Link::from_parent().unwrap());
    let (mut input, mut output, mut held) = (None::<Link>, None::<Link>, None::<Buf>);
    while let Ok(order) = parent.recv() {
        let order = str::from_utf8(&order).unwrap();
        match order {
            "accept" => input = Some(listener.accept().unwrap()),
            "take" | "take a copy" => {
                let message = input.as_mut().unwrap().recv().unwrap();
                assert_eq!(message.is_lent(), order == "take");
                held = Some(message.into_buf().unwrap());
            }
            "pass" => output.as_mut().unwrap().send(&held.take().unwrap()).unwrap(),
            "pass without a keeper" => {
                // The first onward loan makes the doorbell, so that only the keeper is left to make.
                let (frame, (mut other, _peer)) = (held.take().unwrap(), Link::pair().unwrap());
                other.send(&frame).unwrap();
                with_spare_descriptors(0, || output.as_mut().unwrap().send(&frame)).unwrap();
            }
            "check" => assert!(*held.as_ref().unwrap() == pattern(1, FRAME)),
            "drop" => held = None,
            "hang up" => (input, output) = (None, None),
            "listen" => {}
            next => output = Some(Link::connect_timeout(next, PATIENCE).unwrap()),
        }
        parent.send("done").unwrap();
        if order == "listen" {
            // This is where a real stage waits for its next frame.
            let input = input.as_mut().unwrap();
            if select(&mut [&mut parent, input]).unwrap() == 1 {
                // The stage before it has been killed, or the source has been dropped.
                assert!(matches!(kind(input.recv()), ErrorKind::PeerDied | ErrorKind::Closed));
            }
        }
    }
}

struct Stage(Link, Process);

impl Stage {
    #[track_caller]
    fn does(&mut self, orders: &[&str]) {
        for order in orders {
            self.0.send(*order).unwrap();
            assert_eq!(self.0.recv_timeout(PATIENCE).unwrap(), "done");
        }
    }
}

/// The stages, and a link to the first.
fn pipeline(role: &Role, count: usize) -> (Link, Vec<Stage>) {
    let names: Vec<_> = (0..count).map(|_| unique_name()).collect();
    let start = |name| {
        let (link, child) = role.link(name);
        Stage(link, child)
    };
    let mut stages: Vec<_> = names.iter().map(start).collect();
    stages.iter_mut().for_each(|stage| stage.0.send("accept").unwrap());
    let source = Link::connect_timeout(&names[0], PATIENCE).unwrap();
    for (index, stage) in stages.iter_mut().enumerate() {
        assert_eq!(stage.0.recv().unwrap(), "done");
        names.get(index + 1).inspect(|next| stage.does(&[next]));
    }
    (source, stages)
}

#[track_caller]
fn assert_is_out(pool: &Pool) {
    assert_eq!(kind(pool.alloc_timeout(FRAME, Duration::from_millis(20))), ErrorKind::TimedOut);
}

#[test]
fn a_frame_outlives_any_of_the_stages_before_its_holder() {
    let stage = role("stage", obey);
    for (killed, is_unread) in (1..8).flat_map(|killed| [(killed, false), (killed, true)]) {
        let ((mut source, mut stages), pool) = (pipeline(&stage, 4), pool_of_one());
        source.send(&frame(&pool)).unwrap();
        let mut last = stages.pop().unwrap();
        stages.iter_mut().for_each(|stage| stage.does(&["take", "pass"]));
        last.does(if is_unread { &[] } else { &["take"] });
        let is_killed = |index: usize| killed >> index & 1 == 1;
        let mut alive: Vec<_> = (0..).zip(stages).filter(|(index, _)| !is_killed(*index)).collect();
        alive.iter_mut().for_each(|(_, stage)| stage.does(&["listen"]));

        assert_is_out(&pool);
        pool.trim();
        last.does(if is_unread { &["take", "check"] } else { &["check"] });
        last.does(&["drop", "listen"]);
        pool.alloc(FRAME).unwrap_or_else(|error| panic!("{killed:03b}: {error}"));
    }
}

#[test]
fn aborting_a_dead_stage_frees_the_pool_and_leaves_a_held_frame_whole() {
    let stage = role("stage", obey);
    let ((mut source, mut stages), pool) = (pipeline(&stage, 2), pool_of_one());
    source.send(&frame(&pool)).unwrap();
    let (mut viewer, mut filter) = (stages.pop().unwrap(), stages.pop().unwrap());
    filter.does(&["take", "pass"]);
    viewer.does(&["take"]);
    filter.1.kill();
    assert_eq!(kind(source.recv()), ErrorKind::PeerDied);
    assert_is_out(&pool);
    source.abort();
    pool.alloc(FRAME).unwrap().fill(0);
    viewer.does(&["check"]);
}

#[test]
fn a_frame_returns_when_its_last_holder_is_killed() {
    let stage = role("stage", obey);
    for orders in [&[][..], &["take"]] {
        let ((mut source, mut stages), pool) = (pipeline(&stage, 3), pool_of_one());
        source.send(&frame(&pool)).unwrap();
        let mut last = stages.pop().unwrap();
        stages.iter_mut().for_each(|stage| stage.does(&["take", "pass"]));
        last.does(orders);
        assert_is_out(&pool);
        once_asleep(|| last.1.kill(), || pool.alloc(FRAME)).unwrap();
    }
}

#[test]
fn the_last_stage_wakes_the_source_through_sleeping_ones() {
    let stage = role("stage", obey);
    let ((mut source, mut stages), pool) = (pipeline(&stage, 3), pool_of_one());
    let mut last = stages.pop().unwrap();
    for lap in 0..5 {
        source.send(&frame(&pool)).unwrap();
        stages.iter_mut().for_each(|stage| stage.does(&["take", "pass"]));
        last.does(&["take"]);
        if lap == 4 {
            stages[0].does(&["hang up"]);
        }
        assert_is_out(&pool);
        last.does(&["check"]);
        once_asleep(|| last.does(&["drop"]), || pool.alloc(FRAME)).unwrap();
    }
}

#[test]
fn a_keeper_that_came_late_wakes_the_stage_before_it() {
    let stage = role("stage", obey);
    let ((mut source, mut stages), pool) = (pipeline(&stage, 3), pool_of_one());
    let (mut last, mut middle) = (stages.pop().unwrap(), stages.pop().unwrap());
    source.send(&frame(&pool_of_one())).unwrap();
    stages[0].does(&["take", "pass without a keeper"]);
    middle.does(&["take", "drop"]);

    source.send(&frame(&pool)).unwrap();
    stages[0].does(&["take", "pass"]);
    middle.does(&["take", "pass"]);
    last.does(&["take"]);
    middle.1.kill();
    assert_is_out(&pool);
    last.does(&["check", "drop", "listen"]);
    pool.alloc(FRAME).unwrap();
}

#[test]
fn a_frame_outlives_its_source() {
    let source = role("source", |_| {
        let mut parent = Link::from_parent().unwrap();
        parent.send(&frame(&pool_of_one())).unwrap();
        parent.recv().unwrap();
    });
    let middle = role("middle", pass_on);
    let ((mut from, source), (mut to, mut back, _middle)) =
        (source.link(""), start_between(&middle));
    to.send(&from.recv().unwrap().into_buf().unwrap()).unwrap();
    from.send("exit").unwrap();
    source.succeeds();
    drop(from);
    let message = back.recv().unwrap();
    assert!(message.is_lent() && message == pattern(1, FRAME));
}

#[test]
fn a_frame_is_copied_after_eight_onward_loans() {
    let stage = role("stage", obey);
    let ((mut source, mut stages), pool) = (pipeline(&stage, 11), pool_of_one());
    source.send(&frame(&pool)).unwrap();
    let mut last = stages.pop().unwrap();
    for (index, stage) in stages.iter_mut().enumerate() {
        stage.does(&[if index <= 8 { "take" } else { "take a copy" }, "check", "pass"]);
    }
    last.does(&["take a copy"]);
    pool.alloc(FRAME).unwrap().fill(0);
    last.does(&["check"]);
}

#[test]
fn a_flood_through_a_small_pool_arrives_whole_and_lent() {
    let middle = role("middle", pass_on);
    let (mut to, mut back, _middle) = start_between(&middle);
    let len = |number: u64| 64 + (number as usize * 7919) % 20_000;
    let source = std::thread::spawn(move || {
        let pool = Pool::new_with(&Config::new().pool_limit(100_000).timeout(PATIENCE)).unwrap();
        (0..5000).for_each(|n| to.send(&frozen(&pool, &pattern(n, len(n)))).unwrap());
    });
    for number in 0..5000 {
        let message = back.recv_timeout(PATIENCE).unwrap();
        assert!(message.is_lent() && message == pattern(number, len(number)), "{number}");
    }
    source.join().unwrap();
}

#[test]
fn slices_go_onward_to_several_peers_with_their_alignment() {
    let middle = role("middle", |name| {
        let (mut input, mut output) = (Link::from_parent().unwrap(), Link::connect(name).unwrap());
        let frame = input.recv().unwrap().into_buf().unwrap();
        output.send((3, ("header", &frame.slice(4096..)))).unwrap();
        input.send(&frame.slice(1..)).unwrap();
        input.send(&frame).unwrap();
    });
    alone(|| {
        let ((mut to, mut back, middle), pool) = (start_between(&middle), Pool::new().unwrap());
        let bytes = pattern(1, 40 << 20);
        let mut frame = pool.alloc_aligned(bytes.len(), 4096).unwrap();
        frame.copy_from_slice(&bytes);
        to.send(&frame.freeze()).unwrap();
        let (slice, unaligned, whole) =
            (back.recv().unwrap(), to.recv().unwrap(), to.recv().unwrap());
        middle.succeeds();
        pool.trim();
        assert_eq!(
            (slice.tag(), slice.header(), slice.as_ptr().addr() % 4096),
            (3, &b"header"[..], 0)
        );
        assert!(slice.is_lent() && whole.is_lent() && !unaligned.is_lent());
        assert!(slice == bytes[4096..] && unaligned == bytes[1..] && whole == bytes);
        drop((slice, whole, to, back));
        assert_eq!(pool.stats().buffers(), 0);
    });
}

#[test]
fn any_message_becomes_a_buffer() {
    let (mut sender, mut receiver) = Link::pair_with(&Config::new().fifo_size(1 << 16)).unwrap();
    for len in [0, 5, 56, 57, 5000, 1 << 20, 13 << 20] {
        sender.try_send((9, &pattern(2, len))).unwrap();
        let buffer = receiver.recv().unwrap().into_buf().unwrap();
        assert!(buffer == pattern(2, len) && buffer.as_ptr().addr().is_multiple_of(8));
        sender.try_send(&buffer.slice(len / 2..)).unwrap();
        assert!(receiver.recv().unwrap() == buffer[len / 2..]);
        buffer.try_into_mut().unwrap().fill(1);
    }
}

#[test]
fn sources_that_come_and_go_leave_nothing_in_later_stages() {
    alone(|| {
        let (mut output, mut last) = Link::pair().unwrap();
        let mut lap = || {
            let (mut source, mut input) = Link::pair().unwrap();
            source.send(&frame(&pool_of_one())).unwrap();
            output.send(&input.recv().unwrap().into_buf().unwrap()).unwrap();
            drop((source, input));
            assert!(last.recv().unwrap() == pattern(1, FRAME));
            // This passes the return on, and then hears that the chunk is gone.
            assert_eq!(kind(last.recv_timeout(Duration::from_millis(1))), ErrorKind::TimedOut);
            last.halves().1.arm();
            holdings()
        };
        let first = lap();
        (0..100).for_each(|_| assert_eq!(lap(), first));
    });
}

#[test]
fn all_descriptors_go_with_the_links() {
    let middle = role("middle", pass_on);
    alone(|| {
        let before = holdings();
        let ((mut to, mut back, child), pool) = (start_between(&middle), pool_of_one());
        let (mut output, mut last) = Link::pair().unwrap();
        to.send(&frame(&pool)).unwrap();
        output.send(&back.recv().unwrap().into_buf().unwrap()).unwrap();
        assert!(last.recv().unwrap().is_lent());
        child.kill();
        drop((to, back, last, output, pool));
        assert_eq!(holdings(), before);
    });
}

#[test]
fn a_sleeping_thread_keeps_no_descriptor_of_loans_that_are_over() {
    alone(|| {
        let (mut idle, peer) = Link::pair().unwrap();
        let (before, (mut source, mut input)) = (holdings(), Link::pair().unwrap());
        source.send(&frame(&pool_of_one())).unwrap();
        let borrowed = input.recv().unwrap();
        let finish = || {
            drop((source, input, borrowed));
            eventually(|| holdings() == before);
            drop(peer);
        };
        assert_eq!(kind(once_asleep(finish, || idle.recv())), ErrorKind::Closed);
    });
}

#[test]
fn without_descriptors_a_frame_is_copied_or_the_send_can_be_repeated() {
    alone(|| {
        let ((mut source, mut input), pool) = (Link::pair().unwrap(), pool_of_one());
        let (mut output, mut last) = Link::pair().unwrap();
        let first = frame(&pool);
        with_spare_descriptors(0, || source.send(&first)).unwrap();
        let copy = input.recv().unwrap().into_buf().unwrap();
        drop(first);
        pool.try_alloc(FRAME).unwrap().fill(0);
        assert!(copy == pattern(1, FRAME));

        source.send(&frame(&pool_of_one())).unwrap();
        let borrowed = input.recv().unwrap().into_buf().unwrap();
        assert_eq!(
            kind(with_spare_descriptors(0, || output.send(&borrowed))),
            ErrorKind::LimitReached
        );
        output.send(&borrowed).unwrap();
        assert!(last.recv().unwrap().is_lent());
    });
}

#[test]
fn a_stage_that_only_polls_or_spins_passes_returns_on() {
    let middle = role("middle", |name| {
        let spins = Config::new().spin(Duration::MAX);
        let mut input = Link::from_parent_with(&spins).unwrap();
        let mut output = Link::connect(name).unwrap();
        output.send(&input.recv().unwrap().into_buf().unwrap()).unwrap();
        output.send(&input.recv().unwrap().into_buf().unwrap()).unwrap();
        eventually(|| input.try_recv().is_ok());
    });
    let ((mut to, mut back, middle), pool) = (start_between(&middle), pool_of_one());
    for _ in 0..2 {
        to.send(&frame(&pool)).unwrap();
        back.recv().unwrap();
    }
    pool.alloc(FRAME).unwrap();
    to.send("exit").unwrap();
    middle.succeeds();
}

#[test]
fn the_example() {
    let Some(mut pipeline) = example("pipeline") else { return };
    assert_eq!(output(&mut pipeline), "the recorder saw 200 brightened frames, 200 of them lent\n");
}
