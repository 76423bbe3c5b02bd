#include "check.h"

enum { SIZE = 3 };

static size_t rank;

static void bytes_move(fastbox_group *group)
{
    const size_t lens[] = {1, 0, 2};
    const char *pieces[] = {"a", "", "bc"};
    char letter = "xyz"[rank], all[4] = "", mine[4] = "", *root_only = rank == 1 ? all : NULL;
    OK(fastbox_group_all_gather(group, &letter, all, 1));
    CHECK(!strcmp(all, "xyz"));
    OK(fastbox_group_gather_varying(group, 1, pieces[rank], root_only, lens));
    CHECK(!strcmp(all, rank == 1 ? "abc" : "xyz"));
    OK(fastbox_group_scatter_varying(group, 1, root_only, mine, lens));
    CHECK(!strcmp(mine, pieces[rank]));
    OK(fastbox_group_all_gather_varying(group, pieces[rank], all, lens));
    CHECK(!strcmp(all, "abc"));
    OK(fastbox_group_gather(group, 1, &letter, root_only, 1));
    OK(fastbox_group_scatter(group, 1, root_only, mine, 1));
    CHECK(mine[0] == letter);
    OK(fastbox_group_broadcast(group, 1, all, 3));
    CHECK(!strcmp(all, "xyz"));

    const char *rows[] = {"123", "456", "789"}, *columns[] = {"147", "258", "369"};
    OK(fastbox_group_all_to_all(group, rows[rank], all, 1));
    CHECK(!strcmp(all, columns[rank]));
    size_t to_right[SIZE] = {0}, from_left[SIZE] = {0}, left = (rank + SIZE - 1) % SIZE;
    to_right[(rank + 1) % SIZE] = from_left[left] = 3;
    OK(fastbox_group_all_to_all_varying(group, rows[rank], all, to_right, from_left));
    CHECK(!strcmp(all, rows[left]));
}

/* The ranks give -1, 0 and 1, so the least and the greatest show the sign and the width. */
#define CHECK_TYPE(type, number)                                                                   \
    do {                                                                                           \
        type data[] = {(type)((int)rank - 1), (type)rank};                                         \
        OK(fastbox_group_all_reduce(group, data, 2, number, FASTBOX_REDUCE_MAX));                  \
        CHECK(data[0] == ((type)(-1) > 0 ? (type)(-1) : 1) && data[1] == 2);                       \
    } while (0)

static void numbers_combine(fastbox_group *group)
{
    CHECK_TYPE(int8_t, FASTBOX_NUMBER_I8);
    CHECK_TYPE(int16_t, FASTBOX_NUMBER_I16);
    CHECK_TYPE(int32_t, FASTBOX_NUMBER_I32);
    CHECK_TYPE(int64_t, FASTBOX_NUMBER_I64);
    CHECK_TYPE(uint8_t, FASTBOX_NUMBER_U8);
    CHECK_TYPE(uint16_t, FASTBOX_NUMBER_U16);
    CHECK_TYPE(uint32_t, FASTBOX_NUMBER_U32);
    CHECK_TYPE(uint64_t, FASTBOX_NUMBER_U64);
    CHECK_TYPE(float, FASTBOX_NUMBER_F32);
    CHECK_TYPE(double, FASTBOX_NUMBER_F64);

    const int32_t inputs[] = {6, 7, 14}, results[] = {27, 588, 6, 14, 6, 15, 15};
    for (fastbox_reduce op = FASTBOX_REDUCE_SUM; op <= FASTBOX_REDUCE_XOR; op++) {
        int32_t value = inputs[rank];
        OK(fastbox_group_reduce(group, 2, &value, 1, FASTBOX_NUMBER_I32, op));
        CHECK(value == (rank == 2 ? results[op - FASTBOX_REDUCE_SUM] : inputs[rank]));
    }
    double sum = rank + 1, all[] = {1, 2, 3};
    OK(fastbox_group_scan(group, &sum, 1, FASTBOX_NUMBER_F64, FASTBOX_REDUCE_SUM));
    CHECK(sum == (rank + 1) * (rank + 2) / 2);
    OK(fastbox_group_reduce_scatter(group, all, &sum, 1, FASTBOX_NUMBER_F64, FASTBOX_REDUCE_SUM));
    CHECK(sum == SIZE * all[rank]);
}

static void one_ranks_mistake_fails_all_and_the_group_goes_on(fastbox_group *group)
{
    uint64_t words[4] = {0};
    void *data = rank == 1 ? (void *)((char *)words + 1) : words;
    FAILS(fastbox_group_all_reduce(group, data, 1, FASTBOX_NUMBER_U64, FASTBOX_REDUCE_SUM),
          FASTBOX_INVALID_INPUT, rank == 1 ? "not aligned" : "rank 1");
    FAILS(fastbox_group_all_gather(group, &words[rank == 2 ? 0 : 3], words, 8),
          FASTBOX_INVALID_INPUT, rank == 2 ? "overlap" : "rank 2");
    FAILS(fastbox_group_all_reduce(group, words, 1, 99, FASTBOX_REDUCE_SUM), FASTBOX_INVALID_INPUT,
          "99");
    OK(fastbox_group_barrier(group));
}

static void teams_reduce_apart(fastbox_group *group)
{
    fastbox_group *team;
    uint64_t sum = 10 + rank;
    size_t first;
    OK(fastbox_group_split(group, rank % 2, SIZE - rank, &team));
    OK(fastbox_group_all_reduce(team, &sum, 1, FASTBOX_NUMBER_U64, FASTBOX_REDUCE_SUM));
    OK(fastbox_group_world_rank(team, 0, &first));
    CHECK(rank == 1 ? sum == 11 && first == 1 : sum == 22 && first == 2);
    FAILS(fastbox_group_world_rank(team, 2, &first), FASTBOX_INVALID_INPUT, "no rank 2");
    OK(fastbox_group_free(team));
}

static void run_rank(void)
{
    fastbox_config *config = patient_config();
    fastbox_group *group;
    OK(fastbox_group_join(name, rank, SIZE, config, &group));
    OK(fastbox_config_free(config));
    bytes_move(group);
    numbers_combine(group);
    one_ranks_mistake_fails_all_and_the_group_goes_on(group);
    teams_reduce_apart(group);

    fastbox_endpoint *endpoint;
    fastbox_message *message;
    OK(fastbox_group_endpoint(group, &endpoint));
    OK(fastbox_endpoint_send_payload(endpoint, (rank + 1) % SIZE, TEXT("done"), PATIENCE));
    OK(fastbox_endpoint_recv_from(endpoint, (rank + SIZE - 1) % SIZE, PATIENCE, &message));
    expect(message, 0, "done");
    OK(fastbox_group_barrier(group));
    OK(fastbox_group_free(group));
}

void test_collectives(void)
{
    pid_t ranks[SIZE];
    for (rank = 0; rank < SIZE; rank++) {
        ranks[rank] = start(run_rank);
    }
    for (int each = 0; each < SIZE; each++) {
        succeeds(ranks[each]);
    }
}
