//! Counters.

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a link, one of its halves or an endpoint has done so far.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Stats {
            $(pub(crate) $name: u64,)*
        }

        impl Stats {
            $($(#[$doc])* pub fn $name(&self) -> u64 {
                self.$name
            })*

            pub(crate) fn plus(self, other: Self) -> Self {
                Self { $($name: self.$name.wrapping_add(other.$name),)* }
            }
        }
    };
}

counters! {
    /// Messages sent.
    messages_sent,
    /// Bytes of messages sent.
    bytes_sent,
    /// Messages received.
    messages_received,
    /// Bytes of messages received.
    bytes_received,
    /// Buffers sent as a loan. The copy that a send makes of a long message is none.
    loans_sent,
    /// Loans received and read in place. The rest were copied, past a limit on loans held.
    loans_received,
    /// Messages that the receiver pulled through XPMEM or CMA.
    single_copies_sent,
    /// Messages pulled, and puts and gets made, through XPMEM or CMA.
    single_copies_made,
    /// Puts, gets and atomics completed.
    one_sided_operations,
    /// Times that this side rang a peer's doorbell.
    wakeups_sent,
    /// Times that this side went to sleep.
    sleeps,
    /// Bytes of this side's FIFOs that may be resident now.
    fifo_bytes,
    /// Bytes of an endpoint's budget that its peers hold now.
    fifo_bytes_granted,
}
