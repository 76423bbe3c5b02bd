//! Puts, gets and atomics on a region that a peer exposes on request.
//!
//! Each put is read back by a get. The atomics add to the low half of the region's first word, while
//! the owner adds to the high half, so a lost update by either side shows.

use fastbox::{Key, Op, PeerId, Result};
use fastrand::Rng;

use super::event_loop::EventLoop;
use super::requests::{
    Backing, COUNTER_LEN, REGION_LEN, Request, check_counter, check_put, put_contents,
};
use crate::stress::bug::Bug;
use crate::stress::catalog::Path;
use crate::stress::draft::Draft;
use crate::stress::worker::Worker;

pub fn exercise(
    worker: &Worker,
    event_loop: &mut EventLoop,
    rng: &mut Rng,
    owner: PeerId,
) -> Result<()> {
    // Private memory gets fewer operations, since each may need a round trip to the owner.
    let (backing, max_puts, adds_per_put) =
        if rng.bool() { (Backing::Shared, 16, 200) } else { (Backing::Private, 2, 1) };
    let key = Key::from_bytes(&event_loop.ask(owner, Request::Expose(backing))?)?;
    let (mut last_request, mut adds) = (Request::Nothing, 0);
    for _ in 0..rng.u8(1..=max_puts) {
        let max_len = (REGION_LEN - COUNTER_LEN) >> rng.u8(..16);
        let (len, salt) = (rng.usize(1..=max_len), rng.u64(..));
        let offset = rng.usize(COUNTER_LEN..=REGION_LEN - len);
        let draft = Draft::new(put_contents(salt), len);
        let draft = if worker.bug() == Some(Bug::TornPut) { draft.torn() } else { draft };
        let ((_, written), mut read) = (draft.in_vec(), vec![0; len]);
        if rng.u8(..4) == 0 {
            let put = event_loop.endpoint().start_put(owner, &key, offset, written)?;
            event_loop.complete(put)?;
            let get = event_loop.endpoint().start_get(owner, &key, offset, read)?;
            read = event_loop.complete(get)?;
        } else {
            event_loop.endpoint().put(owner, &key, offset, &written)?;
            event_loop.endpoint().get(owner, &key, offset, &mut read)?;
        }
        check_put("a get", salt, &read);
        for _ in 0..adds_per_put {
            let old = event_loop.endpoint().atomic(owner, &key, 0, Op::Add(1))?;
            check_counter("a peer", old % (1 << 32), adds);
            adds += 1;
        }
        for (path, times) in [(Path::Puts, 1), (Path::Gets, 1), (Path::Atomics, adds_per_put)] {
            worker.count(path, times);
        }
        last_request = Request::CheckPut { offset, len, salt };
    }
    event_loop.ask(owner, last_request).map(drop)
}
