//! Messages on a link, under each engine.

use fastbox::ErrorKind;

use crate::common::{Random, kind, pattern};
use crate::pair::{LARGE, Pair};

under_each_engine! {
    every_size_arrives_whole_and_in_order,
    a_message_of_64_mib_arrives,
    memory_that_is_freed_and_used_again_is_read_anew,
    a_killed_sender_leaves_no_torn_message,
    a_sender_wakes_when_its_receiver_is_killed,
}

fn every_size_arrives_whole_and_in_order(pair: Pair) {
    pair.run(|side| {
        let mut link = side.link();
        let mut random = Random(1);
        let mut lens: Vec<usize> =
            (0..=20).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]).collect();
        let mut large_received = 0;
        while !lens.is_empty() {
            let len = lens.swap_remove(random.below(lens.len()));
            let [skew, other_skew, first_sends, tag] =
                [64, 64, 2, 256].map(|bound| random.below(bound));
            let bytes = &pattern(len as u64, skew + len)[skew..];
            if side.is_first == (first_sends == 1) {
                link.send((tag as u8, bytes)).unwrap();
                continue;
            }
            if tag % 2 == 0 {
                let message = link.recv().unwrap();
                assert!(*message == *bytes && message.tag() == tag as u8, "{len} bytes");
                assert!(message.as_ptr().cast::<u64>().is_aligned());
            } else {
                let mut buffer = vec![0; other_skew + len + 1];
                assert_eq!(link.recv_into(&mut buffer[other_skew..]).unwrap(), len);
                assert!(buffer == [&vec![0; other_skew], bytes, &[0]].concat(), "{len} bytes");
            }
            large_received += u64::from(len >= 64 << 10);
        }
        assert_eq!(link.stats().single_copies_made(), side.single_copies(large_received));
        assert_eq!(link.pull_engine().unwrap().engine(), side.engine());
        assert_eq!(link.send_engine(LARGE).unwrap().engine(), side.engine());
        side.meet();
    });
}

/// It spans two of XPMEM's windows.
fn a_message_of_64_mib_arrives(pair: Pair) {
    let bytes = || pattern(1, (64 << 20) + 1);
    pair.run_apart(
        |side| side.link().send(&bytes()).unwrap(),
        |side| {
            let mut link = side.link();
            assert!(*link.recv().unwrap() == bytes());
            assert_eq!(link.stats().single_copies_made(), side.single_copies(1));
        },
    );
}

fn memory_that_is_freed_and_used_again_is_read_anew(pair: Pair) {
    pair.run(|side| {
        // SAFETY: this only tunes the allocator, to map and unmap every large block.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10) };
        let mut link = side.link();
        (0..10).for_each(|_| _ = side.exchange(&mut link));
        assert_eq!(link.stats().single_copies_made(), side.single_copies(10));
    });
}

fn a_killed_sender_leaves_no_torn_message(pair: Pair) {
    let messages = || [0, 1, 2].map(|seed| pattern(seed, 8 * LARGE));
    pair.run_apart(
        |side| {
            let mut link = side.link();
            side.die_when_told(|| {
                for bytes in messages().iter().cycle() {
                    link.send(bytes).unwrap();
                }
            });
        },
        |side| {
            let mut link = side.link();
            for (count, bytes) in messages().iter().cycle().enumerate() {
                if count == 4 {
                    link.peek().unwrap();
                    side.tell(&[]);
                }
                match link.recv() {
                    Ok(message) => assert!(*message == **bytes),
                    Err(error) => {
                        return assert_eq!((error.kind(), count >= 4), (ErrorKind::PeerDied, true));
                    }
                }
            }
        },
    );
}

fn a_sender_wakes_when_its_receiver_is_killed(pair: Pair) {
    pair.run_apart(
        |side| assert_eq!(kind(side.link().send(&pattern(0, LARGE))), ErrorKind::PeerDied),
        |side| {
            let mut link = side.link();
            link.peek().unwrap();
            side.die();
        },
    );
}
