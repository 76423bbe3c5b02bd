//! The numbers that trade one cost against another, each with its reason. Times are in nanoseconds.

// Some belong to the code for Linux, which the model replaces.
#![cfg_attr(fastbox_loom, allow(dead_code))]

use std::time::Duration;

/// Whether a model of the machine stands in for Linux. There sizes are small, and nothing spins.
pub(crate) const MODEL: bool = cfg!(fastbox_loom);

/// The default fastbox. A quiet link touches only these few pages, which stay in the cache.
pub(crate) const FASTBOX_SIZE: usize = if MODEL { 512 } else { 16 << 10 };
/// The least that is written to a FIFO or a pool before its memory is used again. The distance is
/// twice the L2 cache, and this leaves room for a burst where that cache is small. A pool that
/// reuses a buffer of 64 KiB at once takes nearly three times as long to lend it.
pub(crate) const MIN_REUSE_DISTANCE: usize = 1 << 20;
/// The most, which bounds the memory of a busy link where the L2 cache is large.
pub(crate) const MAX_REUSE_DISTANCE: usize = 8 << 20;
/// A pool's distance where the L3 cache is slow. It keeps the buffers within the L2 cache, which on a
/// Xeon saves 15 to 30% of a round trip of 16 KiB to 1 MiB. A FIFO so short would slow a flood.
pub(crate) const SHORT_LAP: usize = 256 << 10;
/// The default limit on an endpoint's FIFOs, which serves some dozens of busy peers at once.
pub(crate) const FIFO_BUDGET: usize = 64 << 20;
/// The default for the longest message. It stops a faulty peer from asking for any amount of
/// memory.
pub(crate) const MAX_MESSAGE: usize = 16 << 30;
/// By default a longer message goes in fragments, so that the receiver copies one while the sender
/// copies the next.
pub(crate) const MAX_IN_PLACE: usize = 8 << 10;
/// The default limit on unreceived loans: several large frames, after which a slow peer pushes
/// back.
pub(crate) const MAX_LENT_BYTES: usize = 64 << 20;
/// The default limit on held loans. It bounds how much of a pool a peer that keeps all can pin.
pub(crate) const MAX_HELD_BYTES: usize = 128 << 20;
/// The default for how long a wait stays awake: several times what a sleep and its wake-up cost.
pub(crate) const SPIN: Duration = Duration::from_micros(100);

/// The least length of a tick, after which a call that never sleeps does its periodic work. Linux's
/// coarse clock moves in steps of 1 to 10 ms. gVisor's moves all the time, so a tick cannot simply
/// end when the clock changes.
pub(crate) const TICK: u64 = 1_000_000;
/// How soon to look again at a condition that has no event to wait for. Looking this often takes
/// well under 1% of a core.
pub(crate) const RETRY_PERIOD: Duration = Duration::from_millis(2);
/// The same for a task whose descriptor the reactor cannot watch. There may be thousands of those.
#[cfg(feature = "tokio")]
pub(crate) const UNWATCHED_SLEEP: Duration = Duration::from_millis(20);
/// How long `bind` waits for the lock on a socket's folder. Its holder makes only a few system
/// calls, so one that takes this long is stopped, or is another program.
pub(crate) const FOLDER_LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The events that one `epoll_wait` takes. Their array is on the stack, and more come by more
/// calls.
pub(crate) const EVENTS_AT_ONCE: usize = 64;
/// How often the kernel must withhold a peer's descriptor, though there is room for it, before a
/// security module is blamed. Once may be another thread that made room just afterwards.
pub(crate) const DESCRIPTOR_PEEKS: usize = 8;
/// Any machine can hold a memory file of this size, so no system call is spent on checking that.
pub(crate) const UNCHECKED_FILE_SIZE: usize = 64 << 20;

/// XPMEM attaches aligned windows of this size. They cost only address space until touched, and one
/// serves all buffers in it, since it follows the owner's addresses through `munmap` and `mmap`.
pub(crate) const XPMEM_WINDOW: usize = 64 << 20;
/// The windows kept for each peer, so that a thousand peers stay well within `vm.max_map_count`.
pub(crate) const MAX_XPMEM_WINDOWS: usize = 16;

/// The most bytes in one read or write of a byte stream, so that a task gives up its thread now and
/// then.
pub(crate) const STREAM_BYTES_PER_CALL: usize = 256 << 10;
/// The most slices of a vectored write that go into one message. Their array is on the stack.
pub(crate) const STREAM_SLICES: usize = 16;

/// The most bytes that a reader takes before it publishes its position. Each time costs a fence,
/// but until then the writer cannot use the space again. Batches save up to a quarter in a stream
/// of 64 bytes.
pub(crate) const MAX_READ_BATCH: usize = 32 << 10;
/// How long a FIFO goes unneeded before its pages are given back. Faulting them in again takes
/// about a millisecond, which is little beside this.
pub(crate) const FIFO_IDLE_TIME: u64 = 250_000_000;
/// A reader that polls a header also prefetches a payload of up to this length. That saves 10 to
/// 15% of a round trip of 64 to 256 bytes. Longer prefetches would take lines that the writer still
/// needs.
pub(crate) const MAX_POLLED_PAYLOAD: usize = 320;
/// A writer prefetches cache lines this far beyond its next record, so that it already owns them in
/// a flood. That saves up to a quarter in a stream of 64 to 256 bytes.
pub(crate) const WRITE_PREFETCH_DISTANCE: usize = 256;
/// The most bytes that it prefetches so. For more, the processor's own prefetching does as well.
pub(crate) const MAX_WRITE_PREFETCH: usize = 1024 + 64;
/// Records longer than this move on to the FIFO once they fill the fastbox within `QUICK_LAP`. The
/// FIFO's lines have left the reader's cache by the time that they are written again, which saves a
/// fifth of a round trip of 4 KiB.
pub(crate) const SHORT_RECORD: usize = 512;
/// A slower link would gain nothing from its FIFO, and only touch more pages.
pub(crate) const QUICK_LAP: u64 = 200_000;
/// The length from which a copy into a ring goes by `rep movsb`, which is slow to start. It saves 3
/// to 10% for messages of 1 MiB.
#[cfg(any(target_arch = "x86_64", test))]
pub(crate) const REP_MOVSB_FROM: usize = 8 << 10;
/// The longest record in a ring. The reader cannot begin before a record is whole, and the cost of
/// a header no longer shows at this length.
pub(crate) const MAX_RECORD: usize = 64 << 10;

/// A pool tries this many free runs that are long enough but for their alignment. Then it asks for
/// one that is long enough wherever it starts, which wastes a little room but bounds the search.
pub(crate) const MISALIGNED_RUNS: usize = 16;
/// A pool doubles its memory by chunks of at most this size, so that a large one wastes little.
pub(crate) const MAX_CHUNK_GROWTH: usize = 256 << 20;
/// A lender looks whether its oldest loans have been returned once in this many, since each look
/// misses the cache.
pub(crate) const LOANS_PER_LOOK: usize = 16;
/// Past this many loans it looks at all of them, since the oldest may be kept for long.
pub(crate) const LOANS_PER_SWEEP: usize = 1024;
/// The most bytes of a pool's next buffer that are prefetched after a send, while nobody waits. That
/// saves 4% of a round trip. Four times as many delay the answer, and cost a third.
pub(crate) const BUFFER_PREFETCH: usize = 1024;
/// The most bytes of a loan that its receiver prefetches, which saves 6% of a round trip of 1 KiB.
/// The processor fetches the rest by itself.
pub(crate) const LOAN_PREFETCH: usize = 1024;
/// A buffer up to this length fits the line of its record, so copying it costs less than lending
/// it.
pub(crate) const MAX_COPIED_BUFFER: usize = 56;
/// A long message goes in four fragments, within these bounds. Short ones let the receiver start
/// early, and long ones cost less for each byte.
pub(crate) const MIN_FRAGMENT: usize = 8 << 10;
pub(crate) const MAX_FRAGMENT: usize = 32 << 10;
/// The most living children that are watched for having inherited borrowed buffers. A fork handler
/// cannot allocate, so their table has a fixed size. Past it, such buffers are never returned.
pub(crate) const MAX_READING_CHILDREN: usize = 1024;
/// The most event loop sources that watch a process's onward loans. The kernel allows only 100 paths
/// of this depth to one descriptor, so further sources use their timers.
pub(crate) const MAX_WATCHING_SOURCES: usize = 16;
/// About this many of the user's descriptors may wait in a receiver's socket. The kernel limits all
/// that one user has in flight to `RLIMIT_NOFILE`, which is often 1,024.
pub(crate) const UNRECEIVED_FDS: usize = 64;
/// A free list keeps this many removed nodes, so that a steady stream of buffers needs no `malloc`.
pub(crate) const SPARE_NODES: usize = 16;

/// An endpoint's calls between two looks at its poll set, if no tick of the clock comes first. This
/// bounds how many messages of busy peers go before the first of a quiet one.
///
/// Under loom it is large enough that most calls take the fast path, as they do on Linux, and small
/// enough that a model can also count it down.
pub(crate) const CALLS_PER_LOOK: u32 = if MODEL { 8 } else { 256 };
/// The same while every peer is polled anyway, and only callers and requests wait for a look.
pub(crate) const CALLS_PER_IDLE_LOOK: u32 = if MODEL { 16 } else { 4096 };

/// The most shared memory that a sender keeps, besides its FIFO, for copies of long messages. Fresh
/// pages cost several times as much as the copy into them, so this has room for three messages of
/// 4 MiB: one that is written, one on its way and one that is read.
pub(crate) const SPILL_RESERVE: usize = 12 << 20;

/// The most peers that an endpoint retries in one look after they met a limit of the system. Each
/// retry is a system call, so this bounds what any number of them costs the other peers.
pub(crate) const RETRIES_AT_ONCE: usize = 16;
/// An endpoint checks one connection for memory to give back in this many nanoseconds. A stalled
/// peer is checked again and again, so this bounds what any number of them costs.
pub(crate) const NANOS_PER_RECLAIM: u64 = 150_000;
/// How often an idle endpoint wakes while it has memory to give back, or peers that give hints. Memory
/// is given back only after it has been unused for a while, so waking more often would gain little.
pub(crate) const RECLAIM_PERIOD: Duration = Duration::from_millis(150);
/// An endpoint polls this many peers even when they are quiet, since that costs next to nothing.
pub(crate) const ALWAYS_HOT: usize = 2;
/// With more hot peers than this, an endpoint asks for hints. To poll more takes longer than the cache
/// misses of a hint.
pub(crate) const HINTS_FROM: usize = if MODEL { 2 } else { 32 };
/// A peer that gives hints is made cold after one to two such periods of quiet. Until then it costs a
/// poll in each maintenance, and after that a bell.
pub(crate) const HINT_PERIOD: u64 = 500_000_000;
/// The most quiet peers that it polls if they give no hints. To poll more takes longer than to be rung.
pub(crate) const MOST_HOT: usize = 128;
/// An endpoint stops polling a peer that was quiet during this many messages of others. By then the
/// polls have cost as much as being rung does.
pub(crate) const TURNS_PER_SWEEP: u64 = 4096;
/// The most messages that `progress` takes from one peer in a row, so that the others get their turn.
pub(crate) const MESSAGES_PER_TURN: usize = 32;
/// The most callers that an endpoint admits in a row, so that its peers are served meanwhile.
pub(crate) const CALLERS_AT_ONCE: usize = 64;
/// The most refusals of callers that wait for `progress`. Later ones are not reported, so that
/// strangers cannot fill memory.
pub(crate) const MOST_REFUSALS: usize = 16;
/// The default size of a segment of the symmetric heap. Each new one costs every rank a mapping of
/// every other's, and pages that are not touched cost nothing.
pub(crate) const SEGMENT_SIZE: usize = if MODEL { 128 } else { 16 << 20 };
/// The same for atomics and signals, which are short: it has room for 2,048 of them.
pub(crate) const CONTENDED_SEGMENT_SIZE: usize = if MODEL { 128 } else { 256 << 10 };
/// The most bytes of its next slot that a rank prefetches for writing, while it waits in a
/// collective. That saves a fifth to a third of a call of 1 KiB.
pub(crate) const SLOT_PREFETCH: usize = 4096;
/// The bytes that a collective in place works on at a time. Two such chunks fit the first-level cache.
pub(crate) const IN_PLACE_CHUNK: usize = if MODEL { 16 } else { 8 << 10 };
/// How long a rank waits for the others to join, unless a timeout is set. No event tells that a rank
/// will never start, so there must be some limit.
pub(crate) const JOIN_TIMEOUT: Duration =
    if MODEL { Duration::MAX } else { Duration::from_secs(60) };
/// The bytes that an endpoint's empty queue or table may keep, so that steady traffic allocates
/// nothing.
pub(crate) const COLLECTION_RESERVE: usize = 16 << 10;
/// How many departures an endpoint remembers with their text. Of earlier ones it keeps only the
/// kind, so that peers that have left cost next to no memory.
pub(crate) const RECENT_ENDS: usize = 256;
/// An endpoint trims the heap only after its peers have become fewer by this many. A trim walks the
/// whole heap of the process, and fewer peers leave too little behind to be worth that.
pub(crate) const DEPARTURES_PER_TRIM: usize = 256;

/// The default capacity of an mpmc channel: room for a batch of large arrays.
pub(crate) const CHANNEL_CAPACITY: usize = 256 << 20;
/// A sender looks at a channel's backlog again after it has sent this part of the capacity. A larger
/// part would let many senders overfill the channel, and a look reads every lane.
pub(crate) const CREDITS_PER_CAPACITY: usize = 256;
/// How many messages a receiver takes from one busy lane before it tries the others.
pub(crate) const MESSAGES_PER_LANE: usize = 32;
/// A lane that filled its last segment within this time gets a large one next.
pub(crate) const QUICK_SEGMENT: u64 = 1_000_000;
/// Busy lanes use this many large segments in turn, which is more than a receiver's L2 cache holds.
pub(crate) const CELLS_IN_ROTATION: usize = if MODEL { 1 } else { 8 };
/// The most cells of one size that keep their pages for a while when they are free, and the most
/// bytes in those. Fresh pages cost several times as much as the copy into them.
pub(crate) const WARM_CELLS: usize = if MODEL { 2 } else { 64 };
pub(crate) const WARM_BYTES: usize = 256 << 20;
/// A free cell gives its pages back after one to two of these periods.
pub(crate) const CELL_AGING_PERIOD: u64 = 500_000_000;
/// How many cells a search tries beyond the warm ones. Then a new cell is cheaper than a longer search.
pub(crate) const CELL_PROBES: usize = 64;
/// How many members of a channel are checked for life at a time. Each check is a system call.
pub(crate) const MEMBERS_PER_CHECK: usize = 128;
/// How often a sleep inside `interruptible` asks whether to give up.
pub(crate) const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);
/// A death in a channel wakes nobody, and can swallow a wake-up. So no sleep there is longer.
pub(crate) const LONGEST_CHANNEL_SLEEP: Duration = Duration::from_millis(100);
/// The same while jobs are out, so that a dead holder's job is soon taken up.
pub(crate) const LONGEST_SLEEP_WITH_JOBS: Duration = Duration::from_millis(20);

/// How often calls that never sleep look for a hang-up and reclaim memory. With the 10 ms of the
/// coarse clock, a death is noticed well within 100 ms.
pub(crate) const MAINTENANCE_PERIOD: u64 = 20_000_000;

/// Polls at the start of a wait, before it first reads the clock. They outlast a round trip.
pub(crate) const BRIEF_POLLS: usize = 128;
/// Polls between two readings of the clock later in a wait, so that the clock costs little.
pub(crate) const POLLS_PER_STEP: usize = 32;
/// Polling this many queues takes about as long as the pause instruction after one poll.
pub(crate) const QUEUES_PER_PAUSE: usize = 4;
/// How long a wait spins between two yields: several times what a yield costs.
pub(crate) const SPIN_BETWEEN_YIELDS: u64 = 4_000;
/// Yields between two looks at the kernel's events, since each look is a system call too.
pub(crate) const YIELDS_PER_LOOK: usize = 4;
/// A yield that took longer than this let another thread run.
pub(crate) const CONTEXT_SWITCH: u64 = 900;
/// A yield that took longer than this gave a whole time slice away.
pub(crate) const TIME_SLICE: u64 = 1_000_000;
/// The most waits in a row that do not spin. Then one tries, in case the peer has got its own core.
pub(crate) const MAX_SKIPPED_SPINS: u32 = 128;
/// The same for yields. A failed try costs a time slice, so tries are rarer.
pub(crate) const MAX_SKIPPED_YIELDS: u32 = 4096;
/// Polls of a task before it lets the other tasks have their turn. They take about as long as that turn,
/// in which the runtime makes a system call.
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) const POLLS_IN_TASK: usize = 40;
/// Attempts in one poll of a task, before it lets the other tasks have their turn.
#[cfg(all(feature = "tokio", not(fastbox_loom)))]
pub(crate) const ATTEMPTS_PER_POLL: usize = 4;

/// How long a reader pauses when it has caught up with a flood: time for about 100 short messages.
/// The pause saves 10 to 40% in streams of up to 1 KiB.
pub(crate) const FLOOD_PAUSE: u64 = 1_500;
/// Messages that must be found waiting before traffic counts as a flood. Calls never queue so many.
pub(crate) const FLOOD_MESSAGES: u64 = 16;
/// A pause that collected fewer messages than this only delayed them.
pub(crate) const USEFUL_BATCH: u64 = 4;
/// The most by which useless pauses raise `FLOOD_MESSAGES`, so that a real flood is still found.
/// Raising it saves about 15% in a stream of 256 bytes.
pub(crate) const MAX_FLOOD_MESSAGES: u64 = 2048;

/// How deeply a type's shape is traced and compared. Both recurse, so this bounds their stack.
pub(crate) const MAX_SHAPE_DEPTH: usize = 96;
/// The parts of a shape that are looked at before the rest is let pass. No real type needs so many,
/// and a peer's shape cannot hold up a listener for more than some tens of milliseconds.
pub(crate) const MAX_SHAPE_STEPS: usize = 1 << 18;
/// Typed values of up to this many bytes are encoded without an allocation.
#[cfg(all(feature = "serde", not(fastbox_loom)))]
pub(crate) const MAX_INLINE_VALUE: usize = 256;
/// A shared sender streams a longer message, if it may wait. `try_send` would keep a copy of it.
#[cfg(all(feature = "serde", not(fastbox_loom)))]
pub(crate) const MAX_TRIED_MESSAGE: usize = 1 << 20;

/// Calls of `select` in a row that look only at memory while that has something. A source that only
/// the kernel knows to be ready waits for at most this many, and the others pay a 16th of a system call.
pub(crate) const QUICK_SELECTS: u32 = 16;

/// The smallest FIFO of a client or a server. A server holds one unanswered request of a client for
/// each 256 bytes of its FIFO.
pub(crate) const SMALLEST_CALL_FIFO: usize = if MODEL { 2048 } else { 64 << 10 };
/// The size of the first file for replies that find no room. Only the pages in use take memory.
pub(crate) const SMALLEST_OVERFLOW_FILE: usize = if MODEL { 512 } else { 1 << 20 };
/// A client that has not read this many replies with attachments gets no more. Their descriptors wait
/// in its socket, which holds fewer than 300 writes.
pub(crate) const MAX_UNREAD_PARCELS: usize = 2;
/// A client pauses a reply in parts when its caller has left more than this unread.
pub(crate) const MAX_UNREAD_PARTS: usize = if MODEL { 1 } else { 256 };
pub(crate) const MAX_UNREAD_PART_BYTES: usize = 4 << 20;
/// The most answers that a caller reads for others in one go: more than a default FIFO holds.
pub(crate) const ANSWERS_AT_ONCE: usize = 1 << 17;
/// Past this many busy clients, a server stops polling those that have no request at the moment.
pub(crate) const MAX_POLLED_CLIENTS: usize = 128;
/// How long a server, or a responder with a part to send, sleeps for a client that is behind. They
/// share that client's socket, so one may have taken the other's doorbell.
pub(crate) const SHARED_SOCKET_RECHECK: std::time::Duration = std::time::Duration::from_millis(20);

/// A log is given up for overwriting in this many steps a lap. Each costs its publisher a lock and
/// every lossy subscriber a cache miss, while a step's worth of the log goes unused.
pub(crate) const CHECKPOINTS_PER_LAP: u64 = 16;
/// The smallest log, in which a subscriber that has caught up always leaves room for a record.
pub(crate) const MIN_LOG_SIZE: usize = 1024;
/// A log grows until each message of its history can have a record this long. Longer messages cost a
/// buffer each.
pub(crate) const MIN_HISTORY_RECORD: usize = 256;
/// How long a new publisher waits for its subscribers' answers. It is well over
/// `MAINTENANCE_PERIOD`, so one that has not answered does so before it next finds nothing to receive.
pub(crate) const PUBLISHER_PATIENCE: u64 = 40_000_000;
/// The same for a new subscriber. It is longer, so that the history is there at once on a busy machine.
pub(crate) const SUBSCRIBER_PATIENCE: u64 = 100_000_000;
/// How often a member of a topic tries again to reach a peer that has stopped. Nobody waits for that.
pub(crate) const TOPIC_RETRY: u64 = 100_000_000;
/// How often a publisher looks for buffers to give back, while subscribers still need some.
pub(crate) const TOPIC_RECLAIM: u64 = 250_000_000;
/// The most publishers that leave their logs with a lossy subscriber that does not accept them. Each
/// has two descriptors in flight, of the 1,024 that a user is often allowed.
pub(crate) const LOSSY_BACKLOG: u8 = 64;
/// The most chunks that a publisher sends to a lossy subscriber that does not read them, for the same
/// reason.
pub(crate) const MAX_UNREAD_CHUNKS: u64 = if MODEL { 1 } else { 4 };
/// The most logs that a subscriber keeps. It is more than a topic has publishers, and the rest are
/// those of publishers that have gone.
pub(crate) const MAX_FEEDS: usize = 192;
/// A subscriber remembers so many publishers, to know a second connection to one of them.
pub(crate) const REMEMBERED_PUBLISHERS: usize = 256;
