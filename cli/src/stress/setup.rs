//! The settings of a run, which the supervisor and all workers know.

use std::path::PathBuf;
use std::time::Duration;

use fastbox::{Config, Engine};

use super::bug::Bug;
use super::catalog::Path;

/// The engine that a worker uses. Workers talk only to those with the same choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EngineChoice {
    Auto,
    Forced(Engine),
}

impl EngineChoice {
    pub fn config(self) -> Config {
        match self {
            Self::Auto => Config::new(),
            Self::Forced(engine) => Config::new().engine(engine),
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Forced(engine) => engine.to_string(),
        }
    }
}

pub struct Setup {
    /// What the names of this run's sockets begin with.
    pub name_prefix: String,
    pub seed: u64,
    pub processes: usize,
    pub engines: Vec<EngineChoice>,
    /// How long the workers may make no progress before that counts as a hang.
    pub hang_timeout: Duration,
    pub bug: Option<Bug>,
    /// The program of the peers. If there is one, each worker has a peer.
    pub peer: Option<PathBuf>,
}

impl Setup {
    pub fn engine_of(&self, worker: usize) -> EngineChoice {
        self.engines[worker % self.engines.len()]
    }

    pub fn workers_with(&self, engine: EngineChoice) -> impl Iterator<Item = usize> {
        (0..self.processes).filter(move |&worker| self.engine_of(worker) == engine)
    }

    /// Whether a run is incomplete until workers with `engine` have taken `path`.
    pub fn must_take(&self, engine: EngineChoice, path: Path) -> bool {
        match path {
            Path::Rendezvous => matches!(engine, EngineChoice::Forced(Engine::Cma | Engine::Xpmem)),
            Path::Fragments => engine == EngineChoice::Forced(Engine::Plain),
            Path::PeerLinks | Path::PeerEndpoints => self.peer.is_some(),
            _ => true,
        }
    }

    /// The workers below this index are never killed, so that a leak has time to grow in them.
    /// There is one for each engine.
    pub fn first_killable(&self) -> usize {
        self.engines.len()
    }
}

/// The name of a worker's peer. It has the generation, so a worker knows which process it reaches.
pub fn peer_name(name_prefix: &str, worker: usize, generation: u64) -> String {
    format!("{name_prefix}-peer-{worker}-{generation}")
}

/// A run goes on until all the limits that are given have been reached.
pub struct Goal {
    pub duration: Option<Duration>,
    pub messages: Option<u64>,
    pub kills: Option<u64>,
}
