//! `fastbox list`: the names in use on this machine, as seen from `/proc` alone.

mod figures;
mod memory;
mod names;
mod procfs;
mod report;
mod text;

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use crate::units::parse_duration;

/// A topic can have a thousand members, which would push the other names off the screen.
const MEMBERS_SHOWN: usize = 8;
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Show only the names that start with this
    prefix: Option<String>,
    /// Show every member of a name that has many
    #[arg(short, long)]
    all: bool,
    /// Look again after each interval, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// The time over which rates are measured
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Print one JSON object, or with --watch one on each line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let prefix = arguments.prefix.as_deref().unwrap_or("");
    let (mut report, mut readings) = figures::look(prefix, &figures::Readings::new())?;
    // A rate needs a second look, unless there is nothing to count.
    let mut is_complete = readings.is_empty();
    loop {
        if !std::mem::take(&mut is_complete) {
            thread::sleep(arguments.interval);
            (report, readings) = figures::look(prefix, &readings)?;
        }
        // One write keeps a terminal from flickering.
        let mut page = Vec::new();
        if arguments.json {
            serde_json::to_writer(&mut page, &report)?;
            page.push(b'\n');
        } else {
            if arguments.watch {
                page.extend(if io::stdout().is_terminal() { CLEAR_SCREEN } else { b"\n" });
            }
            text::write(
                &mut page,
                &report,
                if arguments.all { usize::MAX } else { MEMBERS_SHOWN },
            )?;
        }
        io::stdout().write_all(&page)?;
        if !arguments.watch {
            return Ok(());
        }
    }
}
