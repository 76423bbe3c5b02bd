//! Freeing the large rings, the FIFOs, of a connection that has ended.
//!
//! A borrowed buffer keeps both segments of its connection mapped, and with them the pages of the
//! FIFOs. Those no longer count against the endpoint's budget, so they are given back at once.

use crate::connection::Connection;
use crate::queue::Segments;
use crate::wire::segment::{Layout, word};

pub(super) struct FifoPages {
    segments: Segments,
    /// The layouts of this side's segment and of the peer's.
    layouts: [Layout; 2],
}

impl FifoPages {
    pub(super) fn new(connection: &Connection) -> Self {
        let layouts = [connection.own_layout.clone(), connection.peer_layout.clone()];
        Self { segments: connection.incoming.clone(), layouts }
    }

    /// Gives back the pages that the peer has finished with.
    ///
    /// # Safety
    /// This side reads and writes the connection's rings no more.
    pub(super) unsafe fn discard(self) {
        let Segments { own, peer, socket } = &self.segments;
        let reads_no_more = self.segments.peer_has_closed(word::CONSUMER_SLEEP);
        let writes_no_more = self.segments.peer_has_closed(word::PRODUCER_SLEEP);
        let has_hung_up = socket.has_hung_up();
        let sides = [(own, reads_no_more), (peer, writes_no_more)];
        for ((segment, has_closed), layout) in sides.into_iter().zip(&self.layouts) {
            // A peer may use its queue for one-sided requests once more after it has closed, so only
            // a hang-up frees that FIFO.
            let lanes = [(&layout.messages, has_closed), (&layout.service, false)];
            for (lane, _) in lanes.iter().filter(|(_, is_finished)| *is_finished || has_hung_up) {
                // SAFETY: the peer has finished with the FIFO, and so has the caller.
                unsafe { segment.discard(lane.rings[1].start, lane.rings[1].len()) };
            }
        }
    }
}
