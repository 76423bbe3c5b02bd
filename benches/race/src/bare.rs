//! A bare ring and a Unix socket.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

use crate::side::{Side, consume, count_for, private};

pub fn shaq(workload: &str) {
    // SAFETY: the file is new, and its two users agree on the type.
    let queue = || unsafe {
        let file = File::from_raw_fd(libc::memfd_create(c"race".as_ptr(), 0));
        let producer = shaq::spsc::Producer::<u64>::create(&file, 1 << 16).unwrap();
        (producer, shaq::spsc::Consumer::<u64>::join(&file).unwrap())
    };
    let (out, back) = (queue(), queue());
    let mut side = Side::fork();
    let (mut producer, mut consumer) =
        if side.rank == 0 { (out.0, back.1) } else { (back.0, out.1) };
    let give = |byte: u8| while producer.try_write(byte.into()).is_err() {};
    let take = || while black_box(consumer.try_read()).is_none() {};
    side.exchange(workload, 8, 100_000, give, take);
}

pub fn socket(workload: &str, sizes: &[usize]) {
    let ends = UnixStream::pair().unwrap();
    let mut side = Side::fork();
    let end = if side.rank == 0 { ends.0 } else { ends.1 };
    for &size in sizes {
        let (tx, rx) = (private(size), private(size));
        let give = |byte| {
            tx.fill(byte);
            (&end).write_all(tx).unwrap();
        };
        let take = || {
            (&end).read_exact(rx).unwrap();
            consume(rx);
        };
        side.exchange(workload, size, count_for(size).min(300), give, take);
    }
}
