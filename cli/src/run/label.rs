//! Labelling the ranks' output. Each stream has a thread, so a full pipe never holds up the keeper.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Child;
use std::thread::{self, JoinHandle};

/// A longer line is split, so that a rank cannot make this process buffer without limit.
const MAX_LINE_LEN: u64 = 1 << 20;

/// Copies those streams of a rank that are pipes, until they end.
pub fn follow(rank: usize, child: &mut Child) -> io::Result<Vec<JoinHandle<()>>> {
    let output = child.stdout.take().map(|from| spawn(rank, from, io::stdout()));
    let errors = child.stderr.take().map(|from| spawn(rank, from, io::stderr()));
    output.into_iter().chain(errors).collect()
}

fn spawn(
    rank: usize,
    from: impl Read + Send + 'static,
    to: impl Write + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // If a write fails, the thread drops the rank's pipe. The rank then gets `SIGPIPE`, as it would
    // without labels.
    thread::Builder::new().stack_size(128 << 10).spawn(move || drop(copy(rank, from, to)))
}

fn copy(rank: usize, from: impl Read, mut to: impl Write) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), format!("[{rank}] ").into_bytes());
    let label = line.len();
    while from.by_ref().take(MAX_LINE_LEN).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        to.write_all(&line)?;
        line.truncate(label);
    }
    Ok(())
}
