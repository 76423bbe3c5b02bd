//! Freeing the FIFOs of a connection that has ended.
//!
//! A borrowed buffer keeps both segments of its connection mapped, and with them the pages of the
//! FIFOs. Those no longer count against the endpoint's budget, so they are given back at once.

use std::ops::Range;

use crate::connection::Connection;
use crate::queue::Segments;
use crate::wire::segment::word;

pub(super) struct FifoPages {
    segments: Segments,
    /// Where the FIFOs lie in this side's segment and in the peer's.
    messages: [Range<usize>; 2],
    service: [Range<usize>; 2],
}

impl FifoPages {
    pub(super) fn new(connection: &Connection) -> Self {
        let layouts = [&connection.own_layout, &connection.peer_layout];
        let messages = layouts.map(|layout| layout.messages.rings[1].clone());
        let service = layouts.map(|layout| layout.service.rings[1].clone());
        Self { segments: connection.incoming.clone(), messages, service }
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
        let fifos = [
            (own, &self.messages[0], reads_no_more),
            (peer, &self.messages[1], writes_no_more),
            // A peer may serve its service lane once more after its goodbye.
            (own, &self.service[0], false),
            (peer, &self.service[1], false),
        ];
        for (segment, fifo, is_finished) in fifos {
            if is_finished || has_hung_up {
                // SAFETY: the peer has finished with the range, and so has the caller.
                unsafe { segment.discard(fifo.start, fifo.len()) };
            }
        }
    }
}
