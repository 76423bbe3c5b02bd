//! All that the doctor finds out. It is printed as JSON as it stands.

use std::collections::BTreeMap;

use fastbox::Config;
use serde::Serialize;

use super::machine::{Machine, Overcommit};
use super::trial::{self, ENGINES, Trial, variables};

const STRICT_OVERCOMMIT: &str = "vm.overcommit_memory is 2, so a page of shared memory is charged \
    when it is first touched, and at the commit limit that kills the process with SIGBUS; set \
    vm.overcommit_memory to 0, or raise vm.overcommit_ratio or add swap until CommitLimit in \
    /proc/meminfo has room for all pools and regions";

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub engines: BTreeMap<String, Trial>,
    #[serde(flatten)]
    pub machine: Machine,
    /// The options, by their environment variables. It is empty if any option is invalid.
    pub options: BTreeMap<String, Setting>,
    /// The `FASTBOX_*` variables that fastbox does not know. It is empty if any option is invalid.
    pub ignored: Vec<String>,
    /// What can make fastbox fail later, although it works now.
    pub warnings: Vec<String>,
    /// What keeps fastbox from working in this environment.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Setting {
    pub value: String,
    pub default: bool,
}

fn ignored(options: &BTreeMap<String, Setting>) -> Vec<String> {
    /// The variables that fastbox reads although they are not options.
    const OTHERS: [&str; 6] = ["JOB", "PARENT", "PARENT_KEY", "RANK", "SIZE", "TEST_MPIRUN"];
    let is_known = |name: &str| {
        options.is_empty()
            || options.contains_key(name)
            || OTHERS.contains(&&name["FASTBOX_".len()..])
    };
    let names = variables().map(|(name, _)| name.to_string_lossy().into_owned());
    names.filter(|name| !is_known(name)).collect()
}

impl Report {
    pub fn gather() -> Self {
        let engines =
            BTreeMap::from(ENGINES.map(|engine| (engine.to_string(), trial::run(engine))));
        let mut problems = Vec::new();
        let settings =
            Config::new().settings().inspect_err(|error| problems.push(error.to_string()));
        let mut options = BTreeMap::new();
        for setting in settings.unwrap_or_default() {
            let (value, default) = (setting.value().to_owned(), setting.is_default());
            options.insert(setting.variable().to_owned(), Setting { value, default });
        }
        let forced = options.get("FASTBOX_ENGINE").map(|setting| &setting.value);
        for (name, _) in engines.iter().filter(|(_, trial)| !trial.works) {
            if name == "plain" {
                problems.push("even the plain engine does not work; see its reason".to_owned());
            } else if forced == Some(name) {
                problems
                    .push(format!("FASTBOX_ENGINE forces {name}, which does not work; unset it"));
            }
        }
        let version = env!("CARGO_PKG_VERSION");
        let ignored = ignored(&options);
        let (machine, mut warnings) = (Machine::inspect(), Vec::new());
        if machine.overcommit == Some(Overcommit::Strict) {
            warnings.push(STRICT_OVERCOMMIT.to_owned());
        }
        Self { version, engines, machine, options, ignored, warnings, problems }
    }
}
