/* A lock is a ticket lock in PE 0's copy of the variable. Its upper half counts the tickets that
 * were drawn, and its lower half names the ticket that is served. A release that leaves nobody
 * waiting makes it 0 again. */

#include "lock.h"

#include "access.h"

#define ONE_TICKET (UINT64_C(1) << 32)

static _Atomic uint64_t *word_of(const char *call, long *lock)
{
    return atomic_copy(call, lock, sizeof *lock, 0);
}

static struct bell *bell_of(const long *lock, uint32_t ticket)
{
    return &common()->lock_bells[(symmetric_offset(lock) / sizeof *lock + ticket) % LOCK_BELLS];
}

void lock_set(const char *call, long *lock)
{
    _Atomic uint64_t *word = word_of(call, lock);
    /* SYNC: lock, here and in the loop */
    uint64_t seen = atomic_fetch_add_explicit(word, ONE_TICKET, memory_order_acquire);
    uint32_t ticket = (uint32_t)(seen / ONE_TICKET);
    struct wait wait = wait_on(call, bell_of(lock, ticket), ANY_PE);
    for (; (uint32_t)seen != ticket; seen = atomic_load_explicit(word, memory_order_acquire))
        wait_step(&wait);
}

int lock_test(const char *call, long *lock)
{
    uint64_t unlocked = 0;
    /* SYNC: lock */
    if (atomic_compare_exchange_strong_explicit(word_of(call, lock), &unlocked, ONE_TICKET,
                                                memory_order_acquire, memory_order_relaxed))
        return 0;
    note_failed_test();
    return 1;
}

void lock_clear(const char *call, long *lock)
{
    _Atomic uint64_t *word = word_of(call, lock);
    uint64_t seen = atomic_load_explicit(word, memory_order_relaxed), released;
    do {
        if (!seen)
            fail(call, "the lock at %p is not set; clear only a lock that this PE holds", lock);
        uint32_t drawn = (uint32_t)(seen / ONE_TICKET), next = (uint32_t)seen + 1;
        released = next == drawn ? 0 : drawn * ONE_TICKET + next;
        /* SYNC: lock. It is also the quiet that a release implies. */
    } while (!atomic_compare_exchange_weak(word, &seen, released));
    if (released)
        ring(bell_of(lock, (uint32_t)released));
}
