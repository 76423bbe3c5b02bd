//! Servers and clients, and the two sides of a call between them.

use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastbox::{ErrorKind, rpc};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Failure, Result, unless_timed_out};
use crate::message::Message;
use crate::options::{self, Identity, Trust, identity};
use crate::pickle::{self, Outbox, Outgoing, with_payload};
use crate::slot::{Slot, lock};
use crate::wait::{self, Deadline};

#[pyclass(frozen, module = "fastbox._native")]
pub struct Server {
    server: Slot<rpc::Server>,
    outbox: Arc<Outbox>,
    trust: Trust,
}

#[pymethods]
impl Server {
    #[staticmethod]
    fn bind(name: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(
            options,
            |config| rpc::Server::bind_with(name, config),
            |server, trust| {
                let outbox = Arc::new(Outbox::for_several_peers(trust));
                Self { server: Slot::new(server), outbox, trust }
            },
        )
    }

    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Request> {
        let request =
            self.server.block(py, Deadline::after(timeout)?, rpc::Server::recv_timeout)?;
        let (caller, deadline) = (request.credentials(), request.deadline());
        let (message, responder) = request.into_parts();
        let (message, responder) = (Mutex::new(Some(message)), Slot::new(responder));
        Ok(Request {
            message,
            responder,
            caller,
            deadline,
            outbox: self.outbox.clone(),
            trust: self.trust,
        })
    }

    fn arm(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.server.try_take()?, rpc::Server::arm)
    }

    fn close(&self, py: Python<'_>) {
        self.server.close(py);
        self.outbox.release_pool();
    }
}

#[pyclass(frozen, module = "fastbox._native")]
pub struct Request {
    message: Mutex<Option<fastbox::Message>>,
    responder: Slot<rpc::Responder>,
    caller: fastbox::Credentials,
    deadline: Option<Instant>,
    outbox: Arc<Outbox>,
    trust: Trust,
}

#[pymethods]
impl Request {
    fn take_payload(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.responder.check_process()?;
        let message = lock(&self.message).take();
        let message =
            message.ok_or_else(|| Failure::invalid("the payload could not be loaded before"))?;
        pickle::load_from_peer(py, message, self.trust, Some(self.caller.uid()))
    }

    fn prepare(&self, payload: &Bound<'_, PyAny>, tag: u8) -> Result<Outgoing> {
        self.outbox.encode(payload, tag, None)
    }

    fn reply(&self, payload: &Bound<'_, PyAny>, tag: u8) -> Result<()> {
        self.outbox.send(payload, tag, None, |outgoing| {
            let responder = self.responder.take(payload.py())?.into_inner();
            Ok(with_payload!(outgoing, |payload| responder.reply(payload))?)
        })
    }

    fn send_part(&self, payload: &Bound<'_, PyAny>, tag: u8, timeout: Option<f64>) -> Result<()> {
        let deadline = Deadline::after(timeout)?;
        self.outbox.send(payload, tag, None, |outgoing| {
            self.responder.block(payload.py(), deadline, |responder, slice| {
                with_payload!(outgoing, |payload| responder.send_part_timeout(payload, slice))
            })
        })
    }

    fn finish(&self, py: Python<'_>) -> Result<()> {
        Ok(self.responder.take(py)?.into_inner().finish()?)
    }

    fn is_cancelled(&self, py: Python<'_>) -> Result<bool> {
        Ok(self.responder.take(py)?.is_cancelled())
    }

    fn credentials(&self) -> Identity {
        identity(self.caller)
    }

    fn seconds_left(&self) -> Option<f64> {
        self.deadline.map(|end| end.saturating_duration_since(Instant::now()).as_secs_f64())
    }

    fn close(&self, py: Python<'_>) {
        self.responder.close(py);
    }
}

#[pyclass(frozen, weakref, module = "fastbox._native")]
pub struct Client {
    /// Calls clone it, so that any number can wait at once.
    client: Slot<rpc::Client>,
    outbox: Outbox,
    trust: Trust,
    /// A client connects again to whoever has the name, so a reply may be any admitted user's.
    writer: Option<u32>,
}

#[pymethods]
impl Client {
    #[staticmethod]
    fn connect(name: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        options::open(
            options,
            |config| rpc::Client::connect_with(name, config),
            |client, trust| {
                let outbox = Outbox::for_several_peers(trust);
                Self { client: Slot::new(client), outbox, trust, writer: trust.sole_user() }
            },
        )
    }

    fn prepare(this: &Bound<'_, Self>, payload: &Bound<'_, PyAny>, tag: u8) -> Result<Outgoing> {
        this.get().outbox.encode(payload, tag, Some(this))
    }

    /// With a timeout of zero it does not wait for room, and the call has no deadline.
    fn start(
        this: &Bound<'_, Self>,
        payload: &Bound<'_, PyAny>,
        tag: u8,
        timeout: Option<f64>,
    ) -> Result<Pending> {
        let (py, Self { client, outbox, trust, writer }) = (this.py(), this.get());
        let client = client.take(py)?.clone();
        outbox.send(payload, tag, Some(this), |outgoing| {
            let (deadline, timeout) = (Deadline::after(timeout)?, wait::duration(timeout)?);
            let start =
                |timeout| with_payload!(outgoing, |payload| client.start_timeout(payload, timeout));
            let started = match deadline {
                Deadline::Now => Some(start(Duration::ZERO)?),
                Deadline::At(_) => None,
                Deadline::Never => unless_timed_out(start(Duration::ZERO))?,
            };
            let pending = started.map_or_else(|| wait::interruptibly(py, || start(timeout)), Ok)?;
            let deadline = if deadline == Deadline::Now { Deadline::Never } else { deadline };
            Ok(Pending {
                call: Slot::new(Call { pending, early: None }),
                deadline,
                trust: *trust,
                writer: *writer,
            })
        })
    }

    fn arm(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.client.try_take()?, |client| client.arm())
    }

    fn credentials(&self, py: Python<'_>) -> Result<Identity> {
        Ok(identity(self.client.take(py)?.credentials()?))
    }

    fn _allocate(&self, len: usize) -> Result<Message> {
        self.outbox.allocate_draft(len)
    }

    fn close(&self, py: Python<'_>) {
        self.client.close(py);
        self.outbox.close();
    }
}

type Answer = fastbox::Result<Option<fastbox::Message>>;
type Receive = fn(&mut rpc::Pending, Duration) -> Answer;
const REPLY: Receive = |pending, timeout| pending.wait_timeout(timeout).map(Some);
const PART: Receive = rpc::Pending::next_part_timeout;

struct Call {
    pending: rpc::Pending,
    /// What asyncio has found on behalf of the task that waits.
    early: Option<Answer>,
}

#[pyclass(frozen, module = "fastbox._native")]
pub struct Pending {
    call: Slot<Call>,
    deadline: Deadline,
    trust: Trust,
    writer: Option<u32>,
}

impl Pending {
    fn receive(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
        receive: Receive,
    ) -> Result<Option<Py<PyAny>>> {
        let deadline = if self.deadline.has_passed() {
            self.deadline
        } else {
            self.deadline.min(Deadline::after(timeout)?)
        };
        let answer = self.call.block(py, deadline, |call, slice| {
            call.early.take().unwrap_or_else(|| receive(&mut call.pending, slice))
        });
        let load = |message| pickle::load_from_peer(py, message, self.trust, self.writer);
        answer.and_then(|it| it.map(load).transpose()).map_err(|it| it.after_sending(py))
    }

    fn has(&self, receive: Receive) -> bool {
        self.call.try_take().map_or(true, |mut call| {
            let answer =
                call.early.take().unwrap_or_else(|| receive(&mut call.pending, Duration::ZERO));
            let must_wait = answer.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            call.early = (!must_wait).then_some(answer);
            !must_wait
        })
    }
}

#[pymethods]
impl Pending {
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Option<Py<PyAny>>> {
        self.receive(py, timeout, REPLY)
    }

    /// The part in a tuple, or `None` after the last.
    fn next_part(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Option<(Py<PyAny>,)>> {
        Ok(self.receive(py, timeout, PART)?.map(|part| (part,)))
    }

    fn has_reply(&self) -> bool {
        self.has(REPLY)
    }

    fn has_part(&self) -> bool {
        self.has(PART)
    }

    fn close(&self, py: Python<'_>) {
        self.call.close(py);
    }
}
