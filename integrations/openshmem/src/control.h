/* The library's own shared memory. Each PE has a control block, which all PEs map. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /* Processors fetch cache lines in pairs. */
    LINE_PAIR = 128,
    /* How many teams can have one PE as their first member. */
    BOARDS = 256,
    /* Up to this many bytes of a collective go through the board, which saves a round. */
    BOARD_BUFFER = 1024,
    /* With this many, the release of a lock seldom wakes more than the PE whose turn it is. */
    LOCK_BELLS = 64,
};

/* A futex on which threads sleep. It is odd while one may be asleep. */
struct bell {
    _Atomic uint32_t word;
};

/* What a member of a team shows in a round. */
struct arrival {
    /* The round's number in the lower half, and the collective's signature in the upper. */
    _Atomic uint64_t stamp;
    uint64_t word;
};

/* Odd and even rounds use different arrivals. Two seats share a cache line, which halves the time
 * of a barrier of two. */
struct seat {
    struct arrival arrivals[2];
};

/* A team's shared memory. After a seat for each member come two buffers for each. */
struct board {
    alignas(LINE_PAIR) struct bell bell;
    alignas(LINE_PAIR) struct seat seats[];
};

/* What there is only one of in a job. */
struct common {
    /* Zero, or JOB_ENDS with the exit status. */
    alignas(LINE_PAIR) _Atomic int ending;
    /* How many PEs have reached shmem_finalize. */
    _Atomic int finalizing;
    struct bell finalize_bell;
    alignas(LINE_PAIR) struct bell lock_bells[LOCK_BELLS];
};

/* The boards follow it. */
struct control {
    /* For this PE's threads that wait for its variables. Those lie within these symmetric
     * offsets. */
    alignas(LINE_PAIR) struct bell bell;
    _Atomic size_t watched_start, watched_end;
    _Atomic int is_finalizing;
    /* How many members still use each board. */
    alignas(LINE_PAIR) _Atomic int board_users[BOARDS];
    /* Only that of PE 0 is used. */
    struct common common;
};

/* What each PE of the job adds to a board. The seats are padded, so that the buffers align. */
#define BOARD_LEN_PER_PE (LINE_PAIR + 2 * BOARD_BUFFER)
