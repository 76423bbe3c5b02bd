//! The typed server, its requests, and the ways to answer them.

use crate::rpc as plain;

/// Defines `Server`, `Request` and `Responder` around those of the module `plain`. With the
/// arguments `async, await`, the calls that wait are async.
macro_rules! server_types {
    ($($async:tt, $await:tt)?) => {
        use std::fmt;
        use std::marker::PhantomData;
        use std::ops::{Deref, DerefMut};
        use std::time::{Duration, Instant};

        use serde::Serialize;
        use serde::de::DeserializeOwned;

        use $crate::config::Config;
        use $crate::error::Result;
        use $crate::sys::Credentials;
        use $crate::typed::codec::{Encoded, decode_message};
        use $crate::typed::shape::checked;

        /// A [server](plain::Server) whose requests are of type `Q`, and whose replies are of type
        /// `A`.
        ///
        /// A request that does not decode makes its receive fail with `Corrupt`, and its call with
        /// `NoReply`. The server works on after that.
        pub struct Server<Q, A> {
            server: plain::Server,
            calls: PhantomData<fn(&A) -> Q>,
        }

        impl<Q: DeserializeOwned, A: DeserializeOwned> Server<Q, A> {
            /// See [the plain call](plain::Server::bind).
            pub fn bind(name: &str) -> Result<Self> {
                Self::bind_with(name, &Config::new())
            }

            /// [`bind`](Self::bind) with options, which apply to every client.
            pub fn bind_with(name: &str, config: &Config) -> Result<Self> {
                plain::Server::bind_with(name, &checked::<A, Q>(config)).map(Self::from)
            }
        }

        impl<Q: DeserializeOwned, A> Server<Q, A> {
            /// Waits for the next request. Clients take turns.
            pub $($async)? fn recv(&mut self) -> Result<Request<Q, A>> {
                self.recv_timeout(Duration::MAX)$(.$await)?
            }

            /// Like [`recv`](Self::recv), but it fails with `WouldBlock` if no request is there.
            pub fn try_recv(&mut self) -> Result<Request<Q, A>> {
                Request::decode(self.server.try_recv()?)
            }

            /// Like [`recv`](Self::recv), but it waits no longer than `timeout`.
            pub $($async)? fn recv_timeout(&mut self, timeout: Duration) -> Result<Request<Q, A>> {
                Request::decode(self.server.recv_timeout(timeout)$(.$await)??)
            }
        }

        impl<Q, A> From<plain::Server> for Server<Q, A> {
            /// A server that does not check its clients' types.
            fn from(server: plain::Server) -> Self {
                Self { server, calls: PhantomData }
            }
        }

        impl<Q, A> fmt::Debug for Server<Q, A> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.server.fmt(f)
            }
        }

        /// A [call that waits for its reply](plain::Request). It derefs to the caller's value.
        pub struct Request<Q, A> {
            value: Q,
            responder: Responder<A>,
        }

        impl<Q, A> Request<Q, A> {
            fn decode(request: plain::Request) -> Result<Self>
            where
                Q: DeserializeOwned,
            {
                let (message, responder) = request.into_parts();
                Ok(Self { value: decode_message(message)?, responder: Responder::new(responder) })
            }

            /// See [`Responder::reply`].
            pub fn reply(self, reply: &A) -> Result<()>
            where
                A: Serialize,
            {
                self.responder.reply(reply)
            }

            /// See [`Responder::is_cancelled`].
            pub fn is_cancelled(&self) -> bool {
                self.responder.is_cancelled()
            }

            /// See [`Responder::deadline`].
            pub fn deadline(&self) -> Option<Instant> {
                self.responder.deadline()
            }

            /// Who the caller is.
            pub fn credentials(&self) -> Credentials {
                self.responder.credentials()
            }

            /// Parts the value from the duty to answer it: to own the value, or to reply in several
            /// parts.
            pub fn into_parts(self) -> (Q, Responder<A>) {
                (self.value, self.responder)
            }
        }

        impl<Q, A> Deref for Request<Q, A> {
            type Target = Q;

            fn deref(&self) -> &Q {
                &self.value
            }
        }

        impl<Q, A> DerefMut for Request<Q, A> {
            fn deref_mut(&mut self) -> &mut Q {
                &mut self.value
            }
        }

        impl<Q: fmt::Debug, A> fmt::Debug for Request<Q, A> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple("Request").field(&self.value).field(&self.responder).finish()
            }
        }

        /// [Answers one call](plain::Responder) with values of type `A`.
        pub struct Responder<A> {
            responder: plain::Responder,
            replies: PhantomData<fn(&A)>,
        }

        impl<A: Serialize> Responder<A> {
            /// Sends the reply, or the last part of one. This never waits. If the value does not
            /// encode, the caller gets `NoReply`.
            pub fn reply(self, reply: &A) -> Result<()> {
                self.responder.reply(Encoded::with_attachments(reply)?.payload())
            }

            /// Sends one part of a reply, and waits if the caller is behind with the earlier ones.
            pub $($async)? fn send_part(&mut self, part: &A) -> Result<()> {
                self.send_part_timeout(part, Duration::MAX)$(.$await)?
            }

            /// Like [`send_part`](Self::send_part), but it does not wait.
            pub fn try_send_part(&mut self, part: &A) -> Result<()> {
                self.responder.try_send_part(Encoded::with_attachments(part)?.payload())
            }

            /// Like [`send_part`](Self::send_part), but it waits no longer than `timeout`.
            pub $($async)? fn send_part_timeout(
                &mut self,
                part: &A,
                timeout: Duration,
            ) -> Result<()> {
                let part = Encoded::with_attachments(part)?;
                self.responder.send_part_timeout(part.payload(), timeout)$(.$await)?
            }
        }

        impl<A> Responder<A> {
            pub(crate) fn new(responder: plain::Responder) -> Self {
                Self { responder, replies: PhantomData }
            }

            /// Ends a reply in parts, with no further value. This never waits.
            pub fn finish(self) -> Result<()> {
                self.responder.finish()
            }

            /// See [the plain call](plain::Responder::is_cancelled).
            pub fn is_cancelled(&self) -> bool {
                self.responder.is_cancelled()
            }

            /// When the caller will give up, if it has set a timeout.
            pub fn deadline(&self) -> Option<Instant> {
                self.responder.deadline()
            }

            /// Who the caller is.
            pub fn credentials(&self) -> Credentials {
                self.responder.credentials()
            }
        }

        impl<A> fmt::Debug for Responder<A> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.responder.fmt(f)
            }
        }
    };
}
#[cfg(feature = "tokio")]
pub(crate) use server_types;

server_types!();

impl<Q, A> Server<Q, A> {
    /// See [the plain call](plain::Server::arm).
    pub fn arm(&mut self) -> bool {
        self.server.arm()
    }
}

crate::typed::pollable_as!({Q, A} Server<Q, A>, server);
crate::wait::selectable!({Q, A} Server<Q, A>, server);
