#include "check.h"

static void publish(void)
{
    fastbox_publisher *publisher;
    size_t count;
    OK(fastbox_publisher_open(name, NULL, &publisher));
    OK(fastbox_publisher_wait_for_subscribers(publisher, 2, PATIENCE));
    OK(fastbox_publisher_subscribers(publisher, &count));
    CHECK(count == 2);
    fastbox_buf *buf = buf_with("third");
    OK(fastbox_buf_freeze(buf));
    OK(fastbox_publisher_send(publisher, TEXT("first"), PATIENCE));
    OK(fastbox_publisher_send(publisher, TEXT("second"), PATIENCE));
    OK(fastbox_publisher_send(publisher, FASTBOX_PAYLOAD(.tag = 3, .buf = buf), PATIENCE));
    OK(fastbox_buf_free(buf));
    OK(fastbox_publisher_free(publisher));
}

static void each_subscriber_gets_what_it_chose(void)
{
    pid_t child = start(publish);
    fastbox_subscriber *every, *latest;
    fastbox_message *message;
    char text[8];
    size_t len;
    uint64_t missed;
    FAILS(fastbox_subscriber_open(name, 9, NULL, &every), FASTBOX_INVALID_INPUT, "delivery");
    OK(fastbox_subscriber_open(name, FASTBOX_DELIVERY_EVERY, NULL, &every));
    OK(fastbox_subscriber_open(name, FASTBOX_DELIVERY_LATEST, NULL, &latest));
    OK(fastbox_subscriber_recv(every, PATIENCE, &message));
    expect(message, 0, "first");
    OK(fastbox_subscriber_recv_into(every, text, sizeof text, PATIENCE, &len));
    CHECK(len == 6 && !memcmp(text, "second", len));
    OK(fastbox_subscriber_recv(every, PATIENCE, &message));
    expect(message, 3, "third");
    succeeds(child);
    OK(fastbox_subscriber_recv(latest, PATIENCE, &message));
    expect(message, 3, "third");
    OK(fastbox_subscriber_missed(latest, &missed));
    CHECK(missed == 2);
    OK(fastbox_subscriber_free(every));
    OK(fastbox_subscriber_free(latest));
}

static void a_late_subscriber_gets_the_history(void)
{
    fastbox_config *config = patient_config();
    fastbox_publisher *publisher;
    fastbox_subscriber *late;
    fastbox_message *message;
    size_t count;
    int fd;
    bool may_sleep;
    OK(fastbox_config_set(config, FASTBOX_OPTION_HISTORY, 1));
    OK(fastbox_publisher_open(name, config, &publisher));
    OK(fastbox_config_free(config));
    OK(fastbox_publisher_send(publisher, TEXT("old"), 0));
    OK(fastbox_publisher_send(publisher, TEXT("kept"), 0));
    CHECK(fastbox_publisher_wait_for_subscribers(publisher, 1, 0) == FASTBOX_WOULD_BLOCK);
    OK(fastbox_publisher_arm(publisher, &fd, &may_sleep));
    OK(fastbox_subscriber_open(name, FASTBOX_DELIVERY_RECENT, NULL, &late));
    if (may_sleep) {
        readable(fd);
    }
    OK(fastbox_subscriber_recv(late, PATIENCE, &message));
    expect(message, 0, "kept");
    OK(fastbox_subscriber_publishers(late, &count));
    CHECK(count == 1);
    OK(fastbox_subscriber_arm(late, &fd, &may_sleep));
    OK(fastbox_publisher_send(publisher, TEXT("new"), 0));
    if (may_sleep) {
        readable(fd);
    }
    OK(fastbox_subscriber_recv(late, 0, &message));
    expect(message, 0, "new");
    OK(fastbox_subscriber_free(late));
    OK(fastbox_publisher_free(publisher));
}

void test_topics(void)
{
    each_subscriber_gets_what_it_chose();
    a_late_subscriber_gets_the_history();
}
