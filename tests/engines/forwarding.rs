//! Loans that their borrower sends on, and that the next process pulls out of its mapping.

use fastbox::{Engine, Pool};

use crate::common::{aligned_frame, assert_aligned_frame, frozen, pattern};
use crate::double;
use crate::pair::{LARGE, Pair, Side};

under_each_engine! {
    a_forwarded_frame_keeps_its_alignment,
}

fn a_forwarded_frame_keeps_its_alignment(pair: Pair) {
    const ALIGNMENTS: [usize; 3] = [128, 1024, 4096];
    pair.run_apart(
        |side| {
            let (mut link, pool) = (side.link(), Pool::new().unwrap());
            for align in ALIGNMENTS {
                link.send(&aligned_frame(&pool, LARGE, align)).unwrap();
                assert_aligned_frame(&link.recv().unwrap(), LARGE, align);
            }
            assert_eq!(link.stats().single_copies_made(), side.single_copies(3));
        },
        |side| {
            // The frames are copied to this side's heap, which every engine can read.
            let mut link = side.link_with(&side.config().max_held_loans(0)).unwrap();
            for _ in ALIGNMENTS {
                let frame = link.recv().unwrap();
                link.send(&frame).unwrap();
            }
        },
    );
}

const ROUNDS: u64 = 3;

/// Lends frames that lie at one place, trims the pool after each, and pulls them back.
fn lend_trim_and_pull(side: &Side) {
    let (mut link, pool) = (side.link(), Pool::new().unwrap());
    // It keeps the chunk, and so the borrower's mapping of it, through the trims.
    let _neighbour = pool.alloc(64).unwrap();
    let mut places = Vec::new();
    for round in 0..ROUNDS {
        link.send(&frozen(&pool, &pattern(round, LARGE / 4))).unwrap();
        let [owner, address]: [usize; 2] = bytemuck::pod_read_unaligned(&side.hear());
        double::show(owner as i32, address..address + LARGE / 4);
        places.push(address);
        assert!(*link.recv().unwrap() == pattern(round, LARGE / 4), "round {round} is stale");
        side.meet();
        pool.trim();
    }
    assert!(places.iter().all(|&place| place == places[0]), "the frames moved: {places:x?}");
    assert_eq!(link.stats().single_copies_made(), ROUNDS);
    assert_eq!(link.pull_engine().unwrap().engine(), Engine::Xpmem);
}

fn send_loans_back(side: &Side) {
    let mut link = side.link();
    for _ in 0..ROUNDS {
        let loan = link.recv().unwrap();
        assert!(loan.is_lent());
        side.tell(bytemuck::bytes_of(&[std::process::id() as usize, loan.as_ptr().addr()]));
        link.send(&loan).unwrap();
        drop(loan);
        side.meet();
    }
}

/// The double reads the borrower's mapping by CMA, which the automatic choice allows.
#[test]
fn a_forwarded_loan_is_read_anew_after_its_pool_was_trimmed() {
    Pair::automatic().with_xpmem().run_apart(lend_trim_and_pull, send_loans_back);
}
