//! Splitting a group into teams.
//!
//! A team is a group of its own, so it shares nothing with its parent that a thread would have to
//! wait for. Its ranks meet as those of any group do, under a name that all of them can work out.
//! But all have bound their names before any calls, so a name that does not answer is a rank that
//! has gone, and no timeout is needed to notice that.

use super::Group;
use super::joining::{Absent, Seat};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::id::PeerId;
use crate::sys::Deadline;
use crate::wire::board::{Collective, Note};
use crate::wire::hello::Membership;

/// What a group hands down to its teams.
pub(super) struct Origin {
    config: Config,
    /// The group's name up to its last `/`. Ranks that met at a path may share no other names.
    folder: String,
    /// For a team, each rank's rank in the group that was joined.
    world_ranks: Option<Vec<usize>>,
}

impl Origin {
    pub(super) fn new(name: &str, config: &Config) -> Self {
        let folder = name[..name.rfind('/').map_or(0, |slash| slash + 1)].to_owned();
        Self { config: config.clone(), folder, world_ranks: None }
    }
}

impl Group {
    /// Divides the ranks into *teams*, one for each `colour`, and returns this rank's. The ranks of
    /// a team are numbered in the order of their `key`, and then of their rank here. This is a
    /// collective. A rank that wants no team gives a colour of its own, and drops the result.
    ///
    /// A team is a whole `Group`, with its own collectives, heap and endpoint, and the options of this
    /// one. It may move to another thread, and outlive this group. Its errors name its own ranks.
    ///
    /// ```
    /// use fastbox::{Group, Reduce};
    ///
    /// # let name = &format!("split-{}", std::process::id());
    /// let run = |rank| {
    ///     let mut row = Group::join(name, rank, 4)?.split(rank / 2, 0)?;
    ///     let mut first = [rank];
    ///     row.all_reduce(&mut first, Reduce::Min)?;
    ///     assert_eq!(row.world_rank(0), Some(first[0]));
    ///     Ok::<(), fastbox::Error>(())
    /// };
    /// std::thread::scope(|scope| (0..4).for_each(|n| _ = scope.spawn(move || run(n).unwrap())));
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#collectives). `LimitReached` on all ranks if one runs out
    /// of descriptors: it needs one for each rank of each of its teams.
    pub fn split(&mut self, colour: usize, key: usize) -> Result<Self> {
        let wishes = self.gather_for(Collective::Split, [colour, key])?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|&it| wishes[it][0] == colour).collect();
        ranks.sort_by_key(|&rank| wishes[rank][1]);
        let rank = ranks.iter().position(|&it| it == self.rank).expect("it has its own colour");
        let Origin { config, folder, .. } = &*self.origin;
        let name = format!("{folder}team-{:x}-{}-{}", self.job, self.round, ranks[0]);

        let seat = Seat::take(&name, Membership { rank, size: ranks.len() }, config);
        self.agree(Collective::Split, Note::default(), seat.as_ref().err().cloned())?;
        let team = seat?.meet(Absent::HasGone, Deadline::after(self.timeout));

        let failure = team.as_ref().err().cloned().map(|error| in_parent(error, &ranks));
        // A rank that only saw another give up waits a round, so that the cause is reported first.
        let is_cause = |error: &Error| {
            !matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerDied | ErrorKind::NotFound)
        };
        self.agree(Collective::Split, Note::default(), failure.clone().filter(is_cause))?;
        self.agree(Collective::Split, Note::default(), failure)?;

        let mut team = team?;
        team.origin.world_ranks = ranks.iter().map(|&rank| self.world_rank(rank)).collect();
        Ok(team)
    }

    /// Which rank of the group that was joined is this team's `rank`, if the team has such a rank.
    /// In the group that was joined, that is `rank` itself.
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        let in_world = |rank| self.origin.world_ranks.as_ref().map_or(rank, |ranks| ranks[rank]);
        (rank < self.size()).then(|| in_world(rank))
    }
}

/// Makes an error about a rank of a team name that rank as the parent knows it.
fn in_parent(error: Error, ranks: &[usize]) -> Error {
    match error.peer().and_then(PeerId::as_rank).and_then(|rank| ranks.get(rank)) {
        Some(&rank) => error.about(PeerId::rank(rank)),
        None => error,
    }
}
