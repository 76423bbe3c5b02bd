/* Puts and gets. */

#include "check.h"

#define TRANSFER(CALL, name, type, target)                                                         \
    do {                                                                                           \
        static type theirs[12];                                                                    \
        static uint64_t signal;                                                                    \
        type mine[] = {(type)(me + 1), 2, 3}, got[9] = {0};                                        \
        CALL(name, p, theirs, mine[0], target);                                                    \
        CALL(name, put, theirs + 1, mine, 2, target);                                              \
        CALL(name, put_nbi, theirs + 3, mine + 2, 1, target);                                      \
        CALL(name, iput, theirs + 4, mine, 3, 2, 2, target);                                       \
        CALL(name, put_signal, theirs + 8, mine, 1, &signal, 5, SHMEM_SIGNAL_SET, target);         \
        CALL(name, put_signal_nbi, theirs + 9, mine, 2, &signal, 2, SHMEM_SIGNAL_ADD, target);     \
        CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_GT, 5) == 7);                             \
        type from = (type)(previous + 1),                                                          \
             expected[] = {from, from, 2, 3, from, 0, 0, 3, from, from, 2, 0};                     \
        for (int n = 0; n < 12; n++)                                                               \
            CHECK(theirs[n] == expected[n]);                                                       \
        got[0] = CALL(name, g, (const type *)theirs, target);                                      \
        CALL(name, get, got + 1, theirs + 1, 2, target);                                           \
        CALL(name, get_nbi, got + 3, theirs + 3, 1, target);                                       \
        CALL(name, iget, got + 5, theirs + 4, 2, 3, 2, target);                                    \
        shmem_quiet();                                                                             \
        type fetched[] = {mine[0], mine[0], 2, 3, 0, mine[0], 0, 3, 0};                            \
        for (int n = 0; n < 9; n++)                                                                \
            CHECK(got[n] == fetched[n]);                                                           \
    } while (0)

CASE(transfers_of_every_type)
{
#define X(name, type) IN_ALL_SPELLINGS(TRANSFER, name, type)
    RMA_TYPES(X)
#undef X
}

static bool is_filled(const char *bytes, size_t len, int value)
{
    for (size_t at = 0; at < len; at++) {
        if (bytes[at] != (char)value)
            return false;
    }
    return true;
}

#define SIZED_TRANSFER(bits)                                                                       \
    do {                                                                                           \
        enum { SIZE = bits / 8 };                                                                  \
        static _Alignas(16) char theirs[8][SIZE];                                                  \
        static uint64_t signal;                                                                    \
        char mine[2][SIZE], got[6][SIZE] = {{0}};                                                  \
        memset(mine, me + 1, sizeof mine);                                                         \
        shmem_put##bits(theirs[0], mine, 1, next);                                                 \
        shmem_ctx_put##bits##_nbi(context, theirs[1], mine, 1, pes - 1 - next);                    \
        shmem_iput##bits(theirs[2], mine, 2, 1, 2, next);                                          \
        shmem_fence();                                                                             \
        shmem_put##bits##_signal(theirs[6], mine, 1, &signal, 1, SHMEM_SIGNAL_ADD, next);          \
        shmem_signal_wait_until(&signal, SHMEM_CMP_EQ, 1);                                         \
        for (int n = 0; n < 8; n++)                                                                \
            CHECK(is_filled(theirs[n], SIZE, n < 2 || n % 2 == 0 ? previous + 1 : 0));             \
        shmem_get##bits(got[0], theirs, 1, next);                                                  \
        shmem_iget##bits(got[2], theirs[2], 2, 2, 2, next);                                        \
        for (int n = 0; n < 6; n++)                                                                \
            CHECK(is_filled(got[n], SIZE, n % 2 ? 0 : me + 1));                                    \
    } while (0)

CASE(transfers_of_every_width)
{
    SIZED_TRANSFER(8);
    SIZED_TRANSFER(16);
    SIZED_TRANSFER(32);
    SIZED_TRANSFER(64);
    SIZED_TRANSFER(128);
}

CASE(transfers_of_every_length)
{
    enum { LONGEST = 1 << 20 };
    char *theirs = shmem_malloc(LONGEST + 2), *mine = malloc(LONGEST);
    for (size_t len = 0; len <= LONGEST; len += len < 20 ? 1 : len + 3) {
        memset(theirs, -1, len + 2);
        memset(mine, me, len);
        shmem_barrier_all();
        shmem_putmem(theirs + 1, mine, len, next);
        shmem_barrier_all();
        CHECK(theirs[0] == (char)-1 && theirs[len + 1] == (char)-1);
        CHECK(is_filled(theirs + 1, len, previous));
        shmem_getmem(mine, theirs + 1, len, me);
        CHECK(is_filled(mine, len, previous));
    }
    free(mine);
    shmem_putmem(NULL, NULL, 0, next);
    shmem_long_iget(NULL, NULL, 1, 1, 0, next);
}

CASE(pointers_reach_other_pes)
{
    static int global;
    int *block = shmem_malloc(sizeof *block), local = 0;
    *(int *)shmem_ptr(block, next) = me;
    *(int *)shmem_ptr(&global, next) = me;
    shmem_barrier_all();
    CHECK(*block == previous && global == previous);
    CHECK(shmem_ptr(block, me) == block && shmem_ptr(&global, me) == &global);
    CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, block, next) == shmem_ptr(block, next));
    CHECK(!shmem_ptr(&local, next) && !shmem_ptr(block, pes) && !shmem_ptr(block, -1));
    CHECK(shmem_addr_accessible(&global, next) && !shmem_addr_accessible(&local, next));
    CHECK(shmem_pe_accessible(next) && !shmem_pe_accessible(pes) && !shmem_pe_accessible(-1));
}
