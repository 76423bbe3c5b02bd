//! Copies that stand in for a loan or for the FIFO: their alignment, `is_lent`, and their memory.

use fastbox::{Link, Message, Pool};

use crate::common::facilities::Facility;
use crate::common::system::{holdings, shared_bytes};
use crate::common::*;
use crate::small_rings;

/// What the manual says that an idle sender keeps besides its FIFO.
const RESERVE: usize = 12 << 20;
/// More than a link's rings, with `small_rings`.
const RINGS: usize = 1 << 20;
const BEYOND_THE_RESERVE: usize = RESERVE + (1 << 20);

/// A length for each path of a copy, with each alignment.
fn shapes() -> impl Iterator<Item = (usize, usize)> {
    let lens = [0, 8, 56, 57, 500, 5000, 100_000, BEYOND_THE_RESERVE];
    lens.into_iter().flat_map(|len| [64, 128, 4096].map(|align| (len, align)))
}

/// Too long for one record, so that the frame behind it cannot be lent.
fn long_header() -> Vec<u8> {
    pattern(1, 9001)
}

#[test]
fn frames_past_the_limit_on_held_loans_keep_their_alignment() {
    let lender = role("lender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        (0..600).for_each(|_| link.send(&aligned_frame(&pool, 5000, 128)).unwrap());
    });
    let (mut link, child) = lender.link("");
    let kept: Vec<_> = (0..600).map(|_| link.recv().unwrap()).collect();
    for (number, frame) in kept.iter().enumerate() {
        assert_aligned_frame(frame, 5000, 128);
        assert_eq!(frame.is_lent(), number < 256);
    }
    child.succeeds();
}

#[test]
fn every_copy_of_a_frame_keeps_its_alignment() {
    let headers = || [Vec::new(), b"odd".to_vec(), long_header()];
    let sender = role("sender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        for (len, align) in shapes() {
            let frame = aligned_frame(&pool, len, align);
            for header in headers() {
                link.send((&header[..], &frame)).unwrap();
                link.send_timeout((&header[..], &frame), PATIENCE).unwrap();
            }
        }
    });
    for held in [0, 256] {
        let (mut link, child) = sender.link_with("", &small_rings().max_held_loans(held));
        for (len, align) in shapes() {
            for header in headers() {
                let message = link.recv().unwrap();
                assert_aligned_frame(&message, len, align);
                assert!(message.header() == header);
                assert!(held > 0 || !message.is_lent());
                link.recv_with(|message| {
                    assert_aligned_frame(&message, len, align);
                    assert!(message.header() == header);
                })
                .unwrap();
            }
        }
        child.succeeds();
    }
}

#[test]
fn a_frame_that_is_sent_on_keeps_its_alignment() {
    let echoes = role("echoes", |_| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        while let Ok(message) = link.recv() {
            link.send(&message).unwrap();
            link.send_timeout(&message, PATIENCE).unwrap();
        }
    });
    let ((mut link, _child), pool) = (echoes.link_with("", &small_rings()), Pool::new().unwrap());
    for (len, align) in shapes() {
        for header in [&b""[..], b"odd"] {
            link.send((header, &aligned_frame(&pool, len, align))).unwrap();
            for copy in [link.recv().unwrap(), link.recv().unwrap()] {
                assert_aligned_frame(&copy, len, align);
                assert_eq!((copy.header(), copy.is_lent()), (header, false));
            }
        }
    }
}

/// Each frame lies at the start of a page, as the only buffer of its pool.
#[test]
fn a_copy_is_not_padded_for_an_alignment_that_nobody_asked_for() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const COUNT: usize = 2000;
    let sender = role("sender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        for len in [32, 100].repeat(COUNT / 2) {
            pool.trim();
            link.send(&aligned_frame(&pool, len, 64)).unwrap();
            link.recv().unwrap();
        }
    });
    alone(|| {
        let (mut link, child) = sender.link_with("", &small_rings().max_held_loans(0));
        let (before, mut kept) = (memory("RssAnon"), Vec::new());
        for _ in 0..COUNT {
            kept.push(link.recv().unwrap());
            link.send("next").unwrap();
        }
        assert!(memory("RssAnon") < before + COUNT * 1024);
        child.succeeds();
    });
}

/// Sends the pattern of `len` bytes in each of the three ways that copy into shared memory.
fn send_three_copies(link: &mut Link, len: usize) {
    let bytes = pattern(len as u64, len);
    eventually(|| link.try_send(&bytes).is_ok());
    link.send_timeout(&bytes, PATIENCE).unwrap();
    let mut room = link.reserve(len + 100).unwrap();
    room[..len].copy_from_slice(&bytes);
    room.truncate(len);
    room.commit().unwrap();
}

#[test]
fn no_copy_says_that_it_is_lent() {
    const LENS: [usize; 3] = [100, 100_000, BEYOND_THE_RESERVE];
    let sender = role("sender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        for len in LENS {
            send_three_copies(&mut link, len);
            let unlendable = frozen(&pool, &[&[0], &pattern(len as u64, len)[..]].concat());
            link.send_timeout(&unlendable.slice(1..), PATIENCE).unwrap();
        }
        assert_eq!(link.stats().loans_sent(), 0);
        link.send_timeout(&frozen(&pool, &[7; 100]), PATIENCE).unwrap();
        assert_eq!(link.stats().loans_sent(), 1);
    });
    let (mut link, child) = sender.link_with("", &small_rings());
    let kept: Vec<Message> = (0..4 * LENS.len()).map(|_| link.recv().unwrap()).collect();
    assert_eq!(link.stats().loans_received(), 0);
    assert!(link.recv().unwrap().is_lent());
    child.succeeds();
    for (copies, len) in kept.chunks(4).zip(LENS) {
        assert!(copies.iter().all(|copy| !copy.is_lent() && **copy == pattern(len as u64, len)));
    }
}

#[test]
fn kept_copies_hold_up_neither_the_sender_nor_later_loans() {
    const EACH: usize = 600;
    let sender = role("sender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        (0..EACH).for_each(|_| link.send_timeout(&pattern(1, 20_000), PATIENCE).unwrap());
        (0..EACH).for_each(|_| link.send_timeout(&frozen(&pool, &[2; 100]), PATIENCE).unwrap());
    });
    let (mut link, child) = sender.link_with("", &small_rings());
    let kept: Vec<_> = (0..2 * EACH).map(|_| link.recv().unwrap()).collect();
    child.succeeds();
    assert!(kept[..EACH].iter().all(|copy| **copy == pattern(1, 20_000)));
    assert!(kept[EACH..].iter().all(|frame| **frame == [2; 100]));
    assert_eq!(kept.iter().filter(|message| message.is_lent()).count(), 256);
}

/// After its sends, the sender makes no call. Both sides measure once the messages are dropped.
fn assert_idle_link_keeps_at_most(most: usize, lens: &[usize]) {
    let sender = role("sender", |_| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        lens.iter().for_each(|&len| send_three_copies(&mut link, len));
        std::io::stdin().read_line(&mut String::new()).unwrap();
        assert!(shared_bytes() <= most, "the sender keeps {} bytes", shared_bytes());
    });
    alone(|| {
        let mut command = sender.command("");
        command.stdin(std::process::Stdio::piped());
        let (mut link, mut child) = Link::spawn_with(command, &small_rings()).unwrap();
        for &len in lens {
            let kept = [(); 3].map(|()| link.recv().unwrap());
            assert!(kept.iter().all(|copy| **copy == pattern(len as u64, len)));
        }
        assert!(shared_bytes() <= most, "the receiver keeps {} bytes", shared_bytes());
        drop(child.stdin.take());
        Process(child).succeeds();
    });
}

#[test]
fn a_long_copy_is_freed_when_its_receiver_drops_it() {
    assert_idle_link_keeps_at_most(RINGS, &[64 << 20]);
}

#[test]
fn copies_of_many_sizes_leave_at_most_the_reserve() {
    // The sender frees an outgrown reserve by advice, since the receiver may still map it.
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    let lens = [100 << 10, 3 << 20, 1 << 20, 11 << 20, 5 << 20, 7 << 20, 2 << 20, 4 << 20];
    assert_idle_link_keeps_at_most(RINGS + RESERVE, &lens);
}

#[test]
fn a_long_copy_outlives_its_sender_and_leaves_nothing() {
    let sender = role("sender", |_| {
        let mut link = Link::from_parent().unwrap();
        link.try_send(&pattern(1, BEYOND_THE_RESERVE)).unwrap();
        // SAFETY: this takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    alone(|| {
        let before = holdings();
        let (mut link, child) = sender.link("");
        assert!(!child.status().success());
        let copy = link.recv().unwrap();
        drop(link);
        assert!(*copy == pattern(1, BEYOND_THE_RESERVE));
        drop(copy);
        assert_eq!(holdings(), before);
    });
}
