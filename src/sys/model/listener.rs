//! Names in the model. A door is a socket on which callers' sockets arrive.

use loom::sync::atomic::Ordering;

use super::{Descriptor, Socket, world};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Dialed, Received, Sent};

fn consult_names(ordering: Ordering) {
    world::with(|world| world.name_order.clone()).fetch_add(0, ordering);
}

pub(crate) fn dial(name: &str) -> Result<Dialed> {
    consult_names(Ordering::Acquire);
    let Some(porch) = world::with(|world| world.names.get(name).cloned()) else {
        return Ok(Dialed::Nobody);
    };
    let (ours, theirs) = Socket::connected(false);
    Ok(match porch.write(&[0], &[theirs.descriptor()]) {
        Sent::Done => Dialed::Connected(ours),
        _ => Dialed::Nobody,
    })
}

pub(crate) struct ListeningSocket {
    door: Socket,
    /// The side that callers write to.
    _porch: Socket,
}

impl ListeningSocket {
    pub(crate) fn bind(name: &str, _for_others: bool) -> Result<Self> {
        world::step();
        let (door, porch) = Socket::pair()?;
        if let Some(earlier) = world::with(|world| world.names.get(name).cloned()) {
            earlier.glance();
        }
        consult_names(Ordering::Release);
        world::with(|world| {
            if world.names.get(name).is_some_and(|earlier| !earlier.has_hung_up()) {
                let text = format_args!("{name:?} is taken; choose another name");
                return Err(Error::new(ErrorKind::NameInUse, text));
            }
            world.names.insert(name.to_owned(), porch.side().clone());
            Ok(())
        })?;
        Ok(Self { door, _porch: porch })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.door.descriptor()
    }

    pub(crate) fn accept(&self) -> Result<Option<Socket>> {
        match self.door.receive(&mut [0])? {
            Received::Bytes(_, mut callers) => callers.pop().map(Socket::from_peer).transpose(),
            _ => Ok(None),
        }
    }
}
