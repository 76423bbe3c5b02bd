//! Runs tonic's gRPC servers and clients over fastbox. Services and their callers stay as they are.
//!
//! A server gives [`incoming`] to `serve_with_incoming`, and a client gets its channel from
//! [`connect`]. `examples/echo.rs` shows both.
#![forbid(unsafe_code)]

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fastbox::tokio::{ByteStream, Link, Listener};
use fastbox::{Config, Credentials, ErrorKind};
use futures_util::{Stream, stream};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Error};

/// How long a server that has run out of descriptors or memory waits before it accepts again.
const RESPITE: Duration = Duration::from_millis(50);

/// The connections of a listener, for tonic's `Server`.
///
/// Each request has its caller's [`Credentials`] among its extensions.
pub fn incoming(listener: Listener) -> impl Stream<Item = io::Result<Connection>> {
    stream::unfold(listener, async |listener| {
        let accepted = listener.accept().await;
        // The caller is still there, and tonic would ask again at once.
        if matches!(&accepted, Err(error) if error.kind() == ErrorKind::LimitReached) {
            tokio::time::sleep(RESPITE).await;
        }
        Some((accepted.map(|link| Connection(link.into())).map_err(Into::into), listener))
    })
}

/// A channel to the server of this name. It connects again after the server has been restarted.
///
/// # Errors
/// tonic's error, with that of [`Link::connect`] among its sources.
pub async fn connect(name: &str) -> Result<Channel, Error> {
    connect_with(name, &Config::new(), Endpoint::from_static("http://localhost")).await
}

/// [`connect`] with fastbox's options and tonic's. The endpoint's URI only fills the requests' headers.
///
/// # Errors
/// As for [`connect`].
pub async fn connect_with(
    name: &str,
    config: &Config,
    endpoint: Endpoint,
) -> Result<Channel, Error> {
    let target = (name.to_owned(), config.clone());
    let connector = tower::service_fn(move |_| {
        let (name, config) = target.clone();
        async move {
            let link = Link::connect_with(&name, &config).await?;
            io::Result::Ok(TokioIo::new(ByteStream::from(link)))
        }
    });
    endpoint.connect_with_connector(connector).await
}

/// A client's connection, as tonic's server wants it.
#[derive(Debug)]
pub struct Connection(ByteStream);

impl Connected for Connection {
    type ConnectInfo = Credentials;

    fn connect_info(&self) -> Credentials {
        self.0.credentials()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
