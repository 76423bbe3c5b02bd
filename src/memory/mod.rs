//! Memory that peers share or reach.

pub(crate) mod cache;
pub(crate) mod remote;

pub use cache::{
    CacheOptions, CacheStats, Mlock, Registrar, Registration, RegistrationCache, Rights,
};
