//! What a forked child, or a program that is started, can and cannot do to its parent.

use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use fastbox::{Config, Context, Endpoint, ErrorKind, Event, Link, Listener, Pool};

use crate::common::system::{Folder, Fork, fork};
use crate::common::unique_name;
use crate::common::{PATIENCE, Process, alone, fails, frozen, kind, output, park, pattern, role};
use crate::{assert_echoes, echo, echo_parent};

#[test]
fn a_child_gets_forked_from_all_that_it_inherits_and_harms_none_of_it() {
    let echoes = role("echoes", echo_parent);
    alone(|| {
        let (folder, bytes) = (Folder::new(), pattern(1, 100_000));
        let listener = Listener::bind(&folder.path("socket")).unwrap();
        let pool = Pool::new_with(&Config::new().pool_limit(1 << 20)).unwrap();
        let (buffer, unfrozen) = (frozen(&pool, &bytes), pool.alloc(100).unwrap());
        let (link, _child) = echoes.link("");
        let (mut lender, mut borrower) = Link::pair().unwrap();
        lender.send(&frozen(&pool, &bytes)).unwrap();
        let loan = borrower.recv().unwrap();
        let mut all = Some((listener, pool, buffer, unfrozen, link, lender, borrower, loan));

        fork(|| {
            let (listener, pool, buffer, mut unfrozen, mut link, _, _, loan) = all.take().unwrap();
            fails(link.send("x"), ErrorKind::Forked, &["parent"]);
            assert_eq!(kind(link.try_send(&bytes)), ErrorKind::Forked);
            assert_eq!(kind(link.reserve(1)), ErrorKind::Forked);
            assert_eq!(kind(link.recv()), ErrorKind::Forked);
            assert_eq!(kind(link.recv_into(&mut [0])), ErrorKind::Forked);
            assert_eq!(kind(link.recv_with(|_| ())), ErrorKind::Forked);
            assert_eq!(kind(link.peek()), ErrorKind::Forked);
            assert_eq!(kind(link.pull_engine()), ErrorKind::Forked);
            assert_eq!(kind(link.send_engine(1 << 20)), ErrorKind::Forked);
            assert_eq!(kind(listener.accept()), ErrorKind::Forked);
            assert_eq!(kind(pool.alloc(1)), ErrorKind::Forked);
            assert_eq!(kind(unfrozen.resize(200)), ErrorKind::Forked);
            assert!(!link.halves().0.arm() && !link.halves().1.arm() && !listener.arm());
            assert_eq!(link.stats().messages_sent(), 0);
            pool.trim();

            let (mut left, mut right) = Link::pair().unwrap();
            assert_eq!(kind(left.send(&buffer)), ErrorKind::Forked);
            drop((listener, pool, buffer, unfrozen, link, loan));
            left.send("its own work").unwrap();
            assert_eq!(&*right.recv().unwrap(), b"its own work");
        })
        .succeeds();

        let (listener, pool, buffer, _, mut link, _, _, loan) = all.unwrap();
        assert_echoes(&mut link);
        assert_eq!(pool.stats().loans(), 1);
        assert!(*buffer == *bytes && *loan == *bytes);
        let client = fork(|| echo(Link::connect(&folder.path("socket")).unwrap()));
        assert_echoes(&mut listener.accept().unwrap());
        client.succeeds();
    });
}

#[test]
fn a_child_passes_on_an_inherited_copy_but_not_a_loan() {
    alone(|| {
        let ((mut lender, mut borrower), pool) = (Link::pair().unwrap(), Pool::new().unwrap());
        lender.send("a copy").unwrap();
        lender.send((b"header", &frozen(&pool, &[1; 8]))).unwrap();
        lender.send(&frozen(&pool, &[1; 100])).unwrap();
        lender.send(&frozen(&pool, &[1; 100_000])).unwrap();
        let [copy, loans @ ..] = [(); 4].map(|()| borrower.recv().unwrap());
        fork(|| {
            let (mut left, mut right) = Link::pair().unwrap();
            let mut endpoint = Endpoint::new().unwrap();
            let itself = endpoint.connect_address(&endpoint.address()).unwrap();
            for loan in loans {
                assert!(loan.is_lent() && format!("{loan:?}").contains("parent"));
                assert_eq!(kind(left.send(&loan)), ErrorKind::Forked);
                assert_eq!(kind(left.try_send((7, &loan))), ErrorKind::Forked);
                assert_eq!(kind(endpoint.send(itself, &loan)), ErrorKind::Forked);
                endpoint.start_send(itself, loan).unwrap();
                let mut outcome = None;
                while outcome.is_none() {
                    let note = |_: &mut Context<'_>, event: Event<'_>| {
                        if let Event::Done(done) = event {
                            outcome = Some(kind(done.result()));
                        }
                    };
                    endpoint.progress(note).unwrap();
                }
                assert_eq!(outcome, Some(ErrorKind::Forked));
            }
            left.send(&copy).unwrap();
            assert_eq!(&*right.recv().unwrap(), b"a copy");
        })
        .succeeds();
    });
}

#[test]
fn a_daemon_that_closed_all_it_inherited_hands_its_own_files_to_its_children() {
    alone(|| {
        let _links = Link::pair().unwrap();
        fork(|| {
            // SAFETY: this process never uses or drops what owned them.
            (3..64).for_each(|fd| _ = unsafe { libc::close(fd) });
            let files: Vec<_> = (3..64).map(|_| File::open("/dev/zero").unwrap()).collect();
            fork(|| files.iter().for_each(|mut file| file.read_exact(&mut [1]).unwrap()))
                .succeeds();
        })
        .succeeds();
    });
}

#[test]
fn a_fork_during_another_threads_first_call_leaves_the_child_nothing_half_set_up() {
    let trial = || {
        let first_call = std::thread::spawn(|| Endpoint::new().unwrap());
        let child = || {
            // SAFETY: this takes no pointer. It turns a hang into a failure.
            unsafe { libc::alarm(PATIENCE.as_secs() as _) };
            Endpoint::new().unwrap();
        };
        let children: Vec<_> = (0..8).map(|_| fork(child)).collect();
        children.into_iter().for_each(Fork::succeeds);
        first_call.join().unwrap();
    };
    alone(|| {
        (0..50).for_each(|_| fork(trial).succeeds());
    });
}

#[test]
fn a_child_that_lives_on_hides_neither_a_death_nor_an_exec() {
    let parent = role("parent", |name| {
        let _listener = Listener::bind(name).unwrap();
        let mut link = Link::from_parent().unwrap();
        let _loan = link.recv().unwrap();
        // It lives until the test closes its input.
        fork(|| drop(std::io::stdin().read(&mut [0])));
        link.send("forked").unwrap();
        if &*link.recv().unwrap() == b"exec" {
            panic!("{}", Command::new("cat").exec());
        }
        park();
    });
    let pool = Pool::new().unwrap();
    for end in ["kill", "exec"] {
        let name = unique_name();
        let mut command = parent.command(&name);
        command.stdin(Stdio::piped());
        let (mut link, mut child) = Link::spawn(command).unwrap();
        let (_input, child) = (child.stdin.take(), Process(child));
        link.send(&frozen(&pool, &[1; 1000])).unwrap();
        assert_eq!(&*link.recv().unwrap(), b"forked");
        link.send(end).unwrap();
        if end == "kill" {
            child.signal(libc::SIGKILL);
        }
        assert_eq!(kind(link.recv_timeout(PATIENCE)), ErrorKind::PeerDied);
        // The kernel closes one descriptor after another.
        crate::common::eventually(|| pool.stats().buffers() == 0 && Listener::bind(&name).is_ok());
    }
}

#[test]
fn parent_and_child_meet_over_a_socket_that_both_keep_copies_of() {
    alone(|| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let child = fork(|| {
            let mut link = Link::from_socket(theirs.try_clone().unwrap()).unwrap();
            assert_echoes(&mut link);
            std::mem::forget(link);
        });
        let mut link = Link::from_socket(ours).unwrap();
        assert_eq!(link.credentials().pid(), Some(child.0 as u32));
        let message = link.recv().unwrap();
        link.send(&message).unwrap();
        assert_eq!(kind(link.recv_timeout(PATIENCE)), ErrorKind::PeerDied);
        child.succeeds();
    });
}

#[test]
fn the_library_starts_no_thread_sets_no_handler_and_leaks_no_descriptor_to_a_program() {
    let guest = role("guest", |_| {
        let status = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let is_ours = |line: &&str| ["Threads", "SigCgt"].iter().any(|f| line.starts_with(f));
            status.lines().filter(is_ours).collect::<String>()
        };
        let (mut link, before) = (Link::from_parent().unwrap(), status());
        let inherited = || output(Command::new("ls").arg("/proc/self/fd"));
        let _listener = Listener::bind(&unique_name()).unwrap();
        let _loan = link.recv().unwrap();
        let pool = Pool::new_with(&Config::new().pool_limit(1 << 20)).unwrap();
        link.send(&frozen(&pool, &[0; 100])).unwrap();
        link.send(&inherited()).unwrap();
        assert_eq!(status(), before);
    });
    let (mut link, child) = guest.link("");
    let pool = Pool::new_with(&Config::new().pool_limit(1 << 20)).unwrap();
    link.send(&frozen(&pool, &[0; 100])).unwrap();
    link.recv().unwrap();
    let ordinary = output(Command::new("ls").arg("/proc/self/fd"));
    assert_eq!(str::from_utf8(&link.recv().unwrap()).unwrap(), ordinary);
    child.succeeds();
}
