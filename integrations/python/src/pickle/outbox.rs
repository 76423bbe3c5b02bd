//! Writes messages for one destination, in memory that its receivers can read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use fastbox::{BufMut, ErrorKind, Pool};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView};

use super::frame::{self, Frame};
use super::outgoing::{Body, Outgoing, Storage};
use super::{MAX_SHORT, plain};
use crate::error::{Failure, Result};
use crate::fork::Creator;
use crate::import::Import;
use crate::message::Message;
use crate::options::Trust;
use crate::slot::{closed, lock};
use crate::view::View;

/// A shorter copy takes less time than another thread may keep the GIL.
const MIN_DETACHED_COPY: usize = 1 << 20;
/// The least and the most room behind a draft's array. Pages that are not written cost nothing.
const SLACK: [usize; 2] = [64 << 10, 64 << 20];
/// A pool with this much more memory than it needs is trimmed, but only once in this time.
const TRIM: (usize, Duration) = (256 << 20, Duration::from_secs(1));

/// How a long message reaches its receivers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// In a cell of an mpmc channel.
    Channel,
    /// In a pool's buffer, which one peer gets to write.
    Handover,
    /// In a pool's buffer, which many peers read.
    Loan,
    /// By the library's own copy, for peers that must not see each other's messages in a pool.
    Copy,
}

/// The memory of an array from `fastbox.empty`, with room behind it for the rest of a frame.
struct Draft {
    len: usize,
    unsent: Mutex<Option<BufMut>>,
    sent: OnceLock<Arc<Body>>,
}

pub struct Outbox {
    route: Route,
    /// Only attached threads lock it, so no fork finds it taken.
    state: Mutex<State>,
    creator: Creator,
}

#[derive(Default)]
struct State {
    /// It is made at the first long message.
    pool: Option<Pool>,
    /// By the address of their arrays.
    drafts: HashMap<usize, Weak<Draft>>,
    last_trim: Option<Instant>,
    is_closed: bool,
}

pub enum Pickled<'py> {
    Plain(Vec<u8>),
    /// The pieces of the pickle, and the objects that it has left out of band.
    Parts(Vec<Bound<'py, PyAny>>, Vec<Bound<'py, PyAny>>),
}

impl<'py> Pickled<'py> {
    /// `destination` becomes the default of `fastbox.empty`, if the object has an array.
    #[inline]
    pub fn new(
        object: &Bound<'py, PyAny>,
        destination: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        static DUMPS: Import = Import::new("fastbox._pickling", "dumps");
        if let Some(pickle) = plain::dump(object) {
            return Ok(Self::Plain(pickle));
        }
        let (pieces, buffers) = DUMPS.call(object.py(), (object, destination), None)?.extract()?;
        Ok(Self::Parts(pieces, buffers))
    }
}

impl Outbox {
    pub fn new(route: Route) -> Self {
        Self { route, state: Mutex::default(), creator: Creator::current() }
    }

    /// For messages that go to several peers in turn. Whoever gets one buffer of a pool can read all the
    /// others, so peers that may be different users get copies.
    pub fn for_several_peers(trust: Trust) -> Self {
        Self::new(if trust.admits_other_users { Route::Copy } else { Route::Handover })
    }

    pub fn of_channel(pool: Pool) -> Self {
        let state = Mutex::new(State { pool: Some(pool), ..State::default() });
        Self { state, ..Self::new(Route::Channel) }
    }

    /// Lets the pool's memory go with its last buffer. A later message makes a new pool.
    pub fn release_pool(&self) {
        lock(&self.state).pool = None;
    }

    pub fn close(&self) {
        *lock(&self.state) = State { is_closed: true, ..State::default() };
    }

    /// For a peer that may not be Python: bytes stay as they are, and all else is pickled.
    pub fn encode(
        &self,
        payload: &Bound<'_, PyAny>,
        tag: u8,
        destination: Option<&Bound<'_, PyAny>>,
    ) -> Result<Outgoing> {
        if payload.is_instance_of::<PyBytes>()
            || payload.is_instance_of::<PyByteArray>()
            || payload.is_instance_of::<PyMemoryView>()
            || payload.is_instance_of::<Message>()
        {
            self.encode_bytes(payload, tag)
        } else if tag == 0 {
            self.encode_pickled(payload.py(), Pickled::new(payload, destination)?)
        } else {
            Err(Failure::invalid("only bytes can have a tag; send the tag as part of the object"))
        }
    }

    /// Calls `send` with a payload, or with what [`encode`](Self::encode) has made of one before.
    #[inline]
    pub fn send<T>(
        &self,
        payload: &Bound<'_, PyAny>,
        tag: u8,
        destination: Option<&Bound<'_, PyAny>>,
        send: impl FnOnce(&Outgoing) -> Result<T>,
    ) -> Result<T> {
        let send = |outgoing: &Outgoing| {
            let sent = send(outgoing)?;
            outgoing.note_sent(payload.py())?;
            Ok(sent)
        };
        match payload.cast_exact::<Outgoing>() {
            Ok(outgoing) => send(outgoing.get()),
            Err(_) => send(&self.encode(payload, tag, destination)?),
        }
    }

    pub fn encode_bytes(&self, bytes: &Bound<'_, PyAny>, tag: u8) -> Result<Outgoing> {
        let view = View::of(bytes)?;
        let (len, source) = (view.len(), view.source());
        let body = self.write(bytes.py(), len, |target| source.copy_to(target))?;
        Ok(Outgoing { tag, len, storage: Storage::Own(body) })
    }

    #[inline]
    pub fn encode_pickled(&self, py: Python<'_>, pickled: Pickled<'_>) -> Result<Outgoing> {
        match pickled {
            Pickled::Plain(mut bytes) => {
                Frame { buffers: Vec::new(), pickle: 0..bytes.len() }.describe(&mut bytes);
                Ok(Outgoing {
                    tag: frame::TAG,
                    len: bytes.len(),
                    storage: Storage::Own(Body::Bytes(bytes)),
                })
            }
            Pickled::Parts(pieces, buffers) => self.encode_parts(py, &pieces, &buffers),
        }
    }

    fn encode_parts(
        &self,
        py: Python<'_>,
        pieces: &[Bound<'_, PyAny>],
        objects: &[Bound<'_, PyAny>],
    ) -> Result<Outgoing> {
        let pieces = pieces.iter().map(View::of).collect::<PyResult<Vec<_>>>()?;
        let buffers = objects.iter().map(View::of).collect::<PyResult<Vec<_>>>()?;
        let lengths: Vec<_> = buffers.iter().map(View::len).collect();
        let plan = |first| Frame::plan(&lengths, first, pieces.iter().map(View::len).sum());

        let host =
            self.take_draft(&buffers, |index| plan(Some(index)).map_or(usize::MAX, |it| it.len()));
        let first = host.as_ref().map(|(index, ..)| *index);
        let frame = plan(first)?;
        let (len, mut description, mut copies) = (frame.len(), Vec::new(), Vec::new());
        frame.describe(&mut description);
        for (index, view) in buffers.iter().enumerate().filter(|(index, _)| first != Some(*index)) {
            copies.push((frame.buffers[index].start, view.source()));
        }
        pieces.iter().fold(frame.pickle.start, |offset, view| {
            copies.push((offset, view.source()));
            offset + view.len()
        });
        // `target` is the frame from the offset `start` on.
        let fill = |target: &mut [u8], start: usize| {
            copies
                .iter()
                .for_each(|(offset, source)| source.copy_to(&mut target[offset - start..]));
            target[frame.pickle.end - start..len - start].copy_from_slice(&description);
        };

        let Some((index, draft, mut buffer)) = host else {
            return Ok(Outgoing {
                tag: frame::TAG,
                len,
                storage: Storage::Own(self.write(py, len, |target| fill(target, 0))?),
            });
        };
        // Another buffer may be a view of the draft, so no reference covers that while it is read.
        let rest = &mut buffer[draft.len..];
        detach_if_long(py, len - draft.len, || fill(rest, draft.len));
        let shortened = buffer.resize(len);
        // A handover would free a channel's cell for other messages while the array still points at it.
        let body = match self.route {
            Route::Channel => Body::Lent(buffer.freeze()),
            _ => Body::Handover(buffer.into_handover()),
        };
        let body = draft.sent.get_or_init(|| Arc::new(body)).clone();
        shortened?;
        let array = objects[index].clone().unbind();
        Ok(Outgoing { tag: frame::TAG, len, storage: Storage::Around { body, array } })
    }

    /// Takes the memory of the longest buffer that is a whole draft, and has room for its frame.
    fn take_draft(
        &self,
        buffers: &[View<'_>],
        frame_len: impl Fn(usize) -> usize,
    ) -> Option<(usize, Arc<Draft>, BufMut)> {
        let mut long =
            buffers.iter().enumerate().filter(|(_, view)| view.len() > MAX_SHORT).peekable();
        long.peek().filter(|_| !self.creator.is_forked() && self.route != Route::Copy)?;
        let drafts = &mut lock(&self.state).drafts;
        let candidates = long.filter_map(|(index, view)| {
            let draft = drafts.get(&view.address())?.upgrade()?;
            (draft.len == view.len() && view.is_contiguous()).then_some((index, draft))
        });
        let (index, draft) = candidates.max_by_key(|(_, draft)| draft.len)?;
        let buffer = lock(&draft.unsent).take_if(|buffer| frame_len(index) <= buffer.len())?;
        drafts.remove(&buffers[index].address());
        Some((index, draft, buffer))
    }

    /// The memory for an array that will be sent here without a copy.
    pub fn allocate_draft(&self, len: usize) -> Result<Message> {
        let capacity = len.checked_add(SLACK[0]).and_then(usize::checked_next_power_of_two);
        let capacity = capacity.ok_or(ErrorKind::TooLarge)?.min(len.saturating_add(SLACK[1]));
        let mut buffer = self.allocate(capacity)?;
        let address = buffer.as_mut_ptr().expose_provenance();
        if self.route != Route::Channel {
            keep_across_forks(&mut buffer[..len])?;
        }
        let draft =
            Arc::new(Draft { len, unsent: Mutex::new(Some(buffer)), sent: OnceLock::new() });
        let drafts = &mut lock(&self.state).drafts;
        if drafts.len() == drafts.capacity() {
            drafts.retain(|_, draft| draft.strong_count() > 0);
        }
        drafts.insert(address, Arc::downgrade(&draft));
        // SAFETY: the draft keeps its buffer, sent or not, and making that shorter does not move it.
        Ok(unsafe { Message::writable(draft, address, len) })
    }

    fn write(
        &self,
        py: Python<'_>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) + Send,
    ) -> Result<Body> {
        if len <= MAX_SHORT || self.route == Route::Copy {
            let mut bytes = Vec::new();
            let no_memory =
                |_| Failure::new(ErrorKind::LimitReached, "there is no memory for the message");
            bytes.try_reserve_exact(len).map_err(no_memory)?;
            detach_if_long(py, len, || {
                bytes.resize(len, 0);
                fill(&mut bytes);
            });
            return Ok(Body::Bytes(bytes));
        }
        let mut buffer = self.allocate(len)?;
        detach_if_long(py, len, || fill(&mut buffer));
        Ok(match self.route {
            Route::Loan => Body::Lent(buffer.freeze()),
            _ => Body::Handover(buffer.into_handover()),
        })
    }

    fn allocate(&self, len: usize) -> Result<BufMut> {
        if self.creator.is_forked() {
            return Err(ErrorKind::Forked.into());
        }
        let state = &mut *lock(&self.state);
        let pool = match &mut state.pool {
            Some(pool) => pool,
            None if state.is_closed => return Err(closed()),
            pool => pool.insert(Pool::new()?),
        };
        let buffer = pool.alloc(len)?;
        if self.route != Route::Channel
            && let stats = pool.stats()
            && stats.capacity() > 4 * stats.in_use() + TRIM.0
            && state.last_trim.is_none_or(|time| time.elapsed() > TRIM.1)
        {
            state.last_trim = Some(Instant::now());
            pool.trim();
        }
        Ok(buffer)
    }
}

fn detach_if_long(py: Python<'_>, len: usize, copy: impl FnOnce() + Send) {
    if len < MIN_DETACHED_COPY { copy() } else { py.detach(copy) }
}

/// A forked child has no mapping of a plain pool, so its first look at the array would kill it.
fn keep_across_forks(bytes: &mut [u8]) -> Result<()> {
    // SAFETY: the pages are mapped, and the advice changes nothing in this process.
    let advised = unsafe {
        let gap = bytes.as_ptr().addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(
            bytes.as_mut_ptr().wrapping_sub(gap).cast(),
            gap + bytes.len(),
            libc::MADV_DOFORK,
        )
    };
    Ok(nix::Error::result(advised).map(drop)?)
}
