/* Before a thread sleeps, it widens its PE's watched range to take in its variables. A writer that
 * finds the bell armed rings it only for bytes in that range. So a PE can sleep through a flood of
 * puts to its other memory, and those make no system call. */

#include "watch.h"

#include "symmetric.h"

#include <pthread.h>

/* It guards the count of this PE's threads that watch, and changes of the range. */
static pthread_mutex_t watch_mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned watchers;

struct watch {
    struct wait wait;
    bool is_in_range;
};

/* The range is published by the arming of the bell that follows, so it can be relaxed. */
static void enter_range(const struct condition *condition)
{
    struct control *own = control_of(job.layout.me);
    size_t start = symmetric_offset(condition->variables);
    size_t end = start == SIZE_MAX ? 0 : start + condition->count * condition->size;
    pthread_mutex_lock(&watch_mutex);
    bool is_first = watchers++ == 0;
    if (is_first || start < atomic_load_explicit(&own->watched_start, memory_order_relaxed))
        atomic_store_explicit(&own->watched_start, start, memory_order_relaxed);
    if (is_first || end > atomic_load_explicit(&own->watched_end, memory_order_relaxed))
        atomic_store_explicit(&own->watched_end, end, memory_order_relaxed);
    pthread_mutex_unlock(&watch_mutex);
}

static void leave_range(void)
{
    pthread_mutex_lock(&watch_mutex);
    if (--watchers == 0)
        disarm(&control_of(job.layout.me)->bell);
    pthread_mutex_unlock(&watch_mutex);
}

void wake_if_watched(const void *address, size_t len, int pe)
{
    struct control *theirs = control_of(pe);
    size_t start = symmetric_offset(address);
    /* SYNC: bell */
    atomic_thread_fence(memory_order_acquire);
    if (start < atomic_load_explicit(&theirs->watched_end, memory_order_relaxed) &&
        start + len > atomic_load_explicit(&theirs->watched_start, memory_order_relaxed))
        wake_sleepers(&theirs->bell);
}

INLINE void check(const struct condition *condition)
{
    check_running(condition->call);
    if (unlikely(condition->comparison < SHMEM_CMP_EQ || condition->comparison > SHMEM_CMP_LE))
        fail(condition->call, "%d is no comparison; give one such as SHMEM_CMP_EQ",
             condition->comparison);
    if (unlikely(condition->count && !(condition->variables && condition->values)))
        fail(condition->call, "a pointer is null; give the address of a symmetric variable");
}

INLINE struct watch watch_begin(const struct condition *condition)
{
    check(condition);
    return (struct watch){wait_on(condition->call, &control_of(job.layout.me)->bell, ANY_PE), 0};
}

INLINE void watch_step(struct watch *watch, const struct condition *condition)
{
    if (unlikely(wait_is_sleepy(&watch->wait) && !watch->is_in_range)) {
        enter_range(condition);
        watch->is_in_range = true;
    }
    wait_step(&watch->wait);
}

INLINE void watch_end(struct watch *watch)
{
    if (unlikely(watch->is_in_range))
        leave_range();
}

/* SYNC: update, in each load */
INLINE uint64_t load(const void *array, size_t index, size_t size)
{
    switch (size) {
    case 2:
        return __atomic_load_n((const uint16_t *)array + index, __ATOMIC_ACQUIRE);
    case 4:
        return __atomic_load_n((const uint32_t *)array + index, __ATOMIC_ACQUIRE);
    default:
        return __atomic_load_n((const uint64_t *)array + index, __ATOMIC_ACQUIRE);
    }
}

INLINE bool is_met_by(const struct condition *condition, size_t index, uint64_t bits)
{
    uint64_t value = load(condition->values, index * condition->value_stride, condition->size);
    /* With the sign bit flipped, signed numbers are in the order of unsigned ones. */
    uint64_t left = bits ^ condition->sign, right = value ^ condition->sign;
    switch (condition->comparison) {
    case SHMEM_CMP_EQ:
        return left == right;
    case SHMEM_CMP_NE:
        return left != right;
    case SHMEM_CMP_GT:
        return left > right;
    case SHMEM_CMP_GE:
        return left >= right;
    case SHMEM_CMP_LT:
        return left < right;
    default:
        return left <= right;
    }
}

INLINE bool is_included(const struct condition *condition, size_t index)
{
    return !condition->excluded || !condition->excluded[index];
}

INLINE bool is_met(const struct condition *condition, size_t index)
{
    return is_included(condition, index) &&
           is_met_by(condition, index, load(condition->variables, index, condition->size));
}

static bool is_empty(const struct condition *condition)
{
    for (size_t index = 0; index < condition->count; index++) {
        if (is_included(condition, index))
            return false;
    }
    return true;
}

/* Repeated calls must in the end find every variable that is ready, so the search starts at
 * random. */
static size_t find_any(const struct condition *condition)
{
    static _Thread_local uint64_t random;
    size_t count = condition->count;
    size_t first = (size_t)((unsigned __int128)random * count >> 64);
    for (size_t step = 0; step < count; step++) {
        size_t index = first + step < count ? first + step : first + step - count;
        if (is_met(condition, index)) {
            random = random * UINT64_C(6364136223846793005) + 1;
            return index;
        }
    }
    return SIZE_MAX;
}

static size_t find_some(const struct condition *condition, size_t *indices)
{
    size_t found = 0;
    for (size_t index = 0; index < condition->count; index++) {
        if (is_met(condition, index))
            indices[found++] = index;
    }
    return found;
}

int test_all(const struct condition *condition)
{
    check(condition);
    for (size_t index = 0; index < condition->count; index++) {
        if (is_included(condition, index) && !is_met(condition, index)) {
            note_failed_test();
            return 0;
        }
    }
    return 1;
}

size_t test_any(const struct condition *condition)
{
    check(condition);
    size_t index = find_any(condition);
    if (index == SIZE_MAX)
        note_failed_test();
    return index;
}

size_t test_some(const struct condition *condition, size_t *indices)
{
    check(condition);
    size_t found = find_some(condition, indices);
    if (!found)
        note_failed_test();
    return found;
}

uint64_t wait_until_all(const struct condition *condition)
{
    struct watch watch = watch_begin(condition);
    uint64_t bits = 0;
    for (size_t index = 0; index < condition->count; index++) {
        if (!is_included(condition, index))
            continue;
        while (bits = load(condition->variables, index, condition->size),
               !is_met_by(condition, index, bits))
            watch_step(&watch, condition);
    }
    watch_end(&watch);
    return bits;
}

size_t wait_until_any(const struct condition *condition)
{
    struct watch watch = watch_begin(condition);
    size_t index;
    while ((index = find_any(condition)) == SIZE_MAX && !is_empty(condition))
        watch_step(&watch, condition);
    watch_end(&watch);
    return index;
}

size_t wait_until_some(const struct condition *condition, size_t *indices)
{
    struct watch watch = watch_begin(condition);
    size_t found;
    while (!(found = find_some(condition, indices)) && !is_empty(condition))
        watch_step(&watch, condition);
    watch_end(&watch);
    return found;
}
