//! Prints what a crate promises, one item a line. The argument is rustdoc's JSON of the crate.

use std::collections::HashSet;
use std::error::Error;

/// Traits that stable Rust cannot name.
const UNSTABLE: [&str; 3] = ["::Freeze for", "::UnsafeUnpin for", "::StructuralPartialEq for"];

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args().nth(1).ok_or("name a file of rustdoc's JSON")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let trait_impls: HashSet<_> =
        api.items().filter(|item| is_trait_impl(&item.to_string())).map(|item| item.id()).collect();
    for item in api.items() {
        let line = item.to_string();
        let follows_from_trait = line.contains("fn ")
            && item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        // To lack a trait is no promise.
        let is_no_promise = is_trait_impl(&line)
            && (line.contains(" !") || UNSTABLE.iter().any(|name| line.contains(name)));
        if !follows_from_trait && !is_no_promise {
            println!("{line}");
        }
    }
    Ok(())
}
