//! Descriptors, address space and the file size limit run out, and `/dev/shm` is of no use.

use fastbox::{Config, ErrorKind, Link, Listener, Pool};

use crate::common::facilities::Facility;
use crate::common::system::{
    Resource, give_up_root, holdings, thread_id, until_asleep, with_limit, with_spare_descriptors,
};
use crate::common::{
    PATIENCE, alone, fails, frozen, kind, memory, not_tried, open_descriptors, pattern, role,
    unique_name,
};
use crate::{assert_echoes, echo, echo_parent};

#[test]
fn every_constructor_names_the_descriptor_limit_and_leaks_nothing() {
    let server = role("server", |name| {
        let listener = Listener::bind(name).unwrap();
        let _parent = Link::from_parent().unwrap();
        loop {
            drop(listener.accept());
        }
    });
    let child = role("child", |_| drop(Link::from_parent()));
    alone(|| {
        let name = unique_name();
        let (_link, _server) = server.link(&name);
        let limited = Config::new().pool_limit(1 << 20);
        let constructors: [&dyn Fn() -> fastbox::Result<()>; 5] = [
            &|| Link::pair().map(drop),
            &|| Link::connect(&name).map(drop),
            &|| Link::spawn(child.command("")).map(|(_, mut child)| drop(child.wait())),
            &|| Listener::bind(&unique_name()).map(drop),
            &|| Pool::new_with(&limited)?.alloc(1).map(drop),
        ];
        let before = holdings();
        for construct in constructors {
            let needed = (0..16).find(|&spare| {
                let result = with_spare_descriptors(spare, construct);
                assert_eq!(holdings(), before);
                result.is_ok() || {
                    fails(result, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                    false
                }
            });
            assert!(matches!(needed, Some(1..)));
        }
    });
}

#[test]
fn a_listener_without_descriptors_says_so_and_accepts_again_later() {
    let client = role("client", |name| {
        loop {
            match Link::connect(name) {
                Ok(link) => return echo(link),
                refused => fails(refused, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]),
            }
        }
    });
    let echoes = role("echoes", echo_parent);
    alone(|| {
        let name = unique_name();
        let listener = Listener::bind(&name).unwrap();
        let ((mut old, _old), child) = (echoes.link(""), client.start(&name));
        let accepted = (0..16).find_map(|spare| {
            with_spare_descriptors(spare, || {
                let accepted = listener.accept();
                assert_echoes(&mut old);
                if accepted.is_err() || spare == 0 {
                    fails(accepted, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                    return None;
                }
                accepted.ok()
            })
        });
        assert_echoes(&mut { accepted.unwrap() });
        child.succeeds();
    });
}

#[test]
fn a_listener_gets_through_more_hellos_than_descriptors_may_be_in_flight() {
    const CLIENTS: usize = 50;
    let crowd = role("crowd", |name| {
        let mut parent = Link::from_parent().unwrap();
        give_up_root(std::os::unix::process::parent_id());
        parent.recv().unwrap();
        let (calling, threads) = std::sync::mpsc::channel();
        let call = || {
            calling.send(thread_id()).unwrap();
            while let refused @ Err(_) = Link::connect(name) {
                assert_eq!(kind(refused), ErrorKind::LimitReached);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(call);
                until_asleep(threads.recv().unwrap());
            }
            parent.send("all are waiting").unwrap();
        });
    });
    alone(|| {
        let name = unique_name();
        let (mut link, child) = crowd.link(&name);
        give_up_root(std::process::id());
        let listener = Listener::bind(&name).unwrap();
        link.send("go").and_then(|()| link.recv()).unwrap();
        let began = std::time::Instant::now();
        let is_accepted = |_: &usize| match listener.accept_timeout(PATIENCE) {
            Err(error) if error.kind() == ErrorKind::LimitReached && began.elapsed() < PATIENCE => {
                false
            }
            accepted => accepted.map(|_| true).unwrap(),
        };
        with_limit(Resource::RLIMIT_NOFILE, 80, || (0..).filter(is_accepted).nth(CLIENTS - 1));
        child.succeeds();
    });
}

#[test]
fn a_loan_waits_while_too_many_descriptors_are_in_flight() {
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        give_up_root(std::os::unix::process::parent_id());
        link.send("ready").unwrap();
        (0..100).for_each(|number| assert!(*link.recv().unwrap() == *pattern(number, 1000)));
    });
    alone(|| {
        let (mut link, child) = borrower.link("");
        link.recv().unwrap();
        give_up_root(std::process::id());
        child.stop();
        let lent = |number| frozen(&Pool::new().unwrap(), &pattern(number, 1000));
        // The kernel counts by user, so only these are sure to stay in flight.
        let (limit, sent) = (open_descriptors() + 20, 60);
        assert!(limit < sent as usize);
        (0..sent).for_each(|number| link.send_timeout(&lent(number), PATIENCE).unwrap());
        with_limit(Resource::RLIMIT_NOFILE, limit, || {
            assert_eq!(kind(link.try_send(&lent(sent))), ErrorKind::WouldBlock);
            let put_off = link.try_reserve(1 << 20).unwrap().commit();
            assert_eq!(kind(put_off), ErrorKind::WouldBlock);
            child.resume();
            (sent..100).for_each(|number| link.send_timeout(&lent(number), PATIENCE).unwrap());
        });
        child.succeeds();
    });
}

#[test]
fn a_loan_that_cannot_be_mapped_stays_until_there_is_room() {
    const LEN: usize = 64 << 20;
    let lender = role("lender", |_| {
        let mut link = Link::from_parent().unwrap();
        link.send("before").unwrap();
        let mut buffer = Pool::new().unwrap().alloc(LEN).unwrap();
        buffer[LEN - 1] = 7;
        link.send(&buffer.freeze()).unwrap();
        link.send("after").unwrap();
    });
    alone(|| {
        let (mut link, child) = lender.link("");
        child.succeeds();
        with_spare_descriptors(0, || {
            assert_eq!(&*link.recv().unwrap(), b"before");
            fails(link.recv(), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
            assert!(!link.halves().1.arm());
            fails(link.try_recv(), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
        });
        if !Facility::AddressSpaceLimit.is_missing() {
            with_limit(Resource::RLIMIT_AS, memory("VmSize") + LEN / 2, || {
                fails(link.recv(), ErrorKind::LimitReached, &["RLIMIT_AS"]);
            });
        }
        assert_eq!(link.recv().unwrap()[LEN - 1], 7);
        assert_eq!(&*link.recv().unwrap(), b"after");
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
    });
}

#[test]
fn running_out_of_address_space_loses_no_message() {
    if Facility::AddressSpaceLimit.is_missing() {
        return;
    }
    // More than the allocator keeps in reserve.
    const LEN: usize = 80 << 20;
    let sender = role("sender", |_| {
        let mut link = Link::from_parent().unwrap();
        link.send(&pattern(1, LEN)).unwrap();
        echo(link);
    });
    alone(|| {
        let ((mut link, _child), pool) = (sender.link(""), Pool::new().unwrap());
        let long = vec![0; LEN];
        with_limit(Resource::RLIMIT_AS, memory("VmSize") + (512 << 10), || {
            fails(link.recv(), ErrorKind::LimitReached, &["RLIMIT_AS"]);
            fails(link.try_send(&long), ErrorKind::LimitReached, &["RLIMIT_AS"]);
            fails(Link::pair(), ErrorKind::LimitReached, &["RLIMIT_AS"]);
            fails(pool.alloc(LEN), ErrorKind::LimitReached, &["RLIMIT_AS"]);
            assert!(pool.alloc(1000).is_ok(), "a pool takes small steps where large ones fail");
        });
        assert!(*link.recv().unwrap() == *pattern(1, LEN));
        assert_echoes(&mut link);
        assert!(Link::pair().is_ok() && pool.alloc(LEN).is_ok());
    });
}

#[test]
fn the_file_size_limit_is_an_error_and_not_a_signal() {
    let echoes = role("echoes", echo_parent);
    alone(|| {
        let ((mut link, _child), pool) = (echoes.link(""), Pool::new().unwrap());
        with_limit(Resource::RLIMIT_FSIZE, 64 << 10, || {
            fails(Link::pair(), ErrorKind::LimitReached, &["RLIMIT_FSIZE"]);
            fails(pool.alloc(1 << 20), ErrorKind::LimitReached, &["RLIMIT_FSIZE"]);
            fails(link.try_send(&vec![0; 9 << 20]), ErrorKind::LimitReached, &["RLIMIT_FSIZE"]);
            link.send(&vec![1; 9 << 20]).unwrap();
            assert_eq!(link.recv().unwrap().len(), 9 << 20);
        });
        assert!(Link::pair().is_ok() && pool.alloc(1 << 20).is_ok());
    });
}

#[test]
fn nothing_needs_dev_shm() {
    let echoes = role("echoes", echo_parent);
    alone(|| {
        let null = std::ptr::null();
        // SAFETY: the strings outlive the calls, which change only this thread's own namespace.
        let is_hidden = unsafe {
            let (private, tmpfs) = (libc::MS_REC | libc::MS_PRIVATE, c"tmpfs".as_ptr());
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(null, c"/".as_ptr(), null, private, null.cast()) == 0
                && libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, libc::MS_RDONLY, null.cast())
                    == 0
        };
        if !is_hidden {
            return not_tried("hiding /dev/shm needs the right to mount");
        }
        assert!(std::fs::write("/dev/shm/file", "x").is_err());
        let ((mut link, _child), bytes) = (echoes.link(""), pattern(2, 5 << 20));
        link.send(&frozen(&Pool::new().unwrap(), &bytes)).unwrap();
        assert!(*link.recv().unwrap() == *bytes);
    });
}
