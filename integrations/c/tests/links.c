#include "check.h"

enum { LONG = 5 << 20 };

static void echo_client(void)
{
    fastbox_config *config = patient_config();
    fastbox_link *link;
    OK(fastbox_link_connect(name, config, &link));
    OK(fastbox_config_free(config));
    char *bytes = malloc(LONG);
    uint8_t tag;
    size_t len;
    while (fastbox_link_peek(link, PATIENCE, &tag, &len) == FASTBOX_OK) {
        OK(fastbox_link_recv_into(link, bytes, len, FASTBOX_FOREVER, &len));
        OK(fastbox_link_send(link, tag, bytes, len, FASTBOX_FOREVER));
    }
    CHECK(strstr(fastbox_error_text(), "closed"));
    free(bytes);
    OK(fastbox_link_free(link));
}

/* More than the rings of both directions hold, so it ends only if another thread receives. */
static void *send_much(void *link)
{
    char *bytes = malloc(LONG);
    for (int i = 0; i < 4; i++) {
        OK(fastbox_link_send(link, 0, memset(bytes, i, LONG), LONG, FASTBOX_FOREVER));
    }
    free(bytes);
    return NULL;
}

static void messages_come_back_from_another_process(void)
{
    pid_t child = start(echo_client);
    fastbox_listener *listener, *second;
    fastbox_link *link;
    fastbox_message *message;
    int fd;
    bool may_sleep;
    OK(fastbox_listener_bind(name, NULL, &listener));
    FAILS(fastbox_listener_bind(name, NULL, &second), FASTBOX_NAME_IN_USE, name);
    OK(fastbox_listener_arm(listener, &fd, &may_sleep));
    if (may_sleep) {
        readable(fd);
    }
    OK(fastbox_listener_accept(listener, PATIENCE, &link));
    OK(fastbox_listener_free(listener));

    CHECK(fastbox_link_recv(link, 0, &message) == FASTBOX_WOULD_BLOCK);
    CHECK(fastbox_link_recv(link, 1000, &message) == FASTBOX_TIMED_OUT);
    OK(fastbox_link_arm(link, &fd, &may_sleep));
    CHECK(may_sleep);
    struct iovec pieces[] = {{"gath", 4}, {NULL, 0}, {"ered", 4}};
    OK(fastbox_link_send_vectored(link, 7, pieces, 3, 0));
    readable(fd);
    size_t len;
    CHECK(fastbox_link_recv_into(link, NULL, 0, PATIENCE, &len) == FASTBOX_BUFFER_TOO_SMALL);
    OK(fastbox_error_needed(&len));
    CHECK(len == 8);
    OK(fastbox_link_recv(link, 0, &message));
    expect(message, 7, "gathered");

    pthread_t sender;
    CHECK(!pthread_create(&sender, NULL, send_much, link));
    char *bytes = malloc(LONG);
    for (int i = 0; i < 4; i++) {
        OK(fastbox_link_recv_into(link, bytes, LONG, FASTBOX_FOREVER, &len));
        CHECK(len == LONG && bytes[0] == i && !memcmp(bytes, bytes + 1, LONG - 1));
    }
    free(bytes);
    CHECK(!pthread_join(sender, NULL));
    uint64_t received;
    OK(fastbox_link_stats(link, FASTBOX_STAT_MESSAGES_RECEIVED, &received));
    CHECK(received == 5);
    FAILS(fastbox_link_stats(link, 999, &received), FASTBOX_INVALID_INPUT, "999");
    OK(fastbox_link_free(link));
    succeeds(child);
}

static int sockets[2];

static void send_and_die(void)
{
    fastbox_link *link;
    OK(fastbox_link_from_socket(sockets[1], NULL, &link));
    OK(fastbox_link_send(link, 1, "last words", 10, 0));
    /* Valgrind would call all that a killed process holds a leak. */
    execl("/bin/true", "true", (char *)NULL);
}

static void a_death_comes_after_the_last_message(void)
{
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    pid_t child = start(send_and_die);
    fastbox_link *link;
    fastbox_message *message;
    FAILS(fastbox_link_from_socket(-1, NULL, &link), FASTBOX_INVALID_INPUT, "descriptor -1");
    OK(fastbox_link_from_socket(sockets[0], NULL, &link));
    CHECK(!close(sockets[0]) && !close(sockets[1]));
    succeeds(child);
    OK(fastbox_link_recv(link, PATIENCE, &message));
    expect(message, 1, "last words");
    FAILS(fastbox_link_recv(link, PATIENCE, &message), FASTBOX_PEER_DIED, "without closing");
    OK(fastbox_link_free(link));
}

static void options_are_followed_or_refused(void)
{
    fastbox_config *config = patient_config();
    fastbox_link *left, *right;
    FAILS(fastbox_config_set(config, 0, 1), FASTBOX_INVALID_INPUT, "no option");
    FAILS(fastbox_config_set(config, FASTBOX_OPTION_ENGINE, 9), FASTBOX_INVALID_INPUT, "be 9");
    OK(fastbox_config_set(config, FASTBOX_OPTION_FIFO_SIZE, 3));
    FAILS(fastbox_link_pair(config, &left, &right), FASTBOX_INVALID_INPUT, "fifo_size");
    FAILS(fastbox_link_connect(name, NULL, &left), FASTBOX_NOT_FOUND, name);
    FAILS(fastbox_link_connect("\xff", NULL, &left), FASTBOX_INVALID_INPUT, "UTF-8");
    FAILS(fastbox_link_from_parent(NULL, &left), FASTBOX_NOT_FOUND, "spawn");
    OK(fastbox_config_set(config, FASTBOX_OPTION_FIFO_SIZE, 1 << 16));
    OK(fastbox_config_set(config, FASTBOX_OPTION_MAX_MESSAGE, 4));
    OK(fastbox_link_pair(config, &left, &right));
    size_t longest;
    OK(fastbox_link_limits(left, FASTBOX_LIMIT_MESSAGE, &longest));
    CHECK(longest == 4);
    FAILS(fastbox_link_send(left, 0, "12345", 5, 0), FASTBOX_TOO_LARGE, "limit of 4");

    while (fastbox_link_send(left, 0, NULL, 0, 0) == FASTBOX_OK) {
    }
    int fd;
    bool may_sleep;
    OK(fastbox_link_arm_send(left, &fd, &may_sleep));
    CHECK(may_sleep);
    while (fastbox_link_recv_into(right, NULL, 0, 0, &longest) == FASTBOX_OK) {
    }
    readable(fd);
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
    OK(fastbox_config_free(config));
}

static void a_lent_buffer_comes_back_when_its_message_is_freed(void)
{
    fastbox_config *config = patient_config();
    fastbox_link *left, *right;
    fastbox_pool *pool;
    fastbox_buf *buf, *part;
    void *bytes;
    OK(fastbox_config_set(config, FASTBOX_OPTION_POOL_LIMIT, 4096));
    OK(fastbox_link_pair(NULL, &left, &right));
    OK(fastbox_pool_new(config, &pool));
    OK(fastbox_pool_alloc(pool, 4096, 0, &buf));
    OK(fastbox_buf_as_ptr(buf, &bytes));
    strcpy((char *)memset(bytes, 0, 4096) + 64, "lent");
    FAILS(fastbox_link_send_buf(left, 0, NULL, 0, buf, 0), FASTBOX_INVALID_INPUT, "freeze");
    OK(fastbox_buf_freeze(buf));
    FAILS(fastbox_buf_as_ptr(buf, &bytes), FASTBOX_INVALID_INPUT, "frozen");
    FAILS(fastbox_buf_slice(buf, 1, SIZE_MAX, &part), FASTBOX_OUT_OF_BOUNDS, "4096");
    OK(fastbox_buf_slice(buf, 64, 4, &part));
    OK(fastbox_link_send_buf(left, 3, "head", 4, part, 0));
    OK(fastbox_buf_free(part));
    OK(fastbox_buf_free(buf));

    fastbox_message *message;
    fastbox_message_ref parts;
    OK(fastbox_link_recv(right, PATIENCE, &message));
    OK(fastbox_message_as_ref(message, &parts));
    CHECK(parts.header_len == 4 && !memcmp(parts.header, "head", 4));
    CHECK(fastbox_pool_alloc(pool, 4096, 0, &buf) == FASTBOX_WOULD_BLOCK);
    expect(message, 3, "lent");
    OK(fastbox_pool_alloc(pool, 4096, 0, &buf));
    OK(fastbox_buf_free(buf));
    OK(fastbox_pool_trim(pool));
    OK(fastbox_pool_free(pool));
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
    OK(fastbox_config_free(config));
}

void test_links(void)
{
    messages_come_back_from_another_process();
    a_death_comes_after_the_last_message();
    options_are_followed_or_refused();
    a_lent_buffer_comes_back_when_its_message_is_freed();
}
