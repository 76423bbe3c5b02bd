//! `fastbox pub`, `sub` and `call`: they connect a topic or an rpc server to the shell.

mod streams;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use fastbox::ErrorKind;
use fastbox::rpc::Client;
use fastbox::topic::{Delivery, Publisher, Subscriber};

use crate::units::{parse_count, parse_duration};
use streams::{Input, Output};

/// The status that timeout(1) gives, so that a script can tell silence from failure.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Publish {
    /// The topic's name, or the path of its folder
    name: String,
    #[command(flatten)]
    input: Input,
    /// Wait for this many subscribers before the first message
    #[arg(short, long, value_name = "COUNT", value_parser = parse_count)]
    wait: Option<u64>,
    /// Give up after waiting this long for subscribers, or for room for one message
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Subscribe {
    /// The topic's name, or the path of its folder
    name: String,
    /// What happens when the output is slower than a publisher
    #[arg(short, long, value_enum, default_value_t = Mode::Every)]
    delivery: Mode,
    /// Print the bytes as they are, with no newline after a message
    #[arg(short, long)]
    raw: bool,
    /// End after this many messages
    #[arg(short = 'n', long, value_parser = parse_count)]
    count: Option<u64>,
    /// Give up when no message has come for this long
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// Lose nothing, and make the publisher wait
    Every,
    /// Lose the oldest messages, and say how many on the standard error
    Recent,
    /// Skip to each publisher's newest message
    Latest,
}

#[derive(clap::Args)]
pub struct Call {
    /// The server's name, or the path of its socket
    name: String,
    #[command(flatten)]
    input: Input,
    /// Wait this long for the server to appear, and give each call this long
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub fn publish(arguments: &Publish) -> Result<()> {
    let (name, timeout) = (&arguments.name, arguments.timeout.unwrap_or(Duration::MAX));
    let mut publisher = Publisher::open(name)?;
    if let Some(count) = arguments.wait {
        publisher.wait_for_subscribers_timeout(count as usize, timeout).with_context(|| {
            format!("{name:?} has {} of {count} subscribers", publisher.subscribers())
        })?;
    }
    arguments.input.for_each(|message| {
        let sent = publisher.send_timeout(message, timeout);
        sent.with_context(|| format!("message {} was not sent", publisher.sent() + 1))
    })
}

pub fn subscribe(arguments: &Subscribe) -> Result<()> {
    let (name, timeout) = (&arguments.name, arguments.timeout.unwrap_or(Duration::MAX));
    let delivery = match arguments.delivery {
        Mode::Every => Delivery::Every,
        Mode::Recent => Delivery::Recent,
        Mode::Latest => Delivery::Latest,
    };
    let mut subscriber = Subscriber::open(name, delivery)?;
    let mut output = if arguments.raw { Output::raw() } else { Output::lines() };
    let (mut printed, mut missed) = (0, 0);
    while arguments.count != Some(printed) {
        // A burst shares one write, and nothing stays in the buffer during a wait.
        let received = match subscriber.try_recv() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                output.flush()?;
                subscriber.recv_timeout(timeout)
            }
            received => received,
        };
        let lost = subscriber.missed() - std::mem::replace(&mut missed, subscriber.missed());
        if lost > 0 && arguments.delivery == Mode::Recent {
            output.flush()?;
            warn(format_args!("missed {lost} of the messages"));
        }
        match received {
            Ok(message) => {
                output.print(&message)?;
                printed += 1;
            }
            // These are the fault of one message or one publisher, and others may follow.
            Err(error) if matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::Corrupt) => {
                warn(error);
            }
            Err(error) => return Err(error).context(format!("no message came from {name:?}")),
        }
    }
    output.flush()
}

pub fn call(arguments: &Call) -> Result<()> {
    let client = match arguments.timeout {
        Some(timeout) => Client::connect_timeout(&arguments.name, timeout)?,
        None => Client::connect(&arguments.name)?,
    };
    let (mut output, mut number) = (arguments.input.matching_output(), 0_u64);
    arguments.input.for_each(|request| {
        number += 1;
        let failed = || format!("call {number} to {:?} failed", arguments.name);
        let pending = match arguments.timeout {
            Some(timeout) => client.start_timeout(request, timeout),
            None => client.start(request),
        };
        for part in pending.with_context(failed)? {
            output.print(&part.with_context(failed)?)?;
            output.flush()?;
        }
        Ok(())
    })
}

/// Gives a timeout its own exit status.
pub fn status(outcome: Result<()>) -> Result<ExitCode> {
    let kind = |error: &anyhow::Error| error.downcast_ref().map(fastbox::Error::kind);
    match outcome {
        Err(error) if kind(&error) == Some(ErrorKind::TimedOut) => {
            warn(format_args!("{error:#}"));
            Ok(ExitCode::from(TIMED_OUT))
        }
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

fn warn(text: impl std::fmt::Display) {
    // `eprintln!` would panic if the standard error is closed.
    let _ = writeln!(io::stderr(), "fastbox: {text}");
}
