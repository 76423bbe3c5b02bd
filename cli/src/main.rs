//! The `fastbox` program.

mod bench;
mod doctor;
mod list;
mod run;
mod shell;
mod stress;
mod table;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Shared-memory messaging between processes on one Linux machine.
#[derive(Parser)]
#[command(name = "fastbox", version, propagate_version = true)]
enum Command {
    /// Measure latency, message rate and bandwidth between two processes
    ///
    /// The two take the first two cores that they may use, so taskset picks them. The sender writes
    /// every byte and the receiver reads every byte. Run nothing else meanwhile.
    Bench(bench::Arguments),
    /// Try each engine between two processes, and show the limits and options that apply here
    ///
    /// An engine that does not work is no failure, since the next one takes over. The status is 1
    /// if an option is invalid, or if the plain engine or a forced one does not work.
    Doctor(doctor::Arguments),
    /// Show the names in use on this machine, with their processes, rates, backlog and memory
    ///
    /// It only reads /proc, so it works while members are stopped, and none of them notices. A dash
    /// stands for a figure that cannot be known.
    List(list::Arguments),
    /// Publish the arguments, or the lines of the standard input, on a topic
    ///
    /// The subscribers that are there get the messages, even if they read them after this command
    /// has ended. The status is 124 if the timeout passes.
    Pub(shell::Publish),
    /// Print the messages of a topic, each on a line
    ///
    /// It goes on while publishers come and go. The status is 124 if the timeout passes.
    Sub(shell::Subscribe),
    /// Send the arguments, or the lines of the standard input, to an rpc server, and print the replies
    ///
    /// Each part of a reply is printed as it comes. The first call that fails ends the command. The
    /// status is 124 if the timeout passes.
    Call(shell::Call),
    /// Start the ranks of a job, which join with Group::from_env
    ///
    /// Signals are passed on to the ranks, and only rank 0 gets the standard input. When a rank
    /// fails, the job ends with that rank's status. No process of the job outlives this one.
    Run(run::Arguments),
    /// Check every path and engine among many processes, while killing and stopping them
    ///
    /// It runs until every limit that is given has been reached and every path has been taken. The
    /// status is 1 after a lost, torn, reordered or doubled message, a hang, a leak or a crash.
    Stress(stress::Arguments),
    /// Print a script that completes this program's arguments in a shell
    ///
    /// For example, in ~/.bashrc: source <(fastbox completions bash)
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    // A closed pipe ends a command quietly, as it does other Unix tools. `run` has to survive one,
    // since it must still clean up after its job.
    if !matches!(command, Command::Run(_)) {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
    let outcome = match command {
        Command::Bench(arguments) => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::List(arguments) => list::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Pub(arguments) => shell::status(shell::publish(&arguments)),
        Command::Sub(arguments) => shell::status(shell::subscribe(&arguments)),
        Command::Call(arguments) => shell::status(shell::call(&arguments)),
        Command::Run(arguments) => run::run(&arguments),
        Command::Stress(arguments) => stress::run(&arguments),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        // `eprintln!` would panic if the standard error is closed.
        let _ = writeln!(io::stderr(), "fastbox: {error:#}");
        ExitCode::FAILURE
    })
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "fastbox", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
