//! Puts, gets and atomics on a peer's region, and the end of its key.

use fastbox::{Access, Endpoint, ErrorKind, Key, Memory, Op, PeerId};

use crate::case::Role::{Dies, Exits};
use crate::case::{Case, Context};
use crate::support::*;

pub const CASES: &[Case] = &[
    Case { name: "regions::shared", roles: &[Exits(own_shared), Exits(access)] },
    Case { name: "regions::private", roles: &[Exits(own_private), Exits(access)] },
    Case { name: "regions::rights", roles: &[Exits(own_read_only), Exits(exceed_rights)] },
    Case { name: "regions::owner_dies", roles: &[Dies(expose_and_die), Exits(outlive_owner)] },
    Case { name: "regions::user_dies", roles: &[Exits(outlive_user), Dies(put_and_die)] },
];

/// Atomics use the bytes before this offset, and puts and gets those from it on.
const DATA: usize = 67;
const LEN: usize = DATA + LONG;

/// Operations on a word that starts at 0, each with the value that it must find.
macro_rules! operations {
    () => {
        [
            (Op::Store(5), 0),
            (Op::Add(7), 5),
            (Op::And(0b0110), 12),
            (Op::Or(0b0011), 4),
            (Op::Xor(0b1001), 7),
            (Op::Min(9), 14),
            (Op::Max(20), 9),
            (Op::CompareSwap { expected: 1, new: 2 }, 20),
            (Op::CompareSwap { expected: 20, new: 30 }, 20),
            (Op::Swap(42), 30),
            (Op::Load, 42),
        ]
    };
}

fn receive_key(endpoint: &mut Endpoint, owner: PeerId) -> Result<Key> {
    Ok(Key::from_bytes(&endpoint.recv_from(owner)?)?)
}

fn own_shared(context: &Context) -> Result {
    own(context, Memory::shared(LEN)?)
}

fn own_private(context: &Context) -> Result {
    own(context, vec![0; LEN].into())
}

fn own(context: &Context, memory: Memory) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    let region = endpoint.expose(memory, Access::all())?;
    region.write(DATA, &pattern(0, LONG))?;
    endpoint.send(peer, region.key().as_bytes())?;
    endpoint.recv_from(peer)?;
    assert_eq!((region.atomic(0, Op::Load)?, region.atomic32(12, Op::Load)?), (43, 42));
    let memory = region.revoke(TIMEOUT).map_err(|_| "the peer never left the region")?;
    assert_pattern(&memory.into_vec()[DATA..], 2, LONG);
    // The old key must not reach the region that takes its place.
    let successor = endpoint.expose(Memory::shared(LEN)?, Access::all())?;
    endpoint.send(peer, "revoked")?;
    assert_fails(endpoint.recv_from(peer), ErrorKind::Closed);
    assert_eq!(successor.atomic(0, Op::Load)?, 0);
    Ok(())
}

fn access(context: &Context) -> Result {
    let (mut endpoint, owner) = endpoint(context)?;
    let (key, mut bytes) = (receive_key(&mut endpoint, owner)?, vec![0; LONG]);
    assert_eq!((key.len(), key.access()), (LEN, Access::all()));
    endpoint.get(owner, &key, DATA, &mut bytes)?;
    assert_pattern(&bytes, 0, LONG);
    for len in sizes() {
        endpoint.put(owner, &key, DATA, &pattern(1, len))?;
        endpoint.get(owner, &key, DATA, &mut bytes[..len])?;
        assert_pattern(&bytes[..len], 1, len);
    }
    for (op, old) in operations!() {
        assert_eq!(endpoint.atomic(owner, &key, 0, op)?, old, "{op:?}");
    }
    for (op, old) in operations!() {
        assert_eq!(endpoint.atomic32(owner, &key, 12, op)?, old, "{op:?}");
    }

    endpoint.start_put(owner, &key, DATA, pattern(2, LONG))?;
    wait_for_completion(&mut endpoint)?;
    endpoint.start_get(owner, &key, DATA, bytes)?;
    assert_pattern(&wait_for_completion(&mut endpoint)?.into_buffer().unwrap(), 2, LONG);
    endpoint.start_atomic(owner, &key, 0, Op::Add(1))?;
    assert_eq!(wait_for_completion(&mut endpoint)?.value()?, 42);
    assert_fails(endpoint.put(owner, &key, LEN, b"x"), ErrorKind::OutOfBounds);

    endpoint.send(owner, "done")?;
    endpoint.recv_from(owner)?;
    assert_fails(endpoint.put(owner, &key, 0, b"x"), ErrorKind::Revoked);
    assert_fails(endpoint.get(owner, &key, 0, &mut [0]), ErrorKind::Revoked);
    assert_fails(endpoint.atomic(owner, &key, 0, Op::Add(1)), ErrorKind::Revoked);
    Ok(())
}

fn own_read_only(context: &Context) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    for memory in [Memory::shared(4096)?, vec![0; 4096].into()] {
        let region = endpoint.expose(memory, Access::READ)?;
        region.write(0, &pattern(0, 4096))?;
        endpoint.send(peer, region.key().as_bytes())?;
        endpoint.recv_from(peer)?;
    }
    Ok(())
}

fn exceed_rights(context: &Context) -> Result {
    let ((mut endpoint, owner), mut bytes) = (endpoint(context)?, [0; 4096]);
    for is_shared in [true, false] {
        let key = receive_key(&mut endpoint, owner)?;
        assert_eq!(key.is_shared(), is_shared);
        assert_fails(endpoint.put(owner, &key, 0, b"x"), ErrorKind::PermissionDenied);
        assert_fails(endpoint.atomic(owner, &key, 0, Op::Add(1)), ErrorKind::PermissionDenied);
        endpoint.get(owner, &key, 0, &mut bytes)?;
        assert_pattern(&bytes, 0, 4096);
        endpoint.send(owner, "done")?;
    }
    Ok(())
}

fn expose_and_die(context: &Context) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    let region = endpoint.expose(Memory::shared(4096)?, Access::all())?;
    endpoint.send(peer, region.key().as_bytes())?;
    endpoint.recv_from(peer)?;
    die()
}

fn outlive_owner(context: &Context) -> Result {
    let (mut endpoint, owner) = endpoint(context)?;
    let key = receive_key(&mut endpoint, owner)?;
    endpoint.put(owner, &key, 0, b"x")?;
    endpoint.send(owner, "die")?;
    let puts = std::iter::repeat(b"x").try_for_each(|bytes| endpoint.put(owner, &key, 0, bytes));
    assert_fails(puts, ErrorKind::PeerDied);
    Ok(())
}

fn outlive_user(context: &Context) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    let region = endpoint.expose(Memory::shared(4096)?, Access::all())?;
    endpoint.send(peer, region.key().as_bytes())?;
    assert_fails(endpoint.recv_from(peer), ErrorKind::PeerDied);
    let memory = region.revoke(TIMEOUT).map_err(|_| "a dead peer holds the region")?;
    assert_pattern(&memory.into_vec(), 0, 4096);
    Ok(())
}

fn put_and_die(context: &Context) -> Result {
    let (mut endpoint, owner) = endpoint(context)?;
    let key = receive_key(&mut endpoint, owner)?;
    endpoint.put(owner, &key, 0, &pattern(0, 4096))?;
    die()
}
