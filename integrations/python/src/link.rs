//! Links, and the listener that accepts them.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Result;
use crate::message::Message;
use crate::options::{self, Identity, Trust, identity};
use crate::pickle::{self, Outbox, Outgoing, Route, with_payload};
use crate::shared_file::copy_raw_fd;
use crate::slot::Slot;
use crate::wait::{self, Deadline};

#[pyclass(frozen, weakref, module = "fastbox._native")]
pub struct Link {
    sender: Slot<fastbox::Sender>,
    receiver: Slot<fastbox::Receiver>,
    outbox: Outbox,
    peer: fastbox::Credentials,
    trust: Trust,
}

impl Link {
    fn new(link: fastbox::Link, trust: Trust) -> Self {
        let (peer, (sender, receiver)) = (link.credentials(), link.split());
        let outbox = Outbox::new(Route::Handover);
        Self { sender: Slot::new(sender), receiver: Slot::new(receiver), outbox, peer, trust }
    }
}

#[pymethods]
impl Link {
    #[staticmethod]
    fn pair(options: &Bound<'_, PyDict>) -> Result<(Self, Self)> {
        let (config, trust) = options::parse(options)?;
        let (one, other) = fastbox::Link::pair_with(&config)?;
        Ok((Self::new(one, trust), Self::new(other, trust)))
    }

    #[staticmethod]
    fn connect(name: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(options, |config| fastbox::Link::connect_with(name, config), Self::new)
    }

    #[staticmethod]
    fn from_parent(options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(options, fastbox::Link::from_parent_with, Self::new)
    }

    #[staticmethod]
    fn from_socket(fd: RawFd, options: &Bound<'_, PyDict>) -> Result<Self> {
        let stream = UnixStream::from(copy_raw_fd(fd)?);
        options::open(options, |config| fastbox::Link::from_socket_with(stream, config), Self::new)
    }

    fn prepare(this: &Bound<'_, Self>, payload: &Bound<'_, PyAny>, tag: u8) -> Result<Outgoing> {
        this.get().outbox.encode(payload, tag, Some(this))
    }

    fn send(
        this: &Bound<'_, Self>,
        payload: &Bound<'_, PyAny>,
        tag: u8,
        timeout: Option<f64>,
    ) -> Result<()> {
        let (link, deadline) = (this.get(), Deadline::after(timeout)?);
        link.outbox.send(payload, tag, Some(this), |outgoing| {
            link.sender.block(this.py(), deadline, |sender, slice| {
                with_payload!(outgoing, |payload| sender.send_timeout(payload, slice))
            })
        })
    }

    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Py<PyAny>> {
        let message =
            self.receiver.block(py, Deadline::after(timeout)?, fastbox::Receiver::recv_timeout)?;
        pickle::load_from_peer(py, message, self.trust, Some(self.peer.uid()))
    }

    fn arm_send(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.sender.try_take()?, fastbox::Sender::arm)
    }

    fn arm_recv(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.receiver.try_take()?, fastbox::Receiver::arm)
    }

    fn credentials(&self) -> Identity {
        identity(self.peer)
    }

    fn _allocate(&self, len: usize) -> Result<Message> {
        self.outbox.allocate_draft(len)
    }

    fn close(&self, py: Python<'_>) {
        self.sender.close(py);
        self.receiver.close(py);
        self.outbox.close();
    }
}

#[pyclass(frozen, module = "fastbox._native")]
pub struct Listener(Slot<fastbox::Listener>, Trust);

#[pymethods]
impl Listener {
    #[staticmethod]
    fn bind(name: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        let bind = |config: &_| fastbox::Listener::bind_with(name, config);
        options::open(options, bind, |listener, trust| Self(Slot::new(listener), trust))
    }

    fn accept(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Link> {
        let link =
            self.0.block(py, Deadline::after(timeout)?, |it, slice| it.accept_timeout(slice))?;
        Ok(Link::new(link, self.1))
    }

    fn arm(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.0.try_take()?, |listener| listener.arm())
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}
