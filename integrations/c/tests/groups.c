#include "check.h"

enum { SIZE = 3 };

static size_t own_rank;

static void pass_data_around(fastbox_group *group, size_t rank)
{
    size_t right = (rank + 1) % SIZE, left = (rank + SIZE - 1) % SIZE, got;
    fastbox_sym data, signals;
    fastbox_op add = {.code = FASTBOX_OP_ADD, .value = 1};
    uint64_t word;
    uint32_t half;
    void *start;
    OK(fastbox_group_alloc(group, 64, NULL, &data));
    OK(fastbox_group_alloc(group, 24, &(fastbox_hints){.align = 256, .own_line = true}, &signals));
    OK(fastbox_group_as_ptr(group, rank, signals, &start));
    CHECK((uintptr_t)start % 256 == 0);

    OK(fastbox_group_put_signal(group, right, data, 16, &rank, sizeof rank, signals, 8, add));
    OK(fastbox_group_wait_until(group, signals, 8, FASTBOX_COMPARISON_GE, 1, PATIENCE, &word));
    OK(fastbox_group_resize(group, data, 1 << 20, &data));
    OK(fastbox_group_get(group, rank, data, 16, &got, sizeof got));
    CHECK(word == 1 && got == left);
    CHECK(fastbox_group_put(group, right, data, 1 << 21, "x", 1) == FASTBOX_OUT_OF_BOUNDS);

    OK(fastbox_group_atomic(group, 0, signals, 0, add, &word));
    OK(fastbox_group_atomic32(group, 0, signals, 20, add, &half));
    OK(fastbox_group_barrier(group));
    OK(fastbox_group_as_ptr(group, 0, signals, &start));
    CHECK(((uint64_t *)start)[0] == SIZE && ((uint32_t *)start)[5] == SIZE);
    CHECK(fastbox_group_wait_until(group, signals, 8, FASTBOX_COMPARISON_LT, 1, 0, &word) ==
          FASTBOX_WOULD_BLOCK);
    OK(fastbox_group_free_sym(group, signals));

    static size_t existing;
    OK(fastbox_group_expose_raw(group, &existing, sizeof existing, &data));
    OK(fastbox_group_put(group, right, data, 0, &rank, sizeof rank));
    OK(fastbox_group_free_sym(group, data));
    CHECK(existing == left);
}

static void run_rank(void)
{
    fastbox_config *config = patient_config();
    fastbox_group *group;
    size_t rank, size;
    OK(fastbox_group_join(name, own_rank, SIZE, config, &group));
    OK(fastbox_config_free(config));
    OK(fastbox_group_rank(group, &rank));
    OK(fastbox_group_size(group, &size));
    CHECK(rank == own_rank && size == SIZE);
    pass_data_around(group, rank);

    fastbox_endpoint *endpoint;
    fastbox_message *message;
    OK(fastbox_group_endpoint(group, &endpoint));
    OK(fastbox_endpoint_send(endpoint, (rank + 1) % SIZE, 5, "ring", 4, PATIENCE));
    OK(fastbox_endpoint_recv_from(endpoint, (rank + SIZE - 1) % SIZE, PATIENCE, &message));
    expect(message, 5, "ring");
    FAILS(fastbox_endpoint_free(endpoint), FASTBOX_INVALID_INPUT, "free the group");
    OK(fastbox_group_barrier(group));
    OK(fastbox_group_free(group));
}

void test_groups(void)
{
    fastbox_group *group;
    FAILS(fastbox_group_from_env(NULL, &group), FASTBOX_NOT_FOUND, "fastbox run");
    pid_t ranks[SIZE];
    for (own_rank = 0; own_rank < SIZE; own_rank++) {
        ranks[own_rank] = start(run_rank);
    }
    for (int rank = 0; rank < SIZE; rank++) {
        succeeds(ranks[rank]);
    }
}
