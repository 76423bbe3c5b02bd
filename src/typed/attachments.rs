//! Fields that travel beside the bytes of a value, as the attachments of a parcel.
//!
//! Serde gives a field no way to reach the call that encodes its value. So that call leaves a scope
//! in a thread-local. A field adds itself to the scope's list, and encodes only its place there. In
//! decoding it takes itself out of the list that came with the message.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{self, Serialize, Serializer};

use crate::channel::Message;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buf, PrivateCopy};
use crate::sys::Poller;
use crate::wire::alignment::Alignment;

/// A field passes as a newtype whose name begins with this. The rest stands for it in a shape.
pub(super) const PREFIX: &str = "$fastbox::";

/// What this thread is doing to a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Nothing that this library knows of.
    Outside,
    /// Encoding or decoding it for a channel that carries parcels.
    Carrying,
    /// The same for one that does not.
    Refusing,
    Tracing,
}

/// The attachments of one value. Decoding leaves a gap for each that it takes.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) bufs: Vec<Option<Buf>>,
    pub(super) fds: Vec<Option<OwnedFd>>,
    /// Why a field has failed. Postcard drops the text of such an error.
    pub(super) failure: Option<Error>,
}

impl Attachments {
    pub(super) fn take_from(message: &mut Message) -> Option<Box<Self>> {
        let bufs: Vec<_> = message.take_bufs().into_iter().map(Some).collect();
        let fds: Vec<_> = message.take_fds().into_iter().map(Some).collect();
        (bufs.len() + fds.len() > 0).then(|| Box::new(Self { bufs, fds, failure: None }))
    }
}

/// The list is made by the first field that needs it, so most values take no allocation.
type Scope = (Mode, Option<Box<Attachments>>);

thread_local! {
    /// It has no destructor, so a value can be sent from that of another thread-local.
    static SCOPE: Cell<ManuallyDrop<Scope>> =
        const { Cell::new(ManuallyDrop::new((Mode::Outside, None))) };
}

#[inline]
fn replace_scope(scope: Scope) -> Scope {
    ManuallyDrop::into_inner(SCOPE.replace(ManuallyDrop::new(scope)))
}

/// Runs `work` with these attachments, and returns what it has made of them.
#[inline]
pub(super) fn in_scope<R>(
    mode: Mode,
    attachments: Option<Box<Attachments>>,
    work: impl FnOnce() -> R,
) -> (R, Option<Box<Attachments>>) {
    /// Puts the outer scope back if `work` panics.
    struct Outer(Option<Scope>);
    impl Drop for Outer {
        #[inline]
        fn drop(&mut self) {
            self.0.take().map(replace_scope);
        }
    }
    let mut outer = Outer(Some(replace_scope((mode, attachments))));
    (work(), outer.0.take().and_then(|outer| replace_scope(outer).1))
}

fn mode() -> Mode {
    let (mode, attachments) = replace_scope((Mode::Outside, None));
    replace_scope((mode, attachments));
    mode
}

/// Lets the field `name` use the list of the present scope.
fn with_attachments<T>(name: &str, work: impl FnOnce(&mut Attachments) -> Result<T>) -> Result<T> {
    let (mode, attachments) = replace_scope((Mode::Outside, None));
    let refusal = || {
        Error::invalid(format_args!(
            "a field of type {} travels beside the bytes of a message, so only fastbox's typed links \
             and calls can carry it; elsewhere, use plain data in its place, or #[serde(skip)]",
            name.trim_start_matches(PREFIX)
        ))
    };
    if mode == Mode::Outside {
        return Err(refusal());
    }
    let mut attachments = attachments.unwrap_or_default();
    let outcome = if mode == Mode::Carrying { work(&mut attachments) } else { Err(refusal()) };
    attachments.failure = outcome.as_ref().err().cloned();
    replace_scope((mode, Some(attachments)));
    outcome
}

/// Where a field lies in its list: the first index, and how many it takes.
type Indices = (u32, u32);

fn add<T>(list: &mut Vec<Option<T>>, items: impl IntoIterator<Item = T>) -> Indices {
    let first = list.len();
    list.extend(items.into_iter().map(Some));
    (first as u32, (list.len() - first) as u32)
}

fn take<T, const N: usize>(list: &mut [Option<T>], (first, count): Indices) -> Result<[T; N]> {
    let slots = list.iter_mut().skip(first as usize).take(count as usize);
    let items: Vec<T> = slots.filter_map(Option::take).collect();
    items.try_into().ok().filter(|_| count as usize == N).ok_or_else(|| {
        Error::new(ErrorKind::Corrupt, "a field lacks the buffer or descriptor that it stands for")
    })
}

fn serialize_field<S: Serializer>(
    name: &'static str,
    serializer: S,
    attach: impl FnOnce(&mut Attachments) -> Result<Indices>,
) -> Result<S::Ok, S::Error> {
    let indices = with_attachments(name, attach).map_err(ser::Error::custom)?;
    serializer.serialize_newtype_struct(name, &indices)
}

/// `make_up` gives a value for tracing, so that the fields behind this one are reached.
fn deserialize_field<'de, D: Deserializer<'de>, T>(
    name: &'static str,
    deserializer: D,
    detach: impl FnOnce(&mut Attachments, Indices) -> Result<T>,
    make_up: impl FnOnce() -> Option<T>,
) -> Result<T, D::Error> {
    if mode() == Mode::Tracing {
        deserializer.deserialize_newtype_struct(name, IndicesVisitor)?;
        return make_up().ok_or_else(|| de::Error::custom("no value can be made up"));
    }
    // The refusal comes first, since it says more than another format's complaint would.
    with_attachments(name, |_| Ok(())).map_err(de::Error::custom)?;
    let indices = deserializer.deserialize_newtype_struct(name, IndicesVisitor)?;
    with_attachments(name, |attachments| detach(attachments, indices)).map_err(de::Error::custom)
}

struct IndicesVisitor;

impl<'de> Visitor<'de> for IndicesVisitor {
    type Value = Indices;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the place of an attachment")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Indices, D::Error> {
        Indices::deserialize(inner)
    }
}

/// The `Serialize` of a type that travels as descriptors. `name` is [`PREFIX`] and the type's name.
pub(crate) fn serialize_fds<S: Serializer, const N: usize>(
    name: &'static str,
    serializer: S,
    duplicate: impl FnOnce() -> Result<[OwnedFd; N]>,
) -> Result<S::Ok, S::Error> {
    serialize_field(name, serializer, |attachments| Ok(add(&mut attachments.fds, duplicate()?)))
}

/// The `Deserialize` of such a type. In tracing, `build` is given descriptors of no use.
pub(crate) fn deserialize_fds<'de, D: Deserializer<'de>, T, const N: usize>(
    name: &'static str,
    deserializer: D,
    build: impl Fn([OwnedFd; N]) -> Result<T>,
) -> Result<T, D::Error> {
    let any_fd = |_| Poller::new().ok()?.descriptor().as_fd().try_clone_to_owned().ok();
    let make_up = || build((0..N).map(any_fd).collect::<Option<Vec<_>>>()?.try_into().ok()?).ok();
    deserialize_field(
        name,
        deserializer,
        |all, indices| build(take(&mut all.fds, indices)?),
        make_up,
    )
}

const BUF: &str = "$fastbox::Buf";

/// As a field of a [typed](crate::typed#buffers-and-descriptors-as-fields) value, the buffer is lent.
/// Any other serializer fails.
impl Serialize for Buf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_field(BUF, serializer, |attachments| {
            Ok(add(&mut attachments.bufs, [self.clone()]))
        })
    }
}

impl<'de> Deserialize<'de> for Buf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let detach = |all: &mut Attachments, indices| take(&mut all.bufs, indices).map(|[buf]| buf);
        let make_up = || PrivateCopy::of(&[], &[], Alignment::WORD).map(Buf::private).ok();
        deserialize_field(BUF, deserializer, detach, make_up)
    }
}
