//! What a half and its clones share, and how a half reaches another process.
//!
//! A half is three descriptors: the file, the eventfd, and one end of a socket pair. All senders have
//! copies of one end and all receivers of the other, so the kernel hangs up when the last copy of an
//! end is closed. Nothing is ever written to the pair.

use std::sync::Arc;
use std::time::Duration;

use super::member::{Member, Side, create_file};
use super::words::Words;
use crate::config::{Config, Options};
use crate::error::{Error, Result};
use crate::sys::{Descriptor, EventFd, GrowingFile, MODEL, Socket};
use crate::wait::Interval;
use crate::wire::mpmc::header;

/// The descriptors of both halves. While they are open, neither half sees the end.
pub(super) struct Channel {
    /// The file, the eventfd, the senders' end and the receivers'.
    pub(super) descriptors: [Descriptor; 4],
}

impl Channel {
    pub(super) fn create(name: &str, options: &Options) -> Result<Self> {
        let (senders, receivers) = Socket::pair()?;
        let (file, bell) = (create_file(name, [&senders, &receivers], options)?, EventFd::new()?);
        let [file, bell, senders, receivers] =
            [file.descriptor(), bell.descriptor(), senders.descriptor(), receivers.descriptor()]
                .map(Descriptor::try_clone);
        Ok(Self { descriptors: [file?, bell?, senders?, receivers?] })
    }

    pub(super) fn join(&self, side: Side, options: &Options) -> Result<Half> {
        let [file, bell, ..] = &self.descriptors;
        let half =
            Half::join([file, bell, &self.descriptors[2 + side as usize]], side, options.spin)?;
        half.member().check_types(options)?;
        Ok(half)
    }
}

pub(super) struct Half {
    side: Side,
    pub(super) spin: Duration,
    // The fields are dropped in this order, so whoever sees the departure can see the hang-up.
    #[cfg(not(fastbox_loom))]
    pub(super) name: Option<super::name::Binding>,
    pub(super) socket: Socket,
    member: Departure,
}

/// Tells those who never sleep that it is worth looking for a hang-up.
struct Departure(Arc<Member>);

impl Drop for Departure {
    fn drop(&mut self) {
        if !self.0.creator.is_forked() {
            self.0.control.change(header::DEPARTURES, |count| count.wrapping_add(1));
            if !MODEL && Arc::strong_count(&self.0) > 1 {
                self.0.release_unused_memory();
            }
        }
    }
}

impl Half {
    /// Becomes a new member, with copies of these descriptors.
    fn join(descriptors: [&Descriptor; 3], side: Side, spin: Duration) -> Result<Self> {
        let [file, bell, socket] = descriptors.map(Descriptor::try_clone);
        let (file, bell, socket) = (file?, bell?, socket?);
        [&file, &bell, &socket].iter().for_each(|it| it.keep_across_forks(&file));
        let (file, socket) = (GrowingFile::from_peer(file)?, Socket::from_peer(socket)?);
        let member = Arc::new(Member::join(file, EventFd::from_peer(bell)?, side)?);
        if member.control.read(header::SOCKETS[side as usize]) != socket.identity() {
            return Err(Error::invalid(format_args!(
                "these are not the descriptors of an mpmc {side:?}; pass those of one half, in \
                 their order, to the same kind of half"
            )));
        }
        Ok(Self {
            side,
            spin,
            #[cfg(not(fastbox_loom))]
            name: None,
            socket,
            member: Departure(member),
        })
    }

    #[inline(always)]
    pub(super) fn member(&self) -> &Arc<Member> {
        &self.member.0
    }

    pub(super) fn side(&self) -> Side {
        self.side
    }

    fn descriptors(&self) -> [&Descriptor; 3] {
        [self.member().file.descriptor(), self.member().bell.descriptor(), self.socket.descriptor()]
    }

    pub(super) fn reopen(&self) -> Result<Self> {
        Self::join(self.descriptors(), self.side, self.spin)
    }

    /// Fails in a forked child, which has the descriptors but not the memory.
    #[inline(always)]
    pub(super) fn check_process(&self) -> Result<()> {
        if self.member().creator.is_forked() { Err(forked()) } else { Ok(()) }
    }

    /// Fails if the code sets a limit in `config`, and the channel has another.
    #[cfg_attr(fastbox_loom, expect(dead_code, reason = "the model joins only by `reopen`"))]
    pub(super) fn check_limits(&self, config: &Config) -> Result<()> {
        let actual = [self.member().capacity, self.member().max_message];
        for ((option, asked), actual) in config.channel_limits().into_iter().zip(actual) {
            if let Some(asked) = asked.filter(|&asked| asked != actual) {
                return Err(Error::invalid(format_args!(
                    "Config::{option} is {asked}, but the channel was made with {actual}; use the \
                     same value, or leave the option to the channel's creator"
                )));
            }
        }
        Ok(())
    }
}

#[cold]
fn forked() -> Error {
    let text = "this half of a channel belongs to the parent process; after a fork, call `reopen` \
                on it in the child and use the result";
    Error::new(crate::error::ErrorKind::Forked, text)
}

#[cfg(not(fastbox_loom))]
mod descriptors {
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

    use super::{Config, Descriptor, Error, Half, Result, Side};
    use crate::error::ErrorKind;

    impl Half {
        pub(in crate::mpmc) fn as_fds(&self) -> [BorrowedFd<'_>; 3] {
            self.descriptors().map(AsFd::as_fd)
        }

        pub(in crate::mpmc) fn to_fds(&self) -> Result<[OwnedFd; 3]> {
            let copy = |fd: BorrowedFd<'_>| {
                fd.try_clone_to_owned().map_err(|cause| Error::os("copy a descriptor", cause))
            };
            let [file, bell, socket] = self.as_fds().map(copy);
            Ok([file?, bell?, socket?])
        }

        pub(in crate::mpmc) fn from_fds(
            fds: Vec<OwnedFd>,
            side: Side,
            config: &Config,
        ) -> Result<Self> {
            let options = config.resolve()?;
            let wrong = |what: &dyn std::fmt::Display| {
                Error::invalid(format_args!(
                    "{what}; pass the three descriptors of one half of an mpmc channel, in their order"
                ))
            };
            let fds = <[OwnedFd; 3]>::try_from(fds)
                .map_err(|fds| wrong(&format_args!("there are {} descriptors", fds.len())))?;
            let [file, bell, socket] = fds.map(Descriptor::from_user);
            let half = match Self::join([&file?, &bell?, &socket?], side, options.spin) {
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    return Err(wrong(&"a descriptor is of the wrong kind"));
                }
                joined => joined?,
            };
            half.member().check_types(&options)?;
            half.check_limits(config).map(|()| half)
        }
    }
}

/// Knows whether the last half of the other kind is gone, without a system call for each question.
pub(super) struct HangUpWatch {
    pub(super) has_hung_up: bool,
    /// The channel's count of departures when the kernel was last asked.
    departures: u64,
    interval: Interval,
}

impl HangUpWatch {
    pub(super) fn new() -> Self {
        Self { has_hung_up: false, departures: u64::MAX, interval: Interval::new() }
    }

    /// Whether some half has been dropped since the kernel was last asked.
    #[inline(always)]
    pub(super) fn is_outdated(&self, half: &Half) -> bool {
        half.member().control.read(header::DEPARTURES) != self.departures
    }

    /// After a departure, and every few milliseconds, asks the kernel and does the channel's
    /// periodic work. Returns whether it did.
    #[inline(always)]
    pub(super) fn update(&mut self, half: &Half) -> bool {
        let is_due = self.is_outdated(half) || self.interval.is_due();
        if is_due {
            self.ask(half);
        }
        is_due
    }

    #[cold]
    fn ask(&mut self, half: &Half) {
        self.interval.restart();
        self.departures = half.member().control.read(header::DEPARTURES);
        self.has_hung_up = self.has_hung_up || half.socket.has_hung_up();
        half.member().maintain();
    }
}

/// Gives a half the calls that make it, and that pass it on.
macro_rules! ways_to_join {
    ($half:ident) => {
        impl $half {
            /// Another half of the same kind, which shares nothing with this one but the channel.
            ///
            /// A forked child inherits every half, and keeps the channel open with it, as it would
            /// a pipe. Its other calls fail with `Forked`, and this one gives it a half that works.
            /// In a model, it gives a half to another process.
            ///
            /// # Errors
            /// `Unavailable` if `/proc` is not mounted.
            pub fn reopen(&self) -> Result<Self> {
                self.handle.half.reopen().map(Self::new)
            }

            /// The most bytes of unreceived messages that the channel holds.
            pub fn capacity(&self) -> usize {
                self.handle.half.member().capacity
            }
        }

        #[cfg(all(feature = "serde", not(fastbox_loom)))]
        impl $half {
            pub(crate) fn check_types(&self, config: &$crate::Config) -> Result<()> {
                self.handle.half.check_process()?;
                self.handle.half.member().check_types(&config.resolve()?)
            }
        }

        #[cfg(all(feature = "tokio", not(fastbox_loom)))]
        impl $half {
            pub(crate) fn check_process(&self) -> Result<()> {
                self.handle.half.check_process()
            }

            /// For a task that waits through this half.
            pub(crate) fn new_waiter(&self) -> Waiter {
                Waiter::new(&self.handle.half)
            }
        }

        #[cfg(not(fastbox_loom))]
        impl $half {
            /// Makes a channel under `name`, to which any number of both kinds of half can connect.
            /// Names are as for a [`Listener`](crate::Listener).
            ///
            /// The name stays bound until this half and its clones are dropped, and until then no
            /// half gets `Closed`. A thread of the library's answers those who connect.
            ///
            /// # Errors
            /// As for [`Listener::bind`](crate::Listener::bind), and `Unavailable` without `/proc`.
            pub fn bind(name: &str) -> Result<Self> {
                Self::bind_with(name, &$crate::Config::new())
            }

            /// [`bind`](Self::bind) with options, as for [`channel_with`](super::channel_with).
            ///
            /// # Errors
            /// As for [`bind`](Self::bind), and `InvalidInput` for a bad option.
            pub fn bind_with(name: &str, config: &$crate::Config) -> Result<Self> {
                super::name::bind(name, Side::$half, config).map(Self::new)
            }

            /// Joins the channel that a half of either kind has bound to `name`.
            ///
            /// # Errors
            /// As for [`Link::connect`](crate::Link::connect), and `Unavailable` without `/proc`.
            pub fn connect(name: &str) -> Result<Self> {
                Self::connect_with(name, &$crate::Config::new())
            }

            /// Like [`connect`](Self::connect), but it waits up to `timeout` for the name to appear.
            ///
            /// # Errors
            /// As for [`connect`](Self::connect), and `TimedOut`.
            pub fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
                Self::connect_with(name, &$crate::Config::new().timeout(timeout))
            }

            /// [`connect`](Self::connect) with options.
            ///
            /// # Errors
            /// As for [`connect`](Self::connect), and `InvalidInput` for a bad option, or if
            /// `config` sets another capacity or longest message than the channel has.
            pub fn connect_with(name: &str, config: &$crate::Config) -> Result<Self> {
                let mut connecting = super::name::Connecting::new(name, config)?;
                let timeout = connecting.timeout();
                wait::block(&mut connecting, timeout, Self::poll_connect)
            }

            pub(crate) fn poll_connect(
                it: &mut super::name::Connecting<'_>,
            ) -> Result<Option<Self>> {
                Ok(it.poll(Side::$half)?.map(Self::new))
            }

            /// Three descriptors, from which any process makes a half of this kind with
            /// [`from_fds`](Self::from_fds). They are close-on-exec, and count as a half while they
            /// are open or on their way. Pass them on, and do nothing else with them.
            ///
            /// # Errors
            /// `LimitReached` if there is no room for three more.
            pub fn to_fds(&self) -> Result<[std::os::fd::OwnedFd; 3]> {
                self.handle.half.to_fds()
            }

            /// The half's own descriptors, for a caller that copies them itself, as a launcher does.
            pub fn as_fds(&self) -> [std::os::fd::BorrowedFd<'_>; 3] {
                self.handle.half.as_fds()
            }

            /// The same descriptors, to send in a [`Parcel`](crate::Parcel). Its receiver gives
            /// [`take_fds`](crate::Message::take_fds) to [`from_fds`](Self::from_fds).
            pub fn attachments(&self) -> [$crate::Attachment<'_>; 3] {
                self.handle.half.as_fds().map(Into::into)
            }

            /// The half that these descriptors stand for.
            ///
            /// # Errors
            /// `InvalidInput` unless they are those of one half of this kind, in their order, and
            /// `Unavailable` if `/proc` is not mounted.
            pub fn from_fds(fds: impl IntoIterator<Item = std::os::fd::OwnedFd>) -> Result<Self> {
                Self::from_fds_with(fds, &$crate::Config::new())
            }

            /// [`from_fds`](Self::from_fds) with options.
            ///
            /// # Errors
            /// As for [`from_fds`](Self::from_fds) and [`connect_with`](Self::connect_with).
            pub fn from_fds_with(
                fds: impl IntoIterator<Item = std::os::fd::OwnedFd>,
                config: &$crate::Config,
            ) -> Result<Self> {
                Half::from_fds(fds.into_iter().collect(), Side::$half, config).map(Self::new)
            }
        }

        wait::pollable!($half, |half| half.handle.event_loop_descriptor());

        impl std::fmt::Debug for $half {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($half))
                    .field("capacity", &self.capacity())
                    .finish_non_exhaustive()
            }
        }
    };
}
pub(super) use ways_to_join;
