//! Stops a build for a machine that fastbox does not run on, with one sentence.

fn main() {
    let target = |name: &str| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    if target("OS") != "linux" || target("POINTER_WIDTH") != "64" {
        println!("cargo::error=fastbox runs only on 64-bit Linux: it is built on memfd and epoll.");
    }
}
