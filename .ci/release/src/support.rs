//! What the cases share: meeting, test data and assertions.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use fastbox::{Buf, Completion, Config, Endpoint, ErrorKind, Event, Link, Listener, PeerId, Pool};

use crate::case::Context;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A timeout that only a hang reaches.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than the largest default FIFO.
pub const LONG: usize = (9 << 20) + 3;

/// Lengths on both sides of each point at which a message takes another path.
pub fn sizes() -> impl Iterator<Item = usize> {
    let limits = [8, 56, 512, 4 << 10, 8 << 10, 16 << 10, 64 << 10];
    let around = limits.into_iter().flat_map(|limit| [limit - 1, limit, limit + 1]);
    [0, 1].into_iter().chain(around).chain([1 << 20, LONG])
}

/// Bytes that depend on `seed`. Their period is a prime, so that a misplaced fragment shows.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let byte = |index: usize| ((seed + len + index).wrapping_mul(0x9e37_79b9) >> 16) as u8;
    let period: Vec<u8> = (0..len.min(1021)).map(byte).collect();
    let mut bytes = period.repeat(len / 1021 + 1);
    bytes.truncate(len);
    bytes
}

/// A buffer of `pool` that holds a pattern.
pub fn pattern_buffer(pool: &Pool, seed: usize, len: usize) -> Result<Buf> {
    let mut buffer = pool.alloc(len)?;
    buffer.copy_from_slice(&pattern(seed, len));
    Ok(buffer.freeze())
}

#[track_caller]
pub fn assert_pattern(bytes: &[u8], seed: usize, len: usize) {
    assert_eq!(bytes.len(), len, "message {seed} has the wrong length");
    assert!(bytes == pattern(seed, len), "message {seed}, of {len} bytes, has the wrong contents");
}

#[track_caller]
pub fn assert_fails<T>(result: fastbox::Result<T>, kind: ErrorKind) {
    let Err(error) = result else { panic!("the call succeeded, and should give {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
}

/// The timeout makes connecting wait for the name. Allowing ptrace lets CMA work under Yama.
pub fn config() -> Config {
    Config::new().timeout(TIMEOUT).allow_ptrace(true)
}

/// Links the first role, which listens, with the second.
pub fn link(context: &Context, config: &Config) -> Result<Link> {
    Ok(match context.index {
        0 => Listener::bind_with(&context.name, config)?.accept()?,
        _ => Link::connect_with(&context.name, config)?,
    })
}

/// Connects the endpoint of the first role, which binds the name, with that of the second.
pub fn endpoint(context: &Context) -> Result<(Endpoint, PeerId)> {
    if context.index == 0 {
        let mut endpoint = Endpoint::bind_with(&context.name, &config())?;
        let (peer, greeting) = endpoint.recv()?;
        assert_eq!(&*greeting, b"hello");
        return Ok((endpoint, peer));
    }
    let mut endpoint = Endpoint::new_with(&config())?;
    let peer = endpoint.connect(&context.name)?;
    endpoint.send(peer, "hello")?;
    Ok((endpoint, peer))
}

/// Sleeps in `poll`, as an event loop does.
pub fn wait_readable(source: &impl AsFd) {
    let mut entry =
        libc::pollfd { fd: source.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the one entry outlives the call.
    assert_eq!(unsafe { libc::poll(&mut entry, 1, -1) }, 1);
}

/// Ends this process without running any destructor.
pub fn die() -> ! {
    // SAFETY: this takes no pointer.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!("SIGKILL cannot be caught")
}

/// Waits for the one operation that was started, which must succeed.
pub fn wait_for_completion(endpoint: &mut Endpoint) -> Result<Completion> {
    loop {
        let mut done = None;
        endpoint.progress(|_, event| {
            if let Event::Done(completion) = event {
                done = Some(completion);
            }
        })?;
        if let Some(completion) = done {
            completion.result()?;
            return Ok(completion);
        }
        endpoint.wait(TIMEOUT)?;
    }
}
