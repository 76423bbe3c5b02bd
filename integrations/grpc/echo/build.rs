//! Generates the client and the server from a description in Rust, which needs no `protoc`.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type("crate::Note")
        .output_type("crate::Note")
        .codec_path("tonic_prost::ProstCodec")
}

fn main() {
    let service = Service::builder()
        .name("Echo")
        .package("echo")
        .method(method("once", "Once").build())
        .method(method("each", "Each").client_streaming().server_streaming().build())
        .build();
    Builder::new().build_transport(false).compile(&[service]);
}
