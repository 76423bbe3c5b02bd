//! A server's clients, and whose turn it is.
//!
//! Clients that have been busy lately are *polled* in memory. The others are *parked*: they have been
//! asked to send a wake-up on their socket, and cost nothing until the poll set reports them. A
//! client that does not read its replies is parked too, and listed as *stalled*.

use std::collections::{BTreeMap, BTreeSet};

use super::Request;
use super::remote_client::RemoteClient;
use crate::error::Result;
use crate::sys::Poller;
use crate::tuning::RETRIES_AT_ONCE;

#[derive(Default)]
pub(super) struct Clients {
    polled: Vec<(u64, Box<RemoteClient>)>,
    /// The position in `polled` of the client that was served last, or that has a request waiting.
    turn: usize,
    parked: BTreeMap<u64, Box<RemoteClient>>,
    stalled: BTreeSet<u64>,
    last_retried: u64,
    last_id: u64,
}

impl Clients {
    #[inline(always)]
    pub(super) fn polled_count(&self) -> usize {
        self.polled.len()
    }

    pub(super) fn parked_count(&self) -> usize {
        self.parked.len()
    }

    pub(super) fn any_is_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    #[inline]
    pub(super) fn any_has_record(&self) -> bool {
        self.polled.iter().any(|(_, client)| client.has_record())
    }

    /// The tokens of a client's sockets are twice its id, plus their index. No id is zero.
    pub(super) fn add(&mut self, client: RemoteClient, poller: &Poller) -> Result<()> {
        self.last_id += 1;
        for (token, socket) in (2 * self.last_id..).zip(client.descriptors()) {
            poller.add_edge(socket, token)?;
        }
        self.polled.push((self.last_id, Box::new(client)));
        Ok(())
    }

    pub(super) fn handle_event(&mut self, token: u64) {
        self.unpark(token / 2);
        // The search starts at the end, where `unpark` has just put the client.
        if let Some((_, client)) = self.polled.iter_mut().rfind(|(id, _)| *id == token / 2) {
            client.handle_event(token as usize % 2);
        }
    }

    fn unpark(&mut self, id: u64) {
        self.stalled.remove(&id);
        self.polled.extend(self.parked.remove_entry(&id));
    }

    /// Parks each client that `may_park` accepts and that has no request waiting.
    pub(super) fn park(&mut self, mut may_park: impl FnMut(&mut RemoteClient) -> bool) {
        self.parked
            .extend(self.polled.extract_if(.., |(_, client)| may_park(client) && client.arm()));
    }

    /// Checks whether stalled clients can go on. It takes only a few, in turn, so the cost does not
    /// grow with their number.
    pub(super) fn retry_stalled(&mut self) {
        for _ in 0..self.stalled.len().min(RETRIES_AT_ONCE) {
            let later = self.stalled.range(self.last_retried + 1..).next();
            let Some(&id) = later.or(self.stalled.first()) else { break };
            self.last_retried = id;
            if self.parked.get_mut(&id).is_some_and(|client| client.prepare()) {
                self.unpark(id);
            }
        }
    }

    /// Reserves space for the answer to the next request of the client that was served last.
    #[inline(always)]
    pub(super) fn prepare_last(&mut self) {
        if let Some((_, client)) = self.polled.get_mut(self.turn) {
            client.prepare();
        }
    }

    #[inline(always)]
    fn pass_turn(&mut self) -> usize {
        self.turn = if self.turn + 1 < self.polled.len() { self.turn + 1 } else { 0 };
        self.turn
    }

    /// Gives the turn to the next client that has a record, and returns whether there is one.
    #[inline(always)]
    pub(super) fn turn_to_news(&mut self) -> bool {
        (0..self.polled.len()).any(|_| {
            let turn = self.pass_turn();
            self.polled[turn].1.has_record()
        })
    }

    /// The request of the client whose turn it is, if that is a single record with no control message
    /// before it.
    #[inline(always)]
    pub(super) fn next_plain(&mut self) -> Option<Request> {
        let request = self.polled[self.turn].1.next_plain();
        if request.is_none() {
            // It keeps its turn for `next`.
            self.turn = self.turn.checked_sub(1).unwrap_or(self.polled.len() - 1);
        }
        request
    }

    /// The next request of any polled client. Clients that have left are dropped on the way.
    pub(super) fn next(&mut self, poller: &Poller) -> Result<Option<Request>> {
        for _ in 0..self.polled.len() {
            let turn = self.pass_turn();
            let client = &mut self.polled[turn].1;
            let failure = match client.prepare().then(|| client.next()) {
                Some(Ok(None)) => continue,
                Some(Ok(request)) => return Ok(request),
                Some(Err(error)) => Some(error),
                None => None,
            };
            let (id, client) = self.polled.remove(turn);
            self.turn = turn.checked_sub(1).unwrap_or(self.polled.len());
            if client.has_ended() {
                // Its requests and loans may keep the sockets open.
                client.descriptors().into_iter().for_each(|socket| poller.remove(socket));
                continue;
            }
            self.stalled.insert(id);
            self.parked.insert(id, client);
            failure.map_or(Ok(()), Err)?;
        }
        Ok(None)
    }
}
