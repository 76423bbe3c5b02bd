#include "check.h"

static fastbox_mpmc_sender *sender;
static fastbox_mpmc_receiver *receiver;

static fastbox_claim *take(fastbox_mpmc_receiver *from, const char *text, uint32_t expected_attempt)
{
    fastbox_message *message;
    fastbox_claim *claim;
    uint32_t attempt;
    OK(fastbox_mpmc_receiver_take(from, PATIENCE, &message, &claim));
    OK(fastbox_claim_attempt(claim, &attempt));
    CHECK(attempt == expected_attempt);
    expect(message, 0, text);
    return claim;
}

static void die_at_work(void)
{
    fastbox_mpmc_sender *own_sender;
    fastbox_mpmc_receiver *own_receiver;
    CHECK(fastbox_mpmc_sender_send(sender, TEXT("job"), 0) == FASTBOX_FORKED);
    OK(fastbox_mpmc_sender_reopen(sender, &own_sender));
    OK(fastbox_mpmc_receiver_reopen(receiver, &own_receiver));
    OK(fastbox_mpmc_sender_send(own_sender, TEXT("job"), PATIENCE));
    take(own_receiver, "job", 1);
    die();
}

static void a_job_outlives_its_worker(void)
{
    fastbox_message *message;
    int status;
    OK(fastbox_mpmc_channel(NULL, &sender, &receiver));
    pid_t child = start(die_at_work);
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    OK(fastbox_mpmc_sender_free(sender));
    OK(fastbox_claim_free(take(receiver, "job", 2)));
    OK(fastbox_claim_done(take(receiver, "job", 3)));
    CHECK(fastbox_mpmc_receiver_recv(receiver, PATIENCE, &message) == FASTBOX_CLOSED);
    OK(fastbox_mpmc_receiver_free(receiver));
}

/* Sends a buffer of the channel's pool, and frees both halves. */
static void pass_a_buffer(fastbox_mpmc_sender *from, fastbox_mpmc_receiver *to)
{
    fastbox_pool *pool;
    fastbox_buf *buf;
    fastbox_message *message;
    void *start;
    OK(fastbox_mpmc_sender_pool(from, &pool));
    OK(fastbox_pool_alloc(pool, 4, PATIENCE, &buf));
    OK(fastbox_buf_as_ptr(buf, &start));
    memcpy(start, "work", 4);
    OK(fastbox_buf_freeze(buf));
    OK(fastbox_mpmc_sender_send(from, FASTBOX_PAYLOAD(.tag = 2, .buf = buf), PATIENCE));
    OK(fastbox_buf_free(buf));
    OK(fastbox_pool_free(pool));
    OK(fastbox_mpmc_receiver_recv(to, PATIENCE, &message));
    expect(message, 2, "work");
    OK(fastbox_mpmc_sender_free(from));
    OK(fastbox_mpmc_receiver_free(to));
}

static void halves_meet_by_name_and_by_descriptors(void)
{
    fastbox_mpmc_sender *other_sender;
    fastbox_mpmc_receiver *other_receiver;
    int fds[FASTBOX_MPMC_FDS];
    OK(fastbox_mpmc_sender_bind(name, NULL, &sender));
    OK(fastbox_mpmc_receiver_connect(name, NULL, &receiver));
    pass_a_buffer(sender, receiver);
    OK(fastbox_mpmc_receiver_bind(name, NULL, &receiver));
    OK(fastbox_mpmc_sender_connect(name, NULL, &sender));
    OK(fastbox_mpmc_sender_as_fds(sender, fds));
    OK(fastbox_mpmc_sender_from_fds(fds, NULL, &other_sender));
    OK(fastbox_mpmc_receiver_as_fds(receiver, fds));
    OK(fastbox_mpmc_receiver_from_fds(fds, NULL, &other_receiver));
    pass_a_buffer(other_sender, receiver);
    pass_a_buffer(sender, other_receiver);
}

static void a_full_channel_wakes_an_event_loop(void)
{
    fastbox_config *config = patient_config();
    fastbox_message *message;
    fastbox_status status;
    int fd;
    bool may_sleep;
    OK(fastbox_config_set(config, FASTBOX_OPTION_CHANNEL_CAPACITY, 1 << 16));
    OK(fastbox_config_set(config, FASTBOX_OPTION_ORDERED_CHANNEL, 1));
    OK(fastbox_mpmc_channel(config, &sender, &receiver));
    OK(fastbox_config_free(config));
    OK(fastbox_mpmc_receiver_arm(receiver, &fd, &may_sleep));
    CHECK(may_sleep);
    static char bytes[1 << 14];
    fastbox_payload *payload = FASTBOX_PAYLOAD(.bytes = bytes, .len = sizeof bytes);
    int sent = 0;
    while ((status = fastbox_mpmc_sender_send(sender, payload, 0)) == FASTBOX_OK) {
        CHECK(++sent < 8);
    }
    CHECK(status == FASTBOX_WOULD_BLOCK);
    readable(fd);
    OK(fastbox_mpmc_sender_arm(sender, &fd, &may_sleep));
    CHECK(may_sleep);
    while (sent--) {
        OK(fastbox_mpmc_receiver_recv(receiver, 0, &message));
        OK(fastbox_message_free(message));
    }
    readable(fd);
    OK(fastbox_mpmc_sender_free(sender));
    OK(fastbox_mpmc_receiver_free(receiver));
}

static void *pass_bad_fds(void *has_returned)
{
    const int fds[FASTBOX_MPMC_FDS] = {STDERR_FILENO, -1, -1};
    CHECK(pthread_cancel(pthread_self()) == 0);
    FAILS(fastbox_mpmc_sender_from_fds(fds, NULL, &sender), FASTBOX_INVALID_INPUT, "descriptor -1");
    *(bool *)has_returned = true;
    return NULL;
}

static void a_failure_leaves_a_cancellation_pending(void)
{
    pthread_t thread;
    bool has_returned = false;
    CHECK(pthread_create(&thread, NULL, pass_bad_fds, &has_returned) == 0);
    CHECK(pthread_join(thread, NULL) == 0 && has_returned);
}

void test_mpmc(void)
{
    a_failure_leaves_a_cancellation_pending();
    a_job_outlives_its_worker();
    halves_meet_by_name_and_by_descriptors();
    a_full_channel_wakes_an_event_loop();
}
