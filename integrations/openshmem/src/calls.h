/* What the generated sources need. ../generate/families.py lists their calls. */
#pragma once

#include "collectives.h"
#include "heap.h"
#include "lock.h"
#include "round.h"

/* The specification fixes the parameters, and some mean nothing on one machine. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define EXPORT __attribute__((visibility("default")))

/* A call is defined under its name for profilers, so that a profiler can replace the other. */
#define WEAK_ALIAS(name)                                                                           \
    EXPORT extern __typeof__(name) name __attribute__((weak, alias("p" #name)));

/* Defines a `struct reduction`. The expression combines the elements `a` and `b`. */
#define REDUCTION(name, type, expression, code)                                                    \
    static void combine_##name(void *result, const void *left, const void *right, size_t count)    \
    {                                                                                              \
        _Pragma("omp simd") for (size_t n = 0; n < count; n++)                                     \
        {                                                                                          \
            type a = ((const type *)left)[n], b = ((const type *)right)[n];                        \
            ((type *)result)[n] = (type)(expression);                                              \
        }                                                                                          \
    }                                                                                              \
    static const struct reduction name = {combine_##name, sizeof(type), code};
