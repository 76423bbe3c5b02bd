/* A team costs two rounds in its parent. Its first member takes a free board of its own control
 * block, and tells the others which. The board is free again once every member has destroyed the
 * team, so none has to wait for that.
 *
 * No operation is ever pending, so a context holds nothing but its team. */

#include "team.h"

#include "access.h"
#include "round.h"

#include <pthread.h>
#include <stdlib.h>

enum { WORLD_BOARD, SHARED_BOARD, FIRST_FREE_BOARD };
/* What a PE shows in a split, in place of a board's number. */
enum { NOT_FIRST = -1, FAILED = -2 };

struct shmem_team world_team, shared_team;

/* It guards the list of teams, and each team's list of contexts. */
static pthread_mutex_t lists_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct shmem_team *split_teams;

static struct board *board_of(int pe, int index)
{
    size_t len = sizeof(struct board) + (size_t)job.layout.n_pes * BOARD_LEN_PER_PE;
    return (struct board *)((char *)(control_of(pe) + 1) + (size_t)index * len);
}

/* The number of `pe` among `size` PEs from `start` on, or -1. */
static int member_among(int start, int stride, int size, int pe)
{
    int member = (pe - start) / stride;
    return (pe - start) % stride == 0 && member >= 0 && member < size ? member : -1;
}

void teams_start(const char *call)
{
    world_team = (struct shmem_team){.stride = 1, .size = job.layout.n_pes, .me = job.layout.me};
    shared_team = world_team;
    world_team.board = board_of(0, WORLD_BOARD);
    shared_team.board = board_of(0, SHARED_BOARD);
    world_team.words = calloc((size_t)world_team.size, sizeof(uint64_t));
    shared_team.words = calloc((size_t)shared_team.size, sizeof(uint64_t));
    if (!world_team.words || !shared_team.words)
        fail(call, "there is no memory left; free some");
}

static void free_contexts(struct shmem_team *team)
{
    while (team->contexts) {
        struct shmem_ctx *context = team->contexts;
        team->contexts = context->next;
        free(context);
    }
}

void teams_stop(void)
{
    free_contexts(&world_team);
    free_contexts(&shared_team);
    free(world_team.words);
    free(shared_team.words);
    while (split_teams) {
        struct shmem_team *team = split_teams;
        split_teams = team->next;
        free_contexts(team);
        free(team);
    }
}

struct shmem_team *active_set(const char *call, struct shmem_team *storage, int start,
                              int log_stride, int size, long *sync)
{
    check_running(call);
    /* Without threads, all PEs make the calls of the whole job in one order. So those can use the
     * world's board, which is quicker. */
    if (start == 0 && log_stride == 0 && size == job.layout.n_pes &&
        job.layout.highest_thread_level != SHMEM_THREAD_MULTIPLE)
        return &world_team;
    if (start < 0 || size < 1 || log_stride < 0 || log_stride > 30 ||
        start + ((long)(size - 1) << log_stride) >= job.layout.n_pes)
        fail(call, "PE_start %d, logPE_stride %d and PE_size %d do not lie within the %d PEs",
             start, log_stride, size, job.layout.n_pes);
    int stride = 1 << log_stride, me = member_among(start, stride, size, job.layout.me);
    if (me < 0)
        fail(call, "this PE is not in the active set; call this only on those that are");
    atomic_copy(call, sync, sizeof *sync, job.layout.me);
    *storage =
        (struct shmem_team){.start = start, .stride = stride, .size = size, .me = me, .sync = sync};
    return storage;
}

/* Returns the number of a board of this PE's, made ready for `size` members. */
static int claim_board(const char *call, int size)
{
    for (int index = FIRST_FREE_BOARD; index < BOARDS; index++) {
        _Atomic int *users = &control_of(job.layout.me)->board_users[index];
        int none = 0;
        /* SYNC: board */
        if (atomic_compare_exchange_strong_explicit(users, &none, size, memory_order_acquire,
                                                    memory_order_relaxed)) {
            memset(board_of(job.layout.me, index)->seats, 0, (size_t)size * sizeof(struct seat));
            return index;
        }
    }
    warn(call, "this PE is the first of %d teams already; destroy one", BOARDS - FIRST_FREE_BOARD);
    return FAILED;
}

/* Each PE names the members of its own new team, by their numbers in the parent. It may be outside
 * them. Returns whether all PEs have succeeded. */
static bool split(const char *call, struct shmem_team *parent, uint32_t signature, int start,
                  int stride, int size, struct new_team wanted)
{
    /* Some members may still be about to destroy a team whose board is needed. */
    pass_round(call, parent, signature);
    int me = member_among(start, stride, size, parent->me);
    size_t len = sizeof(struct shmem_team) + (size_t)size * sizeof(uint64_t);
    struct shmem_team *team = me < 0 ? NULL : calloc(1, len);
    int shown = me >= 0 && !team ? FAILED : me == 0 ? claim_board(call, size) : NOT_FIRST;

    struct exchange exchange = {call, parent, signature, &shown, sizeof shown};
    exchange_begin(&exchange, sizeof shown);
    int index = *(const int *)exchange_data(&exchange, start);
    bool has_failed = false;
    for (int member = 0; member < parent->size; member++)
        has_failed |= *(const int *)exchange_data(&exchange, member) == FAILED;
    exchange_end(&exchange);

    if (has_failed && shown >= 0)
        atomic_store_explicit(&control_of(job.layout.me)->board_users[shown], 0,
                              memory_order_release); /* SYNC: board */
    if (has_failed || !team) {
        free(team);
        return !has_failed;
    }
    team->start = pe_of(parent, start);
    team->stride = stride * parent->stride;
    team->size = size;
    team->me = me;
    team->words = (uint64_t *)(team + 1);
    team->board = board_of(team->start, index);
    team->board_users = &control_of(team->start)->board_users[index];
    if (wanted.config && (wanted.mask & SHMEM_TEAM_NUM_CONTEXTS))
        team->config.num_contexts = wanted.config->num_contexts;
    pthread_mutex_lock(&lists_mutex);
    team->next = split_teams;
    split_teams = team;
    pthread_mutex_unlock(&lists_mutex);
    *wanted.handle = team;
    return true;
}

int team_split_strided(const char *call, shmem_team_t parent_handle, int start, int stride,
                       int size, struct new_team wanted)
{
    *wanted.handle = SHMEM_TEAM_INVALID;
    if (parent_handle == SHMEM_TEAM_INVALID)
        return 1;
    struct shmem_team *parent = team_of(call, parent_handle);
    stride = size == 1 ? 1 : stride;
    long last = start + ((long)size - 1) * stride;
    if (size < 1 || !stride || start < 0 || start >= parent->size || last < 0 ||
        last >= parent->size)
        return 1;
    uint32_t signature = signature_of(SPLIT, (size_t)start << 32 | (size_t)last, (size_t)size);
    return !split(call, parent, signature, start, stride, size, wanted);
}

int team_split_2d(const char *call, shmem_team_t parent_handle, int width, struct new_team row,
                  struct new_team column)
{
    *row.handle = *column.handle = SHMEM_TEAM_INVALID;
    if (parent_handle == SHMEM_TEAM_INVALID || width < 1)
        return 1;
    struct shmem_team *parent = team_of(call, parent_handle);
    width = width < parent->size ? width : parent->size;
    int x = parent->me % width, row_start = parent->me - x;
    int row_size = parent->size - row_start < width ? parent->size - row_start : width;
    int column_size = (parent->size - x + width - 1) / width;
    uint32_t signature = signature_of(SPLIT, (size_t)width, 0);
    if (split(call, parent, signature, row_start, 1, row_size, row) &&
        split(call, parent, signature, x, column_size == 1 ? 1 : width, column_size, column))
        return 0;
    team_destroy(call, *row.handle);
    *row.handle = SHMEM_TEAM_INVALID;
    return 1;
}

void team_destroy(const char *call, shmem_team_t handle)
{
    if (handle == SHMEM_TEAM_INVALID || !job.reachable)
        return;
    pthread_mutex_lock(&lists_mutex);
    struct shmem_team **link = &split_teams;
    while (*link && *link != handle)
        link = &(*link)->next;
    if (!*link)
        fail(call, "the team is predefined or destroyed already; give one that a split has made");
    *link = handle->next;
    free_contexts(handle);
    pthread_mutex_unlock(&lists_mutex);
    quiet();
    atomic_fetch_sub_explicit(handle->board_users, 1, memory_order_release); /* SYNC: board */
    free(handle);
}

int team_my_pe(const char *call, shmem_team_t handle)
{
    return handle == SHMEM_TEAM_INVALID ? -1 : team_of(call, handle)->me;
}

int team_n_pes(const char *call, shmem_team_t handle)
{
    return handle == SHMEM_TEAM_INVALID ? -1 : team_of(call, handle)->size;
}

int team_get_config(const char *call, shmem_team_t handle, long mask, shmem_team_config_t *config)
{
    if (handle == SHMEM_TEAM_INVALID || (mask && !config))
        return 1;
    if (mask & SHMEM_TEAM_NUM_CONTEXTS)
        config->num_contexts = team_of(call, handle)->config.num_contexts;
    return 0;
}

int team_translate_pe(const char *call, shmem_team_t from, int member, shmem_team_t to)
{
    if (member < 0 || member >= team_n_pes(call, from) || to == SHMEM_TEAM_INVALID)
        return -1;
    const struct shmem_team *team = team_of(call, to);
    return member_among(team->start, team->stride, team->size, pe_of(team_of(call, from), member));
}

int team_create_ctx(const char *call, shmem_team_t handle, long options, shmem_ctx_t *context)
{
    *context = SHMEM_CTX_INVALID;
    if (handle == SHMEM_TEAM_INVALID ||
        (options & ~(SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE)))
        return 1;
    struct shmem_team *team = team_of(call, handle);
    struct shmem_ctx *made = malloc(sizeof *made);
    if (!made)
        return 1;
    pthread_mutex_lock(&lists_mutex);
    *made = (struct shmem_ctx){team, team->contexts, &team->contexts};
    if (made->next)
        made->next->link = &made->next;
    *context = team->contexts = made;
    pthread_mutex_unlock(&lists_mutex);
    return 0;
}

void ctx_destroy(const char *call, shmem_ctx_t context)
{
    if (context == SHMEM_CTX_INVALID || !job.reachable)
        return;
    if (context == SHMEM_CTX_DEFAULT)
        fail(call, "the default context cannot be destroyed; give one that was created");
    quiet();
    pthread_mutex_lock(&lists_mutex);
    *context->link = context->next;
    if (context->next)
        context->next->link = context->link;
    pthread_mutex_unlock(&lists_mutex);
    free(context);
}

int ctx_get_team(shmem_ctx_t context, shmem_team_t *handle)
{
    if (context == SHMEM_CTX_INVALID)
        *handle = SHMEM_TEAM_INVALID;
    else if (context == SHMEM_CTX_DEFAULT || context->team == &world_team)
        *handle = SHMEM_TEAM_WORLD;
    else
        *handle = context->team == &shared_team ? SHMEM_TEAM_SHARED : context->team;
    return context == SHMEM_CTX_INVALID;
}

int translate_member(const char *call, shmem_ctx_t context, int member)
{
    check_running(call);
    if (unlikely(context == SHMEM_CTX_INVALID))
        fail(call, "the context is SHMEM_CTX_INVALID; check that its creation succeeded");
    if (unlikely(member < 0 || member >= context->team->size))
        fail(call, "the context's team has no PE %d; give one from 0 to %d", member,
             context->team->size - 1);
    return pe_of(context->team, member);
}
