//! A machine with several NUMA nodes.

use fastbox::{Access, Endpoint, Key, Link, Memory, Pool};

use crate::common::{alone, not_tried};

/// The first processor of each of the nodes 0 and 1.
fn processors() -> Option<[usize; 2]> {
    let first = |node| {
        let list = std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
        list.ok()?.split([',', '-', '\n']).next()?.parse().ok()
    };
    let both = first(0).zip(first(1)).map(<[usize; 2]>::from);
    both.or_else(|| {
        not_tried("this machine has one NUMA node");
        None
    })
}

fn run_on(processors: &[usize]) {
    // SAFETY: a `cpu_set_t` is plain bits, and the calls stay within its size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        processors.iter().for_each(|&processor| libc::CPU_SET(processor, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

fn node_of(address: *const u8) -> i32 {
    const NODE_OF_ADDRESS: usize = 3;
    let mut node = -1;
    // SAFETY: the kernel writes one number to `node`, and only looks the address up.
    unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &mut node,
            0_usize,
            0_usize,
            address,
            NODE_OF_ADDRESS,
        )
    };
    node
}

/// The nodes of a ring, a pool's buffer and a region, which a peer on `theirs` has touched first.
fn nodes_of_memory_made_here(theirs: usize) -> [i32; 3] {
    let (own_end, their_end) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut owner = Endpoint::new().unwrap();
    let region = owner.expose(Memory::shared(1 << 20).unwrap(), Access::all()).unwrap();
    let (address, key): (_, Key) = (owner.address(), region.key());
    let peer = std::thread::spawn(move || {
        run_on(&[theirs]);
        let (mut link, mut endpoint) =
            (Link::from_socket(their_end).unwrap(), Endpoint::new().unwrap());
        link.try_recv().unwrap_err();
        let owner = endpoint.connect_address(&address).unwrap();
        endpoint.put(owner, &key, 0, b"first").unwrap();
        endpoint.send(owner, "done").unwrap();
        let ring = link.recv_with(|message| node_of(message.as_ptr())).unwrap();
        let mut frame = link.recv().unwrap().into_buf().unwrap().try_into_mut().unwrap();
        frame.fill(1);
        (ring, node_of(frame.as_ptr()))
    });
    let mut link = Link::from_socket(own_end).unwrap();
    owner.recv().unwrap();
    link.send("polled before").unwrap();
    link.send(&Pool::new().unwrap().alloc(1 << 20).unwrap().into_handover()).unwrap();
    let (ring, buffer) = peer.join().unwrap();
    [ring, buffer, node_of(region.as_ptr())]
}

#[test]
fn memory_lies_on_the_node_of_its_owner_whoever_touches_it_first() {
    let Some(processors) = processors() else { return };
    alone(|| {
        for node in [0, 1] {
            run_on(&[processors[node]]);
            assert_eq!(nodes_of_memory_made_here(processors[1 - node]), [node as i32; 3]);
        }
    });
}

#[test]
fn a_thread_that_may_move_or_has_a_policy_keeps_the_kernels_choice() {
    let Some(processors) = processors() else { return };
    alone(|| {
        run_on(&processors);
        for node in [0, 1] {
            assert_eq!(nodes_of_memory_made_here(processors[node]), [node as i32; 3]);
        }
        run_on(&processors[..1]);
        // SAFETY: the kernel reads one word of the mask.
        unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &2_u64, 64_usize) };
        assert_eq!(nodes_of_memory_made_here(processors[0]), [1; 3]);
    });
}
