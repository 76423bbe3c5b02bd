/* The collectives that move and combine data. Lengths are in bytes. */
#pragma once

#include "access.h"
#include "team.h"

/* The form for an active set leaves the root's own `dest` as it is. */
enum root_dest { ROOT_RECEIVES, ROOT_KEEPS };

void broadcast(const char *call, struct shmem_team *team, void *dest, const void *source,
               size_t len, int root, enum root_dest root_dest);
void collect(const char *call, struct shmem_team *team, void *dest, const void *source, size_t len);
void fcollect(const char *call, struct shmem_team *team, void *dest, const void *source,
              size_t len);
/* The count of the strides is that of one block. */
void alltoall(const char *call, struct shmem_team *team, void *dest, const void *source,
              struct strides strides);

struct reduction {
    /* Combines `count` pairs of elements. The result may be the same array as `left`. */
    void (*combine)(void *result, const void *left, const void *right, size_t count);
    size_t size;
    /* It tells the operations apart, on any PE. */
    size_t code;
};

void reduce(const char *call, struct shmem_team *team, void *dest, const void *source, size_t count,
            const struct reduction *reduction);
