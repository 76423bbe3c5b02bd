//! How ranks meet.
//!
//! Each rank binds a name of its own, and then calls every other rank once. Of any two, the later
//! to bind finds the earlier, so nobody polls for a name. A barrier ends the joining, so that no
//! rank stops answering, or leaves, while another still calls.

use std::time::Duration;

use super::barrier::Standing;
use super::collectives::Scratch;
use super::failure;
use super::heap::Heap;
use super::team::Origin;
use super::{Group, Member, launcher};
use crate::config::{Config, Options};
use crate::connection::{Dialer, IfAbsent};
use crate::endpoint::{Endpoint, Interest};
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Deadline;
use crate::sys::process::Creator;
use crate::tuning::JOIN_TIMEOUT;
use crate::wire::board::{Blame, Collective, Fault};
use crate::wire::capabilities::Capabilities;
use crate::wire::hello::Membership;

/// Each rank takes a descriptor and several mappings in every other.
const MOST_RANKS: usize = 1 << 16;

impl Group {
    /// Joins the group `name` as `rank` of `size`, and returns once all ranks have, in any order.
    ///
    /// Jobs that run at the same time need different names. A name with a `/` is the start of a
    /// path.
    ///
    /// # Errors
    /// `NameInUse` for a rank that is doubled, `InvalidInput` for a bad name, rank or size or if
    /// the ranks disagree on the size, and `TimedOut` for a rank that is still missing after
    /// [`Config::timeout`], by default a minute. [`Error::peer`] names the rank. `LimitReached`
    /// if descriptors run out: a rank needs one for every other.
    pub fn join(name: &str, rank: usize, size: usize) -> Result<Self> {
        Self::join_with(name, rank, size, &Config::new())
    }

    /// [`join`](Self::join) with options.
    ///
    /// # Errors
    /// As for [`join`](Self::join), and `InvalidInput` for a bad option.
    pub fn join_with(name: &str, rank: usize, size: usize, config: &Config) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::invalid("a group's name is empty; give the job a name of its own"));
        }
        if rank >= size || size > MOST_RANKS {
            return Err(Error::invalid(format_args!(
                "there is no rank {rank} of {size}; give a size of 1 to {MOST_RANKS}, \
                 and a rank below it"
            )));
        }
        let deadline = Deadline::after(config.resolve()?.timeout.unwrap_or(JOIN_TIMEOUT));
        Seat::take(name, Membership { rank, size }, config)?.meet(Absent::WillCall, deadline)
    }

    /// Joins the processes of this job on this machine, as started by `fastbox run`, `torchrun`,
    /// Open MPI's or MPICH's `mpirun`, or `srun`. The rank and the size are the launcher's local ones.
    ///
    /// # Errors
    /// `NotFound` if none of them started this process, and `InvalidInput` if their variables make
    /// no sense. Otherwise as for [`join`](Self::join).
    pub fn from_env() -> Result<Self> {
        Self::from_env_with(&Config::new())
    }

    /// [`from_env`](Self::from_env) with options.
    ///
    /// # Errors
    /// As for [`from_env`](Self::from_env), and `InvalidInput` for a bad option.
    pub fn from_env_with(config: &Config) -> Result<Self> {
        let (name, Membership { rank, size }) = launcher::detect()?;
        Self::join_with(&name, rank, size, config)
    }
}

/// What it means if nobody answers under a rank's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absent {
    /// It has not started, or an earlier job's rank still has the name.
    WillCall,
    /// It is known to have bound its name.
    HasGone,
}

/// A rank that has bound its name, and has not met the others yet.
pub(super) struct Seat<'a> {
    name: &'a str,
    own: Membership,
    endpoint: Endpoint,
    options: Options,
    origin: Origin,
}

impl<'a> Seat<'a> {
    pub(super) fn take(name: &'a str, own: Membership, config: &Config) -> Result<Self> {
        let mut endpoint = Endpoint::bind_with(&rank_name(name, own.rank), config)
            .map_err(|error| explain_taken(error, name, own.rank))?;
        endpoint.begin_joining(own, failure::on_departure)?;
        let (options, origin) = (config.resolve()?, Origin::new(name, config));
        Ok(Self { name, own, endpoint, options, origin })
    }

    /// Connects to all other ranks, and waits until they have done the same.
    pub(super) fn meet(self, absent: Absent, deadline: Deadline) -> Result<Group> {
        let Self { name, own, mut endpoint, options, origin } = self;
        let members = meet(&mut endpoint, name, own, absent, deadline)?;
        let job =
            bytemuck::pod_read_unaligned(&endpoint.peer_address(PeerId::rank(0))?.as_bytes()[..8]);
        let outdated = (0..own.size).find(|&rank| {
            let declared = endpoint.capabilities_of(PeerId::rank(rank));
            declared.is_some_and(|declared| !declared.contains(Capabilities::COLLECTIVES))
        });
        let mut group = Group {
            endpoint,
            rank: own.rank,
            board: members[own.rank].board.clone(),
            members,
            heap: Heap::new(job, own.rank),
            scratch: Scratch::default(),
            outdated,
            job,
            origin: Box::new(origin),
            creator: Creator::current(),
            timeout: deadline.remaining().unwrap_or(Duration::MAX),
            maps_on_first_use: options.keys_on_first_use,
            round: 0,
            standing: Standing::InStep,
            signal_epoch: 0,
            departures_seen: 0,
        };
        // A call that crossed this rank's own may still be turned away, and its rank then leaves.
        let passed = group.pass(Collective::Join);
        passed.map_err(|error| local_cause(&mut group.endpoint, error))?;
        group.endpoint.end_joining();
        group.timeout = options.timeout.unwrap_or(Duration::MAX);
        Ok(group)
    }
}

fn rank_name(name: &str, rank: usize) -> String {
    format!("{name}#{rank}")
}

fn explain_taken(error: Error, name: &str, rank: usize) -> Error {
    if error.kind() != ErrorKind::NameInUse {
        return error;
    }
    let text = format!(
        "another process has this rank in the group {name:?}; give each process a rank of its \
         own, and each job a name of its own"
    );
    Error::new(ErrorKind::NameInUse, text).about(PeerId::rank(rank))
}

/// Connects this rank to all others.
fn meet(
    endpoint: &mut Endpoint,
    name: &str,
    own: Membership,
    absent: Absent,
    until: Deadline,
) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let has_all = |endpoint: &mut Endpoint, (): &mut ()| {
        while let Some(board) = endpoint.directory_of(PeerId::rank(members.len())) {
            members.push(Member { board, rung: 0 });
        }
        check_others(endpoint).map(|()| (members.len() == own.size).then_some(()))
    };
    let met = call_all(endpoint, name, own, absent, until)
        .and_then(|()| endpoint.block_on(until.timeout(), Interest::Progress, (), has_all));
    let Err(error) = met else { return Ok(members) };
    let error = local_cause(endpoint, error);
    match (error.kind(), error.peer().and_then(PeerId::as_rank)) {
        (ErrorKind::InvalidInput, Some(rank)) => {
            failure::publish(endpoint, Blame { fault: Fault::Disagreed, rank });
            Err(error)
        }
        (_, None) if error.is_timeout() && members.len() < own.size => {
            Err(failure::report(endpoint, Blame { fault: Fault::Missing, rank: members.len() }))
        }
        _ => Err(error),
    }
}

/// If a limit or a policy of this process has kept a rank out, that rank only seems to be at fault.
/// This returns that refusal in place of `error`.
fn local_cause(endpoint: &mut Endpoint, error: Error) -> Error {
    endpoint.take_refusals().into_iter().find(Error::is_local).unwrap_or(error)
}

fn call_all(
    endpoint: &mut Endpoint,
    name: &str,
    own: Membership,
    absent: Absent,
    until: Deadline,
) -> Result<()> {
    // Each begins with the rank after its own, so that ranks that start together do not queue up.
    for rank in (own.rank + 1..own.size).chain(0..own.rank) {
        check_others(endpoint)?;
        if endpoint.peer_address(PeerId::rank(rank)).is_ok() {
            continue;
        }
        let name = rank_name(name, rank);
        let dialer = Dialer::new(&name, IfAbsent::Fail);
        let Err(error) = endpoint.dial((dialer, until.timeout())) else { continue };
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::PeerDied if absent == Absent::HasGone => {
                return Err(failure::report(endpoint, Blame { fault: Fault::Left, rank }));
            }
            ErrorKind::NotFound | ErrorKind::PeerDied | ErrorKind::NameInUse => {}
            _ if error.is_timeout() => {
                return Err(failure::report(endpoint, Blame { fault: Fault::Missing, rank }));
            }
            _ if error.is_local() => return Err(error),
            ErrorKind::PermissionDenied | ErrorKind::VersionMismatch | ErrorKind::Corrupt => {
                return Err(error.about(PeerId::rank(rank)));
            }
            _ => return Err(error),
        }
    }
    Ok(())
}

/// Fails if a rank has gone, or has been turned away.
fn check_others(endpoint: &mut Endpoint) -> Result<()> {
    let is_fatal = |refusal: &Error| refusal.peer().is_some() || refusal.is_local();
    let refusal = endpoint.take_refusals().into_iter().find(is_fatal);
    refusal.map_or_else(|| failure::check(endpoint), Err)
}
