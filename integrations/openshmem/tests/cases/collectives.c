/* Collectives, on teams and on active sets. */

#include "check.h"

#include <complex.h>

enum { MOST_PES = 16 };
#define WORLD SHMEM_TEAM_WORLD

#define MOVES(CALL, name, type)                                                                    \
    do {                                                                                           \
        static type from[2 * MOST_PES], to[3 * MOST_PES];                                          \
        for (int n = 0; n < 2 * pes; n++)                                                          \
            from[n] = (type)(3 * me + n);                                                          \
        CHECK(CALL(name, broadcast, WORLD, to, from, 2, pes - 1) == 0);                            \
        CHECK(to[1] == (type)(3 * pes - 2) && to[2] == 0);                                         \
        CHECK(CALL(name, fcollect, WORLD, to, from, 2) == 0);                                      \
        CHECK(to[2 * next + 1] == (type)(3 * next + 1));                                           \
        CHECK(CALL(name, collect, WORLD, to, from + 1, me ? 1 : 0) == 0);                          \
        CHECK(pes == 1 || to[pes - 2] == (type)(3 * pes - 2));                                     \
        CHECK(CALL(name, alltoall, WORLD, to, from, 1) == 0);                                      \
        CHECK(to[next] == (type)(3 * next + me));                                                  \
        CHECK(CALL(name, alltoalls, WORLD, to, from, 3, 2, 1) == 0);                               \
        CHECK(to[3 * next] == (type)(3 * next + 2 * me));                                          \
    } while (0);

CASE(moves_of_every_type)
{
#define X(name, type) MOVES(TYPED, name, type) MOVES(GENERIC, name, type)
    RMA_TYPES(X)
#undef X
}

/* `value` is what the PE `pe` gives, and `step` combines `a` with that. */
#define REDUCES(reduce, type, value, step)                                                         \
    do {                                                                                           \
        static type from[2], to[3];                                                                \
        int pe = 0;                                                                                \
        type a = (type)(value);                                                                    \
        for (pe = 1; pe < pes; pe++) {                                                             \
            type b = (type)(value);                                                                \
            a = (type)(step);                                                                      \
        }                                                                                          \
        pe = me;                                                                                   \
        from[0] = from[1] = (type)(value);                                                         \
        reduce;                                                                                    \
        CHECK(to[0] == a && to[1] == a && to[2] == 0);                                             \
    } while (0);

#define ON_TEAM(name, op, type, value, step)                                                       \
    REDUCES(CHECK(shmem_##name##_##op##_reduce(WORLD, to, from, 2) == 0), type, value, step)       \
    REDUCES(CHECK(shmem_##op##_reduce(WORLD, to, from, 2) == 0), type, value, step)

static long sync_words[SHMEM_SYNC_SIZE];
#define ON_SET(name, op, type, value, step)                                                        \
    REDUCES(shmem_##name##_##op##_to_all(to, from, 2, 0, 0, pes, NULL, sync_words), type, value,   \
            step)

#define BITWISE(ON, name, type)                                                                    \
    ON(name, and, type, 0x70 + pe, a & b)                                                          \
    ON(name, or, type, 0x70 + pe, a | b)                                                           \
    ON(name, xor, type, 0x70 + pe, a ^ b)
#define ORDERED(ON, name, type)                                                                    \
    ON(name, max, type, 1 - pe, a > b ? a : b)                                                     \
    ON(name, min, type, 1 - pe, a < b ? a : b)
#define ARITHMETIC(ON, name, type, unit)                                                           \
    ON(name, sum, type, pe + unit, a + b)                                                          \
    ON(name, prod, type, pe % 3 + unit, a * b)

CASE(reductions_of_every_type){
#define X(name, type) ORDERED(ON_TEAM, name, type) ARITHMETIC(ON_TEAM, name, type, 1)
    RMA_TYPES(X)
#undef X
#define X(name, type) BITWISE(ON_TEAM, name, type)
        BITWISE_AMO_TYPES(X) NARROW_BITWISE_TYPES(X) X(size, size_t)
#undef X
            ARITHMETIC(ON_TEAM, complexf, float complex, I)
                ARITHMETIC(ON_TEAM, complexd, double complex, I)}

CASE(reductions_of_every_type_on_an_active_set)
{
#define REAL(name, type) ORDERED(ON_SET, name, type) ARITHMETIC(ON_SET, name, type, 1)
#define INTEGER(name, type) REAL(name, type) BITWISE(ON_SET, name, type)
    INTEGER(short, short)
    INTEGER(int, int)
    INTEGER(long, long)
    INTEGER(longlong, long long)
    REAL(float, float)
    REAL(double, double)
    REAL(longdouble, long double)
    ARITHMETIC(ON_SET, complexf, float complex, I)
    ARITHMETIC(ON_SET, complexd, double complex, I)
}

/* They straddle each length at which the data takes another way. */
static const int counts[] = {0, 1, 2, 3, 64, 255, 256, 257, 1025, 5003};
enum { COUNTS = sizeof counts / sizeof *counts, LONGEST = 5003 * MOST_PES };

static int32_t source[LONGEST], dest[LONGEST + 1];

/* The even PEs take part: as a team, or as an active set if there is none. */
static shmem_team_t team;
static int size, member;
#define SET 0, 1, size, sync_words

static int32_t element(int of, int index)
{
    return of * 1000003 + index;
}

static void refill(int count)
{
    for (int n = 0; n < count * size; n++)
        source[n] = element(member, n), dest[n] = -1;
    dest[count * size] = -1;
}

static void check_moves(int count)
{
    refill(count);
    int root = count % size;
    team ? (void)shmem_broadcast(team, dest, source, count, root)
         : shmem_broadcast32(dest, source, count, root, SET);
    for (int n = 0; n <= count; n++)
        CHECK(dest[n] == (n < count && (team || member != root) ? element(root, n) : -1));

    refill(count);
    team ? (void)shmem_fcollect(team, dest, source, count)
         : shmem_fcollect32(dest, source, count, SET);
    for (int n = 0; n < count * size; n++)
        CHECK(dest[n] == element(n / count, n % count));

    refill(count);
    team ? (void)shmem_collect(team, dest, source, count / (member + 1))
         : shmem_collect32(dest, source, count / (member + 1), SET);
    int32_t *place = dest;
    for (int of = 0; of < size; of++) {
        for (int n = 0; n < count / (of + 1); n++)
            CHECK(*place++ == element(of, n));
    }
    CHECK(*place == -1);

    refill(count);
    team ? (void)shmem_alltoall(team, dest, source, count)
         : shmem_alltoall32(dest, source, count, SET);
    for (int n = 0; n < count * size; n++)
        CHECK(dest[n] == element(n / count, member * count + n % count));

    refill(count);
    int half = count / 2;
    team ? (void)shmem_alltoalls(team, dest, source, 2, 1, half)
         : shmem_alltoalls32(dest, source, 2, 1, half, SET);
    for (int n = 0; n < half * size; n++)
        CHECK(dest[2 * n] == element(n / half, member * half + n % half) && dest[2 * n + 1] == -1);
}

static void check_sum(int32_t *result, int count)
{
    refill(count);
    int32_t after = result[count];
    team ? (void)shmem_sum_reduce(team, result, source, count)
         : shmem_int_sum_to_all(result, source, count, 0, 1, size, NULL, sync_words);
    for (int n = 0; n < count; n++)
        CHECK(result[n] == element(size * (size - 1) / 2, size * n));
    CHECK(result[count] == after);
}

static void check_every_length(void)
{
    size = (pes + 1) / 2, member = me / 2;
    for (int n = 0; n < COUNTS && me % 2 == 0; n++) {
        check_moves(counts[n]);
        check_sum(dest, counts[n]);
        check_sum(source, counts[n]);
    }
}

CASE(every_length_on_a_team)
{
    CHECK(shmem_team_split_strided(WORLD, 0, 2, (pes + 1) / 2, NULL, 0, &team) == 0);
    check_every_length();
}

CASE(every_length_on_an_active_set)
{
    check_every_length();
    for (int n = 0; n < SHMEM_SYNC_SIZE; n++)
        CHECK(sync_words[n] == SHMEM_SYNC_VALUE);
}

CASE(sums_go_in_the_order_of_the_pes)
{
    static float from[1000], to[1000];
    for (int count = 1; count <= 1000; count *= 10) {
        for (int n = 0; n < count; n++)
            from[n] = 1.0f / (float)(me * 7 + n + 3);
        shmem_sum_reduce(WORLD, to, from, count);
        for (int n = 0; n < count; n++) {
            float expected = 0;
            for (int pe = 0; pe < pes; pe++)
                expected += 1.0f / (float)(pe * 7 + n + 3);
            CHECK(to[n] == expected);
        }
    }
}

CASE(no_barrier_lets_a_pe_through_early)
{
    static long entered, odd_entered;
    for (long turn = 1; turn <= 200; turn++) {
        shmem_atomic_inc(&entered, 0);
        if (turn % 3 == 0)
            shmem_barrier_all();
        else if (turn % 3 == 1)
            shmem_sync_all();
        else
            CHECK(shmem_sync(SHMEM_TEAM_SHARED) == 0);
        CHECK(shmem_atomic_fetch(&entered, 0) >= turn * pes);
    }
    for (long turn = 1; turn <= 200 && me % 2; turn++) {
        shmem_atomic_inc(&odd_entered, 0);
        if (turn % 2)
            shmem_barrier(1, 1, pes / 2, sync_words);
        else
            shmem_sync(1, 1, pes / 2, sync_words);
        CHECK(shmem_atomic_fetch(&odd_entered, 0) >= turn * (pes / 2));
    }
}
