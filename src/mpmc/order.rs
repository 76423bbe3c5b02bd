//! The order between the lanes of an ordered channel.
//!
//! A sender draws each record's sequence number from one shared count, just before the commit. A
//! receiver takes the lowest number that is at the head of a lane. A number that is never committed
//! leaves a gap, which holds up nobody.
//!
//! One pass over the lanes is not enough: a record may arrive in a lane that the pass has left, and a
//! later one in a lane that it has yet to reach. But whoever has seen a record can also see all that
//! were committed before its number, or a lower one, was drawn. So a second pass is right, unless
//! its lowest number is higher than the first's.

use super::lane::{Found, Record};
use super::member::Member;
use super::words::Words;
use crate::error::Result;
use crate::wire::mpmc::header;

impl<'a> Found<'a> {
    fn record(&self) -> Record<'a> {
        let (Self::Short(record) | Self::Long { record, .. }) = self;
        *record
    }

    fn is_before(&self, other: &Self) -> bool {
        self.record().header.is_before(other.record().header)
    }
}

impl Member {
    #[inline(never)]
    pub(super) fn draw_sequence(&self) -> u64 {
        self.control.change(header::SEQUENCE, |count| count.wrapping_add(1))
    }

    /// A message that no unreceived one was sent before.
    pub(super) fn find_oldest(&self) -> Result<Option<Found<'_>>> {
        let mut found = self.lowest_head()?;
        while self.lanes_used() > 1
            && let Some(earlier) = found.take()
        {
            found = self.lowest_head()?;
            if found.as_ref().is_some_and(|found| !earlier.is_before(found)) {
                break;
            }
        }
        Ok(found)
    }

    fn lowest_head(&self) -> Result<Option<Found<'_>>> {
        let mut lowest = None;
        for lane in self.lanes() {
            let mut head = lane.peek()?;
            // The number of a record that another receiver has taken may be garbage.
            while head.as_ref().is_some_and(|it| !it.record().is_current()) {
                head = lane.peek()?;
            }
            let is_lower = |head: &Found<'_>| lowest.as_ref().is_none_or(|it| head.is_before(it));
            lowest = head.filter(is_lower).or(lowest);
        }
        Ok(lowest)
    }
}
