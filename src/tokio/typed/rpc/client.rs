//! The async typed client, and its calls that are under way.

use crate::tokio::rpc as plain;

crate::typed::rpc::client_types!(async, await);
