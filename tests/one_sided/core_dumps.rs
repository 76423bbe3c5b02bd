//! A process that dumps core neither writes out nor commits the memory that it shares.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;

use fastbox::{Access, Pool};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::common::facilities::Facility;
use crate::common::system::Folder;
use crate::common::{alone, not_tried};
use crate::{Side, Way, other_side};

const LEN: usize = 256 << 20;

/// The memory that this process's pools and regions take.
fn committed() -> u64 {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    descriptors
        .filter(|path| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("fastbox")))
        .map(|path| fs::metadata(path).unwrap().blocks() * 512)
        .sum()
}

/// Checks that the kernel will leave every mapping of the library out of a dump.
fn assert_none_is_dumped() {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mappings: Vec<_> = maps.split("memfd:fastbox").skip(1).collect();
    assert!(mappings.len() >= 4, "two segments, a region and a pool's chunk");
    for mapping in mappings {
        let flags = mapping.lines().find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.contains(" dd"), "{flags}");
    }
}

#[test]
fn a_core_dump_leaves_out_a_peers_region_and_pool() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    let crasher = other_side("crasher", |mut side| {
        let key = side.take_key();
        side.endpoint.put(side.peer, &key, 0, &[1]).unwrap();
        let lent = side.endpoint.recv_from(side.peer).unwrap();
        assert!(lent.is_lent());
        assert_none_is_dumped();
        let folder = side.endpoint.recv_from(side.peer).unwrap();
        std::env::set_current_dir(str::from_utf8(&folder).unwrap()).unwrap();
        // Any other pattern would send the dump to a place that is not this test's.
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
        if pattern.starts_with("core") && !pattern.contains('/') {
            let (_, hard) = getrlimit(Resource::RLIMIT_CORE).unwrap();
            setrlimit(Resource::RLIMIT_CORE, hard, hard).unwrap();
            std::process::abort();
        }
    });
    alone(|| {
        let ((mut side, child), folder) = (Side::meet(&crasher, Way::Shared), Folder::new());
        let (_region, pool) = (side.offer(LEN, Access::WRITE), Pool::new().unwrap());
        let lent = pool.alloc(LEN).unwrap().freeze();
        side.endpoint.send(side.peer, &lent).unwrap();
        side.endpoint.send(side.peer, folder.path("").as_str()).unwrap();
        side.endpoint.recv_from(side.peer).unwrap_err();
        let status = child.status();
        if !status.core_dumped() {
            assert!(status.success() || status.signal() == Some(libc::SIGABRT), "{status}");
            return not_tried("a real dump: this machine writes none to the working directory");
        }
        let dump = fs::read_dir(&folder.0).unwrap().next().unwrap().unwrap().metadata().unwrap();
        assert!(dump.blocks() * 512 < LEN as u64 / 2, "the dump has {} blocks", dump.blocks());
        assert!(committed() < LEN as u64 / 16, "{} bytes are committed", committed());
    });
}
