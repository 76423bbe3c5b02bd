//! The paths that a run counts, and the threads of a worker. Each pattern adds its own to both.

/// A way in which the library moves data. A run goes on until each has been taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Fastbox,
    Fifo,
    /// Long messages. The count includes those that went by rendezvous, which the summary subtracts.
    Fragments,
    Loans,
    /// Long messages that the receiver copied straight out of the sender's memory.
    Rendezvous,
    OnwardLoans,
    Handovers,
    Parcels,
    Puts,
    Gets,
    Atomics,
    Calls,
    Topics,
    /// Jobs of a work queue that another worker has taken.
    Jobs,
    Collectives,
    /// Puts, gets and collectives on a group's symmetric heap.
    Heap,
    Teams,
    /// Messages to the program that `--peer` names.
    PeerLinks,
    PeerEndpoints,
}

impl Path {
    /// Every path with its name in the summary.
    pub const ALL: [(Self, &str); 19] = [
        (Self::Fastbox, "fastbox"),
        (Self::Fifo, "fifo"),
        (Self::Fragments, "fragments"),
        (Self::Loans, "loans"),
        (Self::Rendezvous, "rendezvous"),
        (Self::OnwardLoans, "onward"),
        (Self::Handovers, "handovers"),
        (Self::Parcels, "parcels"),
        (Self::Puts, "puts"),
        (Self::Gets, "gets"),
        (Self::Atomics, "atomics"),
        (Self::Calls, "calls"),
        (Self::Topics, "topics"),
        (Self::Jobs, "jobs"),
        (Self::Collectives, "collectives"),
        (Self::Heap, "heap"),
        (Self::Teams, "teams"),
        (Self::PeerLinks, "peer_links"),
        (Self::PeerEndpoints, "peer_endpoints"),
    ];
}

/// A thread of a worker that calls the library, and so could hang in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    /// It connects links to other workers.
    Caller,
    /// It accepts links from other workers.
    Acceptor,
    /// It owns the worker's endpoint.
    Endpoint,
    /// It makes calls to other workers.
    Client,
    /// It answers their calls.
    Server,
    /// It feeds pipelines.
    Source,
    /// It publishes on other workers' topics.
    Publisher,
    /// It subscribes to the worker's own topic.
    Subscriber,
    /// It hands out jobs, and works on those of others.
    Queue,
    /// It takes part in groups.
    Rank,
    /// It talks to the worker's peer.
    Peer,
}

impl Thread {
    /// Every thread with its name in the report of a hang.
    pub const ALL: [(Self, &str); 11] = [
        (Self::Caller, "caller"),
        (Self::Acceptor, "acceptor"),
        (Self::Endpoint, "endpoint"),
        (Self::Client, "client"),
        (Self::Server, "server"),
        (Self::Source, "source"),
        (Self::Publisher, "publisher"),
        (Self::Subscriber, "subscriber"),
        (Self::Queue, "queue"),
        (Self::Rank, "rank"),
        (Self::Peer, "peer"),
    ];
}
