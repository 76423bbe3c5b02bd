//! How members find each other, and whom they refuse.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, ErrorKind, Link, Listener, Pool};

use crate::common::system::{Folder, become_nobody, is_root};
use crate::common::{PATIENCE, eventually, fails, frozen, not_tried, park, role, unique_name};
use crate::{drain, next, no_thread, number_of, numbered};

#[test]
fn members_that_start_at_the_same_moment_all_meet_and_meet_once() {
    const MEMBERS: u64 = 6;
    let joins = role("joins", |index| {
        let (mut parent, index) = (Link::from_parent().unwrap(), index.parse().unwrap());
        while let Ok(name) = parent.recv() {
            let (name, config) = (str::from_utf8(&name).unwrap(), Config::new().history(1));
            let (mut publisher, mut subscriber) = std::thread::scope(|scope| {
                let subscriber = scope.spawn(|| Subscriber::open(name, Delivery::Every).unwrap());
                (Publisher::open_with(name, &config).unwrap(), subscriber.join().unwrap())
            });
            publisher.send(&numbered(index, 8)).unwrap();
            let all: BTreeSet<_> =
                (0..MEMBERS).map(|_| number_of(&next(&mut subscriber))).collect();
            assert!(all.into_iter().eq(0..MEMBERS));
            parent.send("received").unwrap();
            parent.recv().unwrap();
            eventually(|| subscriber.unanswered() == 0);
            assert_eq!(
                (drain(&mut subscriber), publisher.subscribers()),
                (vec![], MEMBERS as usize)
            );
            parent.send("counted").unwrap();
            parent.recv().unwrap();
        }
    });
    let folder = Folder::new();
    let (mut links, children): (Vec<_>, Vec<_>) =
        (0..MEMBERS).map(|index| joins.link(index)).unzip();
    for round in 0..10 {
        let name = if round % 2 == 0 { unique_name() } else { folder.path(&round.to_string()) };
        for (order, is_answered) in [(&name[..], true), ("count", true), ("leave", false)] {
            links.iter_mut().for_each(|link| link.send(order).unwrap());
            links.iter_mut().filter(|_| is_answered).for_each(|link| drop(link.recv().unwrap()));
        }
    }
    drop(links);
    children.into_iter().for_each(|child| child.succeeds());
}

#[test]
fn a_newcomer_finds_all_that_remain_after_others_have_left() {
    let (name, config) = (unique_name(), Config::new().history(1));
    let subscribe = || Subscriber::open(&name, Delivery::Every).unwrap();
    let publish = |number| {
        let mut publisher = Publisher::open_with(&name, &config).unwrap();
        publisher.send(&numbered(number, 8)).unwrap();
        publisher
    };
    let mut members: Vec<_> = (0..12).map(|number| (publish(number), subscribe())).collect();
    members.drain(..9);
    let mut late = subscribe();
    let found: BTreeSet<_> = (0..3).map(|_| number_of(&next(&mut late))).collect();
    assert_eq!((found, drain(&mut late)), ([9, 10, 11].into(), vec![]));
    assert_eq!(publish(12).subscribers(), 4);
}

#[test]
fn without_threads_members_meet_in_their_own_calls() {
    let name = unique_name();
    let mut publisher = Publisher::open_with(&name, &no_thread().history(1)).unwrap();
    (0..2).for_each(|number| publisher.send(&numbered(number, 8)).unwrap());
    let mut subscriber = Subscriber::open_with(&name, Delivery::Every, &no_thread()).unwrap();
    assert_eq!((subscriber.unanswered(), drain(&mut subscriber)), (1, vec![]));
    publisher.send(&numbered(2, 8)).unwrap();
    assert_eq!([(); 2].map(|()| number_of(&next(&mut subscriber))), [1, 2]);

    let mut last = Subscriber::open_with(&name, Delivery::Every, &no_thread()).unwrap();
    drop(publisher);
    assert_eq!(number_of(&next(&mut last)), 2);
}

#[test]
fn members_in_other_namespaces_meet_through_a_path() {
    let contained = role("contained", |path| {
        let mut requests = Subscriber::open(&format!("{path}/in"), Delivery::Every).unwrap();
        let mut replies = Publisher::open(&format!("{path}/out")).unwrap();
        let request = next(&mut requests);
        assert!(request.is_lent());
        replies.send(&request).unwrap();
    });
    let unshare = || {
        let mut command = std::process::Command::new("unshare");
        command.args(["--net", "--pid", "--mount", "--ipc", "--fork", "--kill-child"]);
        command
    };
    if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        return not_tried("this process may not make namespaces");
    }
    let folder = Folder::new();
    let mut requests = Publisher::open_with(&folder.path("in"), &Config::new().history(1)).unwrap();
    let mut replies = Subscriber::open(&folder.path("out"), Delivery::Every).unwrap();
    requests.send(&frozen(&Pool::new().unwrap(), &numbered(7, 100_000))).unwrap();
    let inner = contained.command(folder.0.display());
    let variables = inner.get_envs().map(|(name, value)| (name, value.unwrap()));
    let mut outer = unshare();
    outer.arg(inner.get_program()).args(inner.get_args()).envs(variables);
    assert!(outer.output().unwrap().status.success());
    assert_eq!(number_of(&next(&mut replies)), 7);
}

#[test]
fn the_next_member_removes_the_sockets_of_the_dead_and_nothing_else() {
    let dies = role("dies", |path| {
        let subscribers =
            crate::DELIVERIES.map(|delivery| Subscriber::open(path, delivery).unwrap());
        let _members = (subscribers, Publisher::open(path).unwrap());
        Link::from_parent().unwrap().send("open").unwrap();
        park();
    });
    let folder = Folder::new();
    let path = folder.path("topic");
    let entries = || std::fs::read_dir(&path).unwrap().count();
    let (mut link, child) = dies.link(&path);
    link.recv().unwrap();
    child.kill();
    std::fs::write(format!("{path}/notes"), "").unwrap();
    assert_eq!(entries(), 5);
    let subscriber = Subscriber::open(&path, Delivery::Every).unwrap();
    assert_eq!(entries(), 2);
    drop(subscriber);
    assert_eq!(entries(), 1);
}

#[test]
fn a_name_works_or_the_error_gives_the_limit() {
    let longest = format!("{:x<87}é", unique_name());
    let mut subscriber = Subscriber::open(&longest, Delivery::Recent).unwrap();
    Publisher::open(&longest).unwrap().send("hello").unwrap();
    assert_eq!(next(&mut subscriber), "hello");
    fails(Publisher::open(&format!("{longest}x")), ErrorKind::InvalidInput, &["90", "89"]);
    fails(Subscriber::open("", Delivery::Every), ErrorKind::InvalidInput, &["1 to 89"]);
    fails(Publisher::open(&"/x".repeat(49)), ErrorKind::InvalidInput, &["path", "97"]);
    fails(Publisher::open("/no/such/folder"), ErrorKind::NotFound, &["/no/such/folder"]);
    let too_long = Publisher::open_with(&unique_name(), &Config::new().history(65_537));
    fails(too_long, ErrorKind::InvalidInput, &["Config::history", "65536"]);
}

#[test]
fn strangers_on_a_topics_names_are_refused_by_name_and_harm_no_member() {
    let folder = Folder::new();
    let path = folder.path("topic");
    let mut subscriber = Subscriber::open(&path, Delivery::Every).unwrap();
    let seat = std::fs::read_dir(&path).unwrap().next().unwrap().unwrap().path();
    fails(Link::connect(seat.to_str().unwrap()), ErrorKind::InvalidInput, &["topic", "link"]);
    let _silent = UnixStream::connect(&seat).unwrap();
    UnixStream::connect(&seat).unwrap().write_all(&[7; 300]).unwrap();
    Publisher::open(&path).unwrap().send("hello").unwrap();
    assert_eq!(next(&mut subscriber), "hello");

    let name = unique_name();
    let listener = Listener::bind(&format!("{name}#pub0")).unwrap();
    let error = std::thread::scope(|scope| {
        scope.spawn(|| listener.accept_timeout(PATIENCE).unwrap_err());
        Subscriber::open(&name, Delivery::Every).and_then(|mut late| late.recv_timeout(PATIENCE))
    });
    fails(error, ErrorKind::InvalidInput, &["topic", "listener"]);
}

#[test]
fn another_user_is_refused_unless_both_sides_allow_it() {
    let subscribes = role("subscribes", |name| {
        become_nobody();
        let open = |name: &str, config| Subscriber::open_with(name, Delivery::Every, &config);
        fails(open(name, Config::new()), ErrorKind::PermissionDenied, &["allow_user"]);
        let refused = open(name, Config::new().allow_user(0)).and_then(|mut late| late.recv());
        fails(refused, ErrorKind::PermissionDenied, &["allow_user"]);
        let mut allowed = open(&format!("{name}-open"), Config::new().allow_user(0)).unwrap();
        assert_eq!(next(&mut allowed), "hello");
    });
    if is_root() {
        let (name, config) = (unique_name(), Config::new().history(1));
        let closed = Publisher::open_with(&name, &config).unwrap();
        let mut open =
            Publisher::open_with(&format!("{name}-open"), &config.allow_any_user(true)).unwrap();
        open.send("hello").unwrap();
        subscribes.start(&name).succeeds();
        assert_eq!(closed.subscribers(), 0);
    }
}

#[test]
fn a_seat_that_hangs_up_on_a_call_is_called_again_until_it_is_empty() {
    let name = unique_name();
    let address = SocketAddr::from_abstract_name(format!("fastbox/{name}#pub0")).unwrap();
    let seat = UnixListener::bind_addr(&address).unwrap();
    seat.set_nonblocking(true).unwrap();
    let subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    (0..3).for_each(|_| eventually(|| seat.accept().is_ok()));
    assert_eq!(subscriber.unanswered(), 1);
    drop(seat);
    eventually(|| subscriber.unanswered() == 0);
}

#[test]
fn a_publisher_that_leaves_calls_a_subscriber_whose_backlog_was_full() {
    let name = unique_name();
    let mut subscriber = Subscriber::open_with(&name, Delivery::Recent, &no_thread()).unwrap();
    let publish = || Publisher::open_with(&name, &no_thread()).unwrap();
    let mut last = std::iter::repeat_with(publish).find(|one| one.subscribers() == 0).unwrap();
    last.send("last").unwrap();
    assert_eq!(subscriber.publishers(), 0);
    drop(last);
    assert_eq!(next(&mut subscriber), "last");
}
