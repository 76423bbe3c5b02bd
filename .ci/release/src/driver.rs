//! Starts the processes of every case, and reports those that fail.

use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use crate::case::{Case, Role};
use crate::cases;
use crate::support::Result;

/// Every case runs under each of these, since each sends long messages in a different way.
const SETTINGS: [(&str, &str); 3] =
    [("FASTBOX_ENGINE", "auto"), ("FASTBOX_ENGINE", "plain"), ("FASTBOX_SINGLE_COPY_FROM", "16k")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    Released,
    Current,
}

struct Driver<'a> {
    released: &'a str,
    current: &'a str,
    runs: usize,
}

/// Runs the cases whose names contain `filter`, with the two given builds of this program.
pub fn check(released: &str, current: &str, filter: &str) -> Result<ExitCode> {
    let (mut driver, mut failures) = (Driver { released, current, runs: 0 }, 0);
    for case in cases::all().filter(|case| case.name.contains(filter)) {
        let (runs_before, failures_before) = (driver.runs, failures);
        'case: for order in [[Build::Released, Build::Current], [Build::Current, Build::Released]] {
            let builds: Vec<_> = order.into_iter().cycle().take(case.roles.len()).collect();
            let is_impossible = |pair| matches!(pair, (&Role::Unreleased(_), &Build::Released));
            if case.roles.iter().zip(&builds).any(is_impossible) {
                continue;
            }
            for setting @ (variable, value) in SETTINGS {
                if let Err(error) = driver.run(case, &builds, setting) {
                    println!("FAILED {} as {builds:?}, {variable}={value}: {error}", case.name);
                    // The other runs would probably fail too, each perhaps only at the time limit.
                    failures += 1;
                    break 'case;
                }
            }
        }
        if driver.runs == runs_before {
            return Err(format!("no order of the builds can play {}", case.name).into());
        } else if failures == failures_before {
            println!("ok {}", case.name);
        }
    }
    if driver.runs == 0 {
        return Err(format!("no case has {filter:?} in its name").into());
    }
    println!("{failures} cases failed, in {} runs", driver.runs);
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Driver<'_> {
    fn run(&mut self, case: &Case, builds: &[Build], (variable, value): (&str, &str)) -> Result {
        self.runs += 1;
        let name = format!("fastbox-release-{}-{}", std::process::id(), self.runs);
        let mut running = Running(Vec::new());
        for (index, build) in builds.iter().enumerate() {
            let (program, other) = match build {
                Build::Released => (self.released, self.current),
                Build::Current => (self.current, self.released),
            };
            let mut command = Command::new(program);
            command.args(["role", case.name, &index.to_string(), &name, other]);
            running.0.push(command.env(variable, value).spawn()?);
        }
        running.wait(case.roles)
    }
}

/// The processes of one run, in the order of their roles. Dropping it kills those that are left.
struct Running(Vec<Child>);

impl Running {
    /// Returns at the first failure, since the other roles may then wait for ever.
    fn wait(&mut self, roles: &[Role]) -> Result {
        loop {
            let mut ended = 0;
            for (index, child) in self.0.iter_mut().enumerate() {
                match child.try_wait()? {
                    Some(status) if roles[index].should_end_with(status) => ended += 1,
                    Some(status) => return Err(format!("role {index} ended with {status}").into()),
                    None => {}
                }
            }
            if ended == roles.len() {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
