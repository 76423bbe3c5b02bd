#include "check.h"

enum { LEN = 256, ALL = FASTBOX_ACCESS_READ | FASTBOX_ACCESS_WRITE | FASTBOX_ACCESS_ATOMIC };

static void hear(fastbox_endpoint *endpoint, fastbox_peer_id peer, const char *text)
{
    fastbox_message *message;
    OK(fastbox_endpoint_recv_from(endpoint, peer, PATIENCE, &message));
    expect(message, 0, text);
}

static void say(fastbox_endpoint *endpoint, fastbox_peer_id peer, const char *text)
{
    OK(fastbox_endpoint_send(endpoint, peer, 0, text, strlen(text), PATIENCE));
}

static void owner(void)
{
    fastbox_config *config = patient_config();
    fastbox_endpoint *endpoint;
    fastbox_peer_id peer;
    fastbox_region *regions[2];
    uint64_t private[LEN / 8] = {0};
    OK(fastbox_endpoint_new(config, &endpoint));
    OK(fastbox_endpoint_connect(endpoint, name, &peer));
    FAILS(fastbox_endpoint_expose(endpoint, LEN, 8, NULL, regions), FASTBOX_INVALID_INPUT,
          "rights");
    OK(fastbox_endpoint_expose(endpoint, LEN, ALL, NULL, &regions[0]));
    OK(fastbox_endpoint_expose_raw(endpoint, private, LEN, ALL, &regions[1]));
    for (int i = 0; i < 2; i++) {
        fastbox_key key;
        void *bytes;
        OK(fastbox_region_key(regions[i], &key));
        OK(fastbox_endpoint_send(endpoint, peer, 0, &key, sizeof key, PATIENCE));
        hear(endpoint, peer, "revoke");
        OK(fastbox_region_as_ptr(regions[i], &bytes));
        CHECK(!strcmp((char *)bytes + 101, "started put"));
        OK(fastbox_region_revoke(regions[i], PATIENCE));
        FAILS(fastbox_region_as_ptr(regions[i], &bytes), FASTBOX_INVALID_INPUT, "revoked");
        OK(fastbox_region_free(regions[i]));
        say(endpoint, peer, "revoked");
        hear(endpoint, peer, "next");
    }
    OK(fastbox_endpoint_free(endpoint));
    OK(fastbox_config_free(config));
}

static void keep_completion(void *last, const fastbox_event *event)
{
    if (event->kind == FASTBOX_EVENT_DONE) {
        OK(event->status);
        *(fastbox_event *)last = *event;
    }
}

static uint64_t finish(fastbox_endpoint *endpoint, fastbox_operation_id operation)
{
    fastbox_event last = {0};
    for (size_t count; last.operation != operation;) {
        OK(fastbox_endpoint_wait(endpoint, PATIENCE));
        OK(fastbox_endpoint_progress(endpoint, keep_completion, &last, &count));
    }
    return last.value;
}

/* Each with the value that it finds. */
static const struct {
    fastbox_op op;
    uint64_t old;
} STEPS[] = {
    {{FASTBOX_OP_STORE, 5, 0}, 0},        {{FASTBOX_OP_ADD, 7, 0}, 5},
    {{FASTBOX_OP_AND, 6, 0}, 12},         {{FASTBOX_OP_OR, 5, 0}, 4},
    {{FASTBOX_OP_XOR, 3, 0}, 5},          {{FASTBOX_OP_MAX, 9, 0}, 6},
    {{FASTBOX_OP_MIN, 8, 0}, 9},          {{FASTBOX_OP_COMPARE_SWAP, 1, 7}, 8},
    {{FASTBOX_OP_COMPARE_SWAP, 2, 8}, 8}, {{FASTBOX_OP_SWAP, 3, 0}, 2},
    {{FASTBOX_OP_LOAD, 0, 0}, 3},
};

static void use(fastbox_endpoint *endpoint, fastbox_peer_id peer, const fastbox_key *key)
{
    char text[12] = "";
    uint64_t old;
    uint32_t old_half;
    fastbox_operation_id id;
    OK(fastbox_endpoint_put(endpoint, peer, key, 101, "put", 4));
    OK(fastbox_endpoint_get(endpoint, peer, key, 101, text, 4));
    CHECK(!strcmp(text, "put"));
    OK(fastbox_endpoint_start_put(endpoint, peer, key, 101, "started put", 12, &id));
    OK(fastbox_endpoint_start_get(endpoint, peer, key, 101, text, 12, &id));
    CHECK(finish(endpoint, id) == 0 && !strcmp(text, "started put"));
    for (size_t i = 0; i < sizeof STEPS / sizeof *STEPS; i++) {
        OK(fastbox_endpoint_atomic(endpoint, peer, key, 0, STEPS[i].op, &old));
        OK(fastbox_endpoint_atomic32(endpoint, peer, key, 12, STEPS[i].op, &old_half));
        CHECK(old == STEPS[i].old && old_half == old);
        OK(fastbox_endpoint_start_atomic(endpoint, peer, key, 16, STEPS[i].op, &id));
        CHECK(finish(endpoint, id) == old);
        OK(fastbox_endpoint_start_atomic32(endpoint, peer, key, 28, STEPS[i].op, &id));
        CHECK(finish(endpoint, id) == old);
    }
    FAILS(fastbox_endpoint_put(endpoint, peer, key, LEN, "x", 1), FASTBOX_OUT_OF_BOUNDS, "256");
    FAILS(fastbox_endpoint_put(endpoint, peer, &(fastbox_key){{1}}, 0, "x", 1),
          FASTBOX_INVALID_INPUT, "not a key");
    FAILS(fastbox_endpoint_atomic(endpoint, peer, key, 0, (fastbox_op){0}, &old),
          FASTBOX_INVALID_INPUT, "atomic");
}

void test_regions(void)
{
    pid_t child = start(owner);
    fastbox_endpoint *endpoint;
    fastbox_peer_id peer;
    OK(fastbox_endpoint_bind(name, NULL, &endpoint));
    for (int i = 0; i < 2; i++) {
        fastbox_message *message;
        fastbox_message_ref parts;
        OK(fastbox_endpoint_recv(endpoint, PATIENCE, &peer, &message));
        OK(fastbox_message_as_ref(message, &parts));
        use(endpoint, peer, parts.bytes);
        say(endpoint, peer, "revoke");
        hear(endpoint, peer, "revoked");
        CHECK(fastbox_endpoint_put(endpoint, peer, parts.bytes, 0, "x", 1) == FASTBOX_REVOKED);
        OK(fastbox_message_free(message));
        say(endpoint, peer, "next");
    }
    OK(fastbox_endpoint_free(endpoint));
    succeeds(child);
}
