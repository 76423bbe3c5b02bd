//! A dying process loses its memory before its sockets. That is a death, not a missing engine.

use std::fs;

use fastbox::{Config, Engine, ErrorKind, Link, Listener};

use crate::common::facilities::Facility;
use crate::common::{eventually, kind, park, role, unique_name};

/// To CMA, a process without its main thread looks just like one that is dying, but for longer.
fn end_main_thread() {
    extern "C" fn end_thread(_: libc::c_int) {
        // SAFETY: the harness's main thread only waits, and holds nothing that others need.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
    // Asleep, it holds no lock.
    eventually(|| fs::read_to_string("/proc/self/status").unwrap().contains("(sleeping)"));
    // SAFETY: the handler makes one system call, and the signal goes to this process's own thread.
    unsafe {
        libc::signal(libc::SIGUSR1, end_thread as *const () as libc::sighandler_t);
        libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), libc::SIGUSR1);
    }
    eventually(|| fs::read_to_string("/proc/self/status").unwrap().contains("zombie"));
}

#[test]
fn a_peer_that_dies_while_connecting_is_reported_dead_under_a_forced_engine() {
    if Facility::Cma.is_missing() {
        return;
    }
    let dying = role("dying", |name| {
        end_main_thread();
        let mut link = Link::connect(name).unwrap();
        link.send("last words").unwrap();
        park()
    });
    let name = unique_name();
    let listener = Listener::bind_with(&name, &Config::new().engine(Engine::Cma)).unwrap();
    let child = dying.start(&name);
    let mut link = listener.accept().unwrap();
    assert_eq!(&*link.recv().unwrap(), b"last words");
    child.kill();
    assert_eq!(kind(link.recv()), ErrorKind::PeerDied);
}
