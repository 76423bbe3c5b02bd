//! An ordinary tonic service, which knows nothing of its transport.

use tonic::{Request, Response, Status, Streaming};

include!(concat!(env!("OUT_DIR"), "/echo.Echo.rs"));

pub use echo_client::EchoClient;
pub use echo_server::EchoServer;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Note {
    #[prost(bytes = "bytes", tag = "1")]
    pub body: prost::bytes::Bytes,
}

impl Note {
    pub fn new(body: impl Into<prost::bytes::Bytes>) -> Self {
        Self { body: body.into() }
    }
}

/// Sends every note back.
pub struct Mirror;

#[tonic::async_trait]
impl echo_server::Echo for Mirror {
    type EachStream = Streaming<Note>;

    async fn once(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn each(
        &self,
        request: Request<Streaming<Note>>,
    ) -> Result<Response<Self::EachStream>, Status> {
        Ok(Response::new(request.into_inner()))
    }
}
