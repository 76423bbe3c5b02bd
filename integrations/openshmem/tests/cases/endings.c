/* Jobs that end early, and calls that are wrong. */

#include "check.h"

#include <signal.h>

static long word, lock, words[SHMEM_SYNC_SIZE];

/* Returns on PE 0, once each of the others is busy in a way of its own, with output unflushed. */
static void occupy_the_others(void)
{
    printf("output of %d\n", me);
    if (me == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 1)
        shmem_barrier_all();
    else if (me == 2)
        shmem_wait_until(&word, SHMEM_CMP_EQ, 1);
    else if (me == 3)
        shmem_set_lock(&lock);
    while (me != 0)
        continue;
}

SCENE(killed)
{
    occupy_the_others();
    fflush(stdout);
    raise(SIGKILL);
}

SCENE(vanished)
{
    occupy_the_others();
    fflush(stdout);
    _exit(0);
}

SCENE(failed)
{
    occupy_the_others();
    exit(7);
}

static void make_collective_call(void)
{
    shmem_barrier_all();
}

SCENE(global_exit)
{
    occupy_the_others();
    atexit(make_collective_call);
    shmem_global_exit(atoi(getenv("STATUS")));
}

SCENE(killed_while_its_child_lives)
{
    occupy_the_others();
    fflush(stdout);
    if (fork() == 0)
        pause();
    raise(SIGKILL);
}

SCENE(barrier_that_one_skips)
{
    if (me == 0)
        shmem_barrier_all();
}

SCENE(wait_that_nobody_ends)
{
    if (me != 0)
        exit(0);
    shmem_wait_until(&word, SHMEM_CMP_EQ, 1);
}

#define MISUSE(name, ...)                                                                          \
    SCENE(name)                                                                                    \
    {                                                                                              \
        __VA_ARGS__;                                                                               \
    }

MISUSE(private_address, long local = 0; shmem_p(&local, 1, 0))
MISUSE(constant_address, shmem_putmem("constant", "x", 1, 0))
MISUSE(no_such_pe, shmem_p(&word, 1, pes))
MISUSE(no_such_member, shmem_p(context, &word, 1, -1))
MISUSE(endless_count, shmem_put(words, words, SIZE_MAX / 8 + 2, 0))
MISUSE(endless_stride, shmem_iget(words, words, 1, PTRDIFF_MAX, 2, 0))
MISUSE(misaligned_atomic, shmem_long_atomic_inc((long *)((char *)words + 4), 0))
MISUSE(no_such_comparison, shmem_test(&word, 0, 0))
MISUSE(no_such_signal, shmem_putmem_signal(NULL, NULL, 0, (uint64_t *)&word, 1, 0, 0))
MISUSE(invalid_context, shmem_p(SHMEM_CTX_INVALID, &word, 1, 0))
MISUSE(invalid_team, shmem_team_sync(SHMEM_TEAM_INVALID))
MISUSE(predefined_team, shmem_team_destroy(SHMEM_TEAM_WORLD))
MISUSE(no_such_root, shmem_broadcast(SHMEM_TEAM_WORLD, &word, words, 1, pes))
MISUSE(no_such_active_set, shmem_barrier(0, 1, pes, words))
MISUSE(outside_the_active_set, shmem_barrier(next, 0, 1, words))
MISUSE(different_sizes, shmem_malloc(100 + (size_t)me))
MISUSE(different_operations,
       (me ? shmem_long_max_reduce : shmem_long_min_reduce)(SHMEM_TEAM_WORLD, &word, words, 1))
MISUSE(freed_twice, void *block = shmem_malloc(1); shmem_free(block); shmem_free(block))
MISUSE(odd_alignment, shmem_align(24, 8))
MISUSE(lock_not_held, shmem_clear_lock(&lock))
MISUSE(after_finalize, shmem_finalize(); shmem_barrier_all())
