/* Teams, contexts and threads. */

#include "check.h"

#include <pthread.h>

#define WORLD SHMEM_TEAM_WORLD

static int sum_of_pes(shmem_team_t team)
{
    static int sum;
    CHECK(shmem_sum_reduce(team, &sum, &me, 1) == 0);
    return sum;
}

CASE(a_grid_has_rows_and_columns)
{
    shmem_team_t row, column;
    shmem_team_config_t config = {.num_contexts = 3};
    CHECK(!shmem_team_split_2d(WORLD, 3, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0, &column));
    int in_row = 0, in_column = 0, row_size = 0;
    for (int pe = 0; pe < pes; pe++) {
        in_row += pe / 3 == me / 3 ? pe : 0;
        row_size += pe / 3 == me / 3;
        in_column += pe % 3 == me % 3 ? pe : 0;
        CHECK(shmem_team_translate_pe(WORLD, pe, column) == (pe % 3 == me % 3 ? pe / 3 : -1));
    }
    CHECK(shmem_team_my_pe(row) == me % 3 && shmem_team_my_pe(column) == me / 3);
    CHECK(shmem_team_n_pes(row) == row_size);
    CHECK(sum_of_pes(row) == in_row && sum_of_pes(column) == in_column);
    CHECK(!shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) && !config.num_contexts);
    CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config));
    CHECK(config.num_contexts == 3);
}

CASE(a_team_can_be_split_again)
{
    shmem_team_t parent = WORLD, half, owner;
    for (int stride = 2, size = pes; size > 1 && parent; stride *= 2, parent = half) {
        size = (size + 1) / 2;
        CHECK(shmem_team_split_strided(parent, 0, 2, size, NULL, 0, &half) == 0);
        CHECK(shmem_team_my_pe(half) == (me % stride ? -1 : me / stride));
        shmem_ctx_t own;
        CHECK(!shmem_team_create_ctx(half, SHMEM_CTX_PRIVATE, &own) == (me % stride == 0));
        CHECK(!shmem_ctx_get_team(own, &owner) == (me % stride == 0) && owner == half);
        CHECK(!half || shmem_g(own, &me, size - 1) == (size - 1) * stride);
        CHECK(!half || sum_of_pes(half) == stride * size * (size - 1) / 2);
        shmem_ctx_destroy(own);
    }
    CHECK(!shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &owner) && owner == WORLD);
}

CASE(a_bad_split_fails_on_all)
{
    int triplets[][3] = {{0, 1, 0}, {-1, 1, 1}, {0, 1, pes + 1}, {0, 0, 2}, {0, -1, 2}};
    shmem_team_t team = WORLD, other = WORLD;
    for (int n = 0; n < 5; n++) {
        int *it = triplets[n];
        CHECK(shmem_team_split_strided(WORLD, it[0], it[1], it[2], NULL, 0, &team) && !team);
    }
    CHECK(shmem_team_split_2d(WORLD, 0, NULL, 0, &team, NULL, 0, &other) && !team && !other);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team));
    CHECK(shmem_team_n_pes(SHMEM_TEAM_INVALID) == -1);
}

CASE(teams_run_out_and_come_back)
{
    shmem_team_t teams[300];
    int count = 0;
    while (shmem_team_split_strided(WORLD, 0, 1, pes, NULL, 0, &teams[count]) == 0)
        CHECK(++count < 300);
    CHECK(count >= 250 && teams[count] == SHMEM_TEAM_INVALID);
    /* A new team must not take the stamps of the old one on its board for its own. */
    for (int turn = 0; turn < 20; turn++) {
        CHECK(sum_of_pes(teams[0]) == pes * (pes - 1) / 2);
        shmem_team_destroy(teams[0]);
        CHECK(shmem_team_split_strided(WORLD, 0, 1, pes, NULL, 0, &teams[0]) == 0);
        CHECK(shmem_team_sync(teams[0]) == 0);
    }
}

enum { THREADS = 3, TURNS = 40 };
static shmem_team_t thread_teams[THREADS];
static long flags[THREADS], sums[THREADS][2], syncs[THREADS][SHMEM_SYNC_SIZE], total;

static void *work(void *argument)
{
    long n = (long)argument;
    for (long turn = 1; turn <= TURNS; turn++) {
        shmem_ctx_t own;
        shmem_team_t child;
        CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &own) == 0);
        shmem_atomic_inc(own, &total, 0);
        shmem_p(own, &flags[n], turn, next);
        shmem_ctx_destroy(own);
        shmem_wait_until(&flags[n], SHMEM_CMP_EQ, turn);
        CHECK(shmem_team_split_strided(thread_teams[n], 0, 1, pes, NULL, 0, &child) == 0);
        sums[n][0] = sums[n][1] = turn + n;
        shmem_sum_reduce(child, sums[n], sums[n], 1);
        shmem_team_destroy(child);
        shmem_long_sum_to_all(sums[n] + 1, sums[n] + 1, 1, 0, 0, pes, NULL, syncs[n]);
        CHECK(sums[n][0] == (turn + n) * pes && sums[n][1] == sums[n][0]);
    }
    return NULL;
}

THREADED_CASE(threads_call_at_once)
{
    pthread_t threads[THREADS];
    for (long n = 0; n < THREADS; n++) {
        CHECK(shmem_team_split_strided(WORLD, 0, 1, pes, NULL, 0, &thread_teams[n]) == 0);
        CHECK(pthread_create(&threads[n], NULL, work, (void *)n) == 0);
    }
    for (int n = 0; n < THREADS; n++)
        pthread_join(threads[n], NULL);
    shmem_barrier_all();
    CHECK(shmem_g(&total, 0) == (long)THREADS * TURNS * pes);
}

static void *release_main_thread(void *unused)
{
    await_state(getpid(), 'S');
    shmem_atomic_set(&flags[0], 1, me);
    return unused;
}

THREADED_CASE(a_thread_ends_a_wait_after_the_other_pes_have_finalized)
{
    pthread_t thread;
    if (me != 0)
        return;
    CHECK(pthread_create(&thread, NULL, release_main_thread, NULL) == 0);
    shmem_wait_until(&flags[0], SHMEM_CMP_EQ, 1);
    CHECK(pthread_join(thread, NULL) == 0);
}
