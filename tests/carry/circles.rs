//! One buffer that goes round a circle of processes again and again.

use fastbox::{ErrorKind, Link, Listener, Message};

use crate::common::system::{holdings, resident};
use crate::common::{PATIENCE, alone, kind, park, role, unique_name};
use crate::{FRAME, pool_of_one};

/// Several times a connection's loan slots.
const LAPS: u64 = 2000;

/// Passes the buffer on, and checks that this process holds no more at the end than early on.
fn take_turns(input: &mut Link, output: &mut Link, laps: u64, pass: fn(Message, &mut Link)) {
    let mut early = None;
    for lap in 0..laps {
        let message = input.recv_timeout(PATIENCE).unwrap();
        assert!(message.is_lent(), "it was copied in lap {lap}");
        if lap == laps - 1 {
            let (held, memory) = early.unwrap();
            assert_eq!(holdings(), held);
            assert!(resident() < memory + (1 << 20));
        } else if lap == 100 {
            early = Some((holdings(), resident()));
        }
        pass(message, output);
    }
}

fn lend(message: Message, output: &mut Link) {
    output.send(&message.into_buf().unwrap()).unwrap();
}

fn count_and_hand_over(message: Message, output: &mut Link) {
    let mut buffer = message.into_buf().unwrap().try_into_mut().unwrap();
    bytemuck::cast_slice_mut::<u8, u64>(&mut buffer)[100] += 1;
    output.send(&buffer.into_handover()).unwrap();
}

/// The owner of the pool is one more member. `check` is told how often the buffer was counted.
fn go_round(members: usize, pass: fn(Message, &mut Link), check: fn(u64)) {
    let member = role("member", |names| {
        let (own, next) = names.split_once(' ').unwrap();
        let listener = Listener::bind(own).unwrap();
        let mut input = listener.accept().unwrap();
        let mut output = Link::connect_timeout(next, PATIENCE).unwrap();
        take_turns(&mut input, &mut output, LAPS, pass);
        // Returns are passed on while this waits.
        input.recv().unwrap_err();
    });
    alone(|| {
        let names: Vec<_> = (0..=members).map(|_| unique_name()).collect();
        let children: Vec<_> = names.windows(2).map(|two| member.start(two.join(" "))).collect();
        let listener = Listener::bind(&names[members]).unwrap();
        let mut output = Link::connect_timeout(&names[0], PATIENCE).unwrap();
        let (mut input, pool) = (listener.accept().unwrap(), pool_of_one());
        let mut buffer = pool.alloc(FRAME).unwrap();
        buffer.fill(0);
        output.send(&buffer.into_handover()).unwrap();
        take_turns(&mut input, &mut output, LAPS - 1, pass);
        check(bytemuck::cast_slice::<u8, u64>(&input.recv().unwrap())[100]);
        pool.alloc(FRAME).unwrap();
        drop(output);
        children.into_iter().for_each(|child| child.succeeds());
    });
}

#[test]
fn a_loan_goes_round_three_processes() {
    go_round(2, lend, |count| assert_eq!(count, 0));
}

#[test]
fn a_handover_goes_round_three_processes() {
    go_round(2, count_and_hand_over, |count| assert_eq!(count, 3 * LAPS - 1));
}

#[test]
fn a_handover_goes_back_and_forth() {
    go_round(1, count_and_hand_over, |count| assert_eq!(count, 2 * LAPS - 1));
}

#[test]
fn a_handover_circles_among_borrowers_and_outlives_its_source() {
    let source = role("source", |_| {
        let mut buffer = pool_of_one().alloc(FRAME).unwrap();
        buffer.fill(0);
        Link::from_parent().unwrap().send(&buffer.into_handover()).unwrap();
    });
    let partner = role("partner", |_| {
        let (mut output, input) = Link::from_parent().unwrap().split();
        for message in input {
            output
                .send(&message.unwrap().into_buf().unwrap().try_into_mut().unwrap().into_handover())
                .unwrap();
        }
    });
    alone(|| {
        let ((mut from, source), (mut link, _partner)) = (source.link(""), partner.link(""));
        let mut message = from.recv().unwrap();
        source.succeeds();
        let mut early = None;
        for lap in 0..LAPS {
            count_and_hand_over(message, &mut link);
            message = link.recv().unwrap();
            assert!(message.is_lent());
            early = if lap == 100 { Some(holdings()) } else { early };
        }
        assert_eq!(Some(holdings()), early);
        assert_eq!(bytemuck::cast_slice::<u8, u64>(&message)[100], LAPS);
    });
}

#[test]
fn an_owner_that_goes_on_receiving_gets_back_what_a_dead_member_held() {
    let member = role("member", |_| {
        let mut parent = Link::from_parent().unwrap();
        count_and_hand_over(parent.recv().unwrap(), &mut parent);
        let _held = parent.recv().unwrap();
        parent.send("held").unwrap();
        park();
    });
    let ((mut link, child), pool) = (member.link(""), pool_of_one());
    for _ in 0..2 {
        let mut buffer = pool.alloc(FRAME).unwrap();
        buffer.fill(0);
        link.send(&buffer.into_handover()).unwrap();
        link.recv().unwrap();
    }
    child.kill();
    assert_eq!(kind(link.recv()), ErrorKind::PeerDied);
    pool.alloc(FRAME).unwrap();
}
