//! The check that two typed sides use the same types.
//!
//! A *shape* is a graph that describes what a type's `Deserialize` asks for. Each side writes the
//! shapes of its types to its shared memory segment before it sends its hello. So the check adds no
//! message and no wait, and both sides learn how the types differ. A peer that has no shapes of its
//! own, such as one built with fastbox 0.1, never reads them.

mod compare;

pub(crate) use compare::{Direction, compare};

use crate::error::Result;
use crate::sys::Mapping;
use crate::sys::sync::Ordering;
use crate::wire::shape::{MAX_PAIR_LEN, malformed, split_pair};

/// How many bytes of a segment these shapes take.
pub(crate) fn space(shapes: &[u8]) -> usize {
    8 + shapes.len().next_multiple_of(8)
}

/// Writes shapes at `offset`. The hello that follows makes them visible to the peer.
pub(crate) fn write(segment: &Mapping, offset: usize, shapes: &[u8]) {
    segment.store(offset, shapes.len() as u64, Ordering::Relaxed);
    for (chunk, offset) in shapes.chunks(8).zip((offset + 8..).step_by(8)) {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        segment.store(offset, u64::from_ne_bytes(word), Ordering::Relaxed);
    }
}

/// Copies the shapes at `offset` out of the peer's segment, where they could still change.
pub(crate) fn read(segment: &Mapping, offset: usize) -> Result<Vec<u8>> {
    let room = (segment.len() / 8 * 8).checked_sub(offset + 8).ok_or_else(malformed)?;
    let len = segment.load(offset);
    if len > room.min(MAX_PAIR_LEN) as u64 {
        return Err(malformed());
    }
    let words = (offset + 8..).step_by(8).map(|offset| segment.load(offset));
    Ok(words.flat_map(u64::to_ne_bytes).take(len as usize).collect())
}

/// Checks what each side sends against what the other receives.
pub(crate) fn check(ours: &[u8], theirs: &[u8]) -> Result<()> {
    let ((we_send, we_receive), (they_send, they_receive)) =
        (split_pair(ours)?, split_pair(theirs)?);
    compare(we_send, they_receive, Direction::Sending)?;
    compare(we_receive, they_send, Direction::Receiving)
}

/// Like [`check`], for a half of an mpmc channel, which has the same type in both directions.
pub(crate) fn check_channel(ours: &[u8], channels: &[u8]) -> Result<()> {
    compare(split_pair(ours)?.0, split_pair(channels)?.0, Direction::Sharing)
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use crate::sys::SharedFile;
    use crate::wire::shape::{Kind, Node, Part, Shape};

    #[test]
    fn a_length_beyond_the_segment_or_the_limit_is_corrupt() {
        let len = 1 << 20;
        let segment = SharedFile::create(c"test", len, None).unwrap().map_writable().unwrap();
        write(&segment, len - 24, b"nine byte");
        assert_eq!(read(&segment, len - 24).unwrap(), b"nine byte");
        for (offset, stated) in [(len - 24, 17), (0, MAX_PAIR_LEN as u64 + 1), (0, u64::MAX)] {
            segment.store(offset, stated, Ordering::Relaxed);
            assert_eq!(read(&segment, offset).unwrap_err().kind(), ErrorKind::Corrupt);
        }
        assert_eq!(read(&segment, len).unwrap_err().kind(), ErrorKind::Corrupt);
    }

    fn node(kind: Kind, name: &str, parts: &[usize]) -> Node {
        let parts = parts.iter().map(|&node| Part { label: "x".repeat(255), node }).collect();
        Node { kind, name: name.to_owned(), parts }
    }

    #[test]
    fn a_shape_that_unfolds_without_end_passes() {
        let ours = Shape::new(vec![node(Kind::Scalar, "u8", &[])]).unwrap().encode();
        let doubling = (1..64).map(|next| node(Kind::Product, "", &[next, next]));
        let theirs = Shape::new(doubling.chain([node(Kind::Product, "", &[])]).collect()).unwrap();
        compare(&ours, &theirs.encode(), Direction::Sending).unwrap();
    }

    #[test]
    fn a_peers_names_bring_no_control_characters_into_an_error() {
        let [ours, theirs] = ["u8", "\x1b[2J"]
            .map(|name| Shape::new(vec![node(Kind::Scalar, name, &[])]).unwrap().encode());
        let error = compare(&ours, &theirs, Direction::Sending).unwrap_err();
        assert!(error.to_string().contains("the peer has ?[2J;"), "{error}");
    }
}
