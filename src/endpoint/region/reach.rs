//! All that is one-sided between an endpoint and one peer, in both directions.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Directory;
use super::gate::Gate;
use super::job::{Job, Tools};
use super::lane::Lane;
use crate::channel::{Inbox, Stats};
use crate::config::Engine;
use crate::connection::Connection;
use crate::endpoint::OperationId;
use crate::endpoint::shrink::Shrink;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Budget;
use crate::sys::Mapping;

pub(crate) struct Reach {
    pub(super) gate: Gate,
    pub(super) stats: Stats,
    pub(super) lane: Lane,
    /// Only the first is under way, so they take effect in order.
    pub(super) jobs: VecDeque<Job>,
    own: Arc<Directory>,
    /// The peer's number in this endpoint's directory, until it is dismissed.
    accessor: Option<u64>,
    is_self: bool,
    /// The peer is gone, so the lane is not read any more.
    is_over: bool,
}

impl Reach {
    pub(crate) fn new(
        connection: &Connection,
        own: &Arc<Directory>,
        budget: &Arc<Budget>,
        is_self: bool,
    ) -> Result<Self> {
        Ok(Self {
            gate: Gate::new(connection.incoming.clone(), connection.directory.as_ref())?,
            stats: Stats::default(),
            lane: Lane::new(connection, budget),
            jobs: VecDeque::new(),
            own: own.clone(),
            accessor: Some(own.add_accessor(connection.incoming.clone())),
            is_self,
            is_over: false,
        })
    }

    /// Serves the peer's requests and goes on with this side's jobs. Those that end go to `finish`.
    pub(super) fn pump(
        &mut self,
        inbox: &mut Inbox,
        forced: Option<Engine>,
        mut finish: impl FnMut(Job),
    ) {
        // The end is read first, so that replies that came before it still count.
        let mut end = self.end(inbox);
        if !self.is_over
            && let Err(error) = self.listen(inbox)
        {
            end = Some(inbox.finish(error));
        }
        if end.is_some() {
            self.is_over = true;
            self.lane.forget_debts();
        }
        while let Some(job) = self.jobs.front_mut() {
            if job.outcome.is_none() {
                let own = self.is_self.then_some(&*self.own);
                let single_copies = &mut self.stats.single_copies_made;
                let mut tools = Tools {
                    gate: &mut self.gate,
                    lane: &mut self.lane,
                    inbox,
                    own,
                    forced,
                    single_copies,
                };
                job.outcome = end.clone().map(Err).or_else(|| job.advance(&mut tools).transpose());
            }
            let Some(mut job) = self.jobs.pop_front_if(|job| job.outcome.is_some()) else { break };
            match &mut job.outcome {
                Some(Ok(_)) => self.stats.one_sided_operations += 1,
                Some(Err(error)) if error.kind() == ErrorKind::Corrupt => {
                    end = Some(inbox.finish(error.clone()))
                }
                // An owner that has just closed looks like one that has revoked, or like a dead one.
                Some(Err(error)) => *error = self.end(inbox).unwrap_or_else(|| error.clone()),
                None => {}
            }
            self.discard_unwanted(inbox);
            finish(job);
        }
        self.jobs.shrink_if_sparse();
    }

    /// Forgets a job whose caller has stopped waiting. Replies to it are passed over.
    pub(super) fn abandon(&mut self, id: OperationId, inbox: &mut Inbox) {
        if let Ok(position) = self.jobs.binary_search_by_key(&id, |job| job.id) {
            self.jobs.remove(position);
        }
        self.discard_unwanted(inbox);
    }

    /// Closes the memory that was sent for jobs that are over. It may be read long after their end.
    pub(crate) fn discard_unwanted(&self, inbox: &mut Inbox) {
        inbox.socket.discard_regions(self.jobs.front().map(|job| job.id.0));
    }

    fn listen(&mut self, inbox: &Inbox) -> Result<()> {
        if !self.lane.is_announced && !inbox.socket.uses_service_lane() {
            return Ok(());
        }
        let mut first = self.jobs.front_mut();
        self.lane.listen(&self.own, |reply| {
            // The job of any other reply has been given up.
            first.as_mut().filter(|job| job.id.0 == reply.id).map_or(Ok(()), |job| job.hear(&reply))
        })
    }

    /// Why the peer's regions cannot be reached any more.
    fn end(&self, inbox: &mut Inbox) -> Option<Error> {
        if inbox.has_ended() {
            return Some(inbox.finish(ErrorKind::Closed.into()));
        }
        if self.gate.owner_has_closed() {
            return Some(ErrorKind::Closed.into());
        }
        inbox.socket.has_hung_up().then(|| ErrorKind::PeerDied.into())
    }

    /// The peer's directory.
    pub(crate) fn directory(&self) -> &Mapping {
        self.gate.directory()
    }

    pub(crate) fn uses_lane(&self) -> bool {
        self.lane.is_announced
    }

    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        !self.is_over && self.lane.is_ready()
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.jobs.is_empty() || self.lane.owes()
    }

    pub(crate) fn must_retry(&self) -> bool {
        self.lane.must_retry
    }

    /// Asks to be rung for requests, replies and room. Returns whether it is safe to sleep.
    pub(crate) fn arm(&mut self, inbox: &mut Inbox) -> bool {
        // The bell for the peer's end may have been read already, and jobs must still hear of it.
        (self.is_over || self.lane.arm()) && (self.jobs.is_empty() || self.end(inbox).is_none())
    }

    /// Whether the lane has no work in hand, or has received nothing since this was last asked.
    pub(crate) fn has_been_quiet(&mut self) -> bool {
        !std::mem::take(&mut self.lane.has_received) || !self.is_busy()
    }

    pub(crate) fn forget_regions(&mut self) {
        self.gate.forget_all();
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.accessor.is_none()
    }

    /// Follows the inbox's goodbye, which keeps the peer out of this endpoint's regions.
    pub(crate) fn dismiss(
        &mut self,
        end: &Error,
        mut complete: impl FnMut(OperationId, Result<u64>, Option<Vec<u8>>),
    ) {
        self.is_over = true;
        self.gate.forget_all();
        for job in self.jobs.drain(..).filter(|job| job.is_started) {
            complete(job.id, Err(end.clone()), job.buffer);
        }
        self.jobs.shrink_if_sparse();
        if let Some(accessor) = self.accessor.take() {
            self.own.dismiss_accessor(accessor);
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats { fifo_bytes: self.lane.fifo_in_use() as u64, ..self.stats }
    }
}

/// A peer's inbox is dropped before this.
impl Drop for Reach {
    fn drop(&mut self) {
        if !self.own.creator.is_forked() {
            self.dismiss(&ErrorKind::Closed.into(), |_, _, _| {});
        }
    }
}
