//! Tells a signal to the whole process group from a signal to the launcher alone.
//!
//! The ranks share the launcher's process group, so that job control and the terminal work for them.
//! A signal to that group reaches them directly, and must not be forwarded as well. The kernel does
//! not tell a receiver how a signal was addressed. So one more process, the sentinel, stays in the
//! group with the signals blocked: a signal that is pending there was sent to the group.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;

use super::process::{self, Pid};
use super::signals::{self, FORWARDED};

/// A sentinel that somebody has stopped holds up the job for this long, and is then given up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// A request is one of these and a signal's number. The reply is 1 if the signal was pending.
const PEEK: u8 = 0;
const TAKE: u8 = 1;

/// A connection to the sentinel process. If that fails, no signal counts as sent to the group, so a
/// rank may get a signal twice but never misses one.
pub struct Sentinel(UnixStream);

impl Sentinel {
    /// Forks the sentinel, which inherits the caller's blocked signals and dies with the caller.
    ///
    /// # Safety
    /// The process must have only one thread.
    pub unsafe fn start() -> io::Result<(Self, Pid)> {
        let (client, server) = UnixStream::pair()?;
        client.set_read_timeout(Some(REPLY_TIMEOUT))?;
        // SAFETY: there is no other thread, so the child may do anything.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(client);
                let _ = serve(server);
                std::process::exit(0)
            }
            pid => Ok((Self(client), pid)),
        }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// The signals that were sent to the group, and have not been taken. It is async-signal-safe.
    pub fn pending(&self) -> impl Iterator<Item = c_int> {
        FORWARDED.into_iter().filter(|&signal| self.ask(PEEK, signal))
    }

    /// Returns whether `signal` was sent to the group since it was last taken.
    pub fn take(&self, signal: c_int) -> bool {
        self.ask(TAKE, signal)
    }

    fn ask(&self, request: u8, signal: c_int) -> bool {
        let (mut socket, mut reply) = (&self.0, [0]);
        let sent = socket.write_all(&[request, signal as u8]);
        if sent.and_then(|()| socket.read_exact(&mut reply)).is_err() {
            // A late reply would be taken for the reply to the next request.
            let _ = socket.shutdown(Shutdown::Both);
        }
        reply == [1]
    }
}

/// Answers requests until the socket closes.
fn serve(mut socket: UnixStream) -> io::Result<()> {
    process::on_parents_death(libc::SIGKILL);
    process::set_name(c"job-sentinel");
    for stop in [libc::SIGTSTP, libc::SIGTTIN] {
        // SAFETY: ignoring a signal needs no handler.
        unsafe { libc::signal(stop, libc::SIG_IGN) };
    }
    let mut request = [0; 2];
    loop {
        socket.read_exact(&mut request)?;
        // Linux signals a group's members one by one, under a lock that `setpgid` also takes. So
        // after this call, a signal to the group that has reached the launcher is pending here too.
        process::join_group(process::group_of(process::own_pid()));
        let was_pending = match request {
            [TAKE, signal] => signals::take(signal.into()),
            [_, signal] => signals::is_pending(signal.into()),
        };
        socket.write_all(&[was_pending.into()])?;
    }
}
