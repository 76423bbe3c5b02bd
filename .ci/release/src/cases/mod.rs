//! The cases, by the part of the library that they use.

mod calls;
mod carrying;
mod copies;
mod endpoints;
mod groups;
pub mod links;
mod loans;
mod mpmc;
mod regions;
mod topics;
mod typed;

use crate::case::Case;

pub fn all() -> impl Iterator<Item = &'static Case> {
    [
        links::CASES,
        loans::CASES,
        copies::CASES,
        carrying::CASES,
        endpoints::CASES,
        regions::CASES,
        groups::CASES,
        mpmc::CASES,
        typed::CASES,
        calls::CASES,
        topics::CASES,
    ]
    .into_iter()
    .flatten()
}
