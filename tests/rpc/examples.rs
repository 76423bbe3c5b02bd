//! The examples of calls do what they say.

use crate::common::{example, output};

#[test]
fn plugins() {
    let Some(mut plugins) = example("plugins") else { return };
    let printed = output(&mut plugins);
    let [before, death, after] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert_eq!([before, after], ["stressed is desserts backwards", "drawer is reward backwards"]);
    assert!(death.starts_with("the plug-in died of \"crash\""), "{death}");
}

#[test]
fn service() {
    let Some(mut service) = example("service") else { return };
    let parts = "part: one\npart: part\npart: each\n";
    let expected =
        format!("64 tasks got their own replies\n{parts}both sides gave up on the hard question\n");
    assert_eq!(output(&mut service), expected);
}
