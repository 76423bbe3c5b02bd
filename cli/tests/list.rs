//! `fastbox list`, looking at real processes.

mod common;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::{fs, thread};

use common::{Running, fastbox, start, unique};
use fastbox::rpc::Server;
use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Config, Endpoint, Group, Link, Listener, mpmc};
use serde_json::{Value, json};

/// Until its `exec`, a child that another test starts would show as a holder of this one's names.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn lister(prefix: &str) -> Command {
    fastbox(&format!("list {prefix} --interval 1ms --json"))
}

fn report(command: &mut Command) -> Value {
    serde_json::from_slice(&Running::start(command).output()).unwrap()
}

fn only(report: &Value) -> Value {
    assert_eq!(report["names"].as_array().unwrap().len(), 1, "{report:#}");
    report["names"][0].clone()
}

fn list(name: &str) -> Value {
    only(&report(&mut lister(name)))
}

fn members(name: &Value) -> &[Value] {
    name["members"].as_array().unwrap()
}

fn roles(name: &Value) -> Vec<&str> {
    let mut roles: Vec<_> = members(name).iter().map(|it| it["role"].as_str().unwrap()).collect();
    roles.sort_unstable();
    roles
}

fn member<'a>(name: &'a Value, process: &Running) -> &'a Value {
    members(name).iter().find(|member| member["pid"] == process.0.id()).unwrap()
}

#[track_caller]
fn assert_has(value: &Value, expected: Value) {
    for (key, expected) in expected.as_object().unwrap() {
        assert_eq!(value.get(key), Some(expected), "{key} of {value:#}");
    }
}

/// Takes from root the capabilities that open `/proc/PID/map_files`, which other users lack anyway.
fn without_map_files(command: &mut Command) -> &mut Command {
    const SYS_ADMIN_AND_CHECKPOINT_RESTORE: [libc::c_ulong; 2] = [21, 40];
    // SAFETY: `prctl` is safe to call after a fork, and takes no pointer here.
    unsafe {
        command.pre_exec(|| {
            for capability in SYS_ADMIN_AND_CHECKPOINT_RESTORE {
                libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0);
            }
            Ok(())
        })
    }
}

#[test]
fn a_stopped_subscriber_shows_its_backlog_and_a_killed_one_is_gone() {
    let _alone = alone();
    let name = unique("stuck");
    // A publisher counts a message just after it has sent it.
    let once_sent = |count: u64| {
        std::iter::repeat_with(|| list(&name)).find(|it| it["messages"] == count).unwrap()
    };
    let mut publisher = start(&format!("pub {name} --wait 2"));
    let mut witness = Subscriber::open(&name, Delivery::Latest).unwrap();
    let mut sub = start(&format!("sub {name}"));
    publisher.write(b"first\n");
    assert_eq!((sub.read_line(), witness.recv().unwrap().len()), ("first\n".to_owned(), 5));
    sub.stop();
    // The subscriber may have been stopped before it reported the first message as read.
    let before = member(&once_sent(1), &sub)["backlog"].as_u64().unwrap();
    publisher.write(&[b"x\n".repeat(99), b"last\n".into()].concat());
    while witness.recv().unwrap() != "last" {}
    publisher.write(b"end\n");
    assert_eq!(witness.recv().unwrap(), "end");
    assert!(witness.arm());
    once_sent(102);
    publisher.stop();

    let topic = list(&name);
    assert_has(
        &topic,
        json!({"kind": "topic", "backlog": before + 101, "missed": witness.missed()}),
    );
    assert_eq!(roles(&topic), ["lossy subscriber", "publisher", "subscriber"]);
    assert_has(member(&topic, &sub), json!({"stopped": true, "command": "fastbox", "missed": 0}));
    let text = String::from_utf8(start(&format!("list {name} -i 1ms")).output()).unwrap();
    assert!(text.contains(&format!("subscriber {} fastbox (stopped)", sub.0.id())), "{text}");

    // The publisher is stopped, so its log still has the dead subscriber's block.
    drop(sub);
    let topic = list(&name);
    assert_eq!(roles(&topic), ["lossy subscriber", "publisher"]);
    assert_has(&topic, json!({"backlog": 0, "messages_per_second": 0.0, "waiting_callers": 0}));
    drop((publisher, witness));
    assert_eq!(report(&mut lister(&name))["names"], json!([]));
}

#[test]
fn a_hundred_members_are_all_found() {
    let _alone = alone();
    let name = unique("hundred");
    let mut publisher = Publisher::open(&name).unwrap();
    let subs: Vec<_> = (0..99).map(|_| start(&format!("sub {name}"))).collect();
    publisher.wait_for_subscribers(99).unwrap();
    subs[50].stop();
    let topic = list(&name);
    assert_eq!(members(&topic).len(), 100);
    assert!(subs.iter().all(|sub| member(&topic, sub)["role"] == "subscriber"));
    let text = String::from_utf8(start(&format!("list {name} -i 1ms")).output()).unwrap();
    assert!(text.contains("(stopped)") && text.contains("and 92 more"), "{text}");
}

#[test]
fn each_kind_is_told_under_a_name_and_at_a_path() {
    let _alone = alone();
    let folder = std::env::temp_dir().join(unique("kinds"));
    fs::create_dir(&folder).unwrap();
    for prefix in [unique("kinds-"), format!("{}/", folder.display())] {
        let name = |end| format!("{prefix}{end}");
        let _listener = Listener::bind(&name("1 with spaces")).unwrap();
        let _endpoint = Endpoint::bind(&name("2")).unwrap();
        let join = |rank| Group::join(&format!("{prefix}3"), rank, 2).unwrap();
        let _ranks = thread::scope(|scope| (scope.spawn(|| join(1)), join(0)).0.join().unwrap());
        let _server = Server::bind(&name("4")).unwrap();
        let _subscriber = Subscriber::open(&name("5"), Delivery::Every).unwrap();
        let _receiver = mpmc::Receiver::bind(&name("6")).unwrap();
        let _foreign =
            std::os::unix::net::UnixListener::bind(folder.join(format!("7-{}", prefix.len())));
        let report = report(&mut lister(&prefix));
        let names = report["names"].as_array().unwrap();
        let kinds: Vec<_> = names.iter().map(|name| name["kind"].clone()).collect();
        assert_eq!(kinds, ["listener", "endpoint", "group", "rpc", "topic", "mpmc"], "{report:#}");
        assert_has(&names[0], json!({"name": name("1 with spaces"), "missed": null}));
        assert_eq!(roles(&names[1]), ["endpoint"]);
        assert_eq!(members(&names[2])[0]["pid"], std::process::id());
        assert!(names[2]["memory"].as_u64() > Some(0));
    }
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn the_spellings_of_a_path_are_one_topic() {
    let _alone = alone();
    let (parent, name) = (std::env::temp_dir(), unique("path"));
    let path = parent.join(&name).into_os_string().into_string().unwrap();
    let mut sub = Running::start(fastbox(&format!("sub ./{name}")).current_dir(parent));
    while report(&mut lister(&format!("./{name}")))["names"] == json!([]) {}
    let mut publisher = Publisher::open(&path).unwrap();
    publisher.send("hello").unwrap();
    assert_eq!(sub.read_line(), "hello\n");
    let topic = list(&path);
    assert_has(&topic, json!({"name": path, "messages": 1}));
    assert_eq!(roles(&topic), ["publisher", "subscriber"]);
    drop((publisher, sub));
    fs::remove_dir_all(path).unwrap();
}

#[test]
fn an_mpmc_channel_counts_what_waits_even_after_its_name_has_gone() {
    let _alone = alone();
    let name = unique("jobs");
    let binder = mpmc::Receiver::bind(&name).unwrap();
    let sender = mpmc::Sender::connect(&name).unwrap();
    (0..10).for_each(|size| sender.send(&vec![0_u8; size * 3000]).unwrap());
    (0..4).for_each(|_| drop(binder.recv().unwrap()));
    let channel = list(&name);
    assert_has(&channel, json!({"kind": "mpmc", "messages": 10, "backlog": 6, "bound": true}));
    assert_eq!(roles(&channel), ["binder", "receiver", "sender"]);
    drop(binder);
    assert_has(&list(&name), json!({"backlog": 6, "bound": false}));
}

#[test]
fn calls_are_counted_and_looking_commits_no_page() {
    let _alone = alone();
    let name = unique("calls");
    let mut server = Server::bind(&name).unwrap();
    let mut client = start(&format!("call {name}"));
    client.write(b"1\n2\n3\n");
    for _ in 0..3 {
        server.recv().unwrap().reply("done").unwrap();
        assert_eq!(client.read_line(), "done\n");
    }
    client.stop();
    let resident = || {
        let smaps = fs::read_to_string(format!("/proc/{}/smaps", client.0.id())).unwrap();
        let mappings = smaps.split("memfd:fastbox").skip(1);
        let sizes = mappings.map(|it| it.lines().find(|line| line.starts_with("Rss")).unwrap());
        sizes.map(str::to_owned).collect::<Vec<_>>()
    };
    let (before, first) = (resident(), list(&name));
    for rpc in [&first, &only(&report(without_map_files(&mut lister(&name))))] {
        assert_has(rpc, json!({"kind": "rpc", "messages": 3, "bytes_per_second": 0.0}));
        assert_has(member(rpc, &client), json!({"role": "client", "stopped": true}));
        assert!(rpc["memory"].as_u64() > Some(0));
    }
    assert_eq!((resident(), &list(&name)["memory"]), (before, &first["memory"]));
}

#[test]
fn the_backlog_of_a_link_is_within_its_bounds_wherever_the_reader_is() {
    let _alone = alone();
    let name = unique("behind");
    let listener = Listener::bind(&name).unwrap();
    let (mut near, mut far) = thread::scope(|scope| {
        // The two sides' rings differ in size.
        let config = Config::new().fastbox_size(1024).fifo_size(1 << 16);
        let far = scope.spawn(|| Link::connect_with(&name, &{ config }).unwrap());
        (listener.accept().unwrap(), far.join().unwrap())
    });
    let (mut waiting, mut known) = (0, 0);
    let steps = [(3, 0), (0, 3), (200, 0), (0, 150), (200, 0), (0, 250), (2, 1), (0, 1), (90, 0)];
    for (step, (sent, received)) in steps.into_iter().enumerate() {
        (0..sent).for_each(|_| far.send(&[7_u8; 100]).unwrap());
        (0..received).for_each(|_| drop(near.recv().unwrap()));
        waiting = waiting + sent - received;
        let mut lister = lister(&name);
        let link =
            only(&report(if step % 2 == 0 { without_map_files(&mut lister) } else { &mut lister }));
        if let [Some(least), Some(most)] =
            ["backlog", "backlog_at_most"].map(|it| link[it].as_u64())
        {
            // A batch of this FIFO is 8 KiB, and each record takes 192 bytes.
            assert!((least..=most).contains(&waiting) && most - least <= 43, "{waiting}: {link:#}");
            known += 1;
        }
    }
    assert!(known >= 7, "only {known} of the steps had a backlog");
}

#[test]
fn a_caller_that_waits_to_be_accepted_is_counted() {
    let _alone = alone();
    let name = unique("deaf");
    let _listener = Listener::bind(&name).unwrap();
    assert_eq!(list(&name)["waiting_callers"], 0);
    // The kernel keeps a caller in the queue after it has given up.
    assert_eq!(start(&format!("call {name} -t 1ms hello")).finish().0, Some(124));
    assert_eq!(list(&name)["waiting_callers"], 1);
}

#[test]
fn a_watch_shows_rates_and_keeps_nothing_open() {
    let _alone = alone();
    let name = unique("watched");
    let listener = Listener::bind(&name).unwrap();
    let (mut near, mut far) = thread::scope(|scope| {
        let far = scope.spawn(|| Link::connect(&name).unwrap());
        (listener.accept().unwrap(), far.join().unwrap())
    });
    let mut publisher = Publisher::open(&format!("{name}-topic")).unwrap();
    let mut watch = start(&format!("list {name} --watch --json -i 20ms"));
    let (stop, stopped) = mpsc::channel::<()>();
    let traffic = thread::spawn(move || {
        while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
            near.send(&[0_u8; 1000]).unwrap();
            publisher.send(&*far.recv().unwrap()).unwrap();
            thread::yield_now();
        }
    });
    let mut next = || serde_json::from_str::<Value>(&watch.read_line()).unwrap()["names"].take();
    let flows = |name: &Value, rate| name[rate].as_f64() > Some(0.0);
    let names = std::iter::repeat_with(&mut next).find(|names| {
        flows(&names[0], "bytes_per_second") && flows(&names[1], "messages_per_second")
    });
    assert_has(&names.unwrap()[0], json!({"kind": "listener", "messages_per_second": null}));
    drop((stop, listener));
    traffic.join().unwrap();
    while next() != json!([]) {}
    let open = fs::read_dir(format!("/proc/{}/fd", watch.0.id())).unwrap();
    let mut open = open.flatten().flat_map(|entry| fs::read_link(entry.path()));
    assert!(open.all(|file| !file.to_string_lossy().contains("memfd")));
}

#[test]
fn another_users_names_are_shown_with_what_could_not_be_read() {
    const NOBODY: u32 = 65534;
    let _alone = alone();
    let name = unique("users");
    // The build's folder may be closed to other users. Only a child ever has the copy open for
    // writing, since a program cannot be started while any process does.
    let copy = std::env::temp_dir().join(&name);
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_fastbox")).arg(&copy).status();
    assert!(copied.unwrap().success());
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(&copy);
    command.args(["list", &name, "--json"]).uid(NOBODY).gid(NOBODY);
    let _publisher = Publisher::open(&format!("{name}-1")).unwrap();
    let _server = Server::bind(&format!("{name}-2")).unwrap();
    let output = command.output();
    fs::remove_file(copy).unwrap();
    let Ok(output) = output else { return println!("NOT TRIED: only root can change its user") };
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let unknown =
        json!({"messages": null, "bytes_per_second": null, "backlog": null, "memory": null});
    for (name, kind) in [(&report["names"][0], json!("topic")), (&report["names"][1], json!(null))]
    {
        assert_has(name, unknown.clone());
        assert_eq!((&name["kind"], &members(name)[0]["pid"]), (&kind, &json!(null)));
    }
    assert!(report["unread"][0].as_str().unwrap().contains("or as root"), "{report:#}");
}
