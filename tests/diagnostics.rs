//! What the compiler tells a user who sends the wrong thing.
#![cfg(all(not(fastbox_loom), target_arch = "x86_64"))]

use std::fs;
use std::path::Path;
use std::process::Command;

const MISTAKES: &str = "
    pub fn send(link: &mut fastbox::Link, buffer: fastbox::BufMut) {
        link.send(vec![0_u8]);
        link.send(&buffer);
    }
    pub fn start(endpoint: &mut fastbox::Endpoint, to: fastbox::PeerId) {
        endpoint.start_send(to, &[0_u8]);
    }";

#[test]
fn a_wrong_payload_is_one_error_with_a_cure() {
    let (own, user) =
        (env!("CARGO_MANIFEST_DIR"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("mistakes"));
    let manifest = format!(
        "package = {{ name = 'mistakes', edition = '2024' }}\n\
         dependencies.fastbox.path = {own:?}\n[workspace]"
    );
    fs::create_dir_all(user.join("src")).unwrap();
    fs::write(user.join("Cargo.toml"), manifest).unwrap();
    fs::write(user.join("src/lib.rs"), MISTAKES).unwrap();
    // These versions have been downloaded.
    fs::copy(Path::new(own).join("Cargo.lock"), user.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["check", "--offline", "--color=never", "--target-dir=target"]).current_dir(user);
    let text = String::from_utf8(cargo.output().unwrap().stderr).unwrap();
    assert_eq!(text.matches("error[E0277]").count(), 3, "{text}");
    for cure in ["send `&vec`", "&buffer.freeze()", "by value"] {
        assert!(text.contains(cure), "no {cure:?} in:\n{text}");
    }
    assert!(!text.contains("Sealed") && !text.contains("&*buffer"), "{text}");
}
