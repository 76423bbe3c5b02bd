/* What the cases share. Each runs on every PE of a job of its own. */
#pragma once

#define _GNU_SOURCE

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
void check(bool holds, const char *what, const char *file, int line);

/* This PE, how many there are, and its neighbours in a ring. */
extern int me, pes, next, previous;

/* The process of a PE. */
pid_t process_of(int pe);
/* Returns once that process's first thread is in a state of /proc, such as 'S' for asleep. */
void await_state(pid_t process, char state);
/* The KiB of shared memory that this process has in use. */
long shared_kib(void);

/* Has the kernel apply these rules to this thread's system calls, and to those of its children. */
void filter_calls(struct sock_filter *rules, unsigned short count);

void add_case(const char *kind, const char *name, void (*body)(void));
#define DEFINE_CASE(kind, name)                                                                    \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_case(kind, #name, name);                                                               \
    }                                                                                              \
    static void name(void)

/* It must succeed with any number of PEs. */
#define CASE(name) DEFINE_CASE("plain", name)
/* The same, with SHMEM_THREAD_MULTIPLE. */
#define THREADED_CASE(name) DEFINE_CASE("threaded", name)
/* ../run.py says how it is started, and how it must end. */
#define SCENE(name) DEFINE_CASE("scene", name)

/* The specification's tables of types, written apart from the generator's. */
/* clang-format off */
#define BITWISE_AMO_TYPES(X)                                                                       \
    X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long)                     \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define STANDARD_AMO_TYPES(X)                                                                      \
    BITWISE_AMO_TYPES(X) X(int, int) X(long, long) X(longlong, long long) X(size, size_t)          \
    X(ptrdiff, ptrdiff_t)
#define EXTENDED_AMO_TYPES(X) STANDARD_AMO_TYPES(X) X(float, float) X(double, double)
#define NARROW_BITWISE_TYPES(X)                                                                    \
    X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t)            \
    X(uint8, uint8_t) X(uint16, uint16_t)
#define RMA_TYPES(X)                                                                               \
    EXTENDED_AMO_TYPES(X) NARROW_BITWISE_TYPES(X) X(longdouble, long double) X(char, char)         \
    X(schar, signed char) X(short, short)
/* clang-format on */

/* The four ways to spell a call on a type. A context is the variable `context`. */
#define TYPED(name, call, ...) shmem_##name##_##call(__VA_ARGS__)
#define GENERIC(name, call, ...) shmem_##call(__VA_ARGS__)
#define TYPED_CTX(name, call, ...) shmem_ctx_##name##_##call(context, __VA_ARGS__)
#define GENERIC_CTX(name, call, ...) shmem_##call(context, __VA_ARGS__)

/* It belongs to a team that numbers the PEs backwards. */
extern shmem_ctx_t context;

/* Runs a test in each spelling. Its last argument is the next PE's number in that spelling. */
#define IN_ALL_SPELLINGS(test, name, type)                                                         \
    test(TYPED, name, type, next);                                                                 \
    test(GENERIC, name, type, next);                                                               \
    test(TYPED_CTX, name, type, pes - 1 - next);                                                   \
    test(GENERIC_CTX, name, type, pes - 1 - next);
