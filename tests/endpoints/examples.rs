//! The examples of endpoints do what they say.

use crate::common::{example, output};

#[test]
fn server() {
    let Some(mut server) = example("server") else { return };
    assert_eq!(output(&mut server), "served 2000 requests; 19 clients closed and 1 died\n");
}

#[test]
fn active_messages() {
    let Some(mut runtime) = example("active_messages") else { return };
    assert!(output(&mut runtime).starts_with("100 tokens landed"));
}

#[test]
fn active_messages_ends_when_rank_0_unwinds() {
    let Some(mut runtime) = example("active_messages") else { return };
    let mut rank_0 = fastbox::Endpoint::new().unwrap();
    runtime.arg(rank_0.address().to_string()).stderr(std::process::Stdio::piped());
    let child = runtime.spawn().unwrap();
    let (rank_1, address) = rank_0.recv().unwrap();
    let addresses = [rank_0.address().as_bytes(), &address].concat();
    rank_0.send(rank_1, &addresses).unwrap();
    rank_0.recv_from(rank_1).unwrap();
    // A panic drops the endpoint in the same way.
    drop(rank_0);
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("Closed"), "{output:?}");
}
