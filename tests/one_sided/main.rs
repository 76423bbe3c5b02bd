//! Puts, gets and atomics between processes, on each kind of region.
#![cfg(not(fastbox_loom))]

mod access;
#[path = "../common/mod.rs"]
mod common;
mod core_dumps;
mod locked_memory;
mod revoking;

use common::{PATIENCE, Process, Role, role, unique_name};
use fastbox::{Access, Config, Endpoint, Engine, Key, Memory, PeerId};

/// How a region is reached.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Shared,
    /// By XPMEM or CMA, where one works.
    Private,
    Served,
}

const WAYS: [Way; 3] = [Way::Shared, Way::Private, Way::Served];

impl Way {
    fn memory(self, len: usize) -> Memory {
        if self == Self::Shared { Memory::shared(len).unwrap() } else { vec![0; len].into() }
    }

    fn config(self) -> Config {
        let config = Config::new().timeout(PATIENCE);
        if self == Self::Served { config.engine(Engine::Plain) } else { config }
    }
}

/// An endpoint, and its one peer.
struct Side {
    endpoint: Endpoint,
    peer: PeerId,
    way: Way,
}

/// In a child that was started in this role, connects to the parent, runs `body` and exits.
fn other_side(name: &'static str, body: impl FnOnce(Side)) -> Role {
    role(name, |argument| {
        let (name, way) = argument.split_once(' ').unwrap();
        let way = WAYS[way.parse::<usize>().unwrap()];
        let mut endpoint = Endpoint::new_with(&way.config()).unwrap();
        let peer = endpoint.connect(name).unwrap();
        endpoint.send(peer, "hello").unwrap();
        body(Side { endpoint, peer, way });
    })
}

impl Side {
    fn meet(other: &Role, way: Way) -> (Self, Process) {
        Self::meet_with(other, way, &way.config())
    }

    fn meet_with(other: &Role, way: Way, config: &Config) -> (Self, Process) {
        let name = unique_name();
        let mut endpoint = Endpoint::bind_with(&name, config).unwrap();
        let child = other.start(format!("{name} {}", way as usize));
        let (peer, _) = endpoint.recv_timeout(PATIENCE).unwrap();
        (Self { endpoint, peer, way }, child)
    }

    fn offer(&mut self, len: usize, access: Access) -> fastbox::Region {
        let region = self.endpoint.expose(self.way.memory(len), access).unwrap();
        self.endpoint.send(self.peer, region.key().as_bytes()).unwrap();
        region
    }

    fn take_key(&mut self) -> Key {
        Key::from_bytes(&self.endpoint.recv_from(self.peer).unwrap()).unwrap()
    }

    fn tell(&mut self) {
        self.endpoint.send(self.peer, "go on").unwrap();
    }

    /// Serves the peer until it tells this side to go on.
    fn listen(&mut self) {
        self.endpoint.recv_from(self.peer).unwrap();
    }
}
