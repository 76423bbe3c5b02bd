//! What `fastbox list` has found. A figure that cannot be known is `None`.

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub names: Vec<Name>,
    /// What could not be read, and the cure.
    pub unread: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    Listener,
    Endpoint,
    Group,
    Rpc,
    Topic,
    Mpmc,
}

#[derive(Default, Serialize)]
pub struct Name {
    /// Only an mpmc channel can be without one.
    pub name: Option<String>,
    pub kind: Option<Use>,
    /// Whether a socket still listens, so that a newcomer can join.
    pub bound: bool,
    pub waiting_callers: u64,
    pub messages: Option<u64>,
    pub messages_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub backlog: Option<u64>,
    /// With the messages that a connection's reader may have read, but not yet reported.
    pub backlog_at_most: Option<u64>,
    pub missed: Option<u64>,
    pub memory: Option<u64>,
    pub members: Vec<Member>,
}

#[derive(Default, Serialize)]
pub struct Member {
    pub role: String,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub stopped: Option<bool>,
    pub backlog: Option<u64>,
    pub missed: Option<u64>,
    /// For a member of a topic, the end of its socket's name.
    #[serde(skip)]
    pub seat: Option<String>,
}
