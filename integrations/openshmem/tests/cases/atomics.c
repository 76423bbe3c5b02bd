/* Atomics and locks. */

#include "check.h"

#include <sched.h>

#define EXTENDED(CALL, name, type, target)                                                         \
    do {                                                                                           \
        static type word[2];                                                                       \
        type old;                                                                                  \
        CALL(name, atomic_set, word, (type)-3, target);                                            \
        CHECK(CALL(name, atomic_fetch, (const type *)word, target) == (type)-3);                   \
        CHECK(CALL(name, atomic_swap, word, (type)4.5, target) == (type)-3);                       \
        CALL(name, atomic_swap_nbi, &old, word, (type)me, target);                                 \
        CHECK(old == (type)4.5);                                                                   \
        CALL(name, atomic_fetch_nbi, &old, word, target);                                          \
        shmem_barrier_all();                                                                       \
        CHECK(old == (type)me && word[0] == (type)previous && word[1] == 0);                       \
    } while (0)

#define STANDARD(CALL, name, type, target)                                                         \
    do {                                                                                           \
        static type word[2];                                                                       \
        type old[3];                                                                               \
        CALL(name, atomic_inc, word, target);                                                      \
        CALL(name, atomic_add, word, (type)-3, target);                                            \
        CHECK(CALL(name, atomic_fetch_inc, word, target) == (type)-2);                             \
        CHECK(CALL(name, atomic_fetch_add, word, 6, target) == (type)-1);                          \
        CHECK(CALL(name, atomic_compare_swap, word, 4, 9, target) == 5);                           \
        CHECK(CALL(name, atomic_compare_swap, word, 5, 7, target) == 5);                           \
        CALL(name, atomic_fetch_inc_nbi, old, word, target);                                       \
        CALL(name, atomic_fetch_add_nbi, old + 1, word, 2, target);                                \
        CALL(name, atomic_compare_swap_nbi, old + 2, word, 10, (type)me, target);                  \
        shmem_barrier_all();                                                                       \
        CHECK(old[0] == 7 && old[1] == 8 && old[2] == 10);                                         \
        CHECK(word[0] == (type)previous && word[1] == 0);                                          \
    } while (0)

#define BITWISE(CALL, name, type, target)                                                          \
    do {                                                                                           \
        static type word = 0x03;                                                                   \
        type old[3];                                                                               \
        CALL(name, atomic_or, &word, 0x0e, target);                                                \
        CALL(name, atomic_and, &word, 0x1d, target);                                               \
        CALL(name, atomic_xor, &word, 0x11, target);                                               \
        CHECK(CALL(name, atomic_fetch_or, &word, 0x06, target) == 0x1c);                           \
        CHECK(CALL(name, atomic_fetch_and, &word, 0x2f, target) == 0x1e);                          \
        CHECK(CALL(name, atomic_fetch_xor, &word, 0x03, target) == 0x0e);                          \
        CALL(name, atomic_fetch_or_nbi, old, &word, 0x11, target);                                 \
        CALL(name, atomic_fetch_and_nbi, old + 1, &word, 0x37, target);                            \
        CALL(name, atomic_fetch_xor_nbi, old + 2, &word, 0x06, target);                            \
        shmem_barrier_all();                                                                       \
        CHECK(old[0] == 0x0d && old[1] == 0x1d && old[2] == 0x15 && word == 0x13);                 \
    } while (0)

CASE(atomics_of_every_type){
#define X(name, type) IN_ALL_SPELLINGS(EXTENDED, name, type)
    EXTENDED_AMO_TYPES(X)
#undef X
#define X(name, type) IN_ALL_SPELLINGS(STANDARD, name, type)
        STANDARD_AMO_TYPES(X)
#undef X
#define X(name, type) IN_ALL_SPELLINGS(BITWISE, name, type)
            BITWISE_AMO_TYPES(X)
#undef X
}

CASE(atomics_lose_no_update)
{
    enum { TURNS = 100000 };
    static long added, swapped;
    shmem_barrier_all();
    for (long turn = 0, guess = 0; turn < TURNS; turn++) {
        shmem_atomic_add(&added, 2, 0);
        for (long seen; (seen = shmem_atomic_compare_swap(&swapped, guess, guess + 1, 0)) != guess;)
            guess = seen;
    }
    shmem_barrier_all();
    CHECK(shmem_g(&added, 0) == 2L * TURNS * pes && shmem_g(&swapped, 0) == (long)TURNS * pes);
}

CASE(locks_exclude)
{
    enum { TURNS = 100 };
    static long lock, count;
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn % 2 == 0 || shmem_test_lock(&lock))
            shmem_set_lock(&lock);
        long seen = shmem_g(&count, pes - 1);
        if (turn % 16 == 0)
            sched_yield();
        shmem_p(&count, seen + 1, pes - 1);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_g(&count, pes - 1) == (long)TURNS * pes && lock == 0);
}

/* The PEs queue up from the last to the first, each once the one before is asleep on the lock. */
CASE(locks_serve_in_order)
{
    static long lock, served, is_queuing;
    if (me == pes - 1)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me < pes - 1) {
        CHECK(shmem_test_lock(&lock) == 1);
        shmem_wait_until(&is_queuing, SHMEM_CMP_EQ, 1);
    }
    if (me < pes - 2)
        await_state(process_of(next), 'S');
    if (pes > 1)
        shmem_p(&is_queuing, 1, previous);
    if (me < pes - 1) {
        shmem_set_lock(&lock);
    } else if (pes > 1) {
        shmem_wait_until(&is_queuing, SHMEM_CMP_EQ, 1);
        await_state(process_of(next), 'S');
    }
    CHECK(shmem_atomic_fetch_inc(&served, 0) == pes - 1 - me);
    shmem_clear_lock(&lock);
}
