//! The command line of `fastbox run`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    pub ranks: NonZeroUsize,
    /// Bind each rank to one of the cores that this process may use, in turn
    #[arg(long)]
    pub bind: bool,
    /// Start each line of output with its rank
    #[arg(long)]
    pub label: bool,
    /// The time between SIGTERM and SIGKILL for the other ranks once one has failed, or 0
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_grace)]
    pub grace: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn parse_ranks(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 up, as in -n 4")
}

fn parse_grace(text: &str) -> Result<Duration, String> {
    if text == "0" { Ok(Duration::ZERO) } else { crate::units::parse_duration(text) }
}
