//! Prints the doctor's report as text.

use std::io::{self, Write};

use super::machine::{Machine, Overcommit};
use super::report::Report;
use super::trial::ENGINES;

pub(super) fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(out, "fastbox {}\n\nEngines", report.version)?;
    for engine in ENGINES {
        let trial = &report.engines[&engine.to_string()];
        let outcome = if trial.works { "works" } else { "does not work" };
        writeln!(out, "  {engine:<6} {outcome}: {}", trial.reason)?;
    }
    write_machine(out, &report.machine)?;
    if !report.options.is_empty() {
        writeln!(out, "\nOptions")?;
    }
    for (variable, setting) in &report.options {
        let origin = if setting.default { "" } else { " (from the environment)" };
        writeln!(out, "  {variable:<26} {}{origin}", setting.value)?;
    }
    for variable in &report.ignored {
        writeln!(out, "\nIgnored: {variable} is no option; check its spelling")?;
    }
    for warning in &report.warnings {
        writeln!(out, "\nWarning: {warning}")?;
    }
    report.problems.iter().try_for_each(|problem| writeln!(out, "\nProblem: {problem}"))
}

fn write_machine(out: &mut impl Write, machine: &Machine) -> io::Result<()> {
    writeln!(out, "\nMachine")?;
    let mut row = |name: &str, value: &str| writeln!(out, "  {name:<11} {value}");
    row("kernel", machine.kernel.as_deref().unwrap_or("unknown"))?;
    row("CPUs", machine.cpus.as_deref().unwrap_or("unknown"))?;
    let yama = machine.yama.as_ref().map(|yama| format!("{}: {}", yama.ptrace_scope, yama.meaning));
    row("Yama", yama.as_deref().unwrap_or("not in this kernel"))?;
    row("seccomp", machine.seccomp)?;
    let overcommit = match machine.overcommit {
        Some(Overcommit::Heuristic) => "heuristic",
        Some(Overcommit::Always) => "always",
        Some(Overcommit::Strict) => "strict",
        None => "unknown",
    };
    row("overcommit", overcommit)?;
    row("pages", &bytes(machine.page_size as u64))?;
    if machine.huge_pages.is_empty() {
        row("huge pages", "not in this kernel")?;
    }
    for pool in &machine.huge_pages {
        row("huge pages", &format!("{}: {} free of {}", bytes(pool.size), pool.free, pool.total))?;
    }
    for cache in &machine.caches {
        let (count, first) = (cache.shared_by.len(), &cache.shared_by[0]);
        let value = format!("{count} of {}; the first serves CPUs {first}", bytes(cache.size));
        row(&format!("L{} cache", cache.level), &value)?;
    }
    writeln!(out, "\nLimits")?;
    for limit in &machine.limits {
        let value = limit.value.map_or("unlimited".to_owned(), |value| value.to_string());
        writeln!(out, "  {:<19} {value:>12}  {}", limit.name, limit.bounds)?;
    }
    Ok(())
}

fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = units.into_iter().find(|(shift, _)| count.is_multiple_of(1 << shift));
    let (shift, unit) = whole.unwrap_or((0, "bytes"));
    format!("{} {unit}", count >> shift)
}
