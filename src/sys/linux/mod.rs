//! The Linux implementation of the system layer. Under loom, `sys/model` takes its place.

pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod cma;
mod copy;
pub(crate) mod cpu;
mod descriptor;
mod event;
mod growing_file;
mod inheritance;
mod interruption;
mod listener;
mod memory;
mod numa;
mod poller;
pub(crate) mod process;
pub(crate) mod region;
mod socket;
mod stdio;
mod tick;
mod timer;

pub(crate) use descriptor::Descriptor;
pub(crate) use event::EventFd;
pub(crate) use growing_file::{ByteLock, GrowingFile};
pub(crate) use inheritance::{Forks, Inheritable};
pub(crate) use listener::{
    ListeningSocket, NameScan, dial, live_sockets, make_folder, may_be_outdated,
};
pub(crate) use memory::{Mapping, SharedFile, huge_page_sizes, page_size, trim_heap};
pub(crate) use poller::{PollList, Poller, wait_for_either, wait_readable};
pub(crate) use region::copy_opaque;
pub(crate) use socket::Socket;
pub(crate) use tick::Tick;
pub(crate) use timer::Timer;

pub(crate) mod sync {
    pub(crate) use std::sync::atomic::{AtomicUsize, Ordering, fence};
    pub(crate) use std::sync::{Arc, Condvar, Mutex, MutexGuard};
}
