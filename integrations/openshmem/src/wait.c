#include "wait.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Times are in nanoseconds. */
enum {
    /* How long a wait stays awake: several times what a sleep and its wake-up cost. */
    AWAKE_TIME = 100000,
    /* A yield that took longer than this let another thread run. */
    CONTEXT_SWITCH = 900,
    /* One that took longer than this gave a whole time slice away. A sleep would have ended
     * sooner, so the next waits do not yield. Their number doubles each time, up to the most. */
    TIME_SLICE = 1000000,
    MOST_WAITS_WITHOUT_YIELD = 4096,
    /* Sleeps double between these lengths. The longest takes well under 1% of a core. */
    FIRST_SLEEP = 1000000,
    LONGEST_SLEEP = 16000000,
    /* The polls after arming a bell, which outlast a store that is on its way. */
    POLLS_WHEN_ARMED = 16,
    IDLE_POLLS_PER_YIELD = 16,
};

_Thread_local bool is_core_shared;
static _Thread_local unsigned waits_without_yield, last_waits_without_yield;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Returns the time that has passed since `before`, and learns from it. */
static uint64_t yield_core(uint64_t before)
{
    sched_yield();
    uint64_t away = now() - before;
    is_core_shared = away > CONTEXT_SWITCH;
    if (away <= TIME_SLICE) {
        last_waits_without_yield -= (last_waits_without_yield + 15) / 16;
        return away;
    }
    /* That was another program, unless PEs share cores, so a brief spin still pays. */
    is_core_shared = job.layout.is_crowded;
    if (last_waits_without_yield < MOST_WAITS_WITHOUT_YIELD)
        last_waits_without_yield = 2 * last_waits_without_yield + 1;
    waits_without_yield = last_waits_without_yield;
    return away;
}

static void stay_awake(struct wait *wait)
{
    uint64_t time = now();
    if (wait->stage == STARTING) {
        wait->stage = AWAKE;
        wait->awake_until = time + AWAKE_TIME;
        wait->may_yield = !waits_without_yield;
        waits_without_yield -= !wait->may_yield;
    }
    if (!wait->may_yield || time >= wait->awake_until) {
        wait->stage = DISARMED;
        wait->sleep_len = FIRST_SLEEP;
        return;
    }
    uint64_t away = yield_core(time);
    /* Time in which another thread ran counts for little. Otherwise PEs that share a core would
     * soon sleep, and waking them costs more than a yield. */
    wait->awake_until += is_core_shared ? away / 10 * 9 : 0;
    wait->polls = is_core_shared ? 0 : POLLS_PER_YIELD;
}

static bool has_nobody_to_wait_for(const struct wait *wait)
{
    /* SYNC: finalize, in both loads */
    if (wait->pe >= 0)
        return atomic_load_explicit(&control_of(wait->pe)->is_finalizing, memory_order_acquire);
    int finalizing = atomic_load_explicit(&common()->finalizing, memory_order_acquire);
    return wait->pe == ANY_PE && job.thread_level != SHMEM_THREAD_MULTIPLE && finalizing > 0 &&
           finalizing == job.layout.n_pes - 1;
}

/* That PE may have acted just before it finalized, so the condition is polled once more first. */
static void check_abandoned(struct wait *wait)
{
    if (wait->is_abandoned && wait->pe >= 0)
        fail(wait->call, "PE %d has finalized or exited instead; make the same calls on all PEs",
             wait->pe);
    if (wait->is_abandoned)
        fail(wait->call, "all other PEs have finalized or exited, so nothing can end this wait");
    wait->is_abandoned = has_nobody_to_wait_for(wait);
}

static void futex(struct bell *bell, int operation, uint32_t value, const struct timespec *timeout)
{
    int saved = errno;
    syscall(SYS_futex, &bell->word, operation, value, timeout);
    errno = saved;
}

void wait_slowly(struct wait *wait)
{
    if (wait->stage == DISARMED) {
        check_abandoned(wait);
        /* SYNC: bell */
        wait->armed = atomic_fetch_or_explicit(&wait->bell->word, 1, memory_order_seq_cst) | 1;
        wait->stage = ARMED;
        wait->polls = POLLS_WHEN_ARMED;
    } else if (wait->stage == ARMED) {
        futex(wait->bell, FUTEX_WAIT, wait->armed, &(struct timespec){0, (long)wait->sleep_len});
        wait->sleep_len *= wait->sleep_len < LONGEST_SLEEP ? 2 : 1;
        wait->stage = DISARMED;
    } else {
        stay_awake(wait);
    }
}

/* The word counts up, so a sleeper cannot take a later arming for its own. */
bool disarm(struct bell *bell)
{
    uint32_t word = atomic_load_explicit(&bell->word, memory_order_relaxed);
    /* SYNC: bell */
    return (word & 1) && atomic_compare_exchange_strong(&bell->word, &word, word + 1);
}

void wake_sleepers(struct bell *bell)
{
    if (disarm(bell))
        futex(bell, FUTEX_WAKE, INT_MAX, NULL);
}

static _Thread_local unsigned idle_polls;

void count_idle_poll(void)
{
    if (++idle_polls % IDLE_POLLS_PER_YIELD == 0)
        sched_yield();
}

void count_poll_of(const void *address, uint64_t value)
{
    static _Thread_local const void *last_address;
    static _Thread_local uint64_t last_value;
    if (address == last_address && value == last_value)
        count_idle_poll();
    last_address = address;
    last_value = value;
}
