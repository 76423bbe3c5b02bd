/* A job ends in one of two ways. Either every PE reaches shmem_finalize, or exits with status 0,
 * and waits there for the others. Or one PE goes before that, and takes the others with it: each
 * has a thread that notices the departure. A PE that knows why it goes leaves its exit status in
 * the common block first. So all end with that status, and only a true death is reported as one. */

#include "job.h"

#include "globals.h"
#include "team.h"
#include "wait.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    JOB_ENDS = 0x100,
    STATUS_MASK = 0xff,
    FLUSH_GRACE_SECONDS = 5,
    /* A launcher reports the PE that ends first, so the others let a dying one finish. */
    DEATH_DELAY_US = 20000,
};

struct job job;

/* Whether this thread has called shmem_global_exit. */
static _Thread_local bool is_exiting_thread;
static int exit_status;

static _Noreturn void sleep_for_good(void)
{
    for (;;)
        pause();
}

/* Only one thread may flush the streams at the end, or output would be doubled. */
static bool claim_the_end(void)
{
    static atomic_flag is_claimed;
    static _Thread_local bool has_claimed;
    if (!has_claimed)
        has_claimed = !atomic_flag_test_and_set_explicit(&is_claimed, memory_order_relaxed);
    return has_claimed;
}

static void *exit_after_grace(void *status)
{
    sleep(FLUSH_GRACE_SECONDS);
    _exit((int)(intptr_t)status);
}

/* It runs no exit handlers, since other threads may still use what those destroy. */
static _Noreturn void end_process(int status)
{
    if (!claim_the_end())
        sleep_for_good();
    fflush_unlocked(stdout);
    /* In newer C libraries, fcloseall waits for a thread that is blocked on a stream. */
    pthread_create(&(pthread_t){0}, NULL, exit_after_grace, (void *)(intptr_t)status);
    fcloseall();
    _exit(status);
}

/* Returns whether this is the first reason for the job to end. The word is read only after a
 * hang-up, which orders it, so it can be relaxed. */
static bool record_ending(int status)
{
    int none = 0;
    return atomic_compare_exchange_strong_explicit(&common()->ending, &none,
                                                   JOB_ENDS | (status & STATUS_MASK),
                                                   memory_order_relaxed, memory_order_relaxed);
}

/* It is one write, so that the lines of several PEs do not mix. */
static void print(const char *call, const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    if (job.layout.n_pes)
        dprintf(STDERR_FILENO, "PE %d: %s: %s\n", job.layout.me, call, text);
    else
        dprintf(STDERR_FILENO, "%s: %s\n", call, text);
}

void warn(const char *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(call, format, arguments);
    va_end(arguments);
}

void fail(const char *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(call, format, arguments);
    va_end(arguments);
    if (job.layout.is_debugging)
        abort();
    if (job.phase == RUNNING)
        record_ending(EXIT_FAILURE);
    end_process(EXIT_FAILURE);
}

void fail_not_running(const char *call)
{
    switch (job.phase) {
    case EXITING:
        /* An exit handler must not wait for PEs that are about to end. */
        if (is_exiting_thread)
            end_process(exit_status);
        sleep_for_good();
    case FINALIZED:
        fail(call, "called after shmem_finalize; make that the last call");
    case FORKED:
        fail(call, "called in a forked child, which is no PE; make the call in its parent");
    default:
        fail(call, "called before shmem_init; call that first");
    }
}

static bool have_all_finalized(void)
{
    /* SYNC: finalize */
    return atomic_load_explicit(&common()->finalizing, memory_order_acquire) == job.layout.n_pes;
}

static void on_departure(int pe)
{
    if (have_all_finalized())
        return;
    if (record_ending(EXIT_FAILURE))
        warn("OpenSHMEM", "PE %d has died before shmem_finalize, so the job ends", pe);
    usleep(DEATH_DELAY_US);
    end_process(atomic_load_explicit(&common()->ending, memory_order_relaxed) & STATUS_MASK);
}

/* This is no round of the world's barrier, so a PE that is in one can tell that it waits in
 * vain. */
static void await_all_pes(const char *call)
{
    /* SYNC: finalize, in both lines */
    atomic_store_explicit(&control_of(job.layout.me)->is_finalizing, 1, memory_order_release);
    atomic_fetch_add_explicit(&common()->finalizing, 1, memory_order_release);
    struct wait wait = wait_on(call, &common()->finalize_bell, NO_PE);
    while (!have_all_finalized())
        wait_step(&wait);
    ring(&common()->finalize_bell);
}

/* It is registered before the program's own handlers, so it runs after them. */
static void on_process_exit(int status, void *unused)
{
    (void)unused;
    if (job.phase == RUNNING && (status & STATUS_MASK) != 0) {
        record_ending(status);
    } else if (job.phase == RUNNING) {
        fflush(stdout);
        await_all_pes("exit");
    }
    if ((job.phase == RUNNING || job.phase == EXITING) && !claim_the_end())
        sleep_for_good();
}

static void in_forked_child(void)
{
    globals_in_child();
    job.reachable = 0;
    if (job.phase != UNSTARTED)
        job.phase = FORKED;
}

/* Before main there is no other thread, whose writes would be lost while the variables move. And
 * the first fork handlers to be registered are the nearest to the fork itself. */
__attribute__((constructor)) static void on_load(void)
{
    /* If this fails, shmem_init tries again and reports why. */
    globals_share();
    if (pthread_atfork(globals_before_fork, globals_in_parent, in_forked_child) != 0 ||
        on_exit(on_process_exit, NULL) != 0)
        fail("OpenSHMEM", "there is no memory to load the library");
}

int job_start(const char *call, int thread_level)
{
    if (job.phase == RUNNING)
        return job.thread_level;
    if (job.phase != UNSTARTED)
        fail_not_running(call);
    if (thread_level < SHMEM_THREAD_SINGLE || thread_level > SHMEM_THREAD_MULTIPLE)
        fail(call, "%d is no thread level; give one such as SHMEM_THREAD_MULTIPLE", thread_level);
    bool is_multiple = thread_level == SHMEM_THREAD_MULTIPLE;
    job.thread_level = is_multiple ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SERIALIZED;
    const char *error = globals_share();
    if (error)
        fail(call, "could not share the global variables: %s", error);
    job.globals = globals_span();
    struct request request = {
        .globals = job.globals.start,
        .globals_len = job.globals.len,
        .globals_file = globals_file(),
        .thread_level = job.thread_level,
        .control_len = sizeof(struct control) + BOARDS * sizeof(struct board),
        .control_len_per_pe = BOARDS * BOARD_LEN_PER_PE,
    };
    error = runtime_start(&request, &job.layout, on_departure);
    if (error)
        fail(call, "%s", error);

    job.heap = (struct span){job.layout.pes[job.layout.me].heap, job.layout.heap_len};
    /* A group's memory is absent from a forked child, but programs expect to read theirs. */
    madvise(job.heap.start, job.heap.len, MADV_DOFORK);
    teams_start(call);
    job.phase = RUNNING;
    job.reachable = (unsigned)job.layout.n_pes;
    if (job.layout.is_debugging)
        warn(call, "process %d has a heap of %zu bytes at %p, and %zu bytes of globals at %p",
             getpid(), job.heap.len, job.heap.start, job.globals.len, job.globals.start);
    return job.thread_level;
}

void job_finalize(const char *call)
{
    if (job.phase != RUNNING)
        return;
    /* Once one PE has gone on to fail, the launcher may kill this one at any time. */
    fflush(stdout);
    await_all_pes(call);
    job.reachable = 0;
    job.phase = FINALIZED;
    teams_stop();
    runtime_stop();
}

void job_exit(int status)
{
    if (job.phase == EXITING)
        fail_not_running("shmem_global_exit");
    if (job.phase == RUNNING) {
        record_ending(status);
        is_exiting_thread = true;
        exit_status = status;
        job.phase = EXITING;
        job.reachable = 0;
    }
    exit(status);
}

int job_my_pe(const char *call)
{
    if (job.phase == UNSTARTED)
        fail_not_running(call);
    return job.layout.me;
}

int job_n_pes(const char *call)
{
    if (job.phase == UNSTARTED)
        fail_not_running(call);
    return job.layout.n_pes;
}
