//! The typed client, and its calls that are under way.

use crate::rpc as plain;

/// Defines `Client` and `Pending` around those of the module `plain`. With the arguments `async,
/// await`, the calls that wait are async.
macro_rules! client_types {
    ($($async:tt, $await:tt)?) => {
        use std::fmt;
        use std::marker::PhantomData;
        use std::time::Duration;

        use serde::Serialize;
        use serde::de::DeserializeOwned;

        use $crate::config::Config;
        use $crate::error::Result;
        use $crate::sys::Credentials;
        use $crate::typed::codec::{Encoded, decode_reply};
        use $crate::typed::shape::checked;

        /// A [client](plain::Client) whose requests are of type `Q`, and whose replies are of type
        /// `A`.
        ///
        /// Besides the plain errors, a call fails with `Corrupt` if its reply does not decode.
        pub struct Client<Q, A> {
            client: plain::Client,
            calls: PhantomData<fn(&Q) -> A>,
        }

        impl<Q: DeserializeOwned, A: DeserializeOwned> Client<Q, A> {
            /// See [the plain call](plain::Client::connect). It fails with `TypeMismatch` if the
            /// server uses other types.
            pub $($async)? fn connect(name: &str) -> Result<Self> {
                Self::connect_with(name, &Config::new())$(.$await)?
            }

            /// Like [`connect`](Self::connect), but it also waits for the name to appear, and no
            /// longer than `timeout` in all.
            pub $($async)? fn connect_timeout(name: &str, timeout: Duration) -> Result<Self> {
                Self::connect_with(name, &Config::new().timeout(timeout))$(.$await)?
            }

            /// [`connect`](Self::connect) with options.
            pub $($async)? fn connect_with(name: &str, config: &Config) -> Result<Self> {
                let config = checked::<Q, A>(config);
                plain::Client::connect_with(name, &config)$(.$await)?.map(Self::from)
            }
        }

        impl<Q: Serialize, A: DeserializeOwned> Client<Q, A> {
            /// Sends a request, and waits for its reply.
            pub $($async)? fn call(&self, request: &Q) -> Result<A> {
                self.call_timeout(request, Duration::MAX)$(.$await)?
            }

            /// Like [`call`](Self::call), but it gives up after `timeout`. The server learns the
            /// deadline.
            pub $($async)? fn call_timeout(&self, request: &Q, timeout: Duration) -> Result<A> {
                let request = Encoded::with_attachments(request)?;
                decode_reply(self.client.call_timeout(request.payload(), timeout)$(.$await)??)
            }

            /// Sends a request, and returns without waiting for its reply. It waits only for room.
            pub $($async)? fn start(&self, request: &Q) -> Result<Pending<A>> {
                self.start_timeout(request, Duration::MAX)$(.$await)?
            }

            /// Like [`start`](Self::start), but it fails with `WouldBlock` if there is no room.
            pub fn try_start(&self, request: &Q) -> Result<Pending<A>> {
                let request = Encoded::with_attachments(request)?;
                self.client.try_start(request.payload()).map(Pending::new)
            }

            /// See [the plain call](plain::Client::start_timeout).
            pub $($async)? fn start_timeout(
                &self,
                request: &Q,
                timeout: Duration,
            ) -> Result<Pending<A>> {
                let request = Encoded::with_attachments(request)?;
                self.client.start_timeout(request.payload(), timeout)$(.$await)?.map(Pending::new)
            }
        }

        impl<Q, A> Client<Q, A> {
            /// Who the server is, or the last one was.
            pub fn credentials(&self) -> Result<Credentials> {
                self.client.credentials()
            }
        }

        impl<Q, A> From<plain::Client> for Client<Q, A> {
            /// A client that does not check its server's types.
            fn from(client: plain::Client) -> Self {
                Self { client, calls: PhantomData }
            }
        }

        impl<Q, A> Clone for Client<Q, A> {
            fn clone(&self) -> Self {
                self.client.clone().into()
            }
        }

        impl<Q, A> fmt::Debug for Client<Q, A> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.client.fmt(f)
            }
        }

        /// A [call whose request has been sent](plain::Pending). Dropping it cancels the call.
        ///
        /// A part that does not decode gives `Corrupt`, and the call goes on with the next.
        #[must_use = "dropping it cancels the call"]
        pub struct Pending<A> {
            pending: plain::Pending,
            replies: PhantomData<fn() -> A>,
        }

        impl<A: DeserializeOwned> Pending<A> {
            fn new(pending: plain::Pending) -> Self {
                Self { pending, replies: PhantomData }
            }

            /// Waits for the reply.
            pub $($async)? fn wait(self) -> Result<A> {
                decode_reply(self.pending.wait()$(.$await)??)
            }

            /// The reply, or `WouldBlock` if it has not come.
            pub fn try_wait(&mut self) -> Result<A> {
                decode_reply(self.pending.try_wait()?)
            }

            /// Waits for the reply, but no longer than `timeout`. The call goes on after that.
            pub $($async)? fn wait_timeout(&mut self, timeout: Duration) -> Result<A> {
                decode_reply(self.pending.wait_timeout(timeout)$(.$await)??)
            }

            /// See [`Pending::is_over`](plain::Pending::is_over).
            pub fn is_over(&self) -> bool {
                self.pending.is_over()
            }

            /// Waits for the next part of the reply. `None` after the last. A single reply is one
            /// part.
            pub $($async)? fn next_part(&mut self) -> Result<Option<A>> {
                self.next_part_timeout(Duration::MAX)$(.$await)?
            }

            /// Like [`next_part`](Self::next_part), but it fails with `WouldBlock` if none has
            /// come.
            pub fn try_next_part(&mut self) -> Result<Option<A>> {
                self.pending.try_next_part()?.map(decode_reply).transpose()
            }

            /// Like [`next_part`](Self::next_part), but it waits no longer than `timeout`. The call
            /// goes on after that.
            pub $($async)? fn next_part_timeout(&mut self, timeout: Duration) -> Result<Option<A>> {
                self.pending.next_part_timeout(timeout)$(.$await)??.map(decode_reply).transpose()
            }
        }

        impl<A> fmt::Debug for Pending<A> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.pending.fmt(f)
            }
        }
    };
}
#[cfg(feature = "tokio")]
pub(crate) use client_types;

client_types!();

impl<Q, A> Client<Q, A> {
    /// See [the plain call](plain::Client::arm).
    pub fn arm(&self) -> bool {
        self.client.arm()
    }
}

crate::typed::pollable_as!({Q, A} Client<Q, A>, client);

impl<A: DeserializeOwned> Iterator for Pending<A> {
    type Item = Result<A>;

    fn next(&mut self) -> Option<Result<A>> {
        self.pending.next().map(|part| decode_reply(part?))
    }
}
