//! What the test looks for, and how a worker tells the supervisor that it has found one.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Lost,
    Torn,
    Reordered,
    Doubled,
    Hang,
    Leak,
    /// A call failed in a way that nothing explains.
    Error,
    Crash,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub detail: String,
}

static REPORTER: OnceLock<(usize, Mutex<UnixStream>)> = OnceLock::new();

/// Makes this process the worker in `slot`, whose failures and panics go to `socket`.
pub fn report_to(socket: UnixStream, slot: usize) {
    REPORTER.get_or_init(|| (slot, Mutex::new(socket)));
    std::panic::set_hook(Box::new(|panic| fail(Kind::Crash, panic)));
}

/// Reports, and ends the worker.
#[cold]
pub fn fail(kind: Kind, detail: impl Display) -> ! {
    if let Some((slot, socket)) = REPORTER.get()
        && let Ok(mut socket) = socket.lock()
        && let Ok(line) =
            serde_json::to_vec(&Failure { kind, detail: format!("worker {slot}: {detail}") })
    {
        // Only a supervisor that is gone cannot be told.
        let _ = socket.write_all(&line);
    }
    // SAFETY: it only ends the process, without flushing the supervisor's output a second time.
    unsafe { libc::_exit(1) }
}

/// The first failure that waits in the supervisor's end, which does not block.
pub fn reported(socket: &mut UnixStream) -> Option<Failure> {
    let mut bytes = Vec::new();
    let _: io::Result<usize> = socket.read_to_end(&mut bytes);
    serde_json::Deserializer::from_slice(&bytes).into_iter().next()?.ok()
}

/// Passes the errors by which a peer's end shows, and fails on any other.
pub fn expect_departure(doing: &str, error: &fastbox::Error) {
    use fastbox::ErrorKind::{Closed, NotFound, PeerDied, Revoked};
    if !matches!(error.kind(), Closed | PeerDied | NotFound | Revoked) {
        fail(Kind::Error, format_args!("{doing}: {:?}: {error}", error.kind()));
    }
}
