//! The report as a table: a row for each name, and under it rows for its members.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::report::{Member, Name, Report, Use};
use crate::table::Table;
use crate::units;

const HEADS: [&str; 8] =
    ["name", "kind", "processes", "messages/s", "bytes/s", "backlog", "missed", "memory"];

/// Of a name with more than `most_members`, it shows those that most likely hold the others up.
pub fn write(out: &mut impl Write, report: &Report, most_members: usize) -> io::Result<()> {
    let mut table = Table::new("Names in use", &HEADS);
    for name in &report.names {
        table.row(title(name), cells(name));
        let mut members: Vec<_> = name.members.iter().collect();
        if members.len() > most_members {
            members.sort_by_key(|it| std::cmp::Reverse((it.stopped, it.backlog)));
        }
        for member in members.iter().take(most_members) {
            let figures =
                member.backlog.zip(member.missed).into_iter().flat_map(|(backlog, missed)| {
                    ["", "", "", ""]
                        .map(String::from)
                        .into_iter()
                        .chain([backlog, missed].map(count))
                });
            table.row(describe(member), figures);
        }
        if let Some(more @ 1..) = members.len().checked_sub(most_members) {
            table.row(format!("  and {more} more, which --all shows"), []);
        }
    }
    if report.names.is_empty() {
        writeln!(out, "No name was found.")?;
    } else {
        table
            .to_string()
            .lines()
            .skip(1)
            .try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
    }
    report.unread.iter().try_for_each(|text| writeln!(out, "Note: {text}."))
}

fn title(name: &Name) -> String {
    match (name.name.as_deref().map(printable), name.waiting_callers) {
        (None, _) => "(no name)".to_owned(),
        (Some(text), _) if !name.bound => format!("{text} (no longer bound)"),
        (Some(text), 0) => text,
        (Some(text), callers) => format!("{text} ({callers} waiting to be accepted)"),
    }
}

fn cells(name: &Name) -> [String; 7] {
    let kind = name.kind.map(|kind| match kind {
        Use::Listener => "listener",
        Use::Endpoint => "endpoint",
        Use::Group => "group",
        Use::Rpc => "rpc",
        Use::Topic => "topic",
        Use::Mpmc => "mpmc",
    });
    let pids: Option<BTreeSet<_>> = name.members.iter().map(|member| member.pid).collect();
    let cells = [
        kind.map(str::to_owned),
        pids.map(|pids| pids.len().to_string()),
        name.messages_per_second
            .map(|rate| if rate == 0.0 { count(0) } else { units::count(rate) }),
        name.bytes_per_second.map(amount),
        name.backlog.zip(name.backlog_at_most).map(|(least, most)| {
            if least == most {
                count(least)
            } else {
                format!("{} to {}", count(least), count(most))
            }
        }),
        name.missed.map(count),
        name.memory.map(|bytes| amount(bytes as f64)),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

fn describe(member: &Member) -> String {
    let pid = member.pid.map_or("-".to_owned(), |pid| pid.to_string());
    let command = printable(member.command.as_deref().unwrap_or(""));
    let state = if member.stopped == Some(true) { " (stopped)" } else { "" };
    format!("  {} {pid} {command}{state}", member.role)
}

fn count(count: u64) -> String {
    if count < 100_000 { count.to_string() } else { units::count(count as f64) }
}

fn amount(bytes: f64) -> String {
    if bytes == 0.0 { count(0) } else { units::amount(bytes) }
}

/// Any user can choose a name, and a terminal would obey its control characters.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
