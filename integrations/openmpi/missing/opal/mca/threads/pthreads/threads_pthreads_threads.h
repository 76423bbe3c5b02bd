/* Like threads_pthreads_mutex.h, this stands in for a file that Open MPI 5 does not install. */

#pragma once

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}
