//! How ranks meet.
//!
//! Each rank binds a name of its own, and then calls every other rank once. Of any two, the later
//! to bind finds the earlier, so nobody polls for a name. A barrier ends the joining, so that no
//! rank stops answering, or leaves, while another still calls.

use std::time::Duration;

use super::barrier::{Call, Standing};
use super::failure::{self, is_timeout};
use super::heap::Heap;
use super::{Group, Member, launcher};
use crate::config::Config;
use crate::connection::IfAbsent;
use crate::endpoint::Endpoint;
use crate::endpoint::Interest;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::process::Creator;
use crate::sys::{Deadline, MODEL};
use crate::wire::board::{Blame, Fault};
use crate::wire::hello::Membership;

/// No event tells that a rank will never start, so joining has a limit even if nothing else does.
const PATIENCE: Duration = if MODEL { Duration::MAX } else { Duration::from_secs(60) };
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
        let options = config.resolve()?;
        let deadline = Deadline::after(options.timeout.unwrap_or(PATIENCE));
        let membership = Membership { rank, size };
        let mut endpoint = Endpoint::for_rank(&rank_name(name, rank), membership, config)
            .map_err(|error| explain_taken(error, name, rank))?;
        let members = meet(&mut endpoint, name, membership, deadline)?;
        let job =
            bytemuck::pod_read_unaligned(&endpoint.peer_address(PeerId::rank(0))?.as_bytes()[..8]);
        let mut group = Self {
            endpoint,
            rank,
            board: members[rank].board.clone(),
            members,
            heap: Heap::new(job),
            creator: Creator::current(),
            timeout: deadline.remaining().unwrap_or(Duration::MAX),
            maps_on_first_use: options.keys_on_first_use,
            round: 0,
            standing: Standing::InStep,
            signal_epoch: 0,
            departures_seen: 0,
        };
        // A call that crossed this rank's own may still be turned away, and its rank then leaves.
        let passed = group.pass(Call::Join);
        passed.map_err(|error| local_refusal(&mut group.endpoint).unwrap_or(error))?;
        group.endpoint.end_joining();
        group.timeout = options.timeout.unwrap_or(Duration::MAX);
        Ok(group)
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

fn meet(
    endpoint: &mut Endpoint,
    name: &str,
    membership: Membership,
    deadline: Deadline,
) -> Result<Vec<Member>> {
    let met = call_all(endpoint, name, membership, deadline).and_then(|()| {
        let mut first_missing = 0;
        endpoint.block_on(deadline.timeout(), Interest::Progress, |endpoint| {
            check_others(endpoint)?;
            while endpoint.board(first_missing).is_some() {
                first_missing += 1;
            }
            Ok((first_missing == membership.size).then_some(()))
        })
    });
    // A rank that this one had no room for seems to be missing, or to have left.
    let met = met.map_err(|error| local_refusal(endpoint).unwrap_or(error));
    let member = |rank| Some(Member { board: endpoint.board(rank)?.clone(), rung: 0 });
    let members: Vec<Member> = (0..membership.size).map_while(member).collect();
    match met.map_err(|error| (error.kind(), error.peer().and_then(PeerId::as_rank), error)) {
        Ok(()) => Ok(members),
        Err((ErrorKind::InvalidInput, Some(rank), error)) => {
            endpoint.blame(Blame { fault: Fault::Disagreed, rank });
            Err(error)
        }
        Err((_, None, error)) if is_timeout(&error) && members.len() < membership.size => {
            Err(failure::report(endpoint, Blame { fault: Fault::Missing, rank: members.len() }))
        }
        Err((.., error)) => Err(error),
    }
}

/// The limit or policy of this process that has kept another rank out, if any has.
fn local_refusal(endpoint: &mut Endpoint) -> Option<Error> {
    endpoint.take_refusals().into_iter().find(Error::is_local)
}

fn call_all(
    endpoint: &mut Endpoint,
    name: &str,
    membership: Membership,
    deadline: Deadline,
) -> Result<()> {
    // Each starts at another place, so that ranks that start together do not queue for one.
    for rank in (membership.rank + 1..membership.size).chain(0..membership.rank) {
        check_others(endpoint)?;
        if endpoint.board(rank).is_some() {
            continue;
        }
        let Err(error) = endpoint.dial(&rank_name(name, rank), IfAbsent::Fail, deadline.timeout())
        else {
            continue;
        };
        match error.kind() {
            // It has not started, or an earlier job's rank still has the name. It will call.
            ErrorKind::NotFound | ErrorKind::PeerDied | ErrorKind::NameInUse => {}
            _ if is_timeout(&error) => {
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
    if let Some(refusal) = endpoint.take_refusals().into_iter().find(is_fatal) {
        return Err(refusal);
    }
    match failure::cause(endpoint, |rank| endpoint.board(rank), true) {
        Some(blame) => Err(failure::report(endpoint, blame)),
        None => Ok(()),
    }
}
