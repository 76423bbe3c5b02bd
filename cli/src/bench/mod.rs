//! `fastbox bench`: measures fastbox between two processes, beside a Unix socket.

mod messages;
mod one_sided;
mod plot;
mod raw;
mod report;
mod side;
mod text;
mod turns;
mod work;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastbox::{Config, Link};
use indicatif::{ProgressBar, ProgressStyle};

use crate::units;
use report::Report;
use side::{Side, on_both_sides};
use turns::Plan;

const ROUNDS: usize = 15;
/// With its warm-up and its share of the calibration, a sample takes this many times its own length.
const OVERHEAD: f64 = 1.4;

#[derive(clap::Args)]
pub struct Arguments {
    /// Message sizes in bytes, K or M, with commas between them
    #[arg(
        long,
        value_delimiter = ',',
        value_parser = units::parse_size,
        default_value = "8,64,256,1K,4K,16K,64K,256K,1M,4M,16M"
    )]
    sizes: Vec<usize>,
    /// About how long to measure, such as 2s or 1m
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, default_value = "8s")]
    duration: Duration,
    /// Print one JSON object in place of the tables
    #[arg(long)]
    json: bool,
    /// Also draw latency and bandwidth against size
    #[arg(long, value_name = "FILE.svg", value_hint = clap::ValueHint::FilePath)]
    plot: Option<PathBuf>,
    /// Print single samples: workload, bytes, ns per message, and the floor before and after
    #[arg(long, conflicts_with_all = ["duration", "json", "plot"])]
    raw: bool,
    /// What --raw measures
    #[arg(long, value_enum, default_value = "pingpong", requires = "raw")]
    workload: raw::Workload,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // An invalid option is caught before the fork, so that it is reported only once.
    Config::new().settings()?;
    if arguments.raw {
        return raw::run(arguments.workload, &arguments.sizes);
    }
    let mut sizes = arguments.sizes.clone();
    sizes.sort_unstable();
    sizes.dedup();
    ensure!(sizes[0] > 0, "a socket cannot carry a message of 0 bytes; start --sizes at 1");
    arguments.plot.as_deref().map(check_plot).transpose()?;
    if cfg!(debug_assertions) {
        eprintln!("fastbox: this build is not optimized; for real figures, build with --release");
    }

    let report = on_both_sides(|side, socket| {
        let progress = if side.is_first() { progress_bar() } else { ProgressBar::hidden() };
        let link = Link::from_socket(socket)?;
        let report = measure(side, link, &sizes, arguments.duration, &progress);
        progress.finish_and_clear();
        report
    })?;

    if let Some(path) = &arguments.plot {
        fs::write(path, plot::svg(&report)?).with_context(|| cannot_write(path))?;
    }
    let mut out = io::stdout().lock();
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)
    } else {
        text::write(&mut out, &report)
    }
    .context("could not print the report")
}

fn cannot_write(path: &Path) -> String {
    format!("could not write the plot to {}", path.display())
}

/// Checks that the plot can be written, so that a bad path does not waste a whole measurement.
fn check_plot(path: &Path) -> Result<()> {
    let is_svg = path.extension().is_none_or(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the plot is an SVG; end the name {} in .svg", path.display());
    File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    Ok(())
}

/// The bar shows only on a terminal. It has no timer, so drawing it never disturbs a sample.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:32} {percent:>3}% {msg}");
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

fn measure(
    side: &mut Side,
    link: Link,
    sizes: &[usize],
    duration: Duration,
    progress: &ProgressBar,
) -> Result<Report> {
    // One-sided operations involve only one core, so their times vary less and need shorter samples.
    const ONE_SIDED_DIVISOR: usize = 4;
    let contestants = sizes.len() * messages::CONTESTANTS
        + one_sided::ROWS.len() * one_sided::CONTESTANTS / ONE_SIDED_DIVISOR;
    let sample = duration.div_f64((contestants * ROUNDS) as f64 * OVERHEAD);
    let plan = Plan { rounds: ROUNDS, sample };
    let brief = Plan { sample: sample / ONE_SIDED_DIVISOR as u32, ..plan };
    progress.set_length(ROUNDS as u64 + 1);
    progress.set_message("messages");
    let (messages, floor_ns) = messages::measure(side, plan, link, sizes, progress)?;
    progress.set_position(ROUNDS as u64);
    progress.set_message("puts, gets and atomics");
    let (mut bench, mut one_sided) = (one_sided::Bench::new(side)?, Vec::new());
    for row in one_sided::ROWS {
        one_sided.push(bench.measure(side, brief, row)?);
    }
    Ok(Report {
        version: env!("CARGO_PKG_VERSION"),
        cpu: cpu_name(),
        shared_core: side.shares_a_core(),
        floor_ns,
        messages,
        one_sided,
        barrier: bench.barrier(side, plan)?,
    })
}

fn cpu_name() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
