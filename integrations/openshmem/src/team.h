/* Teams and their contexts, and the active sets that teams have replaced. */
#pragma once

#include "job.h"

/* The members of any team are evenly spaced among the PEs. */
struct shmem_team {
    int start, stride, size;
    /* This PE's number in the team. */
    int me;
    /* The last round that this PE has entered. */
    uint32_t round;
    /* For a team with a board, the word that each member showed in that round. */
    uint64_t *words;
    /* A team meets at a board, in the control block of its first member. An active set may have
     * none, and meets in the program's pSync. */
    struct board *board;
    long *sync;
    _Atomic int *board_users;
    shmem_team_config_t config;
    struct shmem_ctx *contexts;
    /* The list of the teams that splits have made. */
    struct shmem_team *next;
};

struct shmem_ctx {
    struct shmem_team *team;
    struct shmem_ctx *next, **link;
};

extern struct shmem_team world_team __attribute__((visibility("hidden")));
extern struct shmem_team shared_team __attribute__((visibility("hidden")));

INLINE int pe_of(const struct shmem_team *team, int member)
{
    return team->start + member * team->stride;
}

INLINE struct shmem_team *team_of(const char *call, shmem_team_t handle)
{
    check_running(call);
    if (unlikely(handle == SHMEM_TEAM_INVALID))
        fail(call, "the team is SHMEM_TEAM_INVALID; call this only on the members of a team");
    if (handle == SHMEM_TEAM_WORLD)
        return &world_team;
    return handle == SHMEM_TEAM_SHARED ? &shared_team : handle;
}

/* The team for an active set. It may be made in `storage`. */
struct shmem_team *active_set(const char *call, struct shmem_team *storage, int start,
                              int log_stride, int size, long *sync);

/* The PE that a context's team knows as `member`. */
int translate_member(const char *call, shmem_ctx_t context, int member);

INLINE int pe_in(const char *call, shmem_ctx_t context, int member)
{
    return context == SHMEM_CTX_DEFAULT ? member : translate_member(call, context, member);
}

void teams_start(const char *call);
void teams_stop(void);

/* What a program asks of a new team, and where it wants the handle. */
struct new_team {
    const shmem_team_config_t *config;
    long mask;
    shmem_team_t *handle;
};

/* These return what the calls of the same names do. */
int team_split_strided(const char *call, shmem_team_t parent, int start, int stride, int size,
                       struct new_team wanted);
int team_split_2d(const char *call, shmem_team_t parent, int width, struct new_team row,
                  struct new_team column);
void team_destroy(const char *call, shmem_team_t handle);
int team_my_pe(const char *call, shmem_team_t handle);
int team_n_pes(const char *call, shmem_team_t handle);
int team_get_config(const char *call, shmem_team_t handle, long mask, shmem_team_config_t *config);
int team_translate_pe(const char *call, shmem_team_t from, int member, shmem_team_t to);
int team_create_ctx(const char *call, shmem_team_t handle, long options, shmem_ctx_t *context);
void ctx_destroy(const char *call, shmem_ctx_t context);
int ctx_get_team(shmem_ctx_t context, shmem_team_t *handle);
