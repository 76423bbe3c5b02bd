#include "check.h"

enum { ECHO, IN_PARTS, DECLINE, HOLD, RELEASE, DIE };

static void answer(fastbox_message_ref request, fastbox_responder *responder)
{
    static fastbox_responder *held;
    uint32_t pid, uid, gid;
    uint64_t left;
    bool is_cancelled;
    switch (request.tag) {
    case ECHO:
        OK(fastbox_responder_credentials(responder, &pid, &uid, &gid));
        CHECK(pid == (uint32_t)getppid() && uid == getuid() && gid == getgid());
        OK(fastbox_responder_time_left(responder, &left));
        CHECK(left > 0 && left <= PATIENCE);
        OK(fastbox_responder_reply(responder,
                                   FASTBOX_PAYLOAD(.bytes = request.bytes, .len = request.len)));
        break;
    case IN_PARTS:
        OK(fastbox_responder_time_left(responder, &left));
        CHECK(left == FASTBOX_FOREVER);
        OK(fastbox_responder_send_part(responder, TEXT("one"), PATIENCE));
        OK(fastbox_responder_send_part(responder, TEXT("two"), PATIENCE));
        OK(fastbox_responder_finish(responder));
        break;
    case DECLINE:
        OK(fastbox_responder_free(responder));
        break;
    case HOLD:
        held = responder;
        break;
    case RELEASE:
        OK(fastbox_responder_is_cancelled(held, &is_cancelled));
        OK(fastbox_responder_free(held));
        OK(fastbox_responder_reply(responder, TEXT(is_cancelled ? "cancelled" : "wanted")));
        break;
    case DIE:
        die();
    }
}

static void serve(void)
{
    fastbox_server *server;
    OK(fastbox_server_bind(name, NULL, &server));
    for (;;) {
        fastbox_message *message;
        fastbox_responder *responder;
        fastbox_message_ref request;
        int fd;
        bool may_sleep;
        fastbox_status status = fastbox_server_recv(server, 0, &message, &responder);
        if (status == FASTBOX_WOULD_BLOCK) {
            OK(fastbox_server_arm(server, &fd, &may_sleep));
            if (may_sleep) {
                readable(fd);
            }
            continue;
        }
        OK(status);
        OK(fastbox_message_as_ref(message, &request));
        answer(request, responder);
        OK(fastbox_message_free(message));
    }
}

static void a_reply_comes_in_parts(fastbox_client *client)
{
    fastbox_pending *pending;
    fastbox_message *part;
    fastbox_status status;
    int fd;
    bool may_sleep;
    OK(fastbox_client_start(client, FASTBOX_PAYLOAD(.tag = IN_PARTS), FASTBOX_FOREVER, &pending));
    while ((status = fastbox_pending_next_part(pending, 0, &part)) == FASTBOX_WOULD_BLOCK) {
        OK(fastbox_client_arm(client, &fd, &may_sleep));
        if (may_sleep) {
            readable(fd);
        }
    }
    OK(status);
    expect(part, 0, "one");
    OK(fastbox_pending_next_part(pending, PATIENCE, &part));
    expect(part, 0, "two");
    OK(fastbox_pending_next_part(pending, PATIENCE, &part));
    CHECK(!part);
    OK(fastbox_pending_free(pending));
}

static void an_endless_wait_ends_at_the_deadline_of_its_call(fastbox_client *client)
{
    fastbox_pending *pending;
    fastbox_message *reply;
    OK(fastbox_client_start(client, FASTBOX_PAYLOAD(.tag = HOLD), 250000000, &pending));
    CHECK(fastbox_pending_wait(pending, FASTBOX_FOREVER, &reply) == FASTBOX_TIMED_OUT);
    bool may_have, is_over;
    OK(fastbox_error_may_have_reached_server(&may_have));
    OK(fastbox_pending_is_over(pending, &is_over));
    CHECK(may_have && is_over);
    CHECK(fastbox_pending_next_part(pending, FASTBOX_FOREVER, &reply) == FASTBOX_TIMED_OUT);
    OK(fastbox_pending_free(pending));
    OK(fastbox_client_start(client, FASTBOX_PAYLOAD(.tag = RELEASE), PATIENCE, &pending));
    OK(fastbox_pending_wait(pending, FASTBOX_FOREVER, &reply));
    OK(fastbox_pending_free(pending));
    expect(reply, 0, "cancelled");
}

void test_calls(void)
{
    pid_t child = start(serve);
    fastbox_config *config = patient_config();
    fastbox_client *client;
    fastbox_message *reply;
    bool may_have;
    OK(fastbox_client_connect(name, config, &client));
    OK(fastbox_config_free(config));
    OK(fastbox_client_call(client, TEXT("echo"), PATIENCE, &reply));
    expect(reply, 0, "echo");
    CHECK(fastbox_client_call(client, FASTBOX_PAYLOAD(.tag = DECLINE), PATIENCE, &reply) ==
          FASTBOX_NO_REPLY);
    a_reply_comes_in_parts(client);
    an_endless_wait_ends_at_the_deadline_of_its_call(client);

    CHECK(fastbox_client_call(client, FASTBOX_PAYLOAD(.tag = DIE), PATIENCE, &reply) ==
          FASTBOX_PEER_DIED);
    OK(fastbox_error_may_have_reached_server(&may_have));
    CHECK(may_have && waitpid(child, NULL, 0) == child);
    CHECK(fastbox_client_call(client, TEXT("anyone?"), PATIENCE, &reply) == FASTBOX_NOT_FOUND);
    OK(fastbox_error_may_have_reached_server(&may_have));
    CHECK(!may_have);
    OK(fastbox_client_free(client));

    fastbox_server *server;
    OK(fastbox_server_bind(name, NULL, &server));
    OK(fastbox_server_free(server));
}
