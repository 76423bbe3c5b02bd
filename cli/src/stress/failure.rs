//! The kinds of failure, and how a worker reports one to the supervisor.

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
    /// A call returned an error that no peer's close or death explains.
    Error,
    Crash,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub detail: String,
}

static REPORTER: OnceLock<(usize, Mutex<UnixStream>)> = OnceLock::new();

/// Sends this process's failures and panics to `socket`, as those of the worker `index`.
pub fn report_to(socket: UnixStream, index: usize) {
    REPORTER.get_or_init(|| (index, Mutex::new(socket)));
    std::panic::set_hook(Box::new(|panic| fail(Kind::Crash, panic)));
}

/// Reports a failure to the supervisor, and ends the worker.
#[cold]
pub fn fail(kind: Kind, detail: impl Display) -> ! {
    if let Some((index, socket)) = REPORTER.get()
        && let Ok(mut socket) = socket.lock()
        && let Ok(line) =
            serde_json::to_vec(&Failure { kind, detail: format!("worker {index}: {detail}") })
    {
        // The write fails only if the supervisor is gone, and then nobody is left to tell.
        let _ = socket.write_all(&line);
    }
    // SAFETY: it only ends the process, without flushing the supervisor's output a second time.
    unsafe { libc::_exit(1) }
}

/// Returns the first failure that a worker has reported. The socket must be non-blocking.
pub fn reported(socket: &mut UnixStream) -> Option<Failure> {
    let mut bytes = Vec::new();
    let _: io::Result<usize> = socket.read_to_end(&mut bytes);
    serde_json::Deserializer::from_slice(&bytes).into_iter().next()?.ok()
}

/// Fails unless `error` is one of those that a peer's close or death causes.
pub fn expect_departure(doing: &str, error: &fastbox::Error) {
    use fastbox::ErrorKind::{Closed, NotFound, PeerDied, Revoked};
    if !matches!(error.kind(), Closed | PeerDied | NotFound | Revoked) {
        fail(Kind::Error, format_args!("{doing}: {:?}: {error}", error.kind()));
    }
}
