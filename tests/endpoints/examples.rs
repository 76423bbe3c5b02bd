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
