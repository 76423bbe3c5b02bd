//! A payload with buffers and descriptors attached.

use std::fmt;
use std::os::fd::BorrowedFd;

use super::payload::sealed::{Sealed, Untagged};
use super::{Body, Parts, Payload};
use crate::error::{Error, Result};
use crate::memory::{Buf, Handover, HandoverClaim};

/// A payload that travels with buffers and descriptors, as one message. Send it by value.
///
/// The receiver gets the payload as an ordinary [`Message`](crate::Message), and the rest from its
/// [`take_bufs`](crate::Message::take_bufs) and [`take_fds`](crate::Message::take_fds). What it does
/// not take is dropped with the message, and at once by the calls that give no `Message`, such as
/// `recv_into`, `recv_with` and `progress`. All of a parcel arrives, or none of it.
///
/// It can have any number of buffers, and up to 128 descriptors. The first 31 buffers are lent or
/// handed over as they would be alone, and the others are copied. Each must be within the receiver's
/// [`max_message`](crate::Config::max_message). All together, with the payload and some padding for
/// each, may exceed that by at most 4 MiB, or the send fails with `TooLarge`.
///
/// A peer of release 0.1 cannot receive attachments, so a send to one fails with
/// [`Unavailable`](crate::ErrorKind::Unavailable).
///
/// ```
/// use fastbox::{Link, Parcel, Pool};
/// use std::{fs::File, os::fd::AsFd};
///
/// let (mut sender, mut receiver) = Link::pair()?;
/// let pool = Pool::new()?;
/// let (luma, chroma) = (pool.alloc(4096)?.freeze(), pool.alloc(2048)?.freeze());
/// let log = File::open("/dev/null")?;
/// let attachments = [(&luma).into(), (&chroma).into(), log.as_fd().into()];
/// sender.send(Parcel::new("frame 1", &attachments))?;
///
/// let mut message = receiver.recv()?;
/// assert_eq!(message, "frame 1");
/// assert_eq!((message.take_bufs().len(), message.take_fds().len()), (2, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Parcel<'a, P> {
    payload: P,
    attachments: &'a [Attachment<'a>],
}

impl<'a, P: Payload> Parcel<'a, P> {
    /// The payload keeps its tag and its header.
    pub fn new(payload: P, attachments: &'a [Attachment<'a>]) -> Self {
        Self { payload, attachments }
    }
}

impl<P> fmt::Debug for Parcel<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").field("attachments", &self.attachments).finish_non_exhaustive()
    }
}

/// What a [`Parcel`] carries besides its payload. It is made with `into()` from a `&Buf`, a
/// `&Handover` or a `BorrowedFd`. The receiver gets a duplicate of a descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Attachment<'a>(pub(super) Attached<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Attached<'a> {
    Buf(&'a Buf),
    Handover(&'a Handover),
    Fd(BorrowedFd<'a>),
}

impl<'a> From<&'a Buf> for Attachment<'a> {
    fn from(buffer: &'a Buf) -> Self {
        Self(Attached::Buf(buffer))
    }
}

impl<'a> From<&'a Handover> for Attachment<'a> {
    fn from(handover: &'a Handover) -> Self {
        Self(Attached::Handover(handover))
    }
}

impl<'a> From<BorrowedFd<'a>> for Attachment<'a> {
    fn from(fd: BorrowedFd<'a>) -> Self {
        Self(Attached::Fd(fd))
    }
}

/// A parcel, whatever the type of its payload and whoever owns its attachments.
pub trait AnyParcel: Sync {
    fn payload(&self) -> Parts<'_>;

    /// Appends its attachments to `all`.
    fn attach<'a>(&'a self, all: &mut Vec<Attachment<'a>>);
}

impl<P: Payload> AnyParcel for Parcel<'_, P> {
    fn payload(&self) -> Parts<'_> {
        self.payload.parts()
    }

    fn attach<'a>(&'a self, all: &mut Vec<Attachment<'a>>) {
        all.extend(self.attachments);
    }
}

impl<P: Payload + Untagged> Untagged for Parcel<'_, P> {}

impl<P: Payload> Sealed for Parcel<'_, P> {
    #[inline(always)]
    fn parts(&self) -> Parts<'_> {
        Parts::parcel(self)
    }
}

/// A payload that has been taken apart.
pub(crate) struct Contents<'a> {
    /// Its body is no parcel.
    pub(crate) parts: Parts<'a>,
    pub(crate) attachments: Vec<Attachment<'a>>,
}

impl<'a> Parts<'a> {
    pub(crate) fn parcel(parcel: &'a dyn AnyParcel) -> Self {
        Self { tag: parcel.payload().tag, ..Self::plain(Body::Parcel(parcel)) }
    }

    #[inline]
    pub(crate) fn has_attachments(&self) -> bool {
        matches!(self.body, Body::Parcel(_)) && !self.contents().attachments.is_empty()
    }

    /// Whether it can be sent again after a send that has succeeded. A handover cannot.
    pub(crate) fn is_reusable(&self) -> bool {
        self.contents().claim_handovers().is_ok()
    }

    /// Lets `copy` send a payload that is no parcel and no handover, where neither can travel. A
    /// handover counts as sent if `copy` succeeds.
    pub(crate) fn send_copy<T>(self, copy: impl FnOnce(&Parts<'_>) -> Result<T>) -> Result<T> {
        let contents = self.contents();
        if !contents.attachments.is_empty() {
            return Err(Error::invalid(
                "attachments travel only on links, endpoints and calls; send each buffer as a \
                 message of its own",
            ));
        }
        let claims = contents.claim_handovers()?;
        let mut parts = contents.parts;
        if let Body::Handover(handover) = parts.body {
            (parts.alignment, parts.body) =
                (parts.body_alignment(), Body::Bytes(handover.buffer()));
        }
        copy(&parts).inspect(|_| claims.into_iter().for_each(HandoverClaim::keep))
    }

    /// Takes a parcel apart, and any parcel within it.
    pub(crate) fn contents(self) -> Contents<'a> {
        let Body::Parcel(parcel) = self.body else {
            return Contents { parts: self, attachments: Vec::new() };
        };
        let mut contents = Parts { tag: self.tag, ..parcel.payload() }.contents();
        parcel.attach(&mut contents.attachments);
        contents
    }
}

impl<'a> Contents<'a> {
    /// The body, and then each attached buffer.
    pub(super) fn bodies(&self) -> impl Iterator<Item = Body<'a>> {
        let attached = self.attachments.iter().filter_map(|attachment| match attachment.0 {
            Attached::Buf(buffer) => Some(Body::Lent(buffer)),
            Attached::Handover(handover) => Some(Body::Handover(handover)),
            Attached::Fd(_) => None,
        });
        [self.parts.body].into_iter().chain(attached)
    }

    pub(super) fn fds(&self) -> Vec<BorrowedFd<'a>> {
        let fd = |it: &Attachment<'a>| if let Attached::Fd(fd) = it.0 { Some(fd) } else { None };
        self.attachments.iter().filter_map(fd).collect()
    }

    /// Claims every handover for one send, or none.
    pub(crate) fn claim_handovers(&self) -> Result<Vec<HandoverClaim>> {
        let claim =
            |body| if let Body::Handover(it) = body { Some(Handover::claim(it)) } else { None };
        self.bodies().filter_map(claim).collect()
    }
}
