#include "check.h"

static void client(void)
{
    fastbox_config *config = patient_config();
    fastbox_endpoint *endpoint;
    fastbox_peer_id server, from;
    fastbox_message *message;
    fastbox_address address;
    OK(fastbox_endpoint_new(config, &endpoint));
    OK(fastbox_endpoint_connect(endpoint, name, &server));
    OK(fastbox_endpoint_peer_address(endpoint, server, &address));
    OK(fastbox_endpoint_connect_address(endpoint, &address, &from));
    CHECK(from == server);
    OK(fastbox_endpoint_send_vectored(endpoint, server, 1, (struct iovec[]){{"pi", 2}, {"ng", 2}},
                                      2, 0));
    OK(fastbox_endpoint_recv(endpoint, PATIENCE, &from, &message));
    CHECK(from == server);
    expect(message, 2, "ping");
    OK(fastbox_endpoint_recv_from(endpoint, server, PATIENCE, &message));
    expect(message, 3, "started");
    OK(fastbox_endpoint_disconnect(endpoint, server));
    FAILS(fastbox_endpoint_send(endpoint, server, 0, NULL, 0, 0), FASTBOX_CLOSED, "disconnected");
    OK(fastbox_error_peer(&from));
    CHECK(from == server);
    OK(fastbox_endpoint_free(endpoint));
    OK(fastbox_config_free(config));
}

typedef struct {
    fastbox_endpoint *endpoint;
    fastbox_operation_id operation;
    /* A letter for each event. */
    char story[8];
} server_t;

static void serve(void *argument, const fastbox_event *event)
{
    server_t *server = argument;
    fastbox_endpoint *endpoint = server->endpoint;
    const fastbox_message_ref *message = &event->message;
    size_t count;
    CHECK(strlen(server->story) < 4);
    server->story[strlen(server->story)] = "?MJLDR"[event->kind];
    if (event->kind == FASTBOX_EVENT_MESSAGE) {
        CHECK(message->tag == 1);
        OK(fastbox_endpoint_send(endpoint, event->peer, 2, message->bytes, message->len, 0));
        OK(fastbox_endpoint_start_send(endpoint, event->peer, 3, "started", 7, &server->operation));
        FAILS(fastbox_endpoint_send(endpoint, event->peer, 0, NULL, 0, 1), FASTBOX_INVALID_INPUT,
              "handler");
        FAILS(fastbox_endpoint_progress(endpoint, serve, server, &count), FASTBOX_INVALID_INPUT,
              "handler");
        FAILS(fastbox_endpoint_free(endpoint), FASTBOX_INVALID_INPUT, "handler");
    } else if (event->kind == FASTBOX_EVENT_DONE) {
        CHECK(event->operation == server->operation && event->status == FASTBOX_OK);
    } else if (event->kind == FASTBOX_EVENT_LEFT) {
        FAILS(event->status, FASTBOX_CLOSED, "closed");
    }
}

static void a_handler_sees_each_event_and_may_only_send(void)
{
    pid_t child = start(client);
    server_t server = {0};
    OK(fastbox_endpoint_bind(name, NULL, &server.endpoint));
    size_t total = 0, count;
    while (total < 4) {
        int fd;
        bool may_sleep;
        OK(fastbox_endpoint_arm(server.endpoint, &fd, &may_sleep));
        if (may_sleep) {
            readable(fd);
        }
        OK(fastbox_endpoint_progress(server.endpoint, serve, &server, &count));
        total += count;
    }
    CHECK(!strcmp(server.story, "JMDL"));
    uint64_t sent;
    OK(fastbox_endpoint_stats(server.endpoint, FASTBOX_STAT_BYTES_SENT, &sent));
    CHECK(sent == 11);
    CHECK(fastbox_endpoint_wait(server.endpoint, 1000) == FASTBOX_TIMED_OUT);
    OK(fastbox_endpoint_free(server.endpoint));
    succeeds(child);
}

static void *wake(void *waker)
{
    OK(fastbox_waker_wake(waker));
    return NULL;
}

static void an_endpoint_talks_to_itself_and_is_woken(void)
{
    fastbox_endpoint *endpoint;
    fastbox_address address;
    fastbox_peer_id me;
    fastbox_message *message;
    fastbox_pool *pool;
    fastbox_buf *buf;
    void *bytes;
    OK(fastbox_endpoint_new(NULL, &endpoint));
    OK(fastbox_endpoint_address(endpoint, &address));
    OK(fastbox_endpoint_connect_address(endpoint, &address, &me));
    OK(fastbox_pool_new(NULL, &pool));
    OK(fastbox_pool_alloc(pool, 4, 0, &buf));
    OK(fastbox_pool_free(pool));
    OK(fastbox_buf_as_ptr(buf, &bytes));
    memcpy(bytes, "lent", 4);
    OK(fastbox_buf_freeze(buf));
    OK(fastbox_endpoint_send_buf(endpoint, me, 4, "h", 1, buf, 0));
    OK(fastbox_buf_free(buf));
    OK(fastbox_endpoint_wait(endpoint, PATIENCE));
    OK(fastbox_endpoint_recv_from(endpoint, me, PATIENCE, &message));
    expect(message, 4, "lent");

    fastbox_waker *waker;
    pthread_t thread;
    OK(fastbox_endpoint_waker(endpoint, &waker));
    CHECK(!pthread_create(&thread, NULL, wake, waker));
    CHECK(fastbox_endpoint_recv_from(endpoint, me, PATIENCE, &message) == FASTBOX_WOKEN);
    CHECK(!pthread_join(thread, NULL));

    size_t len;
    OK(fastbox_endpoint_limits(endpoint, me, FASTBOX_LIMIT_IN_PLACE, &len));
    bytes = calloc(1, len);
    int fd;
    for (bool may_sleep = false; !may_sleep;) {
        while (fastbox_endpoint_send(endpoint, me, 0, bytes, len, 0) == FASTBOX_OK) {
        }
        OK(fastbox_endpoint_arm_send(endpoint, me, &fd, &may_sleep));
    }
    free(bytes);
    OK(fastbox_endpoint_free(endpoint));
    OK(fastbox_waker_free(waker));
}

void test_endpoints(void)
{
    a_handler_sees_each_event_and_may_only_send();
    an_endpoint_talks_to_itself_and_is_woken();
}
