//! Calls as a `tower::Service`, on either side. This needs the feature `tower`.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_service::Service;

use super::rpc::{Client, Responder, Server};
use crate::channel::Message;
use crate::endpoint::OwnedPayload;
use crate::error::{Error, Result};

/// A client is always ready: each call waits for room by itself.
impl<P: OwnedPayload> Service<P> for Client {
    type Response = Message;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Message>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: P) -> Self::Future {
        let (client, request) = (self.clone(), request.into_owned());
        Box::pin(async move { Client::call(&client, request.parts()).await })
    }
}

impl Server {
    /// Answers every request with `service`, each in a task of its own. This needs the feature `tower`.
    ///
    /// The service sees only the message. For deadlines, cancellation or parts, call
    /// [`recv`](Self::recv) instead.
    ///
    /// A request is taken only when the service is ready. If its future fails or panics, the caller
    /// gets [`NoReply`](crate::ErrorKind::NoReply). This returns only when the service itself fails,
    /// or with an error of [`recv`](Self::recv), after which it can be called again.
    pub async fn serve<S>(&mut self, service: &mut S) -> Box<dyn std::error::Error + Send + Sync>
    where
        S: Service<Message>,
        S::Response: OwnedPayload,
        S::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
        S::Future: Send + 'static,
    {
        loop {
            if let Err(error) = poll_fn(|context| service.poll_ready(context)).await {
                return error.into();
            }
            let (message, responder) = match self.recv().await {
                Ok(request) => request.into_parts(),
                Err(error) => return error.into(),
            };
            let response = service.call(message);
            tokio::spawn(async move {
                if let Ok(response) = response.await {
                    reply(responder, response);
                }
            });
        }
    }
}

fn reply(responder: Responder, response: impl OwnedPayload) {
    // A client that has gone needs no reply.
    let _ = responder.reply(response.into_owned().parts());
}
