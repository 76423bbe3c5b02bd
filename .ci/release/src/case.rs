//! What a case consists of.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::support::Result;

pub struct Case {
    pub name: &'static str,
    pub roles: &'static [Role],
}

/// What the driver tells a role's process.
pub struct Context {
    /// The name under which the roles meet. No other run uses it.
    pub name: String,
    /// The position of this role in its case.
    pub index: usize,
    /// The path of this program as built with the other library.
    pub other_build: String,
}

type Body = fn(&Context) -> Result;

/// The part that one process plays in a case.
pub enum Role {
    /// Either build plays it, and it exits with 0.
    Exits(Body),
    /// Either build plays it, and it ends by `SIGKILL`.
    Dies(Body),
    /// Only today's build plays it, and it exits with 0. Make it with `unreleased!`.
    #[allow(dead_code, reason = "just after a release, no case has such a role")]
    Unreleased(Body),
}

/// Makes a role of a function that is marked `#[cfg(feature = "unreleased")]`.
///
/// Use it to check that a new feature falls back, or fails by name, towards the release:
/// `Case { name: "loans::handover", roles: &[unreleased!(hand_over), Exits(expect_a_copy)] }`.
#[macro_export]
macro_rules! unreleased {
    ($body:path) => {{
        #[cfg(feature = "unreleased")]
        let body = $body;
        #[cfg(not(feature = "unreleased"))]
        let body = |_: &_| Err("the released build cannot play this role".into());
        $crate::case::Role::Unreleased(body)
    }};
}

impl Role {
    pub fn run(&self, context: &Context) -> Result {
        let (Self::Exits(body) | Self::Dies(body) | Self::Unreleased(body)) = self;
        body(context)
    }

    pub fn should_end_with(&self, status: ExitStatus) -> bool {
        match self {
            Self::Dies(_) => status.signal() == Some(libc::SIGKILL),
            Self::Exits(_) | Self::Unreleased(_) => status.success(),
        }
    }
}
