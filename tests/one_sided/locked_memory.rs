//! After `mlockall`, a region that cannot be mapped is this process's trouble, not its owner's.

use fastbox::{Access, ErrorKind, Memory};

use crate::common::facilities::Facility;
use crate::common::fails;
use crate::common::system::with_locked_memory;
use crate::{Side, Way, other_side};

#[test]
fn a_region_past_the_limit_on_locked_memory_names_it_and_is_reached_later() {
    if Facility::LockedMemoryLimit.is_missing() {
        return;
    }
    const LEN: usize = 64 << 20;
    let locker = other_side("locker", |mut side| {
        let key = side.take_key();
        with_locked_memory(8 << 20, || {
            let put = side.endpoint.put(side.peer, &key, 0, &[1]);
            fails(put, ErrorKind::LimitReached, &["RLIMIT_MEMLOCK"]);
            fails(Memory::shared(LEN), ErrorKind::LimitReached, &["RLIMIT_MEMLOCK"]);
        });
        side.endpoint.put(side.peer, &key, 0, &[1]).unwrap();
        side.endpoint.send(side.peer, "done").unwrap();
    });
    let (mut side, child) = Side::meet(&locker, Way::Shared);
    let _region = side.offer(LEN, Access::WRITE);
    assert_eq!(&*side.endpoint.recv_from(side.peer).unwrap(), b"done");
    child.succeeds();
}
