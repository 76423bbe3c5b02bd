/* On a board, a member enters a round by storing its number in its seat, and passes once every seat
 * has that number. There is no tree, so with more PEs than cores each has to run only once a round.
 * Short data travels with the round. It is overwritten two rounds later, which its owner enters
 * only after all have entered the round between, and so have read it.
 *
 * An active set has only its pSync, which must be all zero again on return. There the members count
 * themselves in on the first one's copy, and it then releases each. Whoever has waited for a word
 * clears it, before any PE can write it for the next round. */

#include "round.h"

#include "access.h"

/* The words of a pSync. */
enum { SYNC_ARRIVED, SYNC_RELEASED, SYNC_DATA, SYNC_WORDS };
_Static_assert(SYNC_WORDS <= SHMEM_SYNC_SIZE && SHMEM_SYNC_VALUE == 0, "a pSync has these words");

/* Makes this core the owner of some bytes, so that a later write need not wait for them. */
INLINE void prefetch_for_write(const void *start, size_t len)
{
    for (const char *line = start; line < (const char *)start + len; line += LINE_PAIR / 2) {
#if defined(__x86_64__)
        __asm__ volatile("prefetchw %0" ::"m"(*line));
#else
        __builtin_prefetch(line, 1);
#endif
    }
}

INLINE uint64_t await_stamp(const char *call, const struct shmem_team *team, int member,
                            const struct arrival *arrival)
{
    /* SYNC: round, in both loads */
    uint64_t stamp = atomic_load_explicit(&arrival->stamp, memory_order_acquire);
    if ((uint32_t)stamp == team->round)
        return stamp;
    struct wait wait = wait_on(call, &team->board->bell, pe_of(team, member));
    do {
        wait_step(&wait);
        /* This PE writes the same line in its next round. Taking it now saves a third of a round
         * between distant cores. In a larger team, the waiters would fight over it. */
        if (team->size == 2)
            prefetch_for_write(arrival, 1);
        stamp = atomic_load_explicit(&arrival->stamp, memory_order_acquire);
    } while ((uint32_t)stamp != team->round);
    return stamp;
}

/* Each word is stored next to its stamp, and copied as soon as that is seen. Any later, the other
 * member of the cache line would have taken the line away in between. */
INLINE void pass_on_board(const char *call, struct shmem_team *team, uint32_t signature,
                          uint64_t word)
{
    struct seat *seats = team->board->seats;
    uint32_t round = ++team->round;
    uint64_t own_stamp = (uint64_t)signature << 32 | round;
    struct arrival *own = &seats[team->me].arrivals[round % 2];
    team->words[team->me] = word;
    own->word = word;
    atomic_store_explicit(&own->stamp, own_stamp, memory_order_release); /* SYNC: round */
    for (int member = 0; member < team->size; member++) {
        if (member == team->me)
            continue;
        const struct arrival *arrival = &seats[member].arrivals[round % 2];
        if (unlikely(await_stamp(call, team, member, arrival) != own_stamp))
            fail(call,
                 "PE %d is in another collective, or has given other arguments; make the same "
                 "calls on all PEs",
                 pe_of(team, member));
        team->words[member] = arrival->word;
    }
    ring(&team->board->bell);
}

static void await_and_clear(const char *call, long *word, long value)
{
    wait_until_all(&(struct condition){.call = call,
                                       .variables = word,
                                       .count = 1,
                                       .comparison = SHMEM_CMP_EQ,
                                       .values = &value,
                                       .size = sizeof value});
    __atomic_store_n(word, SHMEM_SYNC_VALUE, __ATOMIC_RELAXED);
}

static void pass_in_sync(const char *call, struct shmem_team *team)
{
    long *arrived = &team->sync[SYNC_ARRIVED], *released = &team->sync[SYNC_RELEASED], one = 1;
    if (team->me != 0) {
        (void)ATOMIC_UPDATE(add, call, arrived, one, team->start);
        await_and_clear(call, released, one);
        return;
    }
    await_and_clear(call, arrived, team->size - 1);
    for (int member = 1; member < team->size; member++)
        ATOMIC_SET(call, released, one, pe_of(team, member));
}

void pass_round(const char *call, struct shmem_team *team, uint32_t signature)
{
    if (likely(team->board))
        pass_on_board(call, team, signature, 0);
    else
        pass_in_sync(call, team);
}

static void begin_in_sync(const struct exchange *exchange, size_t len)
{
    if (len && !is_in_place(exchange))
        copy(&exchange->team->sync[SYNC_DATA], exchange->source, len);
    pass_in_sync(exchange->call, exchange->team);
}

void exchange_begin(const struct exchange *exchange, size_t len)
{
    struct shmem_team *team = exchange->team;
    if (unlikely(!team->board)) {
        begin_in_sync(exchange, len);
        return;
    }
    uint64_t word = 0;
    bool is_buffered = len && !is_word(exchange) && !is_in_place(exchange);
    if (is_buffered)
        memcpy(buffer_of(team, team->me, team->round + 1), exchange->source, len);
    else if (len && is_word(exchange))
        copy(&word, exchange->source, len);
    pass_on_board(exchange->call, team, exchange->signature, word);
    /* The next call is likely to be like this one. */
    if (is_buffered)
        prefetch_for_write(buffer_of(team, team->me, team->round + 1), len);
}

const void *data_off_board(const struct exchange *exchange, int member)
{
    const struct shmem_team *team = exchange->team;
    const void *address = is_in_place(exchange) ? exchange->source : &team->sync[SYNC_DATA];
    return readable_copy(exchange->call, address, exchange->longest, pe_of(team, member));
}

void end_off_board(const struct exchange *exchange)
{
    pass_round(exchange->call, exchange->team, exchange->signature);
    if (!exchange->team->board)
        exchange->team->sync[SYNC_DATA] = SHMEM_SYNC_VALUE;
}
