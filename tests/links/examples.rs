//! The examples of links and pools do what they say.

use crate::common::system::Folder;
use crate::common::{example, output, pattern};

#[test]
fn hello() {
    assert!(include_str!("../../examples/hello.rs").lines().count() < 20);
    let Some(mut hello) = example("hello") else { return };
    assert_eq!(output(&mut hello), "hello, world\n");
}

#[test]
fn frames() {
    let Some(mut frames) = example("frames") else { return };
    let printed = output(&mut frames);
    let after = |words: &str| -> usize {
        printed.split_once(words).unwrap().1.split(' ').next().unwrap().parse().unwrap()
    };
    assert_eq!(after("the recorder saw "), 120);
    for viewer in ["the display saw ", "the analyser saw "] {
        let line = format!("{viewer}{} frames and missed {}\n", after(viewer), 120 - after(viewer));
        assert!(after(viewer) >= 1 && printed.contains(&line), "{printed}");
    }
}

#[test]
fn copy() {
    let Some(program) = example("copy") else { return };
    let folder = Folder::new();
    let copy = |from: &str, to: &str| {
        let mut command = std::process::Command::new(program.get_program());
        command.args([from, to]).current_dir(&folder.0);
        command
    };
    for len in [(40 << 20) + 7, 1, 0] {
        std::fs::write(folder.path("from"), pattern(1, len)).unwrap();
        assert_eq!(output(&mut copy("from", "to")), format!("copied {len} bytes\n"));
        assert!(std::fs::read(folder.path("to")).unwrap() == pattern(1, len));
    }
    std::fs::write(folder.path("from"), "precious").unwrap();
    for (from, to) in [("from", "./from"), ("missing", "from"), (".", "from"), ("from", "no/to")] {
        let failed = copy(from, to).output().unwrap();
        assert!(!failed.status.success() && !failed.stderr.is_empty(), "{from} to {to}");
        assert_eq!(std::fs::read(folder.path("from")).unwrap(), b"precious");
    }
}
