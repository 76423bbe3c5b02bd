//! Contents that only one message has: every byte follows from its stream, number and length.

/// Data takes the tags below this.
pub const DATA_TAGS: u64 = 128;
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
const CHECK_BITS: u32 = 24;

#[derive(Clone, Copy)]
pub struct Pattern {
    pub salt: u64,
    pub number: u64,
}

impl Pattern {
    #[inline]
    pub fn tag(self) -> u8 {
        (self.number % DATA_TAGS) as u8
    }

    /// The first word, which shows the number, and what each later one adds.
    #[inline]
    fn words(self, len: usize) -> (u64, u64) {
        let hash = (self.salt ^ self.number ^ (len as u64) << 32).wrapping_mul(SCRAMBLE);
        (self.number << CHECK_BITS | hash >> (64 - CHECK_BITS), hash | 1)
    }

    #[inline]
    pub fn write(self, bytes: &mut [u8]) {
        let (mut word, step) = self.words(bytes.len());
        let (whole, rest) = bytes.as_chunks_mut::<8>();
        for place in whole {
            *place = word.to_le_bytes();
            word = word.wrapping_add(step);
        }
        for place in rest {
            *place = word as u8;
            word >>= 8;
        }
    }

    #[inline]
    pub fn is_in(self, bytes: &[u8]) -> bool {
        let ((mut word, step), mut difference) = (self.words(bytes.len()), 0);
        let (whole, rest) = bytes.as_chunks::<8>();
        for place in whole {
            difference |= u64::from_le_bytes(*place) ^ word;
            word = word.wrapping_add(step);
        }
        for place in rest {
            difference |= u64::from(place ^ word as u8);
            word >>= 8;
        }
        difference == 0
    }

    /// The message of the same stream that this is, if it is any.
    pub fn recognize(self, tag: u8, bytes: &[u8]) -> Option<u64> {
        let nearest = self.number.saturating_sub(DATA_TAGS / 2);
        let number = match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) >> CHECK_BITS,
            None => nearest + u64::from(tag).wrapping_sub(nearest) % DATA_TAGS,
        };
        let other = Self { number, ..self };
        (other.tag() == tag && other.is_in(bytes)).then_some(number)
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
