//! Events for the feature `tracing`. They are for what happens once in a while, never per message.

/// Emits an event under the target `fastbox`. Without the feature, the arguments are only checked.
macro_rules! trace {
    ($level:ident, $text:literal $(, $field:ident = $value:expr)* $(,)?) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(target: "fastbox", tracing::Level::$level, $($field = $value,)* $text);
        #[cfg(not(feature = "tracing"))]
        let _ = || { $(let _ = $value;)* };
    }};
}
pub(crate) use trace;

/// Reports that one direction of a connection has ended, and why.
#[cold]
pub(crate) fn ended(direction: &str, pid: Option<u32>, end: &crate::Error) {
    use crate::ErrorKind::{Closed, PeerDied};
    match end.kind() {
        Closed => trace!(DEBUG, "closed", pid = pid, direction = direction),
        PeerDied => trace!(WARN, "peer died", pid = pid, direction = direction),
        _ => trace!(WARN, "failed", pid = pid, direction = direction, cause = end.to_string()),
    }
}
