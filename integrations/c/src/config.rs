//! Options.

use fastbox::{Config, Engine, HugePages};

use crate::arguments::{create, duration, free, given, unknown};
use crate::status::{Outcome, call, fastbox_status, invalid};

/// The timeout that never passes.
pub const FASTBOX_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

/// Options for a constructor, which copies them. Null stands for the defaults.
pub struct fastbox_config(Config);

/// One option. Each is the method of that name of the Rust type Config.
pub type fastbox_option = u32;
/// Bytes in the small ring that this side sends through.
pub const FASTBOX_OPTION_FASTBOX_SIZE: fastbox_option = 1;
/// Bytes in the large ring that this side sends through.
pub const FASTBOX_OPTION_FIFO_SIZE: fastbox_option = 2;
/// Bytes of FIFO that all the peers of an endpoint together may use towards it.
pub const FASTBOX_OPTION_FIFO_BUDGET: fastbox_option = 3;
/// The longest message that this side accepts.
pub const FASTBOX_OPTION_MAX_MESSAGE: fastbox_option = 4;
/// The longest message that this side sends so that it can be read in place.
pub const FASTBOX_OPTION_MAX_IN_PLACE: fastbox_option = 5;
/// Bytes lent to one peer and not yet received, past which lending waits.
pub const FASTBOX_OPTION_MAX_LENT_BYTES: fastbox_option = 6;
/// Bytes of one peer's buffers that this side holds, past which it copies.
pub const FASTBOX_OPTION_MAX_HELD_BYTES: fastbox_option = 7;
/// How many of one peer's buffers this side holds, past which it copies.
pub const FASTBOX_OPTION_MAX_HELD_LOANS: fastbox_option = 8;
/// Nanoseconds that a wait spins at most before it sleeps.
pub const FASTBOX_OPTION_SPIN: fastbox_option = 9;
/// Forces one of the FASTBOX_ENGINE_ constants.
pub const FASTBOX_OPTION_ENGINE: fastbox_option = 10;
/// The length from which a send that may wait uses XPMEM or CMA.
pub const FASTBOX_OPTION_SINGLE_COPY_FROM: fastbox_option = 11;
/// The timeout of the calls that take none. With one, connecting also waits for the name.
pub const FASTBOX_OPTION_TIMEOUT: fastbox_option = 12;
/// One more user id to talk to.
pub const FASTBOX_OPTION_ALLOW_USER: fastbox_option = 13;
/// 1 to talk to every user.
pub const FASTBOX_OPTION_ALLOW_ANY_USER: fastbox_option = 14;
/// 1 to let this user's processes trace this one despite Yama, so that CMA works.
pub const FASTBOX_OPTION_ALLOW_PTRACE: fastbox_option = 15;
/// The most bytes that a pool has out at once.
pub const FASTBOX_OPTION_POOL_LIMIT: fastbox_option = 16;
/// The size of the huge pages to use while some are free, or 0 for none.
pub const FASTBOX_OPTION_HUGE_PAGES_PREFER: fastbox_option = 17;
/// The size of the huge pages to use or else fail, or 0 for none.
pub const FASTBOX_OPTION_HUGE_PAGES_REQUIRE: fastbox_option = 18;
/// How many of its last messages a publisher keeps for late subscribers.
pub const FASTBOX_OPTION_HISTORY: fastbox_option = 19;
/// 0 for a member of a topic to answer newcomers only during its own calls.
pub const FASTBOX_OPTION_BACKGROUND_THREAD: fastbox_option = 20;
/// Bytes of unreceived messages in a new mpmc channel, past which sends wait.
pub const FASTBOX_OPTION_CHANNEL_CAPACITY: fastbox_option = 21;
/// 1 for a new mpmc channel to keep one order for all its senders.
pub const FASTBOX_OPTION_ORDERED_CHANNEL: fastbox_option = 22;

/// One copy, through the XPMEM driver.
pub const FASTBOX_ENGINE_XPMEM: u64 = 1;
/// One copy, by cross-memory attach.
pub const FASTBOX_ENGINE_CMA: u64 = 2;
/// Two copies at once, through shared memory.
pub const FASTBOX_ENGINE_PLAIN: u64 = 3;

pub(crate) fn or_default(config: Option<&fastbox_config>) -> Config {
    config.map_or_else(Config::new, |config| config.0.clone())
}

fn with_option(config: Config, option: fastbox_option, value: u64) -> Outcome<Config> {
    let unfit = || invalid(format_args!("option {option} cannot be {value}; see fastbox.h"));
    let size = usize::try_from(value).unwrap_or(usize::MAX);
    let flag = || if value <= 1 { Ok(value == 1) } else { Err(unfit()) };
    Ok(match option {
        FASTBOX_OPTION_FASTBOX_SIZE => config.fastbox_size(size),
        FASTBOX_OPTION_FIFO_SIZE => config.fifo_size(size),
        FASTBOX_OPTION_FIFO_BUDGET => config.fifo_budget(size),
        FASTBOX_OPTION_MAX_MESSAGE => config.max_message(size),
        FASTBOX_OPTION_MAX_IN_PLACE => config.max_in_place(size),
        FASTBOX_OPTION_MAX_LENT_BYTES => config.max_lent_bytes(size),
        FASTBOX_OPTION_MAX_HELD_BYTES => config.max_held_bytes(size),
        FASTBOX_OPTION_MAX_HELD_LOANS => config.max_held_loans(size),
        FASTBOX_OPTION_SPIN => config.spin(duration(value)),
        FASTBOX_OPTION_ENGINE => config.engine(match value {
            FASTBOX_ENGINE_XPMEM => Engine::Xpmem,
            FASTBOX_ENGINE_CMA => Engine::Cma,
            FASTBOX_ENGINE_PLAIN => Engine::Plain,
            _ => return Err(unfit()),
        }),
        FASTBOX_OPTION_SINGLE_COPY_FROM => config.single_copy_from(size),
        FASTBOX_OPTION_TIMEOUT => config.timeout(duration(value)),
        FASTBOX_OPTION_ALLOW_USER => config.allow_user(value.try_into().map_err(|_| unfit())?),
        FASTBOX_OPTION_ALLOW_ANY_USER => config.allow_any_user(flag()?),
        FASTBOX_OPTION_ALLOW_PTRACE => config.allow_ptrace(flag()?),
        FASTBOX_OPTION_POOL_LIMIT => config.pool_limit(size),
        FASTBOX_OPTION_HUGE_PAGES_PREFER | FASTBOX_OPTION_HUGE_PAGES_REQUIRE if size == 0 => {
            config.huge_pages(HugePages::Never)
        }
        FASTBOX_OPTION_HUGE_PAGES_PREFER => config.huge_pages(HugePages::Prefer(size)),
        FASTBOX_OPTION_HUGE_PAGES_REQUIRE => config.huge_pages(HugePages::Require(size)),
        FASTBOX_OPTION_HISTORY => config.history(size),
        FASTBOX_OPTION_BACKGROUND_THREAD => config.background_thread(flag()?),
        FASTBOX_OPTION_CHANNEL_CAPACITY => config.channel_capacity(size),
        FASTBOX_OPTION_ORDERED_CHANNEL => config.ordered_channel(flag()?),
        _ => return Err(unknown("option", option)),
    })
}

/// The defaults. Tuning options that are not set come from the FASTBOX_* variables.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_config_new(config: Option<&mut *mut fastbox_config>) -> fastbox_status {
    create(given!(config), || Ok(fastbox_config(Config::new())))
}

/// Sets an option. A size that is out of range is an error of the constructor that is given it.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_config_set(
    config: Option<&mut fastbox_config>,
    option: fastbox_option,
    value: u64,
) -> fastbox_status {
    call(|| {
        let config = given!(config)?;
        config.0 = with_option(config.0.clone(), option, value)?;
        Ok(())
    })
}

/// Frees the options.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_config_free(config: Option<Box<fastbox_config>>) -> fastbox_status {
    free(config)
}
