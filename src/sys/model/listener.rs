//! Listening sockets in the model.
//!
//! The backlog is a socket pair. To connect, a client makes a connection and sends one side of it
//! through that pair.

use std::collections::HashMap;

use loom::sync::atomic::Ordering;

use super::descriptor::{Descriptor, Readiness};
use super::execution;
use super::socket::{Origin, Side, Socket};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Audience, Credentials, Dialed, Received, Sent};

/// For each name that was ever bound, the side of its backlog that clients write to.
#[derive(Default)]
struct Names(HashMap<String, Side>);

fn look_up(name: &str) -> Option<Side> {
    execution::with_state(|Names(names)| names.get(name).cloned())
}

/// Begins a system call that uses the names. Other threads may run here.
fn synchronize_names(ordering: Ordering) {
    execution::globals().name_order.fetch_add(0, ordering);
}

pub(crate) fn dial(name: &str) -> Result<Dialed> {
    synchronize_names(Ordering::Acquire);
    let Some(backlog_writer) = look_up(name) else {
        return Ok(Dialed::Nobody);
    };
    let (ours, theirs) = Socket::connected(Origin::Connect);
    Ok(match backlog_writer.write(&[0], &[theirs.descriptor()]) {
        Sent::Done => Dialed::Connected(ours),
        _ => Dialed::Nobody,
    })
}

#[derive(Default)]
pub(crate) struct NameScan(());

impl NameScan {
    pub(crate) fn dial(&mut self, name: &str) -> Result<Dialed> {
        dial(name)
    }
}

pub(crate) fn make_folder(_: &str, _: Audience) -> Result<()> {
    Ok(())
}

/// Every name in the folder that was ever bound.
pub(crate) fn live_sockets(folder: &str, is_ours: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    synchronize_names(Ordering::Acquire);
    let mut names: Vec<_> = execution::with_state(|Names(names)| {
        let entries = names.keys().filter_map(|name| name.strip_prefix(folder)?.strip_prefix('/'));
        entries.filter(|name| is_ours(name)).map(str::to_owned).collect()
    });
    names.sort();
    Ok(names)
}

/// The model has one user.
pub(crate) fn may_be_outdated(_: Credentials) -> bool {
    false
}

pub(crate) struct ListeningSocket {
    backlog_reader: Socket,
    /// This keeps the side open that clients write to.
    _backlog_writer: Socket,
}

impl ListeningSocket {
    pub(crate) fn bind(name: &str, _: Audience) -> Result<Self> {
        execution::step();
        let (backlog_reader, backlog_writer) = Socket::pair()?;
        if let Some(earlier) = look_up(name) {
            earlier.synchronize_hang_up();
        }
        synchronize_names(Ordering::Release);
        execution::with_state(|Names(names)| {
            if names.get(name).is_some_and(|earlier| !earlier.has_hung_up()) {
                let text = format_args!("{name:?} is taken; choose another name");
                return Err(Error::new(ErrorKind::NameInUse, text));
            }
            names.insert(name.to_owned(), backlog_writer.side().clone());
            Ok(())
        })?;
        Ok(Self { backlog_reader, _backlog_writer: backlog_writer })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.backlog_reader.descriptor()
    }

    pub(crate) fn update_credentials(&mut self) {}

    pub(crate) fn limit_backlog(&mut self, _: u8) {}

    pub(crate) fn accept(&mut self) -> Result<Option<Socket>> {
        match self.backlog_reader.receive(&mut [0])? {
            Received::Bytes(_, mut callers) => callers.pop().map(Socket::from_peer).transpose(),
            _ => Ok(None),
        }
    }
}
