//! Copies a file of any size from one process to another. One reads it into shared buffers and the
//! other writes it out of them, so the bytes are not copied on the way.
//!
//! `cargo run --release --example copy FROM TO`

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fmt};

use fastbox::{Config, Link, Pool};

const BLOCK: usize = 1 << 20;
/// The reader waits once it is this far ahead of the writer.
const READ_AHEAD: usize = 16 * BLOCK;

fn with_path<E: fmt::Display>(path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

/// Writes blocks until an empty one comes. That marks the end of the file, because a reader that
/// fails also closes the link.
fn write(mut reader: Link, to: &Path) -> io::Result<()> {
    let mut file = File::create(to).map_err(with_path(to))?;
    loop {
        let block = reader.recv()?;
        if block.is_empty() {
            return Ok(reader.send("written")?);
        }
        file.write_all(&block).map_err(with_path(to))?;
    }
}

fn read(from: &Path, to: &Path) -> io::Result<()> {
    let mut file = File::open(from).map_err(with_path(from))?;
    let source = file.metadata()?;
    if source.is_dir() {
        return Err(with_path(from)("it is a folder"));
    }
    if fs::metadata(to).is_ok_and(|it| (it.dev(), it.ino()) == (source.dev(), source.ino())) {
        return Err(with_path(to)("it is the file to be copied"));
    }
    let mut command = Command::new(env::current_exe()?);
    command.arg("--write").arg(to);
    let (mut writer, mut child) = Link::spawn(command)?;
    let (pool, mut total) = (Pool::new_with(&Config::new().pool_limit(READ_AHEAD))?, 0);
    loop {
        let mut block = pool.alloc(BLOCK)?;
        let len = file.read(&mut block).map_err(with_path(from))?;
        block.resize(len)?;
        writer.send(&block.freeze()).map_err(with_path(to))?;
        total += len as u64;
        if len == 0 {
            break;
        }
    }
    writer.recv().map_err(with_path(to))?;
    child.wait()?;
    println!("copied {total} bytes");
    Ok(())
}

fn main() -> ExitCode {
    let result = match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [flag, to] if flag == "--write" => {
            Link::from_parent().map_err(Into::into).and_then(|reader| write(reader, to.as_ref()))
        }
        [from, to] => read(from.as_ref(), to.as_ref()),
        _ => Err(io::Error::other("usage: copy FROM TO")),
    };
    result
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
