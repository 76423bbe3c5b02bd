//! Kernels that report false credentials, and security modules that withhold descriptors.
//!
//! This program has its own `getsockopt` and `recvmsg`, which act as such a kernel would.

use std::sync::atomic::{AtomicU8, Ordering};

use fastbox::{Config, Endpoint, Engine, ErrorKind, Group, Link, Listener, Pool};
use libc::{c_int, c_void, msghdr, socklen_t, ssize_t, ucred};

use crate::common::facilities::Facility;
use crate::common::{PATIENCE, alone, eventually, fails, frozen, park, pattern, role, unique_name};
use crate::patient;

#[derive(Clone, Copy)]
enum Quirk {
    /// `SO_PEERCRED` describes the process that asks, as in older releases of gVisor.
    OwnCredentials = 1,
    /// `SO_PEERCRED` describes nobody.
    NoCredentials,
    /// No descriptor arrives, and `MSG_CTRUNC` is set, as under SELinux or AppArmor.
    WithheldDescriptors,
}

/// Set while the process has one busy thread, so Relaxed is enough.
static QUIRK: AtomicU8 = AtomicU8::new(0);

impl Quirk {
    fn begin(self) {
        QUIRK.store(self as u8, Ordering::Relaxed);
    }

    fn is_on(self) -> bool {
        QUIRK.load(Ordering::Relaxed) == self as u8
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    // SAFETY: the caller's contract. This option's value is a `ucred`.
    unsafe {
        let result = libc::syscall(libc::SYS_getsockopt, fd, level, name, value, len) as c_int;
        if (result, level, name) == (0, libc::SOL_SOCKET, libc::SO_PEERCRED) {
            if Quirk::OwnCredentials.is_on() {
                *value.cast() =
                    ucred { pid: libc::getpid(), uid: libc::geteuid(), gid: libc::getegid() };
            } else if Quirk::NoCredentials.is_on() {
                *value.cast() = ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
            }
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> ssize_t {
    // SAFETY: the caller's contract.
    unsafe {
        if Quirk::WithheldDescriptors.is_on() {
            (*message).msg_controllen = 0;
        }
        libc::syscall(libc::SYS_recvmsg, fd, message, flags) as ssize_t
    }
}

#[test]
fn false_credentials_cost_only_the_engine_and_are_named() {
    if Facility::Cma.is_missing() {
        return;
    }
    let sender = role("sender", |name| {
        let mut link = Link::connect(name).unwrap();
        // A listener that forces an engine hangs up. Otherwise the receiver checks the message.
        let _ = link.send(&pattern(1, 1 << 20));
        // An engine is judged only while its owner lives.
        park();
    });
    alone(|| {
        Quirk::OwnCredentials.begin();
        let (name, forced_name) = (unique_name(), unique_name());
        let listener = Listener::bind(&name).unwrap();
        let _sender = sender.start(&name);
        let mut link = listener.accept_timeout(PATIENCE).unwrap();
        assert!(*link.recv().unwrap() == *pattern(1, 1 << 20));
        let choice = link.pull_engine().unwrap();
        if choice.engine() == Engine::Plain && std::env::var_os("FASTBOX_ENGINE").is_none() {
            assert!(choice.reason().contains("no true SO_PEERCRED"), "{choice}");
        }

        let listener = Listener::bind_with(&forced_name, &Config::new().engine(Engine::Cma));
        let _sender = sender.start(&forced_name);
        let accepted = listener.unwrap().accept_timeout(PATIENCE);
        fails(accepted, ErrorKind::Unavailable, &["gVisor", "SO_PEERCRED"]);
    });
}

#[test]
fn missing_credentials_are_named_with_a_cure_that_works() {
    let client = role("client", |name| {
        Quirk::NoCredentials.begin();
        let words = ["gVisor", "SO_PEERCRED", "allow_any_user"];
        fails(Link::connect(name), ErrorKind::PermissionDenied, &words);
        Link::connect_with(name, &patient().allow_any_user(true)).unwrap().send("in").unwrap();
    });
    let name = unique_name();
    let (listener, client) = (Listener::bind(&name).unwrap(), client.start(&name));
    assert_eq!(&*listener.accept_timeout(PATIENCE).unwrap().recv().unwrap(), b"in");
    client.succeeds();
}

#[track_caller]
fn assert_names_the_policy<T>(result: fastbox::Result<T>) {
    fails(result, ErrorKind::PermissionDenied, &["this process's security policy"]);
}

#[test]
fn a_withheld_hello_names_the_policy_on_both_sides() {
    let server = role("server", |name| {
        Quirk::WithheldDescriptors.begin();
        assert_names_the_policy(Listener::bind(name).unwrap().accept_timeout(PATIENCE));
    });
    let client = role("client", |name| {
        Quirk::WithheldDescriptors.begin();
        assert_names_the_policy(Link::connect(name));
    });
    let name = unique_name();
    let server = server.start(&name);
    fails(Link::connect_timeout(&name, PATIENCE), ErrorKind::LimitReached, &["security policy"]);
    server.succeeds();

    let (listener, client) = (Listener::bind(&name).unwrap(), client.start(&name));
    let _link = listener.accept_timeout(PATIENCE).unwrap();
    client.succeeds();
}

#[test]
fn a_withheld_loan_names_the_policy() {
    let borrower = role("borrower", |name| {
        let mut link = Link::from_parent().unwrap();
        let mut endpoint = Endpoint::new().unwrap();
        let lender = endpoint.connect(name).unwrap();
        Quirk::WithheldDescriptors.begin();
        endpoint.send(lender, "ready").unwrap();
        assert_names_the_policy(link.recv_timeout(PATIENCE));
        assert_names_the_policy(endpoint.recv_timeout(PATIENCE));
    });
    let name = unique_name();
    let mut endpoint = Endpoint::bind(&name).unwrap();
    let (mut link, borrower) = borrower.link(&name);
    let (id, _) = endpoint.recv_timeout(PATIENCE).unwrap();
    let buffer = frozen(&Pool::new().unwrap(), &[1; 100_000]);
    endpoint.send(id, &buffer).unwrap();
    // The descriptor goes first, so the borrower may fail and leave before this send has ended.
    let _ = link.send(&buffer);
    borrower.succeeds();
}

#[test]
fn a_rank_that_gets_no_descriptors_blames_no_other() {
    let confined = role("confined", |job| {
        Quirk::WithheldDescriptors.begin();
        let joined = Group::join_with(job, 0, 2, &patient());
        assert_eq!(joined.as_ref().unwrap_err().peer(), None);
        assert_names_the_policy(joined);
    });
    let free = role("free", |job| drop(Group::join_with(job, 1, 2, &patient())));
    // The later rank calls the earlier.
    for (rank, first, second) in [(0, &confined, &free), (1, &free, &confined)] {
        let job = unique_name();
        let mut ranks = vec![first.start(&job)];
        let sockets = || std::fs::read_to_string("/proc/net/unix").unwrap();
        eventually(|| sockets().contains(&format!("{job}#{rank}")));
        ranks.push(second.start(&job));
        ranks.swap_remove(rank).succeeds();
    }
}
