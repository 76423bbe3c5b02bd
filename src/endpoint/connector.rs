//! The order in which an endpoint answers its *callers*: the endpoints that connect to it.
//!
//! Two endpoints have at most one connection. If each connects to the other at once, the attempt of
//! the one with the lower address wins.
//!
//! An endpoint that waits for an answer holds back all callers from the process that it has called.
//! It goes by process because it may not know the server's address yet. It admits a caller with a
//! lower address after one more check for its own answer: a peer that answered before it called is
//! thus known to be connected already. A caller with a higher address waits until this endpoint's own
//! attempt is over, and is refused as a duplicate if that has connected the two.
//!
//! So an endpoint is only ever kept waiting by one with a lower address, and there is no deadlock.

use super::Address;
use crate::connection::{Acceptor, Caller, Connection, Local};
use crate::error::Result;
use crate::sys::{Credentials, Descriptor};
use crate::wire::hello::Membership;

pub(super) struct Connector {
    local: Local,
    acceptor: Acceptor,
    /// The server that this endpoint has sent a hello to, until that has answered.
    awaited: Option<Credentials>,
    held_back: Vec<Caller>,
}

impl Connector {
    pub(super) fn new(local: Local) -> Result<Self> {
        Ok(Self { local, acceptor: Acceptor::new()?, awaited: None, held_back: Vec::new() })
    }

    pub(super) fn listen(&mut self, name: &str) -> Result<()> {
        self.acceptor.listen(name, &self.local)
    }

    pub(super) fn local(&self) -> &Local {
        &self.local
    }

    pub(super) fn address(&self) -> Address {
        Address::new(self.local.hello().address)
    }

    pub(super) fn set_membership(&mut self, membership: Option<Membership>) {
        self.local.set_membership(membership);
    }

    /// It becomes readable when callers come.
    pub(super) fn descriptor(&self) -> &Descriptor {
        self.acceptor.poller().descriptor()
    }

    /// Whether callers are left for which the descriptor will give no new event.
    pub(super) fn has_more(&self) -> bool {
        self.acceptor.has_more()
    }

    /// The next caller to answer. An error tells why one was refused.
    pub(super) fn next_caller(&mut self) -> Result<Option<Caller>> {
        let is_from = |caller: &Caller, server: Credentials| {
            caller.credentials().is_ok_and(|caller| caller.pid() == server.pid())
        };
        match (self.acceptor.next_caller(&self.local), self.awaited) {
            (Ok(Some(caller)), Some(server)) if is_from(&caller, server) => {
                self.held_back.push(caller);
                Ok(None)
            }
            (Err(_), _) if self.acceptor.is_still_failing() => Ok(None),
            (caller, _) => caller,
        }
    }

    /// `None` if the caller has left, or if the answer cannot be sent yet.
    pub(super) fn answer(&mut self, caller: Caller) -> Result<Option<Connection>> {
        self.acceptor.answer(caller, &self.local)
    }

    /// Records the server whose answer this endpoint has just checked for and not found. `None` means
    /// that it waits for no answer. Returns the held-back callers that may be answered now.
    pub(super) fn await_server(&mut self, server: Option<Credentials>) -> Vec<Caller> {
        self.awaited = server;
        let own = self.local.hello().address;
        let may_pass = |caller: &mut Caller| server.is_none() || caller.hello().address <= own;
        self.held_back.extract_if(.., may_pass).collect()
    }
}
