//! Topics of any serde type, for tokio: the async form of [`crate::typed::topic`].
//!
//! A dropped send has sent nothing, and a dropped receive has taken nothing.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::tokio::topic as plain;
use crate::typed::topic::{checked, decode_event, topic_types};

topic_types!(async, await);

impl<T> Publisher<T> {
    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::topic::Publisher<T> {
        self.plain.into_blocking().into()
    }
}

impl<T> Subscriber<T> {
    /// Takes it out of the runtime.
    pub fn into_blocking(self) -> crate::typed::topic::Subscriber<T> {
        self.plain.into_blocking().into()
    }
}

/// It has no end. A message that does not decode is an error among the items.
impl<T: DeserializeOwned> Stream for Subscriber<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let polled = Pin::new(&mut self.plain).poll_next(context);
        polled.map(|item| item.map(|message| decode(&message?)))
    }
}
