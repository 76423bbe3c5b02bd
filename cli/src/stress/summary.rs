//! What has happened so far, and how it is shown.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use serde::Serialize;

use super::Setup;
use super::board::{Board, Slot};
use super::burst::Path;
use super::failure::Failure;
use super::footprint::Footprint;
use crate::table::Table;
use crate::units;

#[derive(Serialize)]
pub struct Summary {
    pub seed: u64,
    pub processes: usize,
    #[serde(skip)]
    pub start: Instant,
    pub seconds: f64,
    pub rounds: u64,
    /// Received and checked.
    pub messages: u64,
    pub bytes: u64,
    pub connections: u64,
    pub kills: u64,
    pub stops: u64,
    /// By engine and path, what was sent or done.
    pub paths: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// The most that a worker which is never killed held: after the first round, and the last.
    pub first_footprint: Footprint,
    pub last_footprint: Footprint,
    pub failure: Option<Failure>,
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
            stops: 0,
            paths: BTreeMap::new(),
            first_footprint: Footprint::default(),
            last_footprint: Footprint::default(),
            failure: None,
        }
    }

    pub fn update(&mut self, setup: &Setup, board: &Board) {
        let total = |of: fn(&Slot) -> u64| board.slots[..setup.processes].iter().map(of).sum();
        self.seconds = self.start.elapsed().as_secs_f64();
        self.messages = total(|slot| slot.messages.get());
        self.bytes = total(|slot| slot.bytes.get());
        self.connections = total(|slot| slot.connections.get());
    }

    pub fn end_round(&mut self, setup: &Setup, board: &Board) {
        for (number, team) in setup.teams.iter().enumerate() {
            let members = || (0..setup.processes).filter(|&index| setup.team_of(index) == number);
            let total = |path: Path| -> u64 {
                members().map(|index| board.slots[index].paths[path as usize].get()).sum()
            };
            let paths = Path::ALL.map(|(path, name)| match path {
                Path::Fragments => (name, total(path).saturating_sub(total(Path::Rendezvous))),
                _ => (name, total(path)),
            });
            self.paths.insert(team.name(), paths.into());
        }
        let immortals = &board.slots[..setup.teams.len()];
        let most = |field: usize| immortals.iter().map(|slot| slot.footprint[field].get()).max();
        self.last_footprint =
            Footprint::from_words([0, 1, 2, 3].map(|field| most(field).unwrap_or(0)));
        if self.rounds == 0 {
            self.first_footprint = self.last_footprint;
        }
        self.rounds += 1;
    }

    /// A path that a team could have taken, and has not.
    pub fn untaken_path(&self, setup: &Setup) -> Option<String> {
        setup.teams.iter().find_map(|team| {
            let counts = self.paths.get(&team.name())?;
            let mut due = Path::ALL.into_iter().filter(|(path, _)| team.must_take(*path));
            let (_, name) = due.find(|(_, name)| counts[name] == 0)?;
            Some(format!("{name} under the engine {}", team.name()))
        })
    }

    fn line(&self) -> String {
        let Self { seconds, connections, kills, stops, .. } = self;
        let (messages, bytes) =
            (units::count(self.messages as f64), units::amount(self.bytes as f64));
        format!(
            "{seconds:.0} s: {messages} messages, {bytes}, {connections} connections, \
             {kills} kills, {stops} stops"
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

/// The live summary: one line that changes on a terminal, else a new one now and then.
pub struct Display {
    spinner: Option<ProgressBar>,
    every: Duration,
    last: Instant,
}

impl Display {
    pub fn new() -> Self {
        let spinner = io::stderr().is_terminal().then(ProgressBar::new_spinner);
        let every = Duration::from_millis(if spinner.is_some() { 100 } else { 10_000 });
        Self { spinner, every, last: Instant::now() }
    }

    pub fn show(&mut self, summary: &Summary) -> io::Result<()> {
        if self.last.elapsed() < self.every {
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
