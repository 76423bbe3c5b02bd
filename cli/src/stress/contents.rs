//! The bytes of a data message. They are computed from its flow's salt, its number and its length,
//! so a receiver can check every byte, and can tell which message it has got in slot of another.

/// Data messages use the tags below this, and control messages those from here on.
pub const DATA_TAGS: u64 = 128;
/// The multiplier of Fibonacci hashing.
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// The low bits of the first word come from the hash, and the high bits are the message's number.
const CHECK_BITS: u32 = 24;

#[derive(Clone, Copy)]
pub struct Contents {
    /// A random number that differs from flow to flow.
    pub salt: u64,
    /// The position of the message in its flow.
    pub number: u64,
}

impl Contents {
    #[inline]
    pub fn tag(self) -> u8 {
        (self.number % DATA_TAGS) as u8
    }

    /// Returns the first word of a message, and the difference from each word to the next.
    #[inline]
    fn words(self, len: usize) -> (u64, u64) {
        let hash = (self.salt ^ self.number ^ (len as u64) << 32).wrapping_mul(HASH_MULTIPLIER);
        (self.number << CHECK_BITS | hash >> (64 - CHECK_BITS), hash | 1)
    }

    #[inline]
    pub fn write(self, bytes: &mut [u8]) {
        let (mut word, step) = self.words(bytes.len());
        let (whole, rest) = bytes.as_chunks_mut::<8>();
        for slot in whole {
            *slot = word.to_le_bytes();
            word = word.wrapping_add(step);
        }
        for slot in rest {
            *slot = word as u8;
            word >>= 8;
        }
    }

    #[inline]
    pub fn matches(self, bytes: &[u8]) -> bool {
        let ((mut word, step), mut difference) = (self.words(bytes.len()), 0);
        let (whole, rest) = bytes.as_chunks::<8>();
        for slot in whole {
            difference |= u64::from_le_bytes(*slot) ^ word;
            word = word.wrapping_add(step);
        }
        for slot in rest {
            difference |= u64::from(slot ^ word as u8);
            word >>= 8;
        }
        difference == 0
    }

    /// If `bytes` is an intact message of the same flow, returns its number. A message shorter than
    /// a word does not hold its number, so the nearest number with the right tag is assumed.
    pub fn recognize(self, tag: u8, bytes: &[u8]) -> Option<u64> {
        let nearest = self.number.saturating_sub(DATA_TAGS / 2);
        let number = match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) >> CHECK_BITS,
            None => nearest + u64::from(tag).wrapping_sub(nearest) % DATA_TAGS,
        };
        let other = Self { number, ..self };
        (other.tag() == tag && other.matches(bytes)).then_some(number)
    }

    pub fn describe_damage(self, bytes: &[u8]) -> String {
        let mut right = vec![0; bytes.len()];
        self.write(&mut right);
        let mut wrong = (0..bytes.len()).filter(|&at| bytes[at] != right[at]);
        match (wrong.next(), wrong.count() + 1) {
            (Some(first), count) => {
                format!("{count} of {} bytes are wrong, from {first} on", bytes.len())
            }
            (None, _) => "its tag is wrong".to_owned(),
        }
    }
}
