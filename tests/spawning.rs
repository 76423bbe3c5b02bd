//! `Link::spawn` through wrappers that move, close or pass on descriptors.
#![cfg(not(fastbox_loom))]

mod common;

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Command, Stdio};

use common::system::{become_nobody, is_root, with_spare_descriptors};
use common::{PATIENCE, Process, Role, alone, eventually, fails, park, role};
use fastbox::{Config, ErrorKind, Link, Result};

/// Closes the inherited socket, as `sudo` and Python's `subprocess` do.
const CLOSE: &str = r#"eval "exec ${FASTBOX_PARENT%:*}>&-""#;

/// A script in which `"$@"` starts the child.
fn wrapped(script: &str, child: &Role) -> Command {
    let (child, mut shell) = (child.command(""), Command::new("bash"));
    shell.args(["-c", script, "wrapper"]).arg(child.get_program()).args(child.get_args());
    shell.envs(child.get_envs().map(|(name, value)| (name, value.unwrap()))).stdout(Stdio::null());
    shell
}

/// Runs `check` with the blocking form of `spawn`, and with tokio's.
fn in_both_forms(check: impl Fn(&dyn Fn(Command) -> Result<(Link, Child)>)) {
    let config = Config::new().timeout(PATIENCE);
    check(&|command| Link::spawn_with(command, &config));
    check(&|command| {
        runtime().block_on(async {
            let (link, child) = fastbox::tokio::Link::spawn_with(command, &config).await?;
            Ok((link.into_blocking(), child))
        })
    });
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn send_pid(mut link: Link) {
    link.send(&std::process::id().to_ne_bytes()).unwrap();
}

#[track_caller]
fn assert_links(spawned: Result<(Link, Child)>) {
    let (mut link, child) = spawned.unwrap();
    let pid = link.credentials().pid().unwrap();
    assert_eq!(*link.recv_timeout(PATIENCE).unwrap(), pid.to_ne_bytes());
    Process(child).succeeds();
}

#[test]
fn a_child_links_whatever_its_wrapper_does_with_descriptors() {
    let blocking = role("blocking", |_| send_pid(Link::from_parent().unwrap()));
    let yielding = role("yielding", |_| {
        let link = async { fastbox::tokio::Link::from_parent().await.unwrap().into_blocking() };
        send_pid(runtime().block_on(link));
    });
    let scripts = [
        r#"exec 3>&1 4>&2 5>&1 6>&1 7>&1 8>&1 9>&1; unset FASTBOX_PARENT_KEY; "$@""#.to_owned(),
        r#"eval "exec ${FASTBOX_PARENT%:*}>/dev/null"; "$@""#.to_owned(),
        format!(r#"{CLOSE}; exec "$@""#),
        // The wrapper keeps its own copy, as Python's does.
        format!(r#"({CLOSE}; "$@"); exit $?"#),
        // The daemon starts only once its wrapper has been reaped.
        r#"(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; "$@") & exit 0"#.to_owned(),
    ];
    in_both_forms(|spawn| {
        for script in &scripts {
            assert_links(spawn(wrapped(script, &blocking)));
            assert_links(spawn(wrapped(script, &yielding)));
        }
    });
}

#[test]
fn a_wrapper_that_fails_is_reported_while_its_socket_is_still_held() {
    in_both_forms(|spawn| {
        for (end, status) in [("exit 7", "status: 7"), ("kill -9 $$", "SIGKILL")] {
            // The background process lives until this pipe is closed.
            let (input, _keeps_it_alive) = std::io::pipe().unwrap();
            let mut command = Command::new("sh");
            command.args(["-c", &format!("exec 3<&0; cat <&3 & {end}")]).stdin(input);
            fails(spawn(command), ErrorKind::PeerDied, &[status]);
        }
    });
}

#[test]
fn a_wrapper_that_removes_variables_is_named_on_both_sides() {
    let keyless = role("keyless", |_| {
        fails(Link::from_parent(), ErrorKind::InvalidInput, &["wrapper", "FASTBOX_PARENT_KEY"]);
    });
    let bare = role("bare", |_| fails(Link::from_parent(), ErrorKind::NotFound, &["wrapper"]));
    for (variable, child) in [("FASTBOX_PARENT_KEY", keyless), ("FASTBOX_PARENT", bare)] {
        let command = wrapped(&format!(r#"{CLOSE}; unset {variable}; "$@""#), &child);
        fails(Link::spawn(command), ErrorKind::PeerDied, &["status: 0", "wrapper", variable]);
    }
}

#[test]
fn a_grandchild_and_a_second_call_find_no_parent() {
    let grandchild = role("grandchild", |_| fails(Link::from_parent(), ErrorKind::NotFound, &[]));
    let child = role("child", |_| {
        let link = Link::from_parent().unwrap();
        fails(Link::from_parent(), ErrorKind::NotFound, &[]);
        grandchild.start("").succeeds();
        send_pid(link);
    });
    assert_links(Link::spawn(child.command("")));
    assert_links(Link::spawn(wrapped(&format!(r#"{CLOSE}; "$@""#), &child)));
}

#[test]
fn a_grandchild_that_calls_before_the_parent_has_seen_the_link_gets_no_answer() {
    let child = role("child", |_| {
        let halves = |variable| {
            let value = std::env::var(variable).unwrap();
            let (first, second) = value.split_once(':').unwrap();
            [first, second].map(|half| half.parse::<u64>().unwrap())
        };
        let ([fd, inode], [key, _]) = (halves("FASTBOX_PARENT"), halves("FASTBOX_PARENT_KEY"));
        let parent = std::os::unix::process::parent_id();
        // SAFETY: this takes no pointer.
        let signal = |signal| assert_eq!(unsafe { libc::kill(parent as i32, signal) }, 0);
        let mut hello = libc::pollfd { fd: fd as i32, events: libc::POLLIN, revents: 0 };
        // SAFETY: it is one valid entry.
        assert_eq!(unsafe { libc::poll(&mut hello, 1, -1) }, 1);
        signal(libc::SIGSTOP);
        eventually(|| {
            let mut threads = std::fs::read_dir(format!("/proc/{parent}/task")).unwrap();
            threads.all(|it| {
                std::fs::read_to_string(it.unwrap().path().join("stat")).unwrap().contains(") T ")
            })
        });
        let link = Link::from_parent().unwrap();

        let name = SocketAddr::from_abstract_name(format!("fastbox/parent of {inode}")).unwrap();
        let mut grandchild = UnixStream::connect_addr(&name).unwrap();
        grandchild.write_all(&key.to_ne_bytes()).unwrap();
        signal(libc::SIGCONT);
        // A parent that never accepts the call resets it.
        assert_eq!(grandchild.read(&mut [0; 8]).unwrap_or(0), 0);
        send_pid(link);
    });
    alone(|| assert_links(Link::spawn(child.command(""))));
}

#[test]
fn callers_without_the_key_are_not_taken_for_the_child() {
    let child = role("child", |_| {
        let variable = std::env::var("FASTBOX_PARENT").unwrap();
        let name = format!("fastbox/parent of {}", variable.split_once(':').unwrap().1);
        let address = SocketAddr::from_abstract_name(name).unwrap();
        let call = |_| UnixStream::connect_addr(&address).unwrap();
        let (_silent, mut wrong): (Vec<_>, _) = ((0..100).map(call).collect(), call(0));
        wrong.write_all(&[0; 8]).unwrap();
        assert_eq!(wrong.read(&mut [0; 8]).unwrap(), 0);
        send_pid(Link::from_parent().unwrap());
    });
    assert_links(Link::spawn(wrapped(&format!(r#"{CLOSE}; "$@""#), &child)));
}

#[test]
fn another_user_behind_a_wrapper_is_refused_on_both_sides() {
    let stranger = role("stranger", |_| {
        become_nobody();
        fails(Link::from_parent(), ErrorKind::PermissionDenied, &["allow_user"]);
    });
    if is_root() {
        let command = wrapped(&format!(r#"{CLOSE}; exec "$@""#), &stranger);
        fails(Link::spawn(command), ErrorKind::PermissionDenied, &["65534"]);
    }
}

#[test]
fn a_child_at_its_descriptor_limit_tells_its_parent() {
    let child = role("child", |_| {
        let link = with_spare_descriptors(0, Link::from_parent);
        fails(link, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
        park();
    });
    fails(Link::spawn(child.command("")), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
}
