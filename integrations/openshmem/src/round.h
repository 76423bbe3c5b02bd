/* The rounds of a team's barrier, and the exchange of data on which all collectives are built. */
#pragma once

#include "team.h"

enum collective {
    BARRIER,
    ALLOCATE,
    RESIZE,
    FREE,
    SPLIT,
    BROADCAST,
    COLLECT,
    FCOLLECT,
    ALLTOALL,
    REDUCE
};

/* A hash of a collective and of the arguments that all members must share. */
INLINE uint32_t signature_of(enum collective collective, size_t first, size_t second)
{
    uint64_t mixed = first * UINT64_C(0x9e3779b97f4a7c15) + second * UINT64_C(0xc2b2ae3d27d4eb4f);
    return (uint32_t)(mixed >> 32) + collective;
}

/* Returns once all members have entered this round. Each then sees what all wrote before. */
void pass_round(const char *call, struct shmem_team *team, uint32_t signature);

/* Each member shows some bytes to all the others, between exchange_begin and exchange_end. */
struct exchange {
    const char *call;
    struct shmem_team *team;
    uint32_t signature;
    /* What this member shows. Unless that is short, it is symmetric, and is read in place. */
    const void *source;
    /* The most that any member shows. It is the same for all. */
    size_t longest;
};

INLINE bool is_word(const struct exchange *exchange)
{
    return exchange->longest <= sizeof(uint64_t);
}

/* Whether the others read the source itself, and not a copy. */
INLINE bool is_in_place(const struct exchange *exchange)
{
    return exchange->team->board ? exchange->longest > BOARD_BUFFER : !is_word(exchange);
}

INLINE bool is_on_board(const struct exchange *exchange)
{
    return exchange->team->board && exchange->longest <= BOARD_BUFFER;
}

INLINE char *buffer_of(const struct shmem_team *team, int member, uint32_t round)
{
    char *buffers = (char *)team->board->seats + (size_t)team->size * LINE_PAIR;
    return buffers + (2 * (size_t)member + round % 2) * BOARD_BUFFER;
}

/* This member shows `len` bytes. */
void exchange_begin(const struct exchange *exchange, size_t len);

/* The forms of the next two for data that is in the program's own memory. */
const void *data_off_board(const struct exchange *exchange, int member);
void end_off_board(const struct exchange *exchange);

INLINE const void *exchange_data(const struct exchange *exchange, int member)
{
    const struct shmem_team *team = exchange->team;
    if (!is_on_board(exchange))
        return data_off_board(exchange, member);
    return is_word(exchange) ? (char *)&team->words[member] : buffer_of(team, member, team->round);
}

/* When it returns, the source may change. */
INLINE void exchange_end(const struct exchange *exchange)
{
    if (!is_on_board(exchange))
        end_off_board(exchange);
}
