//! All that the benchmark measures. It is printed as JSON as it stands.

use serde::Serialize;

use super::{messages, one_sided};

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub cpu: Option<String>,
    pub shared_core: bool,
    pub floor_ns: f64,
    pub messages: Vec<messages::Row>,
    pub one_sided: Vec<one_sided::Row>,
    pub barrier: one_sided::Barrier,
}

impl Report {
    /// Describes where the benchmark ran.
    pub fn setting(&self) -> String {
        let cores = if self.shared_core { "one core" } else { "two cores" };
        let cpu = self.cpu.as_ref().map(|cpu| format!(" of {cpu}")).unwrap_or_default();
        format!("two processes on {cores}{cpu}")
    }
}
