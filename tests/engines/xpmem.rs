//! What only XPMEM has to get right.

use fastbox::Engine;

use crate::common::facilities::Facility;
use crate::common::{not_tried, pattern};
use crate::double;
use crate::pair::{LARGE, Pair, assert_says, give_up_root, has_driver, yama_scope};
use crate::seccomp::Filter;

fn sigbus_action() -> libc::sighandler_t {
    // SAFETY: zeros are a valid action, which the call overwrites.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

#[test]
fn no_signal_handler_is_installed_without_xpmem() {
    Pair::automatic().without_xpmem().run(|side| {
        let before = sigbus_action();
        assert!(side.exchange(&mut side.link()));
        assert_eq!(sigbus_action(), before);
    });
}

#[test]
fn it_needs_no_system_call_of_cma() {
    Pair::automatic().with_xpmem().run(|side| {
        Filter::cma_kills().install().unwrap();
        assert!(side.exchange(&mut side.link()));
    });
}

#[test]
fn cma_takes_over_when_the_program_replaces_the_guard() {
    extern "C" fn ignore(_: i32) {}
    Pair::automatic().with_xpmem().run(|side| {
        let mut link = side.link();
        assert!(side.exchange(&mut link));
        assert_eq!(link.pull_engine().unwrap().engine(), Engine::Xpmem);
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGBUS, (ignore as *const ()).addr()) };
        assert!(side.exchange(&mut link));
        let choice = link.pull_engine().unwrap();
        assert_eq!((choice.engine(), double::attachments()), (Engine::Cma, 0));
        assert_says(choice, "SIGBUS");
    });
}

#[test]
fn attachments_are_left_out_of_a_core_dump() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    Pair::forcing(Engine::Xpmem).on_double().run(|side| {
        let mut link = side.link();
        assert!(side.exchange(&mut link));
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let flags = maps
            .split("memfd:xpmem-double")
            .skip(1)
            .filter_map(|mapping| mapping.lines().find(|line| line.starts_with("VmFlags:")));
        assert_ne!(double::attachments(), 0);
        // The one that is dumped is this process's own heap.
        assert_eq!(flags.filter(|flags| !flags.contains(" dd")).count(), 1);
    });
}

#[test]
fn attachments_are_bounded_and_end_with_the_link() {
    const MESSAGES: usize = 40;
    const APART: usize = 64 << 20;
    Pair::forcing(Engine::Xpmem).run_apart(
        |side| {
            let mut link = side.link();
            // Most of it is never touched.
            let mut wide: Vec<Vec<u8>> = (0..MESSAGES).map(|_| Vec::with_capacity(APART)).collect();
            for (seed, buffer) in wide.iter_mut().enumerate() {
                buffer.extend_from_slice(&pattern(seed as u64, 100_000));
                link.send(&*buffer).unwrap();
            }
        },
        |side| {
            let mut link = side.link();
            for seed in 0..MESSAGES {
                assert!(*link.recv().unwrap() == pattern(seed as u64, 100_000));
            }
            assert_eq!(double::attachments(), 16);
            drop(link);
            assert_eq!(double::attachments(), 0);
        },
    );
}

#[test]
fn under_yama_it_works_between_siblings() {
    if !has_driver() || yama_scope() != 1 {
        return not_tried("it takes the real XPMEM driver, and kernel.yama.ptrace_scope = 1");
    }
    Pair::automatic().run(|side| {
        give_up_root();
        let mut link = side.link_with(&side.config().allow_ptrace(false)).unwrap();
        assert!(side.exchange(&mut link));
        assert_eq!(link.pull_engine().unwrap().engine(), Engine::Xpmem);
        side.meet();
    });
}

/// After a fork the owner's next write goes to new pages, which attachments must follow.
#[test]
fn a_fork_on_either_side_does_no_harm() {
    if !has_driver() {
        return not_tried("a process cannot fork on the XPMEM double");
    }
    Pair::forcing(Engine::Xpmem).run(|side| {
        let mut link = side.link();
        let mut buffer = vec![0; LARGE];
        for seed in 0..3 {
            buffer.copy_from_slice(&pattern(seed, LARGE));
            match side.is_first {
                true => link.send(&buffer).unwrap(),
                false => assert!(*link.recv().unwrap() == buffer),
            }
            // SAFETY: the child only drops the link, and ends with _exit.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    drop(link);
                    libc::_exit(0);
                }
                buffer.fill(0);
                let mut status = -1;
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
        }
    });
}
