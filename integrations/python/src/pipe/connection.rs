//! One end of a pipe.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastbox::{Config, ErrorKind, mpmc};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pyo3::exceptions::{PyEOFError, PyException, PyOSError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::doorbell;
use super::halves::{Reader, Writer};
use super::ledger::Ledger;
use crate::error::{Failure, Result, unless_timed_out};
use crate::import::Import;
use crate::message::Message;
use crate::pickle::{self, Frame, Outgoing, Pickled};
use crate::shared_file::{copy_fd, copy_raw_fd};
use crate::slot::lock;
use crate::wait::{self, Deadline};

static EMPTY: Import = Import::new("queue", "Empty");
static FULL: Import = Import::new("queue", "Full");

/// A call keeps only the part that it waits on, so that `close` ends the others at once.
struct Parts {
    reader: Option<Arc<Reader>>,
    writer: Option<Arc<Writer>>,
    ledger_file: File,
    /// It is closed last, so that whoever sees it hang up also finds the channel's end.
    socket: Arc<OwnedFd>,
}

/// It is locked only for a moment, and only by attached threads. So no fork finds it taken.
#[pyclass(frozen, subclass, weakref, module = "fastbox._native")]
pub struct Connection(Mutex<Option<Parts>>);

fn os_error(text: &'static str) -> Failure {
    PyOSError::new_err(text).into()
}

impl Connection {
    #[inline]
    fn with_parts<T>(&self, use_them: impl FnOnce(&mut Parts) -> Result<T>) -> Result<T> {
        lock(&self.0).as_mut().map_or_else(|| Err(os_error("handle is closed")), use_them)
    }

    #[inline]
    fn reader(&self) -> Result<Arc<Reader>> {
        self.with_parts(|parts| {
            let reader =
                parts.reader.as_mut().ok_or_else(|| os_error("connection is write-only"))?;
            if reader.creator.is_forked() {
                *reader = Arc::new(Reader::new(reader.receiver.reopen()?, reader.ledger.reopen()));
            }
            Ok(reader.clone())
        })
    }

    #[inline]
    fn writer(&self) -> Result<Arc<Writer>> {
        self.with_parts(|parts| {
            let writer =
                parts.writer.as_mut().ok_or_else(|| os_error("connection is read-only"))?;
            if writer.creator.is_forked() {
                *writer = Arc::new(Writer::new(writer.sender.reopen()?, writer.ledger.reopen()));
            }
            Ok(writer.clone())
        })
    }

    fn socket(&self) -> Result<Arc<OwnedFd>> {
        self.with_parts(|parts| Ok(parts.socket.clone()))
    }

    /// Repeats `attempt`, which may time out early. `reader` makes the audits, if the pipe has a limit.
    fn wait_to_send(
        &self,
        py: Python<'_>,
        deadline: Deadline,
        reader: Option<&Self>,
        attempt: impl Fn(Duration) -> Result<()> + Sync,
    ) -> Result<()> {
        let audit = || reader.iter().flat_map(|it| it.reader()).for_each(|reader| reader.audit());
        loop {
            match wait::one_slice(py, deadline, &attempt) {
                Ok(Some(())) => return Ok(()),
                // Another thread may have closed this end meanwhile.
                Ok(None) => self.writer().map(|_| audit())?,
                Err(failure) if failure.is_timeout() => {
                    audit();
                    return attempt(Duration::ZERO);
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    #[inline]
    fn transmit(
        &self,
        py: Python<'_>,
        writer: &Writer,
        outgoing: &Outgoing,
        deadline: Deadline,
        reader: Option<&Self>,
    ) -> Result<()> {
        let send = |slice| writer.send_timeout(outgoing, slice);
        if unless_timed_out(send(Duration::ZERO))?.is_none() {
            self.wait_to_send(py, deadline, reader, send)?;
        }
        let doorbell = writer.ledger.doorbell();
        if doorbell.is_watched()
            && let Ok(socket) = self.socket()
        {
            doorbell.ring(&writer.ledger, &socket);
        }
        Ok(outgoing.note_sent(py)?)
    }

    #[inline]
    fn receive(&self, py: Python<'_>, deadline: Deadline) -> Result<fastbox::Message> {
        let reader = self.reader()?;
        loop {
            match reader.try_recv() {
                Ok(Some(message)) => {
                    let doorbell = reader.ledger.doorbell();
                    if doorbell.is_watched()
                        && let Ok(socket) = self.socket()
                    {
                        doorbell.clear_if_empty(&reader.ledger, &socket);
                    }
                    return Ok(message);
                }
                Ok(None) => {
                    if wait::one_slice(py, deadline, |slice| reader.wait(slice))?.is_none() {
                        reader.audit();
                    }
                }
                Err(failure) if failure.kind() == Some(ErrorKind::Closed) => {
                    return Err(PyEOFError::new_err(()).into());
                }
                Err(failure) => return Err(failure),
            }
        }
    }
}

#[inline]
fn unpickle(py: Python<'_>, message: fastbox::Message) -> Result<Py<PyAny>> {
    // What `send_bytes` has sent is taken for a pickle, as on a standard pipe.
    let whole = || Frame { buffers: Vec::new(), pickle: 0..message.len() };
    let frame = Frame::parse(&message)?.unwrap_or_else(whole);
    pickle::load(py, message, frame, Message::from_channel)
}

#[pymethods]
impl Connection {
    /// It is closed until `_pair` or `_adopt` opens it.
    #[new]
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Lets `other` send to this end. The limits are on the bytes and on the messages in a direction.
    fn _pair(
        &self,
        other: &Self,
        duplex: bool,
        capacity: Option<usize>,
        limit: Option<u64>,
    ) -> Result<()> {
        let config = Config::new().ordered_channel(true).max_message(isize::MAX as usize);
        let config = capacity.into_iter().fold(config, Config::channel_capacity);
        let file = Ledger::create_file(limit.unwrap_or(u64::MAX))?;
        let mapping = Ledger::map(&file)?;
        let direction = |index| -> Result<_> {
            let (sender, receiver) = mpmc::channel_with(&config)?;
            let ledger = || Ledger::new(&mapping, index);
            Ok((Arc::new(Reader::new(receiver, ledger())), Arc::new(Writer::new(sender, ledger()))))
        };
        let (inward, outward) = (direction(0)?, duplex.then(|| direction(1)).transpose()?.unzip());
        let [own_socket, socket] = doorbell::sockets()?.map(Arc::new);
        let ledger_file = copy_fd(&file)?.into();
        *lock(&other.0) =
            Some(Parts { reader: outward.0, writer: Some(inward.1), ledger_file, socket });
        let (reader, writer) = (Some(inward.0), outward.1);
        *lock(&self.0) = Some(Parts { reader, writer, ledger_file: file, socket: own_socket });
        Ok(())
    }

    /// The descriptors, which stay this end's, and the directions that it reads and writes.
    fn _export(&self) -> Result<(Vec<RawFd>, Option<usize>, Option<usize>)> {
        self.with_parts(|Parts { reader, writer, ledger_file, socket }| {
            let reading = reader.iter().flat_map(|it| it.receiver.as_fds());
            let writing = writer.iter().flat_map(|it| it.sender.as_fds());
            let fds =
                [ledger_file.as_fd(), socket.as_fd()].into_iter().chain(reading).chain(writing);
            let (reads, writes) = (reader.as_ref(), writer.as_ref());
            let fds = fds.map(|fd| fd.as_raw_fd()).collect();
            Ok((fds, reads.map(|it| it.ledger.direction), writes.map(|it| it.ledger.direction)))
        })
    }

    /// Opens it with copies of what `_export` has given.
    fn _adopt(&self, fds: Vec<RawFd>, reads: Option<usize>, writes: Option<usize>) -> Result<()> {
        let mut fds = fds.into_iter();
        let mut next = || copy_raw_fd(fds.next().unwrap_or(-1));
        let (ledger_file, socket) = (File::from(next()?), Arc::new(next()?));
        let mapping = Ledger::map(&ledger_file)?;
        let mut parts = Parts { reader: None, writer: None, ledger_file, socket };
        if let Some(direction) = reads {
            let receiver = mpmc::Receiver::from_fds([next()?, next()?, next()?])?;
            parts.reader = Some(Arc::new(Reader::new(receiver, Ledger::new(&mapping, direction))));
        }
        if let Some(direction) = writes {
            let sender = mpmc::Sender::from_fds([next()?, next()?, next()?])?;
            parts.writer = Some(Arc::new(Writer::new(sender, Ledger::new(&mapping, direction))));
        }
        *lock(&self.0) = Some(parts);
        Ok(())
    }

    /// Sends an object.
    fn send(this: &Bound<'_, Self>, obj: &Bound<'_, PyAny>) -> Result<()> {
        Self::_send_counted(this, obj).map(drop)
    }

    /// The same, and returns the bytes of the message.
    fn _send_counted(this: &Bound<'_, Self>, obj: &Bound<'_, PyAny>) -> Result<usize> {
        let (py, writer) = (this.py(), this.get().writer()?);
        let outgoing = writer.outbox.encode_pickled(py, Pickled::new(obj, Some(this))?)?;
        this.get().transmit(py, &writer, &outgoing, Deadline::Never, None).map(|()| outgoing.len)
    }

    fn _send_bytes(&self, bytes: &Bound<'_, PyAny>) -> Result<()> {
        let writer = self.writer()?;
        self.transmit(
            bytes.py(),
            &writer,
            &writer.outbox.encode_bytes(bytes, 0)?,
            Deadline::Never,
            None,
        )
    }

    /// `Queue.put`, but it returns the exception if the object cannot be pickled.
    fn _put(
        this: &Bound<'_, Self>,
        obj: &Bound<'_, PyAny>,
        timeout: Option<f64>,
        reader: &Self,
    ) -> Result<Option<Py<PyAny>>> {
        let (py, writer, deadline) = (this.py(), this.get().writer()?, Deadline::after(timeout)?);
        let full =
            |failure: Failure| if failure.is_timeout() { FULL.error(py).into() } else { failure };
        // Room comes first, so that a producer that waits holds no copy.
        if !writer.ledger.has_room() {
            let wait = |slice| writer.wait_for_room(slice);
            this.get().wait_to_send(py, deadline, Some(reader), wait).map_err(full)?;
        }
        let outgoing = match Pickled::new(obj, Some(this)) {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                return Ok(Some(error.into_value(py).into_any()));
            }
            pickled => writer.outbox.encode_pickled(py, pickled?)?,
        };
        this.get().transmit(py, &writer, &outgoing, deadline, Some(reader)).map_err(full)?;
        Ok(None)
    }

    /// Waits for an object. Raises `EOFError` once there is none and every sender has gone.
    fn recv(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        unpickle(py, self.receive(py, Deadline::Never)?)
    }

    /// `Queue.get`.
    fn _get(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Py<PyAny>> {
        let message = unless_timed_out(self.receive(py, Deadline::after(timeout)?))?;
        unpickle(py, message.ok_or_else(|| EMPTY.error(py))?)
    }

    /// The next message as bytes. An object comes as an ordinary pickle.
    fn _next_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        static IN_BAND: Import = Import::new("fastbox._pickling", "dumps_in_band");
        let message = self.receive(py, Deadline::Never)?;
        let range = match Frame::parse(&message)? {
            None => 0..message.len(),
            Some(frame) if frame.buffers.is_empty() => frame.pickle,
            Some(_) => {
                return Ok(IN_BAND.call(py, (unpickle(py, message)?,), None)?);
            }
        };
        let copy = |mut target: &mut [u8]| Ok(target.write_all(&message[range.clone()])?);
        Ok(PyBytes::new_with(py, range.len(), copy)?.into_any())
    }

    /// Whether `recv` would return at once. This waits up to `timeout` seconds for that.
    #[pyo3(signature = (timeout = Some(0.0)))]
    fn poll(&self, py: Python<'_>, timeout: Option<f64>) -> Result<bool> {
        let reader = self.reader()?;
        let waited = wait::block(py, Deadline::after(timeout)?, |slice| reader.wait(slice));
        Ok(unless_timed_out(waited)?.is_some() || {
            // The channel takes a few milliseconds to notice a death.
            let socket = self.socket()?;
            poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
        })
    }

    /// A descriptor that is readable whenever `recv` would return at once. Only wait on it.
    fn fileno(&self) -> Result<RawFd> {
        let socket = self.socket()?;
        if self.with_parts(|parts| Ok(parts.reader.is_some()))? {
            let reader = self.reader()?;
            reader.ledger.doorbell().watch();
            reader.audit();
            reader.ledger.doorbell().clear_if_empty(&reader.ledger, &socket);
        }
        Ok(socket.as_raw_fd())
    }

    /// Closes this end, in this process.
    fn close(&self) {
        let parts = lock(&self.0).take();
        drop(parts);
    }

    /// Whether this end has been closed.
    #[getter]
    fn closed(&self) -> bool {
        lock(&self.0).is_none()
    }

    fn _allocate(&self, len: usize) -> Result<Message> {
        self.writer()?.outbox.allocate_draft(len)
    }

    fn _count(&self) -> Result<u64> {
        let reader = self.reader()?;
        reader.audit();
        Ok(reader.ledger.len())
    }

    fn _finish_task(&self) -> Result<bool> {
        Ok(self.reader()?.ledger.finish_task())
    }

    fn _join(&self, py: Python<'_>) -> Result<()> {
        let reader = self.reader()?;
        wait::block(py, Deadline::Never, |slice| {
            reader.audit();
            let is_finished = reader.ledger.wait_until_finished(slice);
            if is_finished { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
        })
    }
}
