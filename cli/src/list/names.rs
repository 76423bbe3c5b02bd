//! Sorts the machine's listening sockets and shared memory by the name that they belong to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use fastbox::Address;
use fastbox::inspect::{Kind, Source};

use super::procfs::{Machine, Socket};
use super::report::{Member, Name, Use};

/// Tells uses of one name apart, and joins the spellings of one path.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    /// A folder, and a name in it. A topic is the whole folder.
    Path {
        device: u64,
        inode: u64,
        last: String,
        kind: Option<Use>,
    },
    Named {
        network: u64,
        name: String,
        kind: Option<Use>,
    },
    /// An mpmc channel that no socket leads to.
    File {
        inode: u64,
    },
}

/// A name with its listening members, and its memory with the processes that map it.
#[derive(Default)]
pub struct Found {
    pub name: Name,
    /// Some socket does not say what it is for, so its owner's memory cannot be found either.
    pub is_opaque: bool,
    pub sources: Vec<(Source, Vec<u32>)>,
}

/// What a socket's address or a source's name stands for.
struct Meaning<'a> {
    name: &'a str,
    kind: Option<Use>,
    role: String,
    seat: Option<&'a str>,
}

pub fn gather(machine: &Machine, sources: Vec<(Source, Vec<u32>)>) -> Vec<Found> {
    let (mut found, mut keys) = (BTreeMap::<Key, Found>::new(), HashMap::new());
    // An endpoint with a name also listens on its address, with the same poll set.
    let named = machine.sockets.values().filter(|socket| !is_address(name_of(socket)));
    let named: HashMap<_, _> = named.map(|it| ((it.owner, it.watched), it)).collect();
    for socket in machine.sockets.values() {
        let main = named.get(&(socket.owner, socket.watched));
        let main = main.filter(|_| socket.watched.is_some() && is_address(name_of(socket)));
        let Some(meaning) = socket_meaning(main.unwrap_or(&socket)) else { continue };
        let key = key(&meaning, socket.owner, socket.network);
        keys.insert((socket.owner, meaning.name.to_owned(), meaning.kind), key.clone());
        let Found { name, is_opaque, .. } = found.entry(key).or_insert_with(|| new(&meaning));
        *is_opaque |= socket.watched.is_none();
        name.bound = true;
        // Of the spellings of a path, an absolute one means the most to the reader.
        if meaning.name.starts_with('/')
            && name.name.as_ref().is_some_and(|it| !it.starts_with('/'))
        {
            name.name = Some(meaning.name.to_owned());
        }
        name.waiting_callers += socket.waiting;
        if main.is_none() {
            let seat = meaning.seat.map(str::to_owned);
            name.members.push(Member { seat, ..member(machine, socket.owner, &meaning.role) });
        }
    }
    let mut bound_channels = HashSet::new();
    for (source, pids) in sources {
        let meaning = meaning(source.name(), Some(source.kind()));
        let of_holder = |&pid| keys.get(&(Some(pid), meaning.name.to_owned(), meaning.kind));
        let key = match (pids.iter().find_map(of_holder).cloned(), source.kind()) {
            (Some(key), kind) if kind != Kind::Mpmc || bound_channels.insert(key.clone()) => key,
            (_, Kind::Mpmc) => Key::File { inode: source.inodes().sum() },
            _ => key(&meaning, Some(pids[0]), machine.processes[&pids[0]].network),
        };
        let entry = found.entry(key).or_insert_with(|| new(&meaning));
        entry.sources.push((source, pids));
    }
    let mut found: Vec<_> = found.into_values().collect();
    found.sort_by(|one, other| one.name.name.cmp(&other.name.name));
    found
}

pub fn member(machine: &Machine, pid: Option<u32>, role: &str) -> Member {
    let process = pid.and_then(|pid| machine.processes.get(&pid));
    let (command, stopped) = process.map(|it| (it.command.clone(), it.is_stopped)).unzip();
    Member { role: role.to_owned(), pid, command, stopped, ..Member::default() }
}

fn new(meaning: &Meaning) -> Found {
    let name = Some(meaning.name.to_owned()).filter(|name| !name.is_empty());
    Found { name: Name { name, kind: meaning.kind, ..Name::default() }, ..Found::default() }
}

fn name_of(socket: &Socket) -> &str {
    socket.address.strip_prefix("@fastbox/").unwrap_or(&socket.address)
}

fn is_address(name: &str) -> bool {
    name.parse::<Address>().is_ok()
}

/// `None` if nothing shows that the socket is fastbox's.
fn socket_meaning(socket: &Socket) -> Option<Meaning<'_>> {
    let (name, kind) = (name_of(socket), socket.watched.map(|(kind, _)| kind));
    let is_abstract = name != socket.address;
    let seat = name.rsplit_once(if is_abstract { '#' } else { '/' });
    let seat = seat.and_then(|(name, seat)| Some((name, seat, seat_role(seat)?)));
    match (kind, seat) {
        (None, _) if !is_abstract && (name.starts_with('@') || socket.owner.is_some()) => None,
        (Some(Kind::Topic) | None, Some((name, seat, role))) => {
            Some(Meaning { name, kind: Some(Use::Topic), role: role.to_owned(), seat: Some(seat) })
        }
        (None, _) if !is_abstract => None,
        _ => Some(meaning(name, kind.or(is_address(name).then_some(Kind::Endpoint)))),
    }
}

fn seat_role(seat: &str) -> Option<&'static str> {
    match seat.trim_end_matches(|it: char| it.is_ascii_digit()) {
        part if part == seat => None,
        "pub" => Some("publisher"),
        "every" => Some("subscriber"),
        "lossy" => Some("lossy subscriber"),
        _ => None,
    }
}

fn meaning(name: &str, kind: Option<Kind>) -> Meaning<'_> {
    let rank = name.rsplit_once('#').filter(|(_, rank)| rank.parse::<u16>().is_ok());
    let (name, kind, role) = match (kind, rank) {
        (Some(Kind::Endpoint), Some((group, rank))) => {
            (group, Some(Use::Group), format!("rank {rank}"))
        }
        (Some(Kind::Endpoint), _) => (name, Some(Use::Endpoint), "endpoint".into()),
        (Some(Kind::Listener), _) => (name, Some(Use::Listener), "listener".into()),
        (Some(Kind::Rpc), _) => (name, Some(Use::Rpc), "server".into()),
        (Some(Kind::Topic), _) => (name, Some(Use::Topic), "member".into()),
        (Some(Kind::Mpmc), _) => (name, Some(Use::Mpmc), "binder".into()),
        _ => (name, None, "listener".into()),
    };
    Meaning { name, kind, role, seat: None }
}

fn key(meaning: &Meaning, pid: Option<u32>, network: u64) -> Key {
    let Meaning { name, kind, .. } = *meaning;
    if let Some(split) = name.rsplit_once('/') {
        let (folder, last) = if kind == Some(Use::Topic) { (name, "") } else { split };
        let process = pid.map_or("self".to_owned(), |pid| pid.to_string());
        let start = if name.starts_with('/') { "root" } else { "cwd" };
        if let Ok(folder) = fs::metadata(format!("/proc/{process}/{start}/{folder}")) {
            return Key::Path {
                device: folder.dev(),
                inode: folder.ino(),
                last: last.to_owned(),
                kind,
            };
        }
    }
    Key::Named { network, name: name.to_owned(), kind }
}
