//! Bytes as text, and the comparison of that with its recording.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::VERSION;
use crate::common::not_tried;
use crate::mirror::Packet;

#[derive(Default)]
pub struct Transcript {
    text: String,
    /// Words that differ from run to run, and what stands for them.
    names: HashMap<u64, String>,
}

impl Transcript {
    pub fn name(&mut self, word: u64, name: impl ToString) {
        if word != 0 {
            self.names.insert(word, name.to_string());
        }
    }

    fn show(&self, words: &[u64]) -> String {
        let show = |word| self.names.get(word).cloned().unwrap_or_else(|| format!("{word:x}"));
        words.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    pub fn packet(&mut self, title: &str, packet: &Packet) {
        let (words, count) = (self.show(&packet.words), packet.files.len());
        writeln!(self.text, "# {title}, with descriptors: {count}\n{words}").unwrap();
    }

    /// Adds those lines of 64 bytes that are not all zero, each after its offset.
    pub fn memory(&mut self, title: &str, file: &File, range: Range<usize>) {
        writeln!(self.text, "# {title}").unwrap();
        let words = read(file, range.clone());
        for (offset, line) in range.step_by(64).zip(words.chunks(8)) {
            if line.iter().any(|&word| word != 0) {
                writeln!(self.text, "{offset:6}: {}", self.show(line)).unwrap();
            }
        }
    }

    /// `RECORD_WIRE=1` writes a recording that is missing. Nothing overwrites one.
    pub fn compare(self, name: &str) {
        if cfg!(target_endian = "big") {
            return not_tried("the recordings are of a little-endian machine");
        }
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/wire/v{VERSION}"));
        let path = folder.join(format!("{name}.txt"));
        if !path.exists() && std::env::var_os("RECORD_WIRE").is_some() {
            fs::create_dir_all(folder).and_then(|()| fs::write(&path, &self.text)).unwrap();
        }
        let recorded = fs::read_to_string(&path).expect("a recording; RECORD_WIRE=1 makes one");
        let only_in = |text: &str, other: &str, mark| -> String {
            let is_missing = |line: &&str| !other.lines().any(|theirs| theirs == *line);
            text.lines().filter(is_missing).map(|line| format!("{mark} {line}\n")).collect()
        };
        assert!(
            recorded == self.text,
            "the wire format has changed: raise the protocol version; see docs/internals/wire-format.md\n\
             {}\n{}{}",
            path.display(),
            only_in(&recorded, &self.text, '-'),
            only_in(&self.text, &recorded, '+'),
        );
    }
}

pub fn read(file: &File, range: Range<usize>) -> Vec<u64> {
    let mut words = vec![0; range.len() / 8];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut words), range.start as u64).unwrap();
    words
}
