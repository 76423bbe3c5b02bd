//! Processes that confine themselves. All works, or the error names the local cause.

use fastbox::{Config, Endpoint, ErrorKind, Group, Link, Listener, Pool};
use libc::*;

use crate::common::facilities::Facility;
use crate::common::system::{Folder, Resource, become_nobody, fork, is_root, with_limit};
use crate::common::{PATIENCE, alone, fails, frozen, park, role, unique_name};
use crate::patient;
use crate::seccomp::Filter;

#[test]
fn all_works_in_a_root_without_proc_sys_or_dev() {
    let jailed = role("jailed", |jail| {
        std::os::unix::fs::chroot(jail).unwrap();
        std::env::set_current_dir("/").unwrap();
        std::fs::create_dir_all(std::env::temp_dir()).unwrap();
        // SAFETY: this takes no pointer.
        crate::use_everything(unsafe { sysconf(_SC_PAGESIZE) } as usize);
    });
    if is_root() {
        let jail = Folder::new();
        jailed.start(jail.path("")).succeeds();
    }
}

#[test]
fn a_server_that_is_chrooted_after_binding_goes_on() {
    let server = role("server", |folder| {
        let listener = Listener::bind(&format!("{folder}socket")).unwrap();
        std::fs::create_dir(format!("{folder}jail")).unwrap();
        std::os::unix::fs::chroot(format!("{folder}jail")).unwrap();
        let buffer = frozen(&Pool::new().unwrap(), b"jailed");
        listener.accept_timeout(PATIENCE).unwrap().send(&buffer).unwrap();
    });
    if is_root() {
        let folder = Folder::new();
        let server = server.start(folder.path(""));
        let mut link = Link::connect_timeout(&folder.path("socket"), PATIENCE).unwrap();
        assert_eq!(&*link.recv().unwrap(), b"jailed");
        server.succeeds();
    }
}

const LOCK_LIMIT: usize = 4 << 20;

/// Root may lock any amount.
fn drop_root() {
    if nix::unistd::geteuid().is_root() {
        become_nobody();
    }
}

/// Runs `work` while every new mapping is locked, within `LOCK_LIMIT`.
fn with_locked_memory<T>(work: impl FnOnce() -> T) -> T {
    with_limit(Resource::RLIMIT_MEMLOCK, LOCK_LIMIT, || {
        // SAFETY: this takes no pointer.
        assert_eq!(unsafe { mlockall(MCL_FUTURE) }, 0);
        let result = work();
        // SAFETY: this takes no pointer.
        unsafe { munlockall() };
        result
    })
}

#[test]
fn a_process_that_locks_its_memory_is_told_its_own_limit() {
    if Facility::LockedMemoryLimit.is_missing() {
        return;
    }
    let small = || patient().fifo_size(16 << 10).allow_any_user(true);
    let large = || small().fifo_size(2 * LOCK_LIMIT);
    let peer = role("peer", |name| {
        drop_root();
        let mut link = Link::from_parent_with(&small()).unwrap();
        let listener = Listener::bind_with(name, &large()).unwrap();
        link.send(&Pool::new().unwrap().alloc(2 * LOCK_LIMIT).unwrap().freeze()).unwrap();
        drop(listener.accept().unwrap());
        let mut endpoint = Endpoint::bind_with(&format!("{name} endpoint"), &large()).unwrap();
        assert!(endpoint.recv().is_err());
        drop(Group::join_with(name, 1, 2, &large()));
        park();
    });
    alone(|| {
        if nix::sys::resource::getrlimit(Resource::RLIMIT_MEMLOCK).unwrap().1 < LOCK_LIMIT as u64 {
            return crate::common::not_tried("the hard RLIMIT_MEMLOCK is too low");
        }
        let name = unique_name();
        let (mut link, _peer) = peer.link_with(&name, &small());
        drop_root();
        let hits_limit = |work: &mut dyn FnMut() -> fastbox::Result<()>| {
            let result = with_locked_memory(work);
            fails(result, ErrorKind::LimitReached, &["this process", "RLIMIT_MEMLOCK"]);
        };
        hits_limit(&mut || Link::pair_with(&large()).map(drop));
        hits_limit(&mut || Pool::new()?.alloc(2 * LOCK_LIMIT).map(drop));
        hits_limit(&mut || link.recv().map(drop));
        assert_eq!(link.recv().unwrap().len(), 2 * LOCK_LIMIT, "the message has stayed");
        hits_limit(&mut || Link::connect_with(&name, &small()).map(drop));
        let mut endpoint = Endpoint::new_with(&small()).unwrap();
        let endpoint_name = format!("{name} endpoint");
        hits_limit(&mut || endpoint.connect_timeout(&endpoint_name, PATIENCE).map(drop));
        hits_limit(&mut || Group::join_with(&name, 0, 2, &small()).map(drop));
        let (mut one, mut other) = with_locked_memory(|| Link::pair_with(&small())).unwrap();
        one.send("within the limit").unwrap();
        other.recv().unwrap();
    });
}

#[test]
fn no_call_that_fails_here_is_blamed_on_the_peer() {
    if Facility::Seccomp.is_missing() {
        return;
    }
    #[rustfmt::skip]
    const CALLS: &[c_long] = &[
        SYS_socket, SYS_socketpair, SYS_connect, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
        SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_memfd_create, SYS_ftruncate, SYS_fcntl,
        SYS_mmap, SYS_madvise, SYS_fstat, SYS_newfstatat, SYS_epoll_ctl, SYS_eventfd2,
    ];
    let lender = role("lender", |name| {
        let (listener, pool) = (Listener::bind(name).unwrap(), Pool::new().unwrap());
        let buffer = frozen(&pool, &[1; 100_000]);
        loop {
            let mut link = listener.accept().unwrap();
            // The caller may have failed already.
            let _ = link.send(&buffer).and_then(|()| link.recv());
        }
    });
    alone(|| {
        let name = unique_name();
        let _lender = lender.start(&name);
        let connect = || Link::connect_with(&name, &Config::new().timeout(PATIENCE));
        for &call in CALLS {
            for errno in [EPERM, EACCES, ENOMEM, ENFILE, ENOSYS, EIO] {
                let forbid = || Filter::failing(&[call], errno).install().unwrap();
                let check = |result: fastbox::Result<fastbox::Message>| {
                    let Err(error) = result else { return };
                    use ErrorKind::{LimitReached, PermissionDenied, System};
                    let is_local = matches!(error.kind(), LimitReached | PermissionDenied | System);
                    assert!(is_local, "call {call}, errno {errno}: {error:?}");
                };
                fork(|| {
                    forbid();
                    check(connect().and_then(|mut link| link.recv_timeout(PATIENCE)));
                })
                .succeeds();
                fork(|| {
                    let mut link = connect().unwrap();
                    forbid();
                    check(link.recv_timeout(PATIENCE));
                })
                .succeeds();
            }
        }
    });
}
