/* Waits and tests. */

#include "check.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>

#define WAITS(CALL, name, type)                                                                    \
    do {                                                                                           \
        static type words[4];                                                                      \
        type shown[] = {1, 5, 3, 5}, values[] = {1, 6, 2, 5};                                      \
        const int only_odd[] = {1, 0, 1, 0}, ends[] = {0, 1, 1, 0}, none[] = {1, 1, 1, 1};         \
        size_t found[4];                                                                           \
        for (int n = 0; n < 4; n++)                                                                \
            shmem_p(words + n, shown[n], next);                                                    \
        CALL(name, wait_until, words, SHMEM_CMP_EQ, 1);                                            \
        CALL(name, wait_until_all, words, 4, NULL, SHMEM_CMP_NE, 0);                               \
        CALL(name, wait_until_all_vector, words, 4, ends, SHMEM_CMP_EQ, values);                   \
        CHECK(CALL(name, wait_until_any, words, 4, NULL, SHMEM_CMP_EQ, 3) == 2);                   \
        CHECK(CALL(name, wait_until_any_vector, words, 4, NULL, SHMEM_CMP_LT, values) == 1);       \
        CHECK(CALL(name, wait_until_any, words, 4, none, SHMEM_CMP_EQ, 3) == SIZE_MAX);            \
        CHECK(CALL(name, wait_until_some, words, 4, found, NULL, SHMEM_CMP_GT, 3) == 2);           \
        CHECK(found[0] == 1 && found[1] == 3);                                                     \
        CHECK(CALL(name, wait_until_some_vector, words, 4, found, 0, SHMEM_CMP_GT, values) == 1);  \
        CHECK(found[0] == 2 && !CALL(name, wait_until_some, words, 0, found, 0, SHMEM_CMP_EQ, 1)); \
        CHECK(CALL(name, test, words, SHMEM_CMP_GE, 1) &&                                          \
              CALL(name, test, words, SHMEM_CMP_LE, 1));                                           \
        CHECK(CALL(name, test, words, SHMEM_CMP_GT, (type)-1) == ((type)-1 < 1));                  \
        CHECK(!CALL(name, test_all, words, 4, NULL, SHMEM_CMP_EQ, 5));                             \
        CHECK(CALL(name, test_all, words, 4, only_odd, SHMEM_CMP_EQ, 5));                          \
        CHECK(!CALL(name, test_all_vector, words, 4, NULL, SHMEM_CMP_LE, values));                 \
        CHECK(CALL(name, test_any, words, 4, only_odd, SHMEM_CMP_LT, 5) == SIZE_MAX);              \
        CHECK(CALL(name, test_any_vector, words, 4, NULL, SHMEM_CMP_GT, values) == 2);             \
        CHECK(CALL(name, test_some, words, 4, found, ends, SHMEM_CMP_GE, 3) == 1 && *found == 3);  \
        CHECK(CALL(name, test_some_vector, words, 4, found, NULL, SHMEM_CMP_NE, values) == 2);     \
    } while (0);

CASE(waits_on_every_type){
#define X(name, type) WAITS(TYPED, name, type) WAITS(GENERIC, name, type)
    STANDARD_AMO_TYPES(X) X(short, short) X(ushort, unsigned short)
#undef X
}

CASE(any_finds_every_variable_in_the_end)
{
    static int words[5];
    unsigned seen = 0;
    for (int turn = 0; turn < 200; turn++)
        seen |= 1u << shmem_wait_until_any(words, 5, NULL, SHMEM_CMP_EQ, 0);
    CHECK(seen == 0x1f);
}

static volatile sig_atomic_t wake_ups;

static void count_wake_up(int signal)
{
    (void)signal;
    wake_ups++;
}

/* A sleeper also looks again by itself, so only the system call shows that a write wakes it. */
static void trap_wake_ups(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FUTEX_WAKE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sigaction(SIGSYS, &(struct sigaction){.sa_handler = count_wake_up}, NULL);
    filter_calls(rules, sizeof rules / sizeof *rules);
}

enum way { BY_P, BY_PUT, BY_IPUT, BY_ATOMIC, BY_POINTER, WAYS };

/* Adds 1 to the third word of PE 0, which is `way` so far. */
static void write_third(long *words, enum way way)
{
    long values[] = {way + 1, way + 1, way + 1};
    if (way == BY_P)
        shmem_p(&words[2], way + 1, 0);
    else if (way == BY_PUT)
        shmem_put(words, values, 3, 0);
    else if (way == BY_IPUT)
        shmem_iput(words, values, 2, 1, 2, 0);
    else if (way == BY_ATOMIC)
        shmem_atomic_inc(&words[2], 0);
    else
        *(volatile long *)shmem_ptr(&words[2], 0) = way + 1;
}

SCENE(writes_end_a_wait_that_sleeps)
{
    static long turn, words[4];
    if (me == 1)
        trap_wake_ups();
    for (long way = 0; way < WAYS; way++) {
        if (me == 0) {
            shmem_p(&turn, way + 1, 1);
            shmem_wait_until(&words[2], SHMEM_CMP_EQ, way + 1);
            continue;
        }
        shmem_wait_until(&turn, SHMEM_CMP_EQ, way + 1);
        await_state(process_of(0), 'S');
        /* If it ran, it could see the write by itself before the writer looks for a sleeper. */
        kill(process_of(0), SIGSTOP);
        await_state(process_of(0), 'T');
        shmem_p(&words[1], 1, 0);
        shmem_p(&words[3], 1, 0);
        CHECK(wake_ups == 0);
        write_third(words, way);
        CHECK(wake_ups == (way != BY_POINTER));
        wake_ups = 0;
        kill(process_of(0), SIGCONT);
    }
}

static void ignore(int signal)
{
    (void)signal;
}

/* A token goes round, and is awaited in each of the ways that programs use. Signals rain on it. */
CASE(a_token_goes_round)
{
    static uint64_t token, data;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (uint64_t lap = 1; lap <= 12; lap++) {
        if (me == 0)
            shmem_put_signal(&data, &lap, 1, &token, 1, SHMEM_SIGNAL_ADD, next);
        while (lap % 4 == 0 && !shmem_test(&token, SHMEM_CMP_EQ, lap))
            continue;
        while (lap % 4 == 1 && shmem_signal_fetch(&token) != lap)
            continue;
        shmem_wait_until(&token, SHMEM_CMP_EQ, lap);
        CHECK(data == lap);
        if (me != 0)
            shmem_put_signal(&data, &lap, 1, &token, 1, SHMEM_SIGNAL_ADD, next);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}
