//! What `/proc` shows of a name's use: the token of its listening socket in a poll set, and the names
//! of its memory files. No peer reads either.

use super::hello::{Hello, Pattern, Role};

/// What a name is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A [`Listener`](crate::Listener), and the links that it has accepted.
    Listener = 0,
    /// An [`Endpoint`](crate::Endpoint). Rank R of the group NAME is the endpoint `NAME#R`.
    Endpoint = 1,
    /// An [`rpc::Server`](crate::rpc::Server).
    Rpc = 2,
    /// A [`topic`](crate::topic).
    Topic = 3,
    /// An [`mpmc`](crate::mpmc) channel.
    Mpmc = 4,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Listener, Self::Endpoint, Self::Rpc, Self::Topic, Self::Mpmc];

    pub(crate) fn of(hello: &Hello) -> Self {
        match (hello.pattern, hello.role) {
            (Pattern::Plain, Role::Link) => Self::Listener,
            (Pattern::Plain, Role::Endpoint) => Self::Endpoint,
            (Pattern::Rpc, _) => Self::Rpc,
            (Pattern::Topic, _) => Self::Topic,
            (Pattern::Mpmc, _) => Self::Mpmc,
        }
    }

    /// No pointer and no count of another program is likely to have this value.
    pub(crate) fn token(self) -> u64 {
        u64::from_be_bytes(*b"fastbox\0") + self as u64
    }

    /// The kind of a listening socket, from its `data` in the `/proc/PID/fdinfo` of an epoll instance.
    /// `None` for another program's socket, and for one of fastbox 0.1.
    pub fn from_token(token: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.token() == token)
    }

    fn word(self) -> &'static str {
        ["listener", "endpoint", "rpc", "topic", "mpmc"][self as usize]
    }
}

/// What the name of a memory file says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    /// For the segment of the side that has accepted a connection.
    pub(crate) segment: Option<Accepted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Accepted {
    /// The sizes of its fastbox and its FIFO, and then of the caller's.
    pub(crate) rings: [usize; 4],
    /// The inode of the caller's segment.
    pub(crate) caller: u64,
}

impl Label {
    pub(crate) fn encode(kind: Kind, name: &str, segment: Option<Accepted>) -> String {
        let (kind, name) = (kind.word(), name.replace('\0', "?"));
        match segment {
            Some(Accepted { rings: [a, b, c, d], caller }) => {
                format!("fastbox {kind} {a} {b} {c} {d} {caller} {name}")
            }
            None => format!("fastbox-{kind}:{name}"),
        }
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        let (kind, name, segment) = match text.strip_prefix("fastbox ") {
            Some(rest) => {
                let mut fields = rest.splitn(7, ' ');
                let kind = fields.next()?;
                let mut size = || fields.next()?.parse().ok();
                let rings = [size()?, size()?, size()?, size()?];
                let caller = fields.next()?.parse().ok()?;
                (kind, fields.next()?, Some(Accepted { rings, caller }))
            }
            None => {
                let (kind, name) = text.strip_prefix("fastbox-")?.split_once(':')?;
                (kind, name, None)
            }
        };
        let kind = Kind::ALL.into_iter().find(|it| it.word() == kind)?;
        let is_sane = segment.is_none() == matches!(kind, Kind::Topic | Kind::Mpmc);
        is_sane.then(|| Self { kind, name: name.to_owned(), segment })
    }
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;

    #[test]
    fn labels_and_tokens_are_those_of_the_manual() {
        let segment = Some(Accepted { rings: [512, 1024, 2048, 4096], caller: 77 });
        for (kind, segment, text) in [
            (Kind::Rpc, segment, "fastbox rpc 512 1024 2048 4096 77 a: b"),
            (Kind::Topic, None, "fastbox-topic:a: b"),
        ] {
            assert_eq!(Label::encode(kind, "a: b", segment), text);
            assert_eq!(Label::decode(text), Some(Label { kind, name: "a: b".into(), segment }));
        }
        for other in ["fastbox", "fastbox-pool", "fastbox-rpc:a", "fastbox topic 1 2 3 4 5 a"] {
            assert_eq!(Label::decode(other), None);
        }
        assert_eq!(Kind::from_token(0x6661_7374_626f_7802), Some(Kind::Rpc));
    }
}
