//! A group of ranks: its collectives, and messages between two of them.

mod array;
mod collective;

use fastbox::PeerId;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Failure, Result};
use crate::options::{self, Trust};
use crate::pickle::{self, Outbox, with_payload};
use crate::sequence;
use crate::slot::Slot;
use crate::wait::{self, Deadline};
use array::Array;
use collective::Collective;

#[pyclass(frozen, module = "fastbox._native")]
pub struct Group {
    group: Slot<fastbox::Group>,
    outbox: Outbox,
    trust: Trust,
    /// Every rank is lent buffers of one pool, so a message may be any admitted user's.
    writer: Option<u32>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
}

impl Group {
    fn new(group: fastbox::Group, trust: Trust) -> Self {
        let (rank, size, outbox) = (group.rank(), group.size(), Outbox::for_several_peers(trust));
        Self { group: Slot::new(group), outbox, trust, writer: trust.sole_user(), rank, size }
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut fastbox::Group) -> fastbox::Result<T> + Send,
    ) -> Result<T> {
        let group = &mut *self.group.take(py)?;
        wait::interruptibly(py, || call(group))
    }

    fn peer(&self, rank: usize) -> Result<PeerId> {
        let wrong =
            || Failure::invalid(format!("there is no rank {rank} in a group of {}", self.size));
        (rank < self.size).then(|| PeerId::rank(rank)).ok_or_else(wrong)
    }
}

#[pymethods]
impl Group {
    #[staticmethod]
    fn join(name: &str, rank: usize, size: usize, options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(
            options,
            |config| fastbox::Group::join_with(name, rank, size, config),
            Self::new,
        )
    }

    #[staticmethod]
    fn from_env(options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(options, fastbox::Group::from_env_with, Self::new)
    }

    fn split(&self, py: Python<'_>, colour: usize, key: usize) -> Result<Self> {
        Ok(Self::new(self.call(py, |group| group.split(colour, key))?, self.trust))
    }

    fn world_rank(&self, py: Python<'_>, rank: usize) -> Result<Option<usize>> {
        self.peer(rank)?;
        Ok(self.group.take(py)?.world_rank(rank))
    }

    fn barrier(&self, py: Python<'_>) -> Result<()> {
        self.call(py, fastbox::Group::barrier)
    }

    #[pyo3(signature = (name, source, target, op = None, root = 0, counts = None))]
    fn collective(
        &self,
        name: &str,
        source: &Bound<'_, PyAny>,
        target: &Bound<'_, PyAny>,
        op: Option<&str>,
        root: isize,
        counts: Option<Vec<Bound<'_, PyAny>>>,
    ) -> Result<()> {
        let py = source.py();
        // A call with no such root tells the other ranks, who would otherwise wait for this one.
        let refuse =
            |failure| match self.call(py, |group| group.broadcast::<u8>(usize::MAX, &mut [])) {
                Err(interrupted @ Failure::Python(_)) => interrupted,
                _ => failure,
            };
        let [source, target] =
            [source, target].map(|it| (!it.is_none()).then(|| Array::of(it)).transpose());
        let (source, target) = (source.map_err(refuse)?, target.map_err(refuse)?);
        let (arrays, root) =
            ((source.as_ref(), target.as_ref()), root.try_into().unwrap_or(usize::MAX));
        let counts = counts.iter().flatten().map(sequence::numbers);
        let counts = counts.collect::<Result<_>>().map_err(refuse)?;
        let collective = Collective::new(name, arrays, root, op, counts).map_err(refuse)?;
        self.call(py, |group| collective.run(group))
    }

    fn send(
        &self,
        rank: usize,
        payload: &Bound<'_, PyAny>,
        tag: u8,
        timeout: Option<f64>,
    ) -> Result<()> {
        let (peer, deadline) = (self.peer(rank)?, Deadline::after(timeout)?);
        self.outbox.send(payload, tag, None, |outgoing| {
            self.group.block(payload.py(), deadline, |group, slice| {
                with_payload!(outgoing, |payload| group
                    .endpoint()
                    .send_timeout(peer, payload, slice))
            })
        })
    }

    fn recv(
        &self,
        py: Python<'_>,
        rank: Option<usize>,
        timeout: Option<f64>,
    ) -> Result<(Option<usize>, Py<PyAny>)> {
        let peer = rank.map(|rank| self.peer(rank)).transpose()?;
        let (peer, message) =
            self.group.block(py, Deadline::after(timeout)?, |group, slice| match peer {
                Some(peer) => group.endpoint().recv_from_timeout(peer, slice).map(|it| (peer, it)),
                None => group.endpoint().recv_timeout(slice),
            })?;
        Ok((peer.as_rank(), pickle::load_from_peer(py, message, self.trust, self.writer)?))
    }

    fn close(&self, py: Python<'_>) {
        self.group.close(py);
        self.outbox.close();
    }
}
