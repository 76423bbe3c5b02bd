//! The settings of a run, which the supervisor and all workers know.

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

    /// Whether a run is incomplete until workers with this choice have taken `path`.
    pub fn must_take(self, path: Path) -> bool {
        match path {
            Path::Rendezvous => matches!(self, Self::Forced(Engine::Cma | Engine::Xpmem)),
            Path::Fragments => self == Self::Forced(Engine::Plain),
            _ => true,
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
}

impl Setup {
    pub fn engine_of(&self, worker: usize) -> EngineChoice {
        self.engines[worker % self.engines.len()]
    }

    pub fn workers_with(&self, engine: EngineChoice) -> impl Iterator<Item = usize> {
        (0..self.processes).filter(move |&worker| self.engine_of(worker) == engine)
    }

    /// The workers below this index are never killed, so that a leak has time to grow in them.
    /// There is one for each engine.
    pub fn first_killable(&self) -> usize {
        self.engines.len()
    }
}

/// A run goes on until all the limits that are given have been reached.
pub struct Goal {
    pub duration: Option<Duration>,
    pub messages: Option<u64>,
    pub kills: Option<u64>,
}
