//! The environment variables of the specification.

use std::io::{self, Write};

use crate::Result;

pub struct Variables {
    pub symmetric_size: Option<usize>,
    pub prints_version: bool,
    pub prints_info: bool,
    pub is_debugging: bool,
}

impl Variables {
    pub fn read() -> Result<Self> {
        let size = find("SYMMETRIC_SIZE").filter(|(_, text)| !text.trim().is_empty());
        let parse = |(name, text): (String, String)| {
            parse_size(&text).ok_or_else(|| {
                format!(
                    "{name}={text:?} is not a size; give a number of bytes, with K, M, G or T \
                     if you like, as in 512M or 1.5G"
                )
            })
        };
        Ok(Self {
            symmetric_size: size.map(parse).transpose()?,
            prints_version: find("VERSION").is_some(),
            prints_info: find("INFO").is_some(),
            is_debugging: find("DEBUG").is_some(),
        })
    }

    /// Prints what the user has asked to see at the start.
    pub fn announce(&self, heap_len: usize) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.prints_version || self.prints_info {
            writeln!(out, "OpenSHMEM 1.5, fastbox {}", env!("CARGO_PKG_VERSION"))?;
        }
        if self.prints_info {
            writeln!(
                out,
                "SHMEM_SYMMETRIC_SIZE  The heap of each PE, such as 512M or 1.5G. \
                 Now {heap_len} bytes.\n\
                 SHMEM_VERSION         If set, the version is printed at the start.\n\
                 SHMEM_INFO            If set, this text is printed at the start.\n\
                 SHMEM_DEBUG           If set, each PE shows its memory, and an error aborts."
            )?;
        }
        Ok(())
    }
}

/// The name and the value of a variable. `SMA_` is its deprecated prefix.
fn find(stem: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{stem}");
        let text = std::env::var_os(&name)?.to_string_lossy().into_owned();
        Some((name, text))
    })
}

/// By the specification, whatever follows the multiplier is ignored.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(['b', 'k', 'm', 'g', 't']).unwrap_or(text.len()));
    let shift = 10 * unit.chars().next().map_or(Some(0), |unit| "bkmgt".find(unit))?;
    let number = number.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0)?;
    Some((number * (1_u64 << shift) as f64).ceil() as usize)
}
