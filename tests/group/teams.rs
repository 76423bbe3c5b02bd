//! Teams: who is in one, what it can do, and what it leaves behind.

use fastbox::{ErrorKind, Group, PeerId, Reduce};

use crate::common::system::{self, Folder};
use crate::common::{Process, fails, open_descriptors};
use crate::{assert_blames, die, everywhere, part, patient};

/// The ranks that a team's members have in the group that was joined, as they tell each other.
fn members(team: &mut Group, own: usize) -> Vec<usize> {
    let mut all = vec![0; team.size()];
    team.all_gather(&[own], &mut all).unwrap();
    let known: Vec<_> = (0..).map_while(|rank| team.world_rank(rank)).collect();
    assert_eq!((all[team.rank()], &all), (own, &known));
    all
}

#[test]
fn a_grid_of_sixteen_has_rows_and_columns() {
    everywhere(16, &patient(), |group| {
        let rank = group.rank();
        let (y, x) = (rank / 4, rank % 4);
        let (mut row, mut column) = (group.split(y, 0).unwrap(), group.split(x, 9 - y).unwrap());
        assert_eq!(members(&mut row, rank), [0, 1, 2, 3].map(|x| 4 * y + x));
        assert_eq!(members(&mut column, rank), [3, 2, 1, 0].map(|y| 4 * y + x));
        let mut data = vec![rank; 3000];
        row.all_reduce(&mut data, Reduce::Sum).unwrap();
        column.all_reduce(&mut data, Reduce::Sum).unwrap();
        assert!(data == [120; 3000]);

        let mut pair = column.split(y % 2, y).unwrap();
        assert_eq!(members(&mut pair, rank), [y % 2, y % 2 + 2].map(|y| 4 * y + x));
        assert_eq!(members(&mut group.split(rank, 0).unwrap(), rank), [rank]);
    });
}

#[test]
fn a_team_has_a_heap_of_its_own() {
    everywhere(4, &patient(), |group| {
        let (rank, outer) = (group.rank(), group.alloc::<usize>(1).unwrap());
        let mut team = group.split(rank % 2, 0).unwrap();
        let (sym, mut sum) = (team.alloc(1).unwrap(), [rank]);
        team.put(team.rank(), sym, &sum).unwrap();
        team.all_reduce_sym(sym, Reduce::Sum).unwrap();
        team.get(team.rank(), sym, &mut sum).unwrap();
        assert_eq!(sum, [2 + rank % 2 * 2]);
        fails(team.broadcast_sym(0, outer), ErrorKind::Revoked, &["another group's"]);
    });
}

#[test]
fn teams_work_in_different_threads_at_once() {
    everywhere(2, &patient(), |group| {
        let [mut first, mut second] = [0, 1].map(|_| group.split(0, 0).unwrap());
        let rank = group.rank();
        if rank == 0 {
            // Each rank waits in another team first, which one thread could not do.
            let waiting = std::thread::spawn(move || members(&mut first, rank));
            assert_eq!(members(&mut second, rank), waiting.join().unwrap());
        } else {
            assert_eq!(members(&mut second, rank), members(&mut first, rank));
        }
    });
}

#[test]
fn a_death_fails_its_own_team_and_no_other() {
    let other = part("other", &patient(), |mut group| {
        let rank = group.rank();
        let mut team = group.split(rank / 2, 0).unwrap();
        if rank == 3 {
            (0..3).for_each(|_| drop(group.endpoint().recv().unwrap()));
            die();
        }
        group.endpoint().send(PeerId::rank(3), "split").unwrap();
        assert_blames(group.barrier(), ErrorKind::PeerDied, 3);
        match rank {
            2 => assert_blames(team.broadcast(1, &mut [0]), ErrorKind::PeerDied, 1),
            _ => assert_eq!(members(&mut team, rank), [0, 1]),
        }
    });
    let job = crate::unique_name();
    let _victim = other.start(&job, 3, 4);
    [0, 1, 2].map(|rank| other.start(&job, rank, 4)).into_iter().for_each(Process::succeeds);
}

#[test]
fn a_team_that_is_dropped_or_refused_leaves_nothing() {
    everywhere(3, &patient(), |group| {
        let before = open_descriptors();
        for spare in [0, 2, 4, 6] {
            let refused = match group.rank() {
                1 => system::with_spare_descriptors(spare, || group.split(0, 0)),
                _ => group.split(0, 0),
            };
            fails(refused, ErrorKind::LimitReached, &[]);
        }
        group.split(0, 0).unwrap().broadcast(0, &mut [0_u8; 1000]).unwrap();
        assert_eq!(open_descriptors(), before);
    });
}

#[test]
fn ranks_that_met_at_a_path_meet_there_again() {
    let rank = part("rank", &patient(), |mut group| {
        let mut team = group.split(0, 0).unwrap();
        assert_eq!(members(&mut team, group.rank()), [0, 1]);
    });
    let folder = Folder::new();
    let other = rank.start(&folder.path("job"), 1, 2);
    let mut team =
        Group::join_with(&folder.path("job"), 0, 2, &patient()).unwrap().split(0, 0).unwrap();
    let is_team =
        |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with("team-");
    assert!(std::fs::read_dir(&folder.0).unwrap().flatten().any(is_team));
    assert_eq!(members(&mut team, 0), [0, 1]);
    other.succeeds();
}
