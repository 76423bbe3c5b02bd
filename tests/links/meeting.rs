//! Names, handshakes, and callers that are not welcome.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::time::Duration;

use fastbox::{Config, ErrorKind, Link, Listener};

use crate::common::facilities::Facility;
use crate::common::system::{Counter, Folder, NOBODY, become_nobody, holdings, is_root};
use crate::common::system::{once_asleep, resident, with_spare_descriptors};
use crate::common::{PATIENCE, alone, eventually, fails, kind, park, pattern, role, unique_name};
use crate::{assert_echoes, echo, echo_parent};

fn echo_server(name: &str) {
    echo(Link::connect(name).unwrap());
}

fn raw_client(name: &str) -> UnixStream {
    let address = SocketAddr::from_abstract_name(format!("fastbox/{name}")).unwrap();
    UnixStream::connect_addr(&address).unwrap()
}

/// The two words that mean the same in every version, and more than today's hello has.
fn hello_of_version(version: u64) -> Vec<u8> {
    [b"fastbox\0".as_slice(), &version.to_ne_bytes(), &[0; 300]].concat()
}

#[test]
fn a_client_may_start_before_its_server() {
    let server = role("server", |name| echo(Listener::bind(name).unwrap().accept().unwrap()));
    let folder = Folder::new();
    for name in [unique_name(), folder.path("socket")] {
        fails(Link::connect(&name), ErrorKind::NotFound, &["nobody listens", &name]);
        let briefly = Link::connect_timeout(&name, Duration::from_millis(10));
        fails(briefly, ErrorKind::TimedOut, &["nobody listens"]);
        let (mut command, (started, child)) = (server.command(&name), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                started.send(()).unwrap();
                assert_echoes(&mut Link::connect_timeout(&name, PATIENCE).unwrap());
            });
            child.recv().unwrap();
            assert!(command.status().unwrap().success());
        });
    }
    assert_eq!(folder.0.read_dir().unwrap().count(), 0, "a server that ends removes its path");
}

#[test]
fn connecting_returns_only_once_the_server_has_accepted() {
    let client = role("client", echo_server);
    // Another test's child would keep the socket of the client that leaves until it first runs.
    alone(|| {
        let name = unique_name();
        let listener = Listener::bind(&name).unwrap();
        let impatient = Link::connect_timeout(&name, Duration::from_millis(10));
        fails(impatient, ErrorKind::TimedOut, &["accepts"]);
        assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock, "that client has left");
        let child = client.start(&name);
        let mut link = listener.accept().unwrap();
        assert_eq!(link.credentials().pid(), Some(child.0.id()));
        assert_eq!(link.credentials().uid(), nix::unistd::geteuid().as_raw());
        assert_echoes(&mut link);
    });
}

#[test]
fn of_servers_that_bind_at_once_exactly_one_wins() {
    const ROUNDS: u64 = 100;
    let rival = role("rival", |start| {
        let (mut parent, start) = (Link::from_parent().unwrap(), Counter::open(start));
        for round in 1..=ROUNDS {
            let name = String::from_utf8(parent.recv().unwrap().into()).unwrap();
            parent.send("ready").unwrap();
            while start.get() < round {
                std::thread::yield_now();
            }
            let listener = Listener::bind(&name);
            parent.send(&[u8::from(listener.is_ok())]).unwrap();
            match listener {
                Ok(listener) => echo(listener.accept().unwrap()),
                taken => fails(taken, ErrorKind::NameInUse, &[&name]),
            }
        }
    });
    let (folder, start) = (Folder::new(), Counter::new());
    let mut rivals = [(); 3].map(|()| rival.link(start.path()));
    for round in 1..=ROUNDS {
        let name = if round % 4 == 0 { unique_name() } else { folder.path(&round.to_string()) };
        if round % 2 == 1 {
            // As a dead server leaves it.
            drop(UnixListener::bind(&name).unwrap());
            eventually(|| UnixStream::connect(&name).is_err());
        }
        rivals.iter_mut().for_each(|(link, _)| link.send(&name).unwrap());
        rivals.iter_mut().for_each(|(link, _)| drop(link.recv().unwrap()));
        start.set(round);
        let winners: u8 = rivals.iter_mut().map(|(link, _)| link.recv().unwrap()[0]).sum();
        assert_eq!(winners, 1, "{name}");
        assert_echoes(&mut Link::connect(&name).unwrap());
    }
    rivals.into_iter().for_each(|(_link, child)| child.succeeds());
}

#[test]
fn a_killed_server_is_replaced_at_once() {
    let server = role("server", |name| {
        let listener = Listener::bind(name).unwrap();
        let mut link = listener.accept().unwrap();
        link.send("last words").unwrap();
        link.recv().unwrap();
        link.send("unread").unwrap();
        park();
    });
    let folder = Folder::new();
    for name in [unique_name(), folder.path("socket")] {
        for _ in 0..3 {
            let child = server.start(&name);
            let mut link = Link::connect_timeout(&name, PATIENCE).unwrap();
            assert_eq!(&*link.recv().unwrap(), b"last words");
            assert_eq!(kind(Listener::bind(&name)), ErrorKind::NameInUse);
            link.send("go on").unwrap();
            link.peek().unwrap();
            child.kill();
            assert_eq!(&*link.recv().unwrap(), b"unread");
            assert_eq!(kind(link.recv()), ErrorKind::PeerDied);
            assert_eq!(kind(Link::connect(&name)), ErrorKind::NotFound);
        }
    }
}

#[test]
fn a_client_in_the_backlog_learns_that_its_server_died() {
    let server = role("server", |name| {
        let _listener = Listener::bind(name).unwrap();
        let _parent = Link::from_parent().unwrap();
        park();
    });
    let name = unique_name();
    let (_link, child) = server.link(&name);
    let error = kind(once_asleep(|| child.kill(), || Link::connect(&name)));
    // It may have slept on a lock, before it dialled.
    assert!(matches!(error, ErrorKind::PeerDied | ErrorKind::NotFound), "{error:?}");
}

#[test]
fn a_name_works_or_its_error_gives_the_limit() {
    let client = role("client", echo_server);
    let longest = format!("{:x<98}", unique_name());
    let names = [longest.clone() + "a", longest.clone() + "b", unique_name() + " grüße 世界"];
    let listeners = names.each_ref().map(|name| Listener::bind(name).unwrap());
    for (name, listener) in names.iter().zip(&listeners) {
        let _child = client.start(name);
        assert_echoes(&mut listener.accept().unwrap());
    }
    let long_path = format!("/{}", "x".repeat(107));
    for (name, limit) in [("", "99"), (&(longest + "ab"), "99"), (&long_path, "107")] {
        fails(Listener::bind(name), ErrorKind::InvalidInput, &[limit]);
        fails(Link::connect(name), ErrorKind::InvalidInput, &[limit]);
    }
    let stem = unique_name();
    let _distinct = ["", "\0", "\0a"].map(|end| Listener::bind(&(stem.clone() + end)).unwrap());
    fails(Listener::bind("/tmp/a\0b"), ErrorKind::InvalidInput, &["NUL"]);
}

#[test]
fn binding_leaves_other_files_alone() {
    let folder = Folder::new();
    std::fs::write(folder.path("notes"), "precious").unwrap();
    fails(Listener::bind(&folder.path("notes")), ErrorKind::NameInUse, &["not a socket"]);
    assert_eq!(std::fs::read(folder.path("notes")).unwrap(), b"precious");
    fails(Listener::bind(&folder.path("missing/socket")), ErrorKind::NotFound, &["missing"]);
}

#[test]
fn bad_callers_hold_up_nobody() {
    let client = role("client", echo_server);
    let rabble = role("rabble", |name| {
        let mut callers: Vec<_> = (0..300).map(|_| raw_client(name)).collect();
        callers[280].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        callers[281].write_all(&pattern(1, 5000)).unwrap();
        callers[282].write_all(&hello_of_version(1)[..20]).unwrap();
        callers[283].write_all(&hello_of_version(1)).unwrap();
        drop(callers.remove(284));
        let _parent = Link::from_parent().unwrap();
        park();
    });
    let name = unique_name();
    let listener = Listener::bind(&name).unwrap();
    let (_link, rabble) = rabble.link(&name);
    let serve = || {
        let child = client.start(&name);
        assert_echoes(&mut listener.accept_timeout(PATIENCE).unwrap());
        child.succeeds();
    };
    serve();
    rabble.kill();
    serve();
    assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
}

#[test]
fn both_sides_name_both_versions() {
    let newer_client = role("newer client", |name| {
        let (mut socket, mut answer) = (raw_client(name), [0; 16]);
        socket.write_all(&hello_of_version(977)).unwrap();
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(answer, hello_of_version(1)[..16], "the refusal tells the server's version");
    });
    let older_client = role("older client", |path| {
        fails(Link::connect(path), ErrorKind::VersionMismatch, &["version 977", "version 1"]);
    });
    let client = role("client", echo_server);
    let name = unique_name();
    let listener = Listener::bind(&name).unwrap();
    let child = newer_client.start(&name);
    fails(listener.accept(), ErrorKind::VersionMismatch, &["version 977", "version 1"]);
    child.succeeds();
    let _child = client.start(&name);
    assert_echoes(&mut listener.accept().unwrap());

    let folder = Folder::new();
    let newer_server = UnixListener::bind(folder.path("socket")).unwrap();
    let child = older_client.start(folder.path("socket"));
    newer_server.accept().unwrap().0.write_all(&hello_of_version(977)).unwrap();
    child.succeeds();
}

#[test]
fn another_user_needs_the_consent_of_both_sides() {
    let stranger = role("stranger", |argument| {
        let (name, consent) = argument.split_once(' ').unwrap();
        become_nobody();
        let config = Config::new().allow_any_user(consent != "server");
        match Link::connect_with(name, &config) {
            Ok(link) if consent == "both" => echo(link),
            refused => fails(refused, ErrorKind::PermissionDenied, &["allow_user"]),
        }
    });
    let spawned = role("spawned", |_| {
        become_nobody();
        drop(Link::from_parent_with(&Config::new().allow_user(0)));
    });
    if !is_root() {
        return;
    }
    let (folder, name) = (Folder::new(), unique_name());
    let listener = Listener::bind(&name).unwrap();
    let child = stranger.start(format!("{name} client"));
    fails(listener.accept(), ErrorKind::PermissionDenied, &["65534", "allow_user"]);
    child.succeeds();

    for name in [unique_name(), folder.path("socket")] {
        let listener = Listener::bind_with(&name, &Config::new().allow_user(NOBODY)).unwrap();
        stranger.start(format!("{name} server")).succeeds();
        let child = stranger.start(format!("{name} both"));
        let mut link = listener.accept().unwrap();
        assert_eq!(link.credentials().uid(), NOBODY);
        assert_echoes(&mut link);
        drop(link);
        child.succeeds();
    }
    fails(Link::spawn(spawned.command("")), ErrorKind::PermissionDenied, &["65534"]);
}

#[test]
fn a_child_that_makes_no_link_is_an_error() {
    let silent = role("silent", |_| park());
    let twice = role("twice", |_| {
        let link = Link::from_parent().unwrap();
        fails(Link::from_parent(), ErrorKind::NotFound, &["only once"]);
        echo(link);
    });
    fails(
        Link::spawn(Command::new("false")),
        ErrorKind::PeerDied,
        &["status: 1", "calls Link::from_parent"],
    );
    fails(Link::spawn(Command::new("/no/such")), ErrorKind::NotFound, &["/no/such"]);
    let briefly = Config::new().timeout(Duration::from_millis(20));
    fails(
        Link::spawn_with(silent.command(""), &briefly),
        ErrorKind::TimedOut,
        &["killed", "Config::timeout"],
    );
    fails(Link::from_parent(), ErrorKind::NotFound, &["Link::spawn"]);
    assert_echoes(&mut twice.link("").0);
}

#[test]
fn variables_tune_a_link_and_a_bad_one_is_an_error() {
    let echoes = role("echoes", echo_parent);
    let refuses = role("refuses", |_| {
        fails(Link::pair(), ErrorKind::InvalidInput, &["FASTBOX_SPIN", "soon"]);
    });
    let mut command = echoes.command("");
    command.env("FASTBOX_MAX_MESSAGE", "3K");
    let (link, mut child) = Link::spawn(command).unwrap();
    assert_eq!(link.limits().message(), 3072);
    drop(link);
    assert!(child.wait().unwrap().success());
    assert!(refuses.command("").env("FASTBOX_SPIN", "soon").status().unwrap().success());
}

#[test]
fn clients_come_and_go_and_leave_nothing() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    let clients = role("clients", |name| {
        let pool = fastbox::Pool::new().unwrap();
        let buffer = pool.alloc(1000).unwrap().freeze();
        let visit = |_| {
            let mut link = Link::connect(name).unwrap();
            link.send(&buffer).unwrap();
            link.recv().unwrap();
        };
        (0..100).for_each(visit);
        let before = holdings();
        (100..1000).for_each(visit);
        // The last borrower or two may not have let go yet.
        assert!(holdings().0 <= before.0 + 2 && holdings().1 <= before.1 + 4, "{:?}", holdings());
    });
    alone(|| {
        let name = unique_name();
        let listener = Listener::bind(&name).unwrap();
        let child = clients.start(&name);
        let serve = |_| echo(listener.accept().unwrap());
        (0..100).for_each(serve);
        let before = (holdings(), resident());
        (100..1000).for_each(serve);
        assert_eq!(holdings(), before.0);
        assert!(resident() < before.1 + (256 << 10), "{} after {}", resident(), before.1);
        child.succeeds();
    });
}

#[test]
fn a_variable_that_fits_only_the_links_own_options_fails_no_later_send() {
    let sends = role("sends", |_| {
        let (mut link, mut peer) = Link::pair_with(&Config::new().fastbox_size(4096)).unwrap();
        let longer_than_the_fifo = pattern(1, 1 << 20);
        link.try_send(&longer_than_the_fifo).unwrap();
        assert!(peer.recv().unwrap() == longer_than_the_fifo);
    });
    assert!(sends.command("").env("FASTBOX_FIFO_SIZE", "8K").status().unwrap().success());
}

#[test]
fn a_server_that_drops_root_serves_its_new_user_alone() {
    let server = role("server", |name| {
        let listener = Listener::bind(name).unwrap();
        let mut parent = Link::from_parent().unwrap();
        let accept = || loop {
            match listener.accept() {
                Ok(link) => echo(link),
                refused => fails(refused, ErrorKind::PermissionDenied, &["user 0"]),
            }
        };
        // The change comes while `accept` sleeps, so nothing but a caller can wake the listener.
        let drop_root = || {
            become_nobody();
            parent.send("dropped").unwrap();
        };
        once_asleep(drop_root, accept)
    });
    let client = role("client", |argument| {
        let (name, jail) = argument.split_once(' ').unwrap();
        if !jail.is_empty() {
            std::os::unix::fs::chroot(jail).unwrap();
        }
        become_nobody();
        let mut link = Link::connect(name).unwrap();
        assert_eq!(link.credentials().uid(), NOBODY);
        assert_echoes(&mut link);
    });
    if !is_root() {
        return;
    }
    let folder = Folder::new();
    std::os::unix::fs::chown(&folder.0, Some(NOBODY), None).unwrap();
    let jail = folder.path("");
    for (name, jail) in [(unique_name(), ""), (folder.path("socket"), ""), (unique_name(), &jail)] {
        for root_calls_first in [false, true] {
            let (mut link, _server) = server.link(&name);
            link.recv().unwrap();
            if root_calls_first {
                fails(Link::connect(&name), ErrorKind::PermissionDenied, &["allow_user"]);
            }
            client.start(format!("{name} {jail}")).succeeds();
            fails(Link::connect(&name), ErrorKind::PermissionDenied, &["user 65534"]);
        }
    }
}

#[test]
fn a_path_in_a_folder_of_root_stays_shut_and_the_error_names_the_cure() {
    let client = role("client", |path| {
        become_nobody();
        fails(Link::connect(path), ErrorKind::PermissionDenied, &[path, "Config::allow_user"]);
    });
    if is_root() {
        let folder = Folder::new();
        let _listener = Listener::bind(&folder.path("socket")).unwrap();
        client.start(folder.path("socket")).succeeds();
    }
}

#[test]
fn a_timeout_outlasts_servers_that_die_in_mid_handshake() {
    let server = role("server", |name| echo(Listener::bind(name).unwrap().accept().unwrap()));
    let folder = Folder::new();
    let path = folder.path("socket");
    let dying = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_echoes(&mut Link::connect_timeout(&path, PATIENCE).unwrap()));
        for read in [0, 1, 128] {
            dying.accept().unwrap().0.read_exact(&mut vec![0; read]).unwrap();
        }
        std::fs::remove_file(&path).unwrap();
        drop(dying);
        server.start(&path).succeeds();
    });
}

#[test]
fn a_bind_without_descriptors_names_the_limit_and_not_the_dead_server() {
    alone(|| {
        let folder = Folder::new();
        let path = folder.path("socket");
        drop(UnixListener::bind(&path).unwrap());
        for spare in 0.. {
            match with_spare_descriptors(spare, || Listener::bind(&path)) {
                Ok(_) => break,
                short => fails(short, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]),
            }
        }
    });
}

#[test]
fn every_form_of_header_goes_with_a_loan() {
    let (mut link, mut peer) = Link::pair().unwrap();
    let buffer = crate::common::frozen(&fastbox::Pool::new().unwrap(), b"body");
    let (bytes, text) = (b"head".to_vec(), "head".to_owned());
    link.send((&bytes, &buffer)).unwrap();
    link.send((&text, &buffer)).unwrap();
    link.send((7, ("head", &buffer))).unwrap();
    for tag in [0, 0, 7] {
        let message = peer.recv().unwrap();
        assert_eq!((message.tag(), message.header(), &*message), (tag, &*bytes, &b"body"[..]));
    }
}

#[test]
fn a_hello_that_cannot_be_sent_names_the_limit_and_not_the_server() {
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

    use crate::common::system::{Resource, become_user, with_limit};

    alone(|| {
        // Root has no limit. The count is per user, so this is one that no other test has.
        if !is_root() {
            return;
        }
        become_user(NOBODY - 11);
        let (name, (unread, _other_end)) = (unique_name(), UnixStream::pair().unwrap());
        let (_listener, file) = (Listener::bind(&name).unwrap(), std::fs::File::open("/").unwrap());
        let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(); 100])];
        let byte = [std::io::IoSlice::new(b".")];
        sendmsg::<()>(unread.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None).unwrap();
        let connect = || Link::connect_timeout(&name, Duration::from_millis(10));
        let connected = with_limit(Resource::RLIMIT_NOFILE, 64, connect);
        fails(connected, ErrorKind::LimitReached, &["in flight", "RLIMIT_NOFILE"]);
    });
}
