//! The totals of a run, and how they are shown during it and at its end.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use indicatif::ProgressBar;
use serde::Serialize;

use super::catalog::Path;
use super::failure::Failure;
use super::footprint::Footprint;
use super::setup::{Goal, Setup};
use super::shared::WorkerCounters;
use crate::table::Table;
use crate::units;

#[derive(Serialize)]
pub struct Summary {
    seed: u64,
    processes: usize,
    #[serde(skip)]
    start: Instant,
    seconds: f64,
    rounds: u64,
    /// The messages that were received and checked.
    messages: u64,
    bytes: u64,
    connections: u64,
    kills: u64,
    /// The kills of peers, which `kills` does not include.
    peer_kills: u64,
    stops: u64,
    /// For each engine, how often each path was taken.
    paths: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// The largest footprint among the workers that are never killed, after the first round.
    first_footprint: Footprint,
    /// The same after the latest round.
    last_footprint: Footprint,
    failure: Option<Failure>,
}

impl Summary {
    pub fn new(setup: &Setup) -> Self {
        Self {
            seed: setup.seed,
            processes: setup.processes,
            start: Instant::now(),
            seconds: 0.0,
            rounds: 0,
            messages: 0,
            bytes: 0,
            connections: 0,
            kills: 0,
            peer_kills: 0,
            stops: 0,
            paths: BTreeMap::new(),
            first_footprint: Footprint::default(),
            last_footprint: Footprint::default(),
            failure: None,
        }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn kills(&self) -> u64 {
        self.kills
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn has_reached(&self, goal: &Goal) -> bool {
        goal.duration.is_none_or(|duration| self.start.elapsed() >= duration)
            && goal.messages.is_none_or(|messages| self.messages >= messages)
            && goal.kills.is_none_or(|kills| self.kills >= kills)
    }

    pub fn record_kill(&mut self) {
        self.kills += 1;
    }

    pub fn record_peer_kill(&mut self) {
        self.peer_kills += 1;
    }

    pub fn record_stop(&mut self) {
        self.stops += 1;
    }

    /// Only the first failure is kept, since later ones may follow from it.
    pub fn record_failure(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub fn update(&mut self, workers: &[CachePadded<WorkerCounters>]) {
        let total = |of: fn(&WorkerCounters) -> u64| workers.iter().map(|worker| of(worker)).sum();
        self.seconds = self.start.elapsed().as_secs_f64();
        self.messages = total(|worker| worker.messages.get());
        self.bytes = total(|worker| worker.bytes.get());
        self.connections = total(|worker| worker.connections.get());
    }

    pub fn end_round(&mut self, setup: &Setup, workers: &[CachePadded<WorkerCounters>]) {
        for &engine in &setup.engines {
            let total = |path: Path| -> u64 {
                setup
                    .workers_with(engine)
                    .map(|index| workers[index].paths[path as usize].get())
                    .sum()
            };
            let paths = Path::ALL.map(|(path, name)| match path {
                Path::Fragments => (name, total(path).saturating_sub(total(Path::Rendezvous))),
                _ => (name, total(path)),
            });
            self.paths.insert(engine.name(), paths.into());
        }
        let never_killed = &workers[..setup.first_killable()];
        let most =
            |field: usize| never_killed.iter().map(|worker| worker.footprint[field].get()).max();
        self.last_footprint =
            Footprint::from_words([0, 1, 2, 3].map(|field| most(field).unwrap_or(0)));
        if self.rounds == 0 {
            self.first_footprint = self.last_footprint;
        }
        self.rounds += 1;
    }

    /// Names a path that the workers of some engine must take, and have not taken yet.
    pub fn untaken_path(&self, setup: &Setup) -> Option<String> {
        setup.engines.iter().find_map(|engine| {
            let counts = self.paths.get(&engine.name())?;
            let mut due = Path::ALL.into_iter().filter(|(path, _)| setup.must_take(*engine, *path));
            let (_, name) = due.find(|(_, name)| counts[name] == 0)?;
            Some(format!("{name} under the engine {}", engine.name()))
        })
    }

    fn line(&self) -> String {
        let Self { seconds, connections, kills, stops, .. } = self;
        let (messages, bytes) =
            (units::count(self.messages as f64), units::amount(self.bytes as f64));
        let of_peers = match self.peer_kills {
            0 => String::new(),
            count => format!(", {count} kills of peers"),
        };
        format!(
            "{seconds:.0} s: {messages} messages, {bytes}, {connections} connections, \
             {kills} kills{of_peers}, {stops} stops"
        )
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.rounds > 0 {
            let heads: Vec<&str> =
                [""].into_iter().chain(self.paths.keys().map(|name| &**name)).collect();
            let mut paths = Table::new("Sent or done, by path and engine", &heads);
            for (_, name) in Path::ALL {
                paths.row(name, self.paths.values().map(|counts| counts[name].to_string()));
            }
            let title = "The most that a worker which is never killed held between rounds";
            let mut held =
                Table::new(title, &["round", "descriptors", "heap", "mapped", "resident"]);
            for (round, footprint) in
                [(1, self.first_footprint), (self.rounds, self.last_footprint)]
            {
                let [descriptors, sizes @ ..] = footprint.to_words();
                let sizes = sizes.map(|bytes| units::amount(bytes as f64));
                held.row(round.to_string(), [descriptors.to_string()].into_iter().chain(sizes));
            }
            write!(out, "{paths}{held}")?;
        }
        match &self.failure {
            None => writeln!(out, "\nPassed in {}", self.line()),
            Some(Failure { kind, detail }) => {
                let (line, seed) = (self.line(), self.seed);
                writeln!(out, "\nFAILED with seed {seed} after {line}\n{kind:?}: {detail}")
            }
        }
    }
}

/// Shows the totals during a run: in one changing line on a terminal, or else in a line now and
/// then.
pub struct Progress {
    spinner: Option<ProgressBar>,
    interval: Duration,
    last: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let spinner = io::stderr().is_terminal().then(ProgressBar::new_spinner);
        let interval = Duration::from_millis(if spinner.is_some() { 100 } else { 10_000 });
        Self { spinner, interval, last: Instant::now() }
    }

    pub fn show(&mut self, summary: &Summary) -> io::Result<()> {
        if self.last.elapsed() < self.interval {
            return Ok(());
        }
        self.last = Instant::now();
        let Some(spinner) = &self.spinner else {
            return writeln!(io::stderr(), "{}", summary.line());
        };
        spinner.set_message(summary.line());
        spinner.tick();
        Ok(())
    }
}
