//! Names the shared library as it is installed.

fn main() {
    // It stays loaded, since the handler that guards XPMEM copies may point into it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfastbox.so.0,-z,nodelete");
}
