//! Peers that stop reading: what they cost, the memory that they leave behind, and aborting them.

use std::time::Duration;

use fastbox::{
    Access, Config, Endpoint, Engine, ErrorKind, Event, Key, Link, Op, PeerId, Pool, Region,
};

use crate::common::facilities::Facility;
use crate::common::system::{allow_descriptors, fork, holdings};
use crate::common::{PATIENCE, Process, Role, alone, eventually, fails, frozen, kind};
use crate::common::{memory, not_tried, park, pattern, role};
use crate::{admit, endpoint, fill, join, progress_until};

const PEERS_PER_HOST: usize = 100;
const MIB: usize = 1 << 20;
const REGION: usize = 128 << 10;

/// Connects many endpoints. Each sends the key of a private region.
fn join_many(address: &str) -> Vec<(Endpoint, Region)> {
    let join = |_| {
        let mut endpoint = Endpoint::new_with(&Config::new().fastbox_size(1024)).unwrap();
        let server = endpoint.connect(address).unwrap();
        let region = endpoint.expose(vec![0; REGION], Access::all()).unwrap();
        endpoint.send(server, region.key().as_bytes()).unwrap();
        (endpoint, region)
    };
    (0..PEERS_PER_HOST).map(join).collect()
}

/// A process with many endpoints, which make no call until the parent says so.
fn host(address: &str) {
    let mut parent = Link::from_parent().unwrap();
    let mut peers = join_many(address);
    if parent.recv().is_err() {
        return;
    }
    while kind(parent.recv_timeout(Duration::from_millis(1))) == ErrorKind::TimedOut {
        for (endpoint, _) in &mut peers {
            endpoint.progress(|_, _| {}).unwrap();
        }
    }
}

struct Crowd {
    hosts: Vec<(Link, Process)>,
    peers: Vec<(PeerId, Key)>,
}

impl Crowd {
    fn join(endpoint: &mut Endpoint, host: &Role, peers: usize) -> Self {
        let hosts = (0..peers / PEERS_PER_HOST).map(|_| host.link(endpoint.address())).collect();
        let greeting = |_| {
            let (peer, key) = endpoint.recv_timeout(PATIENCE).unwrap();
            (peer, Key::from_bytes(&key).unwrap())
        };
        Self { hosts, peers: (0..peers).map(greeting).collect() }
    }

    fn resume(&mut self) {
        self.hosts.iter_mut().for_each(|(link, _)| link.send("resume").unwrap());
    }
}

fn complete(endpoint: &mut Endpoint, mut operations: usize) {
    progress_until(endpoint, |_, event| {
        if let Event::Done(done) = event {
            done.result().unwrap();
            operations -= 1;
        }
        operations == 0
    });
}

/// Empties the page tables of the library's shared memory, so that `RssShmem` counts what is
/// touched from now on. The contents stay.
fn forget_touched_pages() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains("memfd:fastbox")) {
        let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        // SAFETY: the mapping is shared, so its contents do not change.
        assert_eq!(unsafe { libc::madvise(start as _, end - start, libc::MADV_DONTNEED) }, 0);
    }
}

#[test]
fn calls_touch_no_stalled_peer_and_all_go_on_when_they_read_again() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    const PEERS: usize = 2000;
    let host = role("host", host);
    alone(|| {
        if !allow_descriptors(2 * PEERS as u64) {
            return;
        }
        let mut endpoint = Endpoint::new_with(&crate::small_rings().fifo_budget(0)).unwrap();
        let mut crowd = Crowd::join(&mut endpoint, &host, PEERS);
        for (peer, key) in &crowd.peers {
            endpoint.start_send(*peer, vec![1; 3000]).unwrap();
            endpoint.start_atomic(*peer, key, 0, Op::Add(1)).unwrap();
        }
        // It only polls, so nothing here arms for a sleep.
        eventually(|| {
            forget_touched_pages();
            let before = memory("RssShmem");
            (0..1000).for_each(|_| _ = endpoint.progress(|_, _| {}).unwrap());
            memory("RssShmem") < before + PEERS * 1024
        });
        crowd.resume();
        complete(&mut endpoint, 2 * PEERS);
    });
}

#[test]
fn sends_and_puts_to_stalled_peers_keep_to_the_budget_and_arrive_later() {
    const BUDGET: usize = 4 * MIB;
    let host = role("host", host);
    alone(|| {
        let config = Config::new().fifo_size(MIB).fifo_budget(BUDGET).engine(Engine::Plain);
        let mut endpoint = Endpoint::new_with(&config).unwrap();
        let mut crowd = Crowd::join(&mut endpoint, &host, PEERS_PER_HOST);
        let before = memory("RssShmem");
        for (peer, key) in &crowd.peers {
            fill(&mut endpoint, *peer, &[1; 500]);
            endpoint.start_send(*peer, vec![2; 100_000]).unwrap();
            endpoint.start_put(*peer, key, 0, vec![3; 100_000]).unwrap();
        }
        assert!((MIB..=BUDGET).contains(&(endpoint.stats().fifo_bytes() as usize)));
        let growth = memory("RssShmem") - before;
        assert!(growth <= BUDGET + PEERS_PER_HOST * (32 << 10), "{growth}");

        crowd.resume();
        complete(&mut endpoint, 2 * PEERS_PER_HOST);
        let (last, key) = crowd.peers[PEERS_PER_HOST - 1];
        let mut bytes = vec![0; 100_001];
        endpoint.get(last, &key, 0, &mut bytes).unwrap();
        assert!(bytes[..100_000] == [3; 100_000] && bytes[100_000] == 0);
        eventually(|| {
            endpoint.progress(|_, _| {}).unwrap();
            endpoint.stats().fifo_bytes() == 0
        });
    });
}

#[test]
fn a_loan_that_outlives_its_connection_keeps_no_fifo() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    let lender = role("lender", |address| {
        let mut endpoint = Endpoint::new_with(&Config::new().fifo_size(4 * MIB)).unwrap();
        let parent = endpoint.connect(address).unwrap();
        endpoint.recv().unwrap();
        endpoint.send(parent, &frozen(&Pool::new().unwrap(), &pattern(1, 5000))).unwrap();
        endpoint.send(parent, &vec![1; 8 * MIB]).unwrap();
    });
    alone(|| {
        let mut endpoint = endpoint();
        let (peer, _lender) = admit(&mut endpoint, &lender);
        endpoint.send(peer, "go").unwrap();
        let loan = endpoint.recv_from(peer).unwrap();
        assert!(loan.is_lent());
        endpoint.recv_from(peer).unwrap();
        assert_eq!(kind(endpoint.recv_from(peer)), ErrorKind::Closed);
        assert!(memory("RssShmem") < MIB, "{}", memory("RssShmem"));
        assert!(*loan == *pattern(1, 5000));
    });
}

#[test]
fn the_memory_of_a_million_started_operations_goes_back() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const OPERATIONS: usize = 1_000_000;
    alone(|| {
        let mut endpoint = endpoint();
        let region = endpoint.expose(vec![0; 8], Access::all()).unwrap();
        let me = endpoint.connect_address(&endpoint.address()).unwrap();
        let before = memory("RssAnon");
        for _ in 0..OPERATIONS {
            endpoint.start_send(me, Vec::new()).unwrap();
        }
        for _ in 0..OPERATIONS / 10 {
            endpoint.start_atomic(me, &region.key(), 0, Op::Add(1)).unwrap();
        }
        complete(&mut endpoint, OPERATIONS + OPERATIONS / 10);
        assert!(memory("RssAnon") < before + 2 * MIB, "{before} {}", memory("RssAnon"));
    });
}

#[test]
fn the_memory_of_peers_that_have_left_goes_back_and_their_ids_stay_dead() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const PEERS: usize = 2000;
    let host = role("host", host);
    alone(|| {
        if !allow_descriptors(2 * PEERS as u64) {
            return;
        }
        let mut endpoint = endpoint();
        let before = memory("RssAnon");
        let Crowd { hosts, peers } = Crowd::join(&mut endpoint, &host, PEERS);
        let peak = memory("RssAnon") - before;
        let (survivor, _) = peers[PEERS - 1];
        for (peer, _) in &peers[..PEERS - 1] {
            endpoint.disconnect(*peer).unwrap();
        }
        let kept = memory("RssAnon").saturating_sub(before);
        assert!(kept < peak / 5, "{kept} of {peak}");
        let joins = endpoint
            .progress(|_, event| assert!(matches!(event, Event::Joined(id) if id == survivor)));
        assert_eq!(joins.unwrap(), 1);

        let _newcomers = Crowd::join(&mut endpoint, &host, PEERS_PER_HOST);
        for (peer, _) in &peers[..PEERS - 1] {
            fails(endpoint.try_send(*peer, "late"), ErrorKind::Closed, &["connect again"]);
        }
        drop(hosts);
    });
}

#[test]
fn an_aborted_peer_keeps_nothing_here_and_still_reads_what_it_was_sent() {
    let reader = role("reader", |address| {
        let (mut endpoint, parent) = join(address);
        let region = endpoint.expose(vec![0; 8], Access::all()).unwrap();
        endpoint.send(parent, region.key().as_bytes()).unwrap();
        assert!(*endpoint.recv_from(parent).unwrap() == *pattern(1, MIB));
        assert!(*endpoint.recv_from(parent).unwrap() == *pattern(2, 100));
        assert_eq!(kind(endpoint.recv_from(parent)), ErrorKind::Closed);
    });
    alone(|| {
        for disconnects_first in [false, true] {
            let mut endpoint = endpoint();
            let before = holdings();
            let (peer, reader) = admit(&mut endpoint, &reader);
            let key = Key::from_bytes(&endpoint.recv_from(peer).unwrap()).unwrap();
            endpoint.progress(|_, _| {}).unwrap();
            reader.stop();
            let pool = Pool::new().unwrap();
            endpoint.send(peer, &frozen(&pool, &pattern(1, MIB))).unwrap();
            endpoint.send(peer, &pattern(2, 100)).unwrap();
            for _ in 0..3 {
                endpoint.start_send(peer, vec![3; MIB]).unwrap();
            }
            endpoint.start_atomic(peer, &key, 0, Op::Add(1)).unwrap();
            if disconnects_first {
                endpoint.disconnect(peer).unwrap();
            }

            endpoint.abort(peer).unwrap();
            let reported = endpoint.progress(|_, event| match event {
                Event::Done(done) => fails(done.result(), ErrorKind::Closed, &["this side"]),
                event => panic!("{event:?}"),
            });
            assert_eq!(reported.unwrap(), 4);
            fails(endpoint.abort(peer), ErrorKind::Closed, &["this side"]);
            assert_eq!(pool.stats().loans(), 0);
            drop([(); 8].map(|()| frozen(&pool, &pattern(4, MIB))));
            pool.trim();
            drop(pool);
            assert_eq!(holdings(), before);
            reader.resume();
            reader.succeeds();
        }
    });
}

/// Runs `prepare` in a forked child, and asserts that dropping its first result takes fewer than
/// `most` system calls. The child stops itself before and after the drop, and is traced in between.
fn assert_drop_is_cheap<T, Kept>(most: usize, prepare: impl FnOnce() -> (T, Kept)) {
    let trace = |request, pid: i32| {
        // SAFETY: these requests use neither of their pointers.
        unsafe { libc::ptrace(request, pid, 0_usize, 0_usize) == 0 }
    };
    let child = fork(|| {
        let (measured, _kept) = prepare();
        if !trace(libc::PTRACE_TRACEME, 0) {
            return not_tried("it needs ptrace");
        }
        // SAFETY: this takes no pointer.
        let stop = || unsafe { libc::raise(libc::SIGSTOP) };
        stop();
        drop(measured);
        stop();
    });
    let next_stop = || {
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(child.0, &mut status, 0) };
        assert!(status == 0 || libc::WIFSTOPPED(status), "the forked child failed");
        libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status))
    };
    if next_stop().is_none() {
        return;
    }
    // A system call stops the child twice.
    let has_finished = (0..2 * most).any(|_| {
        assert!(trace(libc::PTRACE_SYSCALL, child.0));
        next_stop() == Some(libc::SIGSTOP)
    });
    assert!(trace(libc::PTRACE_DETACH, child.0));
    child.succeeds();
    assert!(has_finished, "the drop made more than {most} system calls");
}

#[test]
fn dropping_an_endpoint_takes_a_few_system_calls_for_each_peer_that_holds_a_loan() {
    const PEERS: usize = 2000;
    let borrowers = role("borrowers", |address| {
        let _parent = Link::from_parent().unwrap();
        let mut peers = join_many(address);
        let borrow = |(endpoint, _): &mut (Endpoint, Region)| {
            let (lender, loan) = endpoint.recv().unwrap();
            endpoint.send(lender, &[u8::from(loan.is_lent())]).unwrap();
            loan
        };
        let _loans: Vec<_> = peers.iter_mut().map(borrow).collect();
        park();
    });
    alone(|| {
        if !allow_descriptors(2 * PEERS as u64) {
            return;
        }
        assert_drop_is_cheap(20 * PEERS, || {
            let (mut endpoint, pool) = (endpoint(), Pool::new().unwrap());
            let crowd = Crowd::join(&mut endpoint, &borrowers, PEERS);
            for (peer, _) in &crowd.peers {
                endpoint.send(*peer, &frozen(&pool, &[1; 5000])).unwrap();
            }
            for _ in 0..PEERS {
                assert_eq!(*endpoint.recv_timeout(PATIENCE).unwrap().1, [1]);
            }
            assert_eq!(pool.stats().loans(), PEERS);
            ((endpoint, pool), crowd)
        });
    });
}
