//! The loans that this process has borrowed and lent onward, whose returns it has to pass on.
//!
//! A relay is to these what a pool is to its own buffers: it keeps each block in a ledger until the
//! next borrower has returned it, or that one's keeper has hung up. Dropping the block then returns
//! the loan behind it. A process has one relay, which lives while it has a lender or work left.
//!
//! The owner of a buffer may be waiting for it, so every wait of this process also serves the relay.
//! While any of them sleeps, the relay is counted as a waiting pool in each borrower's segment. The
//! first sleeper sets that count, fences and sweeps. A borrower returns, fences and reads the count,
//! and then rings the relay's bell. So the sweep sees the return, or the bell wakes a sleeper. A loan
//! is entered only after its commit, and its ring may have been read by then. So while anybody sleeps,
//! whoever enters a loan sweeps too.

use std::collections::btree_map::{BTreeMap, Entry};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock, Weak};

use super::block::Block;
use super::ledger::Ledger;
use super::loan::{Claim, View};
use super::waiting::drain;
use super::{Borrower, Ticket};
use crate::error::Result;
use crate::queue::ring_doorbell;
use crate::sys::process::Creator;
use crate::sys::sync::{self, Mutex};
use crate::sys::{Deadline, Descriptor, Forks, Poller, Socket, lock};
use crate::wait::background::{self, Background, Shared, Started};

/// Dropping a block can add to `postponed`, so that lock is taken after `state`, and no block is
/// dropped under it.
pub(super) struct Relay {
    /// The bell, the keepers of borrowers, and those of forked children.
    poller: Poller,
    /// The end that is listened on, and the end that is rung.
    bell: OnceLock<(Socket, Socket)>,
    started: OnceLock<Started>,
    /// A socket that has hung up, which wakes the last sleepers.
    retired: OnceLock<Socket>,
    creator: Creator,
    state: Mutex<State>,
    postponed: Mutex<Vec<Postponed>>,
    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    tasks: crate::wait::BackgroundTasks,
}

// Its locks guard no state that a panic could leave half changed.
impl UnwindSafe for Relay {}
impl RefUnwindSafe for Relay {}

#[derive(Default)]
struct State {
    accounts: BTreeMap<u64, Account>,
    sleepers: usize,
}

struct Account {
    ledger: Ledger,
    /// The number of loans at which the next one sweeps, so that each pays for a constant share.
    sweep_at: usize,
    /// The socket of the borrower's whose hang-up the poll set reports, if it had room for one.
    watched: Option<Arc<Socket>>,
}

/// Each holds a handle that keeps the relay until it is done.
enum Postponed {
    /// A claim that forked children may still be reading.
    Return { forks: Forks, _claim: Claim, _view: sync::Arc<View> },
    /// A notice for which the borrower's socket had no room.
    Forget { to: Weak<Borrower>, serial: u64, _relay: Arc<Shared<Relay>> },
}

impl Relay {
    pub(super) fn of_this_process() -> Result<Arc<Shared<Self>>> {
        background::share(|| {
            Ok(Self {
                poller: Poller::new()?,
                bell: OnceLock::new(),
                started: OnceLock::new(),
                retired: OnceLock::new(),
                creator: Creator::current(),
                state: Mutex::new(State::default()),
                postponed: Mutex::new(Vec::new()),
                #[cfg(all(feature = "tokio", not(fastbox_loom)))]
                tasks: Default::default(),
            })
        })
    }

    /// What a borrower rings when it returns a loan.
    pub(super) fn bell(&self) -> Result<&Descriptor> {
        let (_, rung) = match self.bell.get() {
            Some(bell) => bell,
            None => {
                let bell = Socket::pair()?;
                self.started.get_or_init(Started::new);
                self.poller.add_edge(bell.0.descriptor(), 0)?;
                self.bell.get_or_init(|| bell)
            }
        };
        Ok(rung.descriptor())
    }

    /// Keeps a block until this loan of it has ended.
    pub(super) fn record_loan(&self, to: &Arc<Borrower>, ticket: Ticket, block: sync::Arc<Block>) {
        let State { accounts, sleepers } = &mut *lock(&self.state);
        let account = match accounts.entry(to.id()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let watched = self.watch(to.keeper());
                if *sleepers > 0 {
                    to.count_waiting_pool(1);
                }
                if watched.is_none() {
                    self.wake_sleepers();
                }
                entry.insert(Account { ledger: Ledger::new(to.clone()), sweep_at: 0, watched })
            }
        };
        account.ledger.add(ticket, block);
        if *sleepers > 0 || account.ledger.len() >= account.sweep_at {
            account.ledger.sweep();
            account.sweep_at = account.ledger.len() * 9 / 8;
        }
        if *sleepers > 0 && account.ledger.len() == 1 && to.keeper().has_hung_up() {
            // The event of the hang-up may have been handled before this loan was entered.
            self.wake_sleepers();
        }
    }

    fn watch(&self, keeper: &Arc<Socket>) -> Option<Arc<Socket>> {
        self.poller.add_edge(keeper.descriptor(), 0).is_ok().then(|| keeper.clone())
    }

    /// A borrower gets its keeper late if this process had no descriptor for it at the first loan.
    /// Until then the connection's socket is watched, whose hang-up leads here at the latest.
    fn follow_keeper(&self, account: &mut Account) {
        let keeper = account.ledger.borrower().keeper();
        if let Some(old) = account.watched.take_if(|watched| !Arc::ptr_eq(watched, keeper)) {
            self.poller.remove(old.descriptor());
            account.watched = self.watch(keeper);
        }
    }

    pub(super) fn find_lent(&self, holds: impl Fn(&Block) -> bool) -> Option<sync::Arc<Block>> {
        lock(&self.state).accounts.values().find_map(|account| account.ledger.find(&holds))
    }

    pub(super) fn keep_for_children(&self, forks: Forks, claim: Claim, view: sync::Arc<View>) {
        self.started.get_or_init(Started::new);
        // A sleeper that is woken by the hang-up takes the lock, and so finds the claim.
        let mut postponed = lock(&self.postponed);
        forks.watch(&self.poller);
        let is_over = !forks.may_be_reading();
        let kept = Postponed::Return { forks, _claim: claim, _view: view };
        if is_over { drop(postponed) } else { postponed.push(kept) }
    }

    /// Tells a borrower to let go of a chunk, now or when its socket has room.
    pub(super) fn send_forget(this: &Arc<Shared<Self>>, to: Weak<Borrower>, serial: u64) {
        if !try_send_forget(&to, serial) {
            lock(&this.postponed).push(Postponed::Forget { to, serial, _relay: this.clone() });
            this.wake_sleepers();
        }
    }

    fn wake_sleepers(&self) {
        self.bell.get().map(|(_, rung)| ring_doorbell(rung));
    }

    /// Sweeps each account with `sweep`, and closes those that are empty and have outlived their links.
    fn sweep(&self, sweep: impl Fn(&mut Account)) -> Deadline {
        let State { accounts, sleepers } = &mut *lock(&self.state);
        accounts.retain(|_, account| {
            sweep(account);
            let borrower = account.ledger.borrower();
            let is_over = account.ledger.len() == 0 && borrower.is_closed();
            if is_over {
                account.watched.iter().for_each(|socket| self.poller.remove(socket.descriptor()));
                if *sleepers > 0 {
                    borrower.count_waiting_pool(-1);
                }
            }
            !is_over
        });
        let are_watched = accounts.values().all(|account| account.watched.is_some());
        if are_watched { Deadline::Never } else { Deadline::retry() }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Event loops and tasks count as sleepers without keeping the relay.
        if !self.creator.is_forked()
            && let State { accounts, sleepers: 1.. } = &*lock(&self.state)
        {
            accounts.values().for_each(|it| it.ledger.borrower().count_waiting_pool(-1));
        }
    }
}

fn try_send_forget(to: &Weak<Borrower>, serial: u64) -> bool {
    to.upgrade().is_none_or(|borrower| borrower.send_forget(serial))
}

impl Background for Relay {
    fn poll(&self) {
        self.sweep(|account| account.ledger.sweep());
    }

    fn handle_events(&self) -> Deadline {
        if self.started.get().is_none() {
            return Deadline::Never;
        }
        // All that is taken in here has happened by now, so the sweeps below see it.
        while self.poller.collect(&mut Vec::new(), Deadline::Now).is_ok_and(|has_more| has_more) {}
        let _ = self.bell.get().map(|(listened, _)| drain(listened));
        let until = self.sweep(|account| {
            self.follow_keeper(account);
            account.ledger.sweep_thoroughly();
        });
        let mut postponed = lock(&self.postponed);
        let is_done = |work: &mut Postponed| match work {
            Postponed::Return { forks, .. } => !forks.may_be_reading(),
            Postponed::Forget { to, serial, .. } => try_send_forget(to, *serial),
        };
        let done: Vec<_> = postponed.extract_if(.., is_done).collect();
        let must_retry = postponed.iter().any(|work| matches!(work, Postponed::Forget { .. }));
        drop(postponed);
        drop(done);
        if must_retry { Deadline::retry() } else { until }
    }

    fn descriptor(&self) -> &Descriptor {
        self.poller.descriptor()
    }

    fn count_sleepers(&self, change: isize) {
        let State { accounts, sleepers } = &mut *lock(&self.state);
        let before = std::mem::replace(sleepers, sleepers.wrapping_add_signed(change));
        if before == 0 || *sleepers == 0 {
            for account in accounts.values() {
                account.ledger.borrower().count_waiting_pool(change as i64);
            }
        }
    }

    fn retire(&self) {
        // Without a descriptor to spare, sleepers let go when something else wakes them.
        if !self.creator.is_forked()
            && let Ok((socket, _)) = Socket::pair()
        {
            let _ = self.poller.add(self.retired.get_or_init(|| socket).descriptor(), 0);
        }
    }

    fn discard(&self) {
        let accounts = std::mem::take(&mut lock(&self.state).accounts);
        drop(accounts);
    }

    #[cfg(all(feature = "tokio", not(fastbox_loom)))]
    fn tasks(&self) -> &crate::wait::BackgroundTasks {
        &self.tasks
    }
}
