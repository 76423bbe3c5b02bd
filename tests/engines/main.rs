//! Transfers between real processes under each engine, and in the places where one is forbidden.
//!
//! XPMEM runs on the driver where `/dev/xpmem` exists, and on a double elsewhere.
#![cfg(not(fastbox_loom))]

/// Makes a test of each function for each engine, and for the automatic choice.
macro_rules! under_each_engine {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use fastbox::Engine;

            use crate::pair::Pair;

            #[test]
            fn xpmem() {
                super::$test(Pair::forcing(Engine::Xpmem));
            }

            #[test]
            fn cma() {
                super::$test(Pair::forcing(Engine::Cma));
            }

            #[test]
            fn plain() {
                super::$test(Pair::forcing(Engine::Plain));
            }

            #[test]
            fn automatic() {
                super::$test(Pair::automatic());
            }
        }
    )+};
}

#[path = "../common/mod.rs"]
mod common;
mod double;
mod dying;
mod endpoints;
mod fallback;
mod forwarding;
mod links;
mod namespaces;
mod pair;
mod regions;
#[allow(dead_code)]
mod seccomp;
mod xpmem;
