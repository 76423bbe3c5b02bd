//! The async typed server, its requests, and the ways to answer them.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::tokio::rpc as plain;

crate::typed::rpc::server_types!(async, await);

impl<Q, A> Server<Q, A> {
    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::rpc::Server<Q, A> {
        self.server.into_blocking().into()
    }
}

/// The stream of requests goes on after an error, and never ends.
impl<Q: DeserializeOwned, A> Stream for Server<Q, A> {
    type Item = Result<Request<Q, A>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let polled = Pin::new(&mut self.server).poll_next(context);
        polled.map(|item| item.map(|request| Request::decode(request?)))
    }
}

impl<A> Responder<A> {
    /// For a thread that is to go on with it.
    pub fn into_blocking(self) -> crate::typed::rpc::Responder<A> {
        crate::typed::rpc::Responder::new(self.responder.into_blocking())
    }
}
