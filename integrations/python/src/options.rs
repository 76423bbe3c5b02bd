//! The keywords that every constructor takes, and whose pickles they say to load.

use fastbox::{Config, Credentials};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Result;
use crate::sequence;
use crate::wait::{self, duration};

/// What the kernel calls every user that this user namespace has no number for.
const OVERFLOW_UID: u32 = 65534;

#[derive(Clone, Copy, Default)]
pub struct Trust {
    allow_pickle: Option<bool>,
    pub admits_other_users: bool,
}

impl Trust {
    /// Whether to load a pickle that only this user can have written, or with `None` any that is admitted.
    pub fn allows_pickle_of(self, uid: Option<u32>) -> bool {
        let is_known = |&uid: &u32| !self.admits_other_users || uid != OVERFLOW_UID;
        let is_own = || uid.filter(is_known) == Some(nix::unistd::geteuid().as_raw());
        self.allow_pickle.unwrap_or_else(is_own)
    }

    /// The writer of a message that any admitted user could have written.
    pub fn sole_user(self) -> Option<u32> {
        (!self.admits_other_users).then(|| nix::unistd::geteuid().as_raw())
    }
}

pub fn parse(options: &Bound<'_, PyDict>) -> Result<(Config, Trust)> {
    let (mut config, mut trust) = (Config::new(), Trust::default());
    for (name, value) in options.copy()?.iter().filter(|(_, value)| !value.is_none()) {
        config = match name.extract::<&str>()? {
            "timeout" => config.timeout(duration(Some(value.extract()?))?),
            "spin" => config.spin(duration(Some(value.extract()?))?),
            "fifo_size" => config.fifo_size(value.extract()?),
            "history" => config.history(value.extract()?),
            "max_message" => config.max_message(value.extract()?),
            "max_lent_bytes" => config.max_lent_bytes(value.extract()?),
            "max_held_bytes" => config.max_held_bytes(value.extract()?),
            "background_thread" => config.background_thread(value.extract()?),
            "allow_pickle" => {
                trust.allow_pickle = Some(value.extract()?);
                config
            }
            "allow_any_user" => {
                let allow = value.extract()?;
                trust.admits_other_users |= allow;
                config.allow_any_user(allow)
            }
            "allow_user" => {
                let uids =
                    value.extract().map(|uid| vec![uid]).or_else(|_| sequence::numbers(&value))?;
                trust.admits_other_users |= !uids.is_empty();
                uids.into_iter().fold(config, Config::allow_user)
            }
            other => {
                let text = format!("there is no option {other:?}; fastbox.Options lists them");
                return Err(PyTypeError::new_err(text).into());
            }
        };
    }
    Ok((config, trust))
}

/// Connects, binds or joins with these options, and gives the result to `wrap`.
pub fn open<T: Send, W>(
    options: &Bound<'_, PyDict>,
    open: impl FnOnce(&Config) -> fastbox::Result<T> + Send,
    wrap: impl FnOnce(T, Trust) -> W,
) -> Result<W> {
    let (config, trust) = parse(options)?;
    Ok(wrap(wait::interruptibly(options.py(), || open(&config))?, trust))
}

/// The fields of `fastbox.Credentials`.
pub type Identity = (Option<u32>, u32, u32);

pub fn identity(credentials: Credentials) -> Identity {
    (credentials.pid(), credentials.uid(), credentials.gid())
}
