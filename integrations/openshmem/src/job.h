/* This PE's place in its job: how it starts and ends, and how errors end it. */
#pragma once

#include "control.h"
#include "runtime.h"

#include <shmem.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define INLINE static inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))

struct span {
    char *start;
    size_t len;
};

enum phase { UNSTARTED, RUNNING, FINALIZED, EXITING, FORKED };

extern struct job {
    /* The number of PEs while the job runs, and else 0. So one comparison checks both. */
    unsigned reachable;
    struct span heap, globals;
    struct layout layout;
    enum phase phase;
    int thread_level;
} job __attribute__((visibility("hidden")));

INLINE struct control *control_of(int pe)
{
    return job.layout.pes[pe].control;
}

INLINE struct common *common(void)
{
    return &control_of(0)->common;
}

/* In these and all other functions, `call` is the name of the call that the program has made. */

/* Prints a message that names this PE and the call. */
void warn(const char *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same, and then it ends the job. */
COLD _Noreturn void fail(const char *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
COLD _Noreturn void fail_not_running(const char *call);

INLINE void check_running(const char *call)
{
    if (unlikely(!job.reachable))
        fail_not_running(call);
}

/* Returns the thread level that is provided. */
int job_start(const char *call, int thread_level);
void job_finalize(const char *call);
_Noreturn void job_exit(int status);
int job_my_pe(const char *call);
int job_n_pes(const char *call);
