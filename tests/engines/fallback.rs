//! CMA is forbidden: an automatic choice goes on without it and says why, and a forced one fails.

use fastbox::{Engine, ErrorKind, Link, Pool};

use crate::common::facilities::Facility;
use crate::common::system::become_user;
use crate::common::{not_tried, pattern};
use crate::pair::{LARGE, Pair, Side, assert_says, give_up_root, set_dumpable, yama_scope};
use crate::seccomp::Filter;

fn cma_or_plain() -> Pair {
    Pair::automatic().without_xpmem()
}

/// Exchanges messages, and checks what both ends say of each direction.
fn assert_refused(side: &Side, link: &mut Link, refused: [bool; 2], cause: &str) {
    let [here, there] = if side.is_first { refused } else { [refused[1], refused[0]] };
    for _ in 0..2 {
        assert_eq!(side.exchange(link), !here);
    }
    for (choice, refused) in [(link.pull_engine(), here), (link.send_engine(LARGE), there)] {
        let choice = choice.unwrap();
        assert_eq!(choice.engine(), if refused { Engine::Plain } else { Engine::Cma });
        assert_eq!(choice.reason().contains(cause), refused, "{choice}");
    }
    side.meet();
}

fn filter_pullers(errno: i32, filtered: [bool; 2], mid_run: bool) {
    cma_or_plain().run(|side| {
        let install = || {
            if filtered[usize::from(!side.is_first)] {
                Filter::no_cma(errno).install().unwrap();
            }
        };
        if !mid_run {
            install();
        }
        let mut link = side.link();
        if mid_run {
            assert!(side.exchange(&mut link));
            install();
        }
        assert_refused(side, &mut link, filtered, "seccomp");
    });
}

#[test]
fn seccomp_from_the_start_on_one_side() {
    filter_pullers(libc::EPERM, [true, false], false);
}

#[test]
fn seccomp_from_the_start_on_both_sides() {
    filter_pullers(libc::ENOSYS, [true, true], false);
}

#[test]
fn seccomp_mid_run_on_one_side() {
    filter_pullers(libc::EACCES, [false, true], true);
}

#[test]
fn seccomp_mid_run_on_both_sides() {
    filter_pullers(libc::EPERM, [true, true], true);
}

#[test]
fn dockers_filter_on_linux_4_18() {
    cma_or_plain().run(|side| {
        Filter::old_docker().install().unwrap();
        let mut link = side.link();
        assert_refused(side, &mut link, [true, true], "seccomp");
        link.send(&Pool::new().unwrap().alloc(LARGE).unwrap().freeze()).unwrap();
        assert_eq!(link.recv().unwrap().len(), LARGE);
        side.meet();
        if side.is_first {
            side.die();
        }
        assert_eq!(link.recv().unwrap_err().kind(), ErrorKind::PeerDied);
    });
}

#[test]
fn the_plain_engine_never_calls_cma() {
    if Facility::Seccomp.is_missing() {
        return;
    }
    Pair::forcing(Engine::Plain).run(|side| {
        Filter::cma_kills().install().unwrap();
        let mut link = side.link();
        assert!(!side.exchange(&mut link));
        assert_eq!(link.pull_engine().unwrap().engine(), Engine::Plain);
    });
}

/// With XPMEM at hand too, which would not ask.
#[test]
fn a_process_that_is_not_dumpable_is_not_read() {
    Pair::automatic().with_xpmem().run(|side| {
        give_up_root();
        set_dumpable(side.is_first);
        let mut link = side.link();
        side.exchange(&mut link);
        if side.is_first {
            assert_eq!(link.stats().single_copies_made(), 0);
            assert_says(link.pull_engine().unwrap(), "is not dumpable");
        }
        side.meet();
    });
}

#[test]
fn a_process_stops_being_dumpable_mid_run() {
    cma_or_plain().run(|side| {
        give_up_root();
        let mut link = side.link();
        assert!(side.exchange(&mut link));
        set_dumpable(side.is_first);
        assert_refused(side, &mut link, [true, false], "not dumpable");
    });
}

#[test]
fn another_user_is_not_read() {
    // SAFETY: geteuid has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        return not_tried("only root can start processes of two users");
    }
    Pair::automatic().run(|side| {
        // SAFETY: this takes no pointer. It opens the socket to the other user.
        unsafe { libc::umask(0) };
        become_user(65533 + u32::from(side.is_first));
        set_dumpable(true);
        let mut link = side.link_with(&side.config().allow_any_user(true)).unwrap();
        assert_refused(side, &mut link, [true, true], "another user");
    });
}

#[test]
fn yama_lets_a_sibling_in_only_if_asked() {
    if yama_scope() != 1 {
        return not_tried("kernel.yama.ptrace_scope is not 1");
    }
    cma_or_plain().run(|side| {
        give_up_root();
        let mut link = side.link_with(&side.config().allow_ptrace(side.is_first)).unwrap();
        assert_refused(side, &mut link, [true, false], "Config::allow_ptrace");
    });
}

#[test]
fn a_side_that_forces_the_plain_engine_does_not_pull() {
    cma_or_plain().run(|side| {
        let config =
            if side.is_first { side.config().engine(Engine::Plain) } else { side.config() };
        let mut link = side.link_with(&config).unwrap();
        assert!(!side.exchange(&mut link));
        assert_says(link.send_engine(LARGE).unwrap(), "forces");
    });
}

fn forcing_fails_at_once(pair: Pair, cause: &str) {
    if Facility::Seccomp.is_missing() {
        return;
    }
    pair.without_xpmem().run_apart(
        |side| {
            let _link = side.link_with(&side.config().engine(Engine::Plain));
            side.meet();
        },
        |side| {
            Filter::no_cma(libc::EPERM).install().unwrap();
            let error = side.link_with(&side.config()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_says(error, cause);
            side.meet();
        },
    );
}

#[test]
fn forcing_xpmem_without_the_device_is_an_error() {
    forcing_fails_at_once(Pair::forcing(Engine::Xpmem), "no /dev/xpmem");
}

#[test]
fn forcing_cma_under_seccomp_is_an_error() {
    forcing_fails_at_once(Pair::forcing(Engine::Cma), "seccomp");
}

#[test]
fn a_forced_engine_that_fails_mid_run_delivers_nothing_and_the_link_goes_on() {
    Pair::forcing(Engine::Cma).run_apart(
        |side| {
            let mut link = side.link();
            side.meet();
            let error = link.send(&pattern(0, LARGE)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_says(error, "seccomp");
            link.send("next").unwrap();
        },
        |side| {
            let mut link = side.link();
            Filter::no_cma(libc::EPERM).install().unwrap();
            side.meet();
            assert_eq!(&*link.recv().unwrap(), b"next");
        },
    );
}
