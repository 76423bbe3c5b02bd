/* The heap, and global variables. */

#include "check.h"

#include <signal.h>
#include <sys/wait.h>

CASE(blocks_never_overlap)
{
    enum { SLOTS = 24 };
    unsigned char *blocks[SLOTS] = {0};
    size_t lens[SLOTS] = {0};
    unsigned seed = 1;
    for (int turn = 0; turn < 300; turn++) {
        int n = rand_r(&seed) % SLOTS, way = rand_r(&seed) % 5;
        size_t len = 1 + (size_t)rand_r(&seed) % (1u << rand_r(&seed) % 15), kept = 0;
        size_t alignment = way == 0 ? (size_t)8 << turn % 14 : 16;
        for (size_t at = 0; at < lens[n]; at++)
            CHECK(blocks[n][at] == n + 1);
        if (way < 3)
            shmem_free(blocks[n]);
        if (way == 0) {
            blocks[n] = shmem_align(alignment, len);
        } else if (way == 1) {
            blocks[n] = shmem_malloc_with_hints(len, SHMEM_MALLOC_ATOMICS_REMOTE);
        } else if (way == 2) {
            blocks[n] = shmem_calloc(len, 1);
            kept = len;
        } else {
            blocks[n] = shmem_realloc(blocks[n], len);
            kept = len < lens[n] ? len : lens[n];
        }
        CHECK(blocks[n] && (uintptr_t)blocks[n] % alignment == 0);
        for (size_t at = 0; at < kept; at++)
            CHECK(blocks[n][at] == (way == 2 ? 0 : n + 1));
        shmem_barrier_all();
        memset(shmem_ptr(blocks[n], next), n + 1, lens[n] = len);
        shmem_barrier_all();
    }
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 1) && !shmem_realloc(blocks[0], 0));
    CHECK(!shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4));
}

SCENE(long_blocks_go_back_to_the_system)
{
    enum { LEN = 16 << 20, MOST_LEFT_KIB = 4 << 10 };
    long before = shared_kib();
    char *small = shmem_malloc(24), *block = shmem_malloc(LEN), *fence = shmem_malloc(LEN);
    memset(block, 1, LEN);
    block = shmem_realloc(block, 2 * LEN);
    CHECK(block > fence && block[0] == 1 && block[LEN - 1] == 1);
    CHECK(shared_kib() - before > MOST_LEFT_KIB);
    shmem_free(block);
    shmem_free(fence);
    CHECK(shared_kib() - before < MOST_LEFT_KIB);
    block = shmem_calloc(3, LEN);
    CHECK(block > small && memchr(block, 1, 3 * LEN) == NULL);
}

/* The heap holds as many bytes as EXPECTED_SIZE says, and not twice that. */
SCENE(heap_size)
{
    size_t size = strtoull(getenv("EXPECTED_SIZE"), NULL, 10);
    char *halves[] = {shmem_malloc(size / 2), shmem_malloc(size / 2)};
    CHECK(halves[0] && halves[1] && !shmem_malloc(size));
    halves[0][0] = 7;
    CHECK(!shmem_realloc(halves[0], 2 * size) && halves[0][0] == 7);
    shmem_free(halves[0]);
    shmem_free(halves[1]);
    char *whole = shmem_malloc(size);
    CHECK(whole);
    shmem_p(whole + size - 1, 1, next);
}

long initialised = 11;
static long zeroed, set_before_main;
static const long constant = 13;
static char huge[1 << 30];

__attribute__((constructor)) static void before_main(void)
{
    set_before_main = 12;
}

CASE(all_kinds_of_variables_are_symmetric)
{
    CHECK(shmem_g(&initialised, next) == 11 && shmem_g(&set_before_main, next) == 12);
    CHECK(shmem_g(&constant, next) == 13 && shmem_g(&zeroed, next) == 0);
    shmem_p(&huge[sizeof huge - 1], (char)(me + 1), next);
    shmem_barrier_all();
    CHECK(huge[sizeof huge - 1] == previous + 1 && shared_kib() < 64 << 10);
}

static void reach_first_pe(long expected)
{
    CHECK(shmem_atomic_fetch_add(&initialised, 1, 0) == expected);
    shmem_put(huge, "put", 4, 0);
    CHECK(shmem_g(&huge[2], 0) == 't');
}

SCENE(variables_are_reached_without_their_owner)
{
    static volatile long stage;
    if (me == 0) {
        while (stage != 1)
            continue;
        raise(SIGSTOP);
        while (stage != 2)
            usleep(1000);
        CHECK(initialised == 14 && strcmp(huge, "put") == 0);
        return;
    }
    reach_first_pe(11);
    shmem_long_p((long *)&stage, 1, 0);
    await_state(process_of(0), 'T');
    reach_first_pe(12);
    kill(process_of(0), SIGCONT);
    await_state(process_of(0), 'S');
    reach_first_pe(13);
    shmem_long_p((long *)&stage, 2, 0);
}

static int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

CASE(a_forked_child_has_variables_of_its_own)
{
    int pipe_ends[2];
    long *block = shmem_calloc(1, sizeof *block);
    *block = 5;
    shmem_p(&huge[1 << 20], 9, next);
    shmem_barrier_all();
    CHECK(pipe(pipe_ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        char byte;
        CHECK(read(pipe_ends[0], &byte, 1) == 1);
        CHECK(initialised == 11 && zeroed == 0 && huge[1 << 20] == 9 && *block == 5);
        set_before_main = huge[0] = 1;
        pid_t grandchild = fork();
        if (grandchild == 0)
            _exit((int)++set_before_main);
        CHECK(status_of(grandchild) == 2 && set_before_main == 1);
        exit(0);
    }
    initialised = 20;
    shmem_barrier_all();
    shmem_p(&zeroed, 21, next);
    shmem_barrier_all();
    CHECK(write(pipe_ends[1], "", 1) == 1 && status_of(child) == 0);
    CHECK(set_before_main == 12 && huge[0] == 0 && zeroed == 21);
    CHECK(system("exit 3") == 3 << 8 && shmem_g(&initialised, next) == 20);
    CHECK(shared_kib() < 64 << 10);
}

static volatile sig_atomic_t is_signalled;

static void note_signal(int number)
{
    is_signalled = number;
}

CASE(a_signal_to_a_new_child_sets_only_its_own_variable)
{
    signal(SIGUSR1, note_signal);
    for (int turn = 0; turn < 20; turn++) {
        pid_t child = fork();
        if (child == 0) {
            while (!is_signalled)
                usleep(100);
            _exit(0);
        }
        CHECK(kill(child, SIGUSR1) == 0 && status_of(child) == 0 && !is_signalled);
    }
}

SCENE(call_in_a_forked_child)
{
    pid_t child = fork();
    if (child == 0)
        shmem_p(&zeroed, 1, next);
    CHECK(status_of(child) == 1);
    shmem_barrier_all();
    CHECK(zeroed == 0);
}
