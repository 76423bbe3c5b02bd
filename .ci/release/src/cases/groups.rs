//! A group whose ranks take the two builds in turn.

use fastbox::{ErrorKind, Group, Hints, Op, PeerId, Sym};

use crate::case::Role::{Dies, Exits};
use crate::case::{Case, Context};
use crate::support::*;
use crate::unreleased;

pub const CASES: &[Case] = &[
    Case { name: "groups::heap", roles: &[const { Exits(use_heap) }; SIZE] },
    Case { name: "groups::keys_on_first_use", roles: &[const { Exits(fetch_keys_late) }; SIZE] },
    Case { name: "groups::disagreement", roles: &[const { Exits(disagree) }; SIZE] },
    Case {
        name: "groups::collectives",
        roles: &[
            unreleased!(try_collectives),
            Exits(use_heap),
            unreleased!(try_collectives),
            Exits(use_heap),
        ],
    },
    Case {
        name: "groups::rank_dies",
        roles: &[Dies(join_and_die), Exits(outlive_rank), Exits(outlive_rank), Exits(outlive_rank)],
    },
];

const SIZE: usize = 4;
const LEN: usize = 100_000;

fn join(context: &Context) -> Result<Group> {
    Ok(Group::join_with(&context.name, context.index, SIZE, &config())?)
}

/// Each rank puts to the next, and then checks the copies of all.
fn exchange(group: &mut Group, data: Sym<u8>) -> Result {
    let next = (group.rank() + 1) % SIZE;
    let signal = group.alloc_with::<u64>(1, Hints::new().own_line(true))?;
    group.put_signal(next, data, &pattern(next, LEN), signal, Op::Add(1))?;
    group.wait_until(signal, |count| count == 1)?;
    group.barrier()?;
    check_copies(group, data)?;
    Ok(group.free(signal)?)
}

fn check_copies(group: &mut Group, data: Sym<u8>) -> Result {
    let mut bytes = vec![0; LEN];
    for rank in 0..SIZE {
        group.get(rank, data, &mut bytes)?;
        assert_pattern(&bytes, rank, LEN);
    }
    Ok(group.barrier()?)
}

/// The release lacks these collectives. They fail before their first round, so the ranks stay in step.
#[cfg(feature = "unreleased")]
fn try_collectives(context: &Context) -> Result {
    let mut group = join(context)?;
    let refusals = [
        ("AllReduce", group.all_reduce(&mut [1.0], fastbox::Reduce::Sum)),
        ("Broadcast", group.broadcast(0, &mut pattern(0, LEN))),
        ("Split", group.split(0, 0).map(drop)),
    ];
    for (name, refusal) in refusals {
        let error = refusal.expect_err("rank 1 runs the release");
        assert_eq!(
            (error.kind(), error.peer()),
            (ErrorKind::VersionMismatch, Some(PeerId::rank(1)))
        );
        assert!(error.to_string().contains(name), "{error}");
    }
    use_heap_of(group, context)
}

fn use_heap(context: &Context) -> Result {
    use_heap_of(join(context)?, context)
}

fn use_heap_of(mut group: Group, context: &Context) -> Result {
    // Each rank works out the offsets for itself, so both builds must place these alike.
    let odd = [1, 4097, 17, 70_000].map(|len| group.alloc::<u8>(len).unwrap());
    group.free(odd[1])?;
    let counter = group.alloc::<u64>(1)?;
    let aligned = group.alloc_with::<u8>(LEN, Hints::new().align(4096))?;
    let (own_segment, exposed) = (group.alloc::<u8>(20 << 20)?, group.expose(vec![0; LEN])?);
    for data in [aligned, own_segment, exposed] {
        exchange(&mut group, data)?;
    }
    let resized = group.resize(aligned, 3 * LEN)?;
    check_copies(&mut group, resized)?;

    for round in 1..=100 {
        group.atomic(0, counter, Op::Add(1))?;
        group.barrier()?;
        assert_eq!(group.atomic(0, counter, Op::Load)?, round * SIZE as u64);
        group.barrier()?;
    }

    let (next, previous) = ((context.index + 1) % SIZE, (context.index + SIZE - 1) % SIZE);
    group.endpoint().send(PeerId::rank(next), &pattern(next, 100))?;
    assert_pattern(&group.endpoint().recv_from(PeerId::rank(previous))?, context.index, 100);
    Ok(group.barrier()?)
}

fn fetch_keys_late(context: &Context) -> Result {
    let config = config().keys_on_first_use(true);
    let mut group = Group::join_with(&context.name, context.index, SIZE, &config)?;
    let data = group.alloc(LEN)?;
    exchange(&mut group, data)
}

fn disagree(context: &Context) -> Result {
    let mut group = join(context)?;
    assert_fails(group.alloc::<u8>(1 + context.index % 2), ErrorKind::InvalidInput);
    let data = group.alloc(LEN)?;
    exchange(&mut group, data)
}

fn join_and_die(context: &Context) -> Result {
    let mut group = join(context)?;
    for rank in 1..SIZE {
        group.endpoint().recv_from(PeerId::rank(rank))?;
    }
    die()
}

fn outlive_rank(context: &Context) -> Result {
    let mut group = join(context)?;
    group.endpoint().send(PeerId::rank(0), "joined")?;
    let error = group.barrier().expect_err("rank 0 never comes to the barrier");
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(PeerId::rank(0))));
    Ok(())
}
