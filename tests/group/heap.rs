//! Allocating, and reaching what has been allocated.

use fastbox::{Config, Engine, ErrorKind, Group, Hints, HugePages, Op, Sym};

use crate::common::facilities::Facility;
use crate::common::{Random, kind, memory, not_tried, open_descriptors, pattern, unique_name};
use crate::{assert_blames, everywhere, part, patient};

fn read<T: bytemuck::Pod>(group: &mut Group, rank: usize, sym: Sym<T>) -> Vec<T> {
    let mut values = vec![T::zeroed(); sym.len()];
    group.get(rank, sym, &mut values).unwrap();
    values
}

/// Every rank writes its own element on every rank, and reads all of them from every rank.
fn exercise(group: &mut Group, sym: Sym<u64>) {
    let (rank, size) = (group.rank(), group.size());
    for to in 0..size {
        group.put(to, sym.at(rank), &[(100 * to + rank) as u64]).unwrap();
        group.atomic(to, sym.at(size), Op::Add(1)).unwrap();
        group.atomic32(to, sym.at(size + 1).cast(), Op::Or(1 << rank)).unwrap();
    }
    group.barrier().unwrap();
    for from in 0..size {
        let expected: Vec<u64> = (0..size).map(|by| (100 * from + by) as u64).collect();
        assert_eq!(read(group, from, sym.slice(..size)), expected);
        assert_eq!(group.atomic(from, sym.at(size), Op::Load).unwrap(), size as u64);
        assert_eq!(read(group, from, sym.at(size + 1).cast::<u32>()), [(1 << size) - 1, 0]);
    }
    group.free(sym).unwrap();
}

fn exercise_every_kind(group: &mut Group) {
    let len = group.size() + 2;
    for hints in [Hints::new(), Hints::new().own_line(true), Hints::new().align(1 << 21)] {
        let sym = group.alloc_with(len, hints).unwrap();
        exercise(group, sym);
    }
    let vector = group.expose(vec![0; len]).unwrap();
    exercise(group, vector);
    let leaked = group.expose_static(vec![0; len].leak()).unwrap();
    exercise(group, leaked);
}

#[test]
fn every_kind_of_object_is_reached_on_every_rank() {
    everywhere(3, &patient(), exercise_every_kind);
}

#[test]
fn every_kind_of_object_is_reached_with_keys_on_first_use_and_no_single_copy() {
    everywhere(3, &patient().keys_on_first_use(true).engine(Engine::Plain), exercise_every_kind);
}

#[test]
fn a_group_of_one_works() {
    exercise_every_kind(&mut Group::join(&unique_name(), 0, 1).unwrap());
}

#[test]
fn static_data_is_made_symmetric_in_place() {
    static mut TABLE: [u32; 4] = [7; 4];
    everywhere(2, &patient(), |group| {
        let other = 1 - group.rank();
        // SAFETY: it is static, and no reference covers it.
        let table = unsafe { group.expose_raw((&raw mut TABLE).cast::<u32>(), 4) }.unwrap();
        assert_eq!(group.as_ptr(group.rank(), table).unwrap(), (&raw mut TABLE).cast());
        assert_blames(group.as_ptr(other, table), ErrorKind::Unavailable, other);
        assert_eq!(kind(group.resize(table, 8)), ErrorKind::InvalidInput);
        group.put(other, table.slice(1..3), &[other as u32, 9]).unwrap();
        group.free(table).unwrap();
        // SAFETY: it is no longer exposed.
        assert_eq!(unsafe { TABLE }, [7, group.rank() as u32, 9, 7]);
    });
}

#[test]
fn random_allocations_are_zeroed_aligned_and_apart() {
    everywhere(2, &patient(), |group| {
        let (own, other) = (group.rank(), 1 - group.rank());
        let (mut random, mut live) = (Random(4), Vec::<(Sym<u8>, u64, usize)>::new());
        for step in 0..400 {
            let len = random.below(1 << (step % 19));
            let (sym, kept, align) = match random.below(4) {
                choice @ (0 | 1) if !live.is_empty() => {
                    let (old, seed, align) = live.swap_remove(random.below(live.len()));
                    let mut bytes = pattern(seed + other as u64, old.len());
                    assert!(read(group, other, old) == bytes);
                    if choice == 0 {
                        group.free(old).unwrap();
                        continue;
                    }
                    let resized = group.resize(old, len).unwrap();
                    assert_eq!(kind(group.get(own, old, &mut [])), ErrorKind::Revoked);
                    bytes.resize(len, 0);
                    (resized, bytes, align)
                }
                _ => {
                    let align = 1 << random.below(18);
                    let hints = Hints::new().align(align).own_line(random.below(3) == 0);
                    let sym = group.alloc_with(len, hints.segment_size(128 << 10)).unwrap();
                    (sym, vec![0; len], align)
                }
            };
            assert!(read(group, other, sym) == kept);
            assert_eq!(group.as_ptr(own, sym).unwrap().addr() % align, 0);
            group.put(other, sym, &pattern(2 * step + other as u64, len)).unwrap();
            live.push((sym, 2 * step, align));
        }
        group.barrier().unwrap();
        for (sym, seed, _) in live {
            assert!(read(group, own, sym) == pattern(seed + own as u64, sym.len()));
        }
    });
}

#[test]
fn a_raw_pointer_reaches_another_ranks_copy() {
    everywhere(2, &patient(), |group| {
        let (own, other) = (group.rank(), 1 - group.rank());
        let [first, second] =
            [0; 2].map(|_| group.alloc_with::<u64>(2, Hints::new().own_line(true)).unwrap());
        let [one, two] = [first, second.at(1)].map(|sym| group.as_ptr(other, sym).unwrap());
        assert_ne!(one.addr() / 128, two.addr() / 128);
        // SAFETY: it is mapped, and only this rank writes there.
        unsafe { two.write_volatile(10 + other as u64) };
        group.barrier().unwrap();
        assert_eq!(read(group, own, second), [0, 10 + own as u64]);
    });
}

#[test]
fn a_bad_access_is_an_error_that_changes_no_byte() {
    everywhere(2, &patient(), |group| {
        let other = 1 - group.rank();
        let mut stranger = Group::join(&unique_name(), 0, 1).unwrap();
        let (foreign, freed) = (stranger.alloc::<u64>(4).unwrap(), group.alloc(4).unwrap());
        group.put(other, freed, &[1]).unwrap();
        group.free(freed).unwrap();
        let objects =
            [group.alloc(4), group.alloc(4), group.expose(vec![0; 4])].map(Result::unwrap);
        for sym in objects {
            // Once on the slow path, and then on the fast one.
            for _ in 0..2 {
                let [serial, slot, ..] = sym.to_bits();
                let (three, two) = (3, 2);
                for (bad, expected) in [
                    (freed, ErrorKind::Revoked),
                    (foreign, ErrorKind::Revoked),
                    (sym.at(4), ErrorKind::OutOfBounds),
                    (sym.slice(4..), ErrorKind::OutOfBounds),
                    (sym.slice(2..5), ErrorKind::OutOfBounds),
                    (sym.slice(three..two), ErrorKind::OutOfBounds),
                    (sym.slice(..2).at(2), ErrorKind::OutOfBounds),
                    (sym.at(usize::MAX).slice(..), ErrorKind::OutOfBounds),
                    (Sym::from_bits([serial, slot, 32, 1]), ErrorKind::OutOfBounds),
                    (Sym::from_bits([serial, u64::MAX, 0, 1]), ErrorKind::Revoked),
                ] {
                    assert_eq!(kind(group.put(other, bad, &[1u64])), expected);
                    assert_eq!(kind(group.get(other, bad, &mut [1])), expected);
                    assert_eq!(kind(group.atomic(other, bad, Op::Add(1))), expected);
                    assert_eq!(kind(group.put_signal(other, sym, &[1], bad, Op::Add(1))), expected);
                    assert_eq!(kind(group.put_signal(other, bad, &[1], sym, Op::Add(1))), expected);
                    assert_eq!(kind(group.wait_until(bad, |_| true)), expected);
                }
                assert_eq!(kind(group.put(other, sym, &[1; 5])), ErrorKind::OutOfBounds);
                assert_eq!(kind(group.put(2, sym, &[1])), ErrorKind::InvalidInput);
                let misaligned = sym.cast::<u8>().slice(4..).cast();
                assert_eq!(
                    kind(group.atomic(other, misaligned, Op::Add(1))),
                    ErrorKind::InvalidInput
                );
                assert_eq!(read(group, other, sym), [0; 4]);
            }
        }
        assert_eq!(kind(group.free(freed)), ErrorKind::Revoked);
        assert_eq!(kind(group.free(foreign)), ErrorKind::Revoked);
        assert_eq!(kind(group.free(objects[0].at(1))), ErrorKind::InvalidInput);
        assert_eq!(objects.map(|sym| read(group, other, sym)), [[0; 4]; 3]);
    });
}

#[test]
fn ranks_that_disagree_all_get_an_error_and_go_on() {
    everywhere(3, &patient(), |group| {
        let is_odd = group.rank() == 1;
        let (one, two) = (group.alloc::<u64>(5).unwrap(), group.alloc::<u64>(5).unwrap());
        let (pick, descriptors) = (|odd, even| if is_odd { odd } else { even }, open_descriptors());
        let results = [
            group.alloc::<u64>(pick(1, 2)).map(drop),
            group.alloc::<u64>(pick(1 << 24, 2)).map(drop),
            if is_odd { group.alloc::<u32>(2).map(drop) } else { group.alloc::<u64>(2).map(drop) },
            group.alloc_with::<u8>(1, Hints::new().own_line(is_odd)).map(drop),
            group.expose(vec![0u8; pick(1, 2)]).map(drop),
            group.resize(one, pick(1, 2)).map(drop),
            group.free(if is_odd { one } else { two }),
            if is_odd { group.barrier() } else { group.free(one) },
        ];
        results.into_iter().for_each(|got| assert_blames(got, ErrorKind::InvalidInput, pick(0, 1)));
        assert_eq!(kind(group.alloc::<u64>(usize::MAX / 4)), ErrorKind::TooLarge);
        assert_eq!(kind(group.alloc::<u8>(1 << 60)), ErrorKind::LimitReached);
        assert_eq!(
            kind(group.alloc_with::<u8>(1, Hints::new().align(24))),
            ErrorKind::InvalidInput
        );
        assert_eq!(open_descriptors(), descriptors);
        let three = group.alloc(5).unwrap();
        [one, two, three].into_iter().for_each(|sym| exercise(group, sym));
    });
}

#[test]
fn an_allocation_that_fails_on_one_rank_is_undone_on_all() {
    if Facility::AddressSpaceLimit.is_missing() {
        return;
    }
    fn limit(resource: libc::__rlimit_resource_t, soft: u64) -> u64 {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` outlives the calls.
        unsafe {
            assert_eq!(libc::getrlimit(resource, &mut limit), 0);
            assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: soft, ..limit }), 0);
        }
        limit.rlim_cur
    }
    const LEN: usize = 1 << 30;
    everywhere(3, &patient(), |group| {
        let descriptors = open_descriptors();
        // The first stops its own segment, and the second its mappings of the others'.
        let address_space = memory("VmSize") + LEN + LEN / 2;
        for (resource, room) in [(libc::RLIMIT_FSIZE, LEN / 2), (libc::RLIMIT_AS, address_space)] {
            if group.rank() == 2 {
                let old = limit(resource, room as u64);
                let error = group.alloc::<u8>(LEN).unwrap_err();
                assert!(error.to_string().contains("RLIMIT"), "{error}");
                limit(resource, old);
            } else {
                assert_blames(group.alloc::<u8>(LEN), ErrorKind::LimitReached, 2);
            }
            assert_eq!(open_descriptors(), descriptors);
            assert!(memory("VmSize") < address_space - LEN);
        }
        let sym = group.alloc(LEN / 8).unwrap();
        exercise(group, sym);
    });
}

#[test]
fn freeing_gives_memory_mappings_and_descriptors_back() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    everywhere(2, &patient(), |group| {
        let mappings =
            || std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd").count();
        // The program's own pages count too, if it lies in a tmpfs.
        let before = memory("RssShmem");
        let mut cycle = |len: usize| {
            let sym = group.alloc::<u8>(len).unwrap();
            group.put(1 - group.rank(), sym, &vec![1; len]).unwrap();
            assert!(memory("RssShmem") >= before + len / 2);
            group.free(sym).unwrap();
            group.barrier().unwrap();
            assert!(memory("RssShmem") < before + (2 << 20));
            (mappings(), open_descriptors())
        };
        let first = cycle(8 << 20);
        for len in [8 << 20, 20 << 20].repeat(3) {
            assert_eq!(cycle(len), first);
        }
    });
}

#[test]
fn huge_pages_are_preferred_or_required() {
    let Some(&page) = HugePages::sizes().first() else {
        return not_tried("this kernel has no huge pages");
    };
    everywhere(2, &patient(), |group| {
        let preferred = Hints::new().huge_pages(HugePages::Prefer(page));
        for _ in 0..2 {
            let sym = group.alloc_with(4, preferred).unwrap();
            exercise(group, sym);
        }
        let required = Hints::new().huge_pages(HugePages::Require(page));
        assert_eq!(kind(group.alloc_with::<u8>(1 << 45, required)), ErrorKind::Unavailable);
    });
}

#[test]
fn the_heap_of_a_stopped_rank_is_reached() {
    let owner = part("owner", &Config::new(), |mut group| {
        let sym = group.alloc::<u64>(2).unwrap();
        group.barrier().unwrap();
        assert_eq!(read(&mut group, 1, sym), [5, 6]);
    });
    let (mut group, mut others) = owner.lead(2, &patient());
    let sym = group.alloc::<u64>(2).unwrap();
    others[0].stop();
    group.put_signal(1, sym, &[5], sym.at(1), Op::Add(6)).unwrap();
    assert_eq!(read(&mut group, 1, sym), [5, 6]);
    others[0].resume();
    group.barrier().unwrap();
    others.remove(0).succeeds();
}

/// From now on this thread's system calls are counted and not made, but for the one that exits.
#[cfg(target_arch = "x86_64")]
fn count_system_calls() -> &'static std::sync::atomic::AtomicU64 {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    use std::sync::atomic::{AtomicU64, Ordering};

    static COUNT: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
        COUNT.fetch_add(1, Ordering::Relaxed);
        context.uc_mcontext.gregs[libc::REG_RAX as usize] = 0;
    }
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, libc::SYS_rt_sigreturn as u32),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_exit_group as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_TRAP),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: zero is valid for a `sigaction`, the handler is async-signal-safe, and the filter
    // outlives the call.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (count as *const () as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut()), 0);
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
    &COUNT
}

#[test]
#[cfg(target_arch = "x86_64")]
fn small_accesses_make_a_system_call_only_once_a_tick() {
    use fastbox::{Access, Key, Memory, PeerId};
    const ROUNDS: u64 = 20_000;

    let user = part("user", &patient(), |mut group| {
        let (sym, owner) = (group.alloc::<u64>(1).unwrap(), PeerId::rank(0));
        let key = Key::from_bytes(&group.endpoint().recv_from(owner).unwrap()).unwrap();
        group.endpoint().put(owner, &key, 0, &[]).unwrap();
        let (calls, mut is_well) = (count_system_calls(), true);
        for _ in 0..ROUNDS {
            is_well &= group.put(0, sym, &[1]).is_ok()
                && group.get(0, sym, &mut [0]).is_ok()
                && group.atomic(0, sym, Op::Add(1)).is_ok()
                && group.endpoint().put(owner, &key, 0, &[1; 8]).is_ok()
                && group.endpoint().get(owner, &key, 0, &mut [0; 8]).is_ok()
                && group.endpoint().atomic(owner, &key, 0, Op::Add(1)).is_ok();
        }
        let are_few = calls.load(std::sync::atomic::Ordering::Relaxed) < ROUNDS / 4;
        // SAFETY: this takes no pointer.
        unsafe { libc::_exit(i32::from(!is_well) + 2 * i32::from(!are_few)) };
    });
    let (mut group, mut others) = user.lead(2, &patient());
    group.alloc::<u64>(1).unwrap();
    let region = group.endpoint().expose(Memory::shared(8).unwrap(), Access::all()).unwrap();
    group.endpoint().send(PeerId::rank(1), region.key().as_bytes()).unwrap();
    assert_blames(group.endpoint().recv(), ErrorKind::PeerDied, 1);
    others.remove(0).succeeds();
}
