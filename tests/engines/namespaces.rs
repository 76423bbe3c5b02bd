//! Peers in containers of their own, which share only a path.

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use fastbox::{Engine, ErrorKind, Pool};
use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};

use crate::common::{not_tried, pattern};
use crate::pair::{LARGE, Pair, assert_says, has_driver};

pub const CONTAINER: i32 = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC;

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn write_file(path: &CStr, text: &str) -> io::Result<()> {
    // SAFETY: the path is a C string, and the text has that length.
    unsafe {
        let file = libc::openat(libc::AT_FDCWD, path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        check(file)?;
        check(libc::write(file, text.as_ptr().cast(), text.len()) as i64)
    }
}

/// The user keeps its number. A new mount namespace has neither `/proc` nor `/dev/shm`.
pub fn enter_on_start(command: &mut Command, flags: i32) {
    if flags == 0 {
        return;
    }
    // SAFETY: these calls have no preconditions.
    let [users, groups] =
        unsafe { [libc::geteuid(), libc::getegid()] }.map(|id| format!("{id} {id} 1"));
    let enter = move || {
        // SAFETY: unshare takes no pointer.
        check(unsafe { libc::unshare(flags | CLONE_NEWUSER) })?;
        write_file(c"/proc/self/setgroups", "deny")?;
        write_file(c"/proc/self/uid_map", &users)?;
        write_file(c"/proc/self/gid_map", &groups)?;
        for path in [c"/proc", c"/dev/shm"].into_iter().filter(|_| flags & CLONE_NEWNS != 0) {
            let (kind, options) = (c"tmpfs".as_ptr(), std::ptr::null());
            // SAFETY: the strings are C strings.
            check(unsafe { libc::mount(kind, path.as_ptr(), kind, libc::MS_RDONLY, options) })?;
        }
        if flags & CLONE_NEWPID != 0 { continue_as_child() } else { Ok(()) }
    };
    // SAFETY: it makes only system calls.
    unsafe { command.pre_exec(enter) };
}

/// Only a child enters a new pid namespace. Its parent stays behind to pass on its status.
fn continue_as_child() -> io::Result<()> {
    // SAFETY: this process has one thread, and the parent never returns.
    unsafe {
        let child = libc::fork();
        check(child)?;
        if child == 0 {
            return check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL));
        }
        // One of them is the pipe whose end tells `spawn` that the program has started.
        (0..1024).for_each(|descriptor| _ = libc::close(descriptor));
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        libc::_exit((status != 0).into())
    }
}

#[test]
fn two_containers_in_which_both_peers_are_pid_1() {
    Pair::automatic().without_xpmem().in_namespaces([CONTAINER; 2]).run(|side| {
        let mut link = side.link();
        assert_eq!((std::process::id(), link.credentials().pid()), (1, None));
        assert!(!side.exchange(&mut link));
        assert_says(link.pull_engine().unwrap(), "pid namespace");
        assert_says(link.send_engine(LARGE).unwrap(), "pid namespace");

        let mut buffer = Pool::new().unwrap().alloc(LARGE).unwrap();
        buffer.copy_from_slice(&pattern(7, LARGE));
        link.send(&buffer.freeze()).unwrap();
        assert!(*link.recv().unwrap() == pattern(7, LARGE));
        assert_eq!(link.stats().loans_received(), 1);
    });
}

#[test]
fn the_host_reaches_into_a_container_but_not_the_reverse() {
    Pair::automatic().without_xpmem().in_namespaces([0, CONTAINER]).run(|side| {
        let mut link = side.link();
        assert_ne!(link.credentials().pid(), Some(1));
        assert_eq!(side.exchange(&mut link), side.is_first);
        side.meet();
    });
}

#[test]
fn user_namespaces_keep_cma_out() {
    Pair::automatic().without_xpmem().in_namespaces([CLONE_NEWUSER; 2]).run(|side| {
        let mut link = side.link();
        assert!(!side.exchange(&mut link));
        assert_says(link.pull_engine().unwrap(), "user namespace");
    });
}

#[test]
fn forcing_cma_across_pid_namespaces_is_an_error() {
    Pair::forcing(Engine::Cma).in_namespaces([0, CLONE_NEWPID]).run_apart(
        |host| {
            let _link = host.link_with(&host.config());
            host.meet();
        },
        |guest| {
            let error = guest.link_with(&guest.config()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_says(error, "pid namespace");
            guest.meet();
        },
    );
}

#[test]
fn xpmem_crosses_containers() {
    if !has_driver() {
        return not_tried("only the real XPMEM driver reaches into another container");
    }
    Pair::forcing(Engine::Xpmem).in_namespaces([CONTAINER; 2]).run(|side| {
        assert!(side.exchange(&mut side.link()));
    });
}
