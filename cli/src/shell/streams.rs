//! Cuts the standard input into messages, and joins messages on the standard output.

use std::ffi::OsString;
use std::io::{self, BufRead, BufWriter, Read, StdoutLock, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use fastbox::Message;

#[derive(clap::Args)]
pub struct Input {
    /// Each is one message. Without any, each line of the standard input is one.
    #[arg(value_name = "MESSAGE")]
    messages: Vec<OsString>,
    /// Use bytes instead of lines: all of the standard input is one message, and no newline is printed
    #[arg(short, long)]
    raw: bool,
    /// With --raw, cut the standard input into messages of this size
    #[arg(long, requires = "raw", conflicts_with = "messages", value_parser = parse_size)]
    size: Option<usize>,
}

fn parse_size(text: &str) -> Result<usize, String> {
    match crate::units::parse_size(text)? {
        0 => Err("give at least one byte".to_owned()),
        size => Ok(size),
    }
}

impl Input {
    /// Hands each message over as soon as it is complete.
    pub fn for_each(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if !self.messages.is_empty() {
            return self.messages.iter().try_for_each(|message| take(message.as_bytes()));
        }
        let (mut input, mut message) = (io::stdin().lock(), Vec::new());
        loop {
            message.clear();
            let read = match self.size {
                Some(size) => input.by_ref().take(size as u64).read_to_end(&mut message),
                None if self.raw => input.read_to_end(&mut message),
                None => input.read_until(b'\n', &mut message),
            };
            match read.context("cannot read the standard input")? {
                _ if self.raw && self.size.is_none() => return take(&message),
                0 => return Ok(()),
                _ if self.raw => take(&message)?,
                _ => take(message.strip_suffix(b"\n").unwrap_or(&message))?,
            }
        }
    }

    pub fn matching_output(&self) -> Output {
        if self.raw { Output::raw() } else { Output::lines() }
    }
}

pub struct Output {
    out: BufWriter<StdoutLock<'static>>,
    /// What follows each message.
    end: &'static [u8],
}

impl Output {
    const FAILED: &str = "cannot write to the standard output";

    pub fn raw() -> Self {
        Self { out: BufWriter::new(io::stdout().lock()), end: b"" }
    }

    pub fn lines() -> Self {
        Self { end: b"\n", ..Self::raw() }
    }

    pub fn print(&mut self, message: &Message) -> Result<()> {
        let pieces: [&[u8]; 3] = [message.header(), message, self.end];
        pieces.into_iter().try_for_each(|piece| self.out.write_all(piece)).context(Self::FAILED)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().context(Self::FAILED)
    }
}
