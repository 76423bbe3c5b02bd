/* The one way to wait: spin, then yield, then sleep on a bell.
 *
 *     struct wait wait = wait_on(call, bell, pe);
 *     while (!condition)
 *         wait_step(&wait);
 *
 * Whoever makes the condition true rings the bell afterwards. That is a load unless somebody
 * sleeps, and it has no fence, so that a put stays as quick as a store. Its load may therefore pass
 * its store, and miss a waiter that arms the bell just then. So a waiter polls once more a while
 * after it has armed, when such a store has long arrived. And no sleep is longer than some
 * milliseconds, which makes the wait correct whatever the timing. It also lets a store through
 * shmem_ptr end a wait, though that rings nothing. */
#pragma once

#include "job.h"

/* Which PE has to act for a wait to end, if not a certain one. */
enum { ANY_PE = -1, NO_PE = -2 };

struct wait {
    const char *call;
    struct bell *bell;
    /* The wait fails once this PE has finalized. */
    int pe;
    /* The polls that are left before the next call of wait_slowly. */
    unsigned polls;
    enum { STARTING, AWAKE, DISARMED, ARMED } stage;
    /* The bell's word when it was armed. */
    uint32_t armed;
    bool may_yield, is_abandoned;
    /* In nanoseconds. */
    uint64_t awake_until, sleep_len;
};

/* Whether this thread's last yield let another run. Spinning would then only hold that one up. */
extern _Thread_local bool is_core_shared __attribute__((visibility("hidden")));

/* They outlast a round trip between cores. */
enum { POLLS_PER_YIELD = 128 };

INLINE struct wait wait_on(const char *call, struct bell *bell, int pe)
{
    unsigned polls = is_core_shared ? 0 : POLLS_PER_YIELD;
    return (struct wait){.call = call, .bell = bell, .pe = pe, .polls = polls};
}

void wait_slowly(struct wait *wait);

INLINE void wait_step(struct wait *wait)
{
    if (unlikely(!wait->polls)) {
        wait_slowly(wait);
        return;
    }
    wait->polls--;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Whether the wait has stopped spinning and yielding, and arms its bell in the next step. */
INLINE bool wait_is_sleepy(const struct wait *wait)
{
    return wait->stage >= DISARMED;
}

INLINE bool is_armed(struct bell *bell)
{
    /* The compiler, at least, must not move this before the stores that it follows. */
    atomic_signal_fence(memory_order_seq_cst);
    return unlikely(atomic_load_explicit(&bell->word, memory_order_relaxed) & 1);
}

/* Returns whether it was armed. */
bool disarm(struct bell *bell);
COLD void wake_sleepers(struct bell *bell);

INLINE void ring(struct bell *bell)
{
    if (is_armed(bell))
        wake_sleepers(bell);
}

/* Programs also wait in loops of their own. With more PEs than cores, such a loop would keep the PE
 * that it waits for from running. So these yield the core after a run of calls without news. */
void count_idle_poll(void);
void count_poll_of(const void *address, uint64_t value);

INLINE void note_failed_test(void)
{
    if (unlikely(job.layout.is_crowded))
        count_idle_poll();
}

INLINE void note_fetch(const void *address, const void *value, size_t size)
{
    if (unlikely(job.layout.is_crowded)) {
        uint64_t bits = 0;
        __builtin_memcpy(&bits, value, size);
        count_poll_of(address, bits);
    }
}
