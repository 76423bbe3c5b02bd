/* Each collective is one exchange, in which every member fetches what it needs. Only a long
 * reduction also writes to the others. */

#include "collectives.h"

#include "round.h"

#include <stdlib.h>

/* A long reduction goes in pieces whose partial result stays in the first-level cache. */
enum { PIECE = 4096 };

void broadcast(const char *call, struct shmem_team *team, void *dest, const void *source,
               size_t len, int root, enum root_dest root_dest)
{
    if (unlikely(root < 0 || root >= team->size))
        fail(call, "PE_root is %d; give the root's number among those that take part, from 0 to %d",
             root, team->size - 1);
    struct exchange exchange = {call, team, signature_of(BROADCAST, len, (size_t)root), source,
                                len};
    bool is_root = team->me == root;
    exchange_begin(&exchange, is_root ? len : 0);
    if (len && (!is_root || (root_dest == ROOT_RECEIVES && dest != source)))
        copy(dest, exchange_data(&exchange, root), len);
    exchange_end(&exchange);
}

/* Others may be reading this PE's block, so it is not written if it is already in its place. */
static void take_block(char *place, const struct exchange *exchange, int member, size_t len)
{
    const void *data = len ? exchange_data(exchange, member) : place;
    if (data != place)
        copy(place, data, len);
}

void fcollect(const char *call, struct shmem_team *team, void *dest, const void *source, size_t len)
{
    struct exchange exchange = {call, team, signature_of(FCOLLECT, len, 0), source, len};
    exchange_begin(&exchange, len);
    for (int member = 0; member < team->size; member++)
        take_block((char *)dest + (size_t)member * len, &exchange, member, len);
    exchange_end(&exchange);
}

void collect(const char *call, struct shmem_team *team, void *dest, const void *source, size_t len)
{
    size_t *lens = malloc((size_t)team->size * sizeof *lens), longest = 0;
    if (!lens)
        fail(call, "there is no memory left; free some");
    fcollect(call, team, lens, &len, sizeof len);
    for (int member = 0; member < team->size; member++)
        longest = lens[member] > longest ? lens[member] : longest;

    struct exchange exchange = {call, team, signature_of(COLLECT, 0, 0), source, longest};
    exchange_begin(&exchange, len);
    char *place = dest;
    for (int member = 0; member < team->size; place += lens[member++])
        take_block(place, &exchange, member, lens[member]);
    exchange_end(&exchange);
    free(lens);
}

void alltoall(const char *call, struct shmem_team *team, void *dest, const void *source,
              struct strides strides)
{
    if (unlikely(strides.dest < 1 || strides.source < 1))
        fail(call, "the strides are %td and %td; give at least 1", strides.dest, strides.source);
    size_t total = bytes_of(strides.count, (size_t)team->size);
    size_t len = total ? extent_of(total, strides.source, strides.size).len : 0;
    size_t block = strides.count * strides.size;
    struct exchange exchange = {call, team, signature_of(ALLTOALL, len, block), source, len};
    exchange_begin(&exchange, len);
    for (int member = 0; len && member < team->size; member++) {
        const char *theirs = exchange_data(&exchange, member);
        copy_strided((char *)dest + (size_t)member * block * (size_t)strides.dest,
                     theirs + (size_t)team->me * block * (size_t)strides.source, strides);
    }
    exchange_end(&exchange);
}

/* The members are always combined in their order, so all get the same bits in every run. */
INLINE void combine_all(const struct exchange *exchange, const struct reduction *reduction,
                        void *result, size_t offset, size_t count)
{
    const void *so_far = (const char *)exchange_data(exchange, 0) + offset;
    if (exchange->team->size == 1)
        copy(result, so_far, count * reduction->size);
    for (int member = 1; member < exchange->team->size; member++, so_far = result)
        reduction->combine(result, so_far, (const char *)exchange_data(exchange, member) + offset,
                           count);
}

/* Each member reduces its share, and writes it to all. Nobody else touches that share of any
 * array, so the source may be the destination. */
static void reduce_share(const struct exchange *exchange, const struct reduction *reduction,
                         void *dest)
{
    const struct shmem_team *team = exchange->team;
    alignas(LINE_PAIR) char result[PIECE];
    size_t len = exchange->longest;
    /* A share is whole cache lines, and so whole elements too. */
    size_t share = (len / LINE_PAIR / (size_t)team->size + 1) * LINE_PAIR;
    size_t start = (size_t)team->me * share, end = start + share < len ? start + share : len;
    for (size_t offset = start; offset < end; offset += PIECE) {
        size_t piece = end - offset < PIECE ? end - offset : PIECE;
        combine_all(exchange, reduction, result, offset, piece / reduction->size);
        for (int member = 0; member < team->size; member++) {
            char *theirs = writable_copy(exchange->call, dest, len, pe_of(team, member));
            memcpy(theirs + offset, result, piece);
        }
    }
}

void reduce(const char *call, struct shmem_team *team, void *dest, const void *source, size_t count,
            const struct reduction *reduction)
{
    size_t len = bytes_of(count, reduction->size);
    struct exchange exchange = {call, team, signature_of(REDUCE, len, reduction->code), source,
                                len};
    exchange_begin(&exchange, len);
    if (is_in_place(&exchange))
        reduce_share(&exchange, reduction, dest);
    else if (len)
        combine_all(&exchange, reduction, dest, 0, count);
    exchange_end(&exchange);
}
