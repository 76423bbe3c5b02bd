#include "check.h"

#define TAIL ", with enough words after it that fastbox does not simply copy it"

static bool holds(fastbox_buf *buf, const char *text)
{
    const void *start;
    size_t len;
    OK(fastbox_buf_as_ref(buf, &start, &len));
    return len == strlen(text) && !memcmp(start, text, len);
}

static void a_parcel_carries_buffers_and_descriptors(fastbox_link *left, fastbox_link *right)
{
    fastbox_buf *lent = buf_with("lent" TAIL), *given = buf_with("given"), **bufs;
    const fastbox_buf *attached[] = {lent, given};
    int ends[2], *fds;
    CHECK(pipe(ends) == 0);
    fastbox_payload *parcel =
        FASTBOX_PAYLOAD(.tag = 4, .bytes = "parcel", .len = 6, .bufs = attached, .buf_count = 2,
                        .fds = &ends[1], .fd_count = 1);
    FAILS(fastbox_link_send_payload(left, parcel, 0), FASTBOX_INVALID_INPUT, "still writable");
    OK(fastbox_buf_freeze(lent));
    OK(fastbox_buf_into_handover(given));
    OK(fastbox_link_send_payload(left, parcel, PATIENCE));
    CHECK(fastbox_link_send_payload(left, parcel, PATIENCE) == FASTBOX_INVALID_INPUT);
    FAILS(fastbox_buf_try_into_mut(given), FASTBOX_INVALID_INPUT, "has been handed over");
    OK(fastbox_buf_free(lent));
    OK(fastbox_buf_free(given));

    fastbox_message *message;
    size_t count;
    char byte;
    OK(fastbox_link_recv(right, PATIENCE, &message));
    OK(fastbox_message_take_fds(message, &fds, &count));
    CHECK(count == 1 && write(fds[0], "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
    CHECK(close(fds[0]) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
    free(fds);
    OK(fastbox_message_take_fds(message, &fds, &count));
    CHECK(!fds && !count);
    OK(fastbox_message_take_bufs(message, &bufs, &count));
    expect(message, 4, "parcel");
    CHECK(count == 2 && holds(bufs[0], "lent" TAIL) && holds(bufs[1], "given"));
    FAILS(fastbox_buf_try_into_mut(bufs[0]), FASTBOX_PERMISSION_DENIED, "handed over");
    CHECK(holds(bufs[0], "lent" TAIL));
    OK(fastbox_buf_try_into_mut(bufs[1]));
    OK(fastbox_buf_free(bufs[0]));
    OK(fastbox_buf_free(bufs[1]));
    free(bufs);
}

static void a_bad_payload_is_refused(fastbox_link *left, fastbox_link *right)
{
    fastbox_message *message;
    FAILS(fastbox_link_send_payload(left, &(fastbox_payload){.len = 0}, 0), FASTBOX_INVALID_INPUT,
          "sizeof(fastbox_payload)");
    FAILS(fastbox_link_send_payload(left, FASTBOX_PAYLOAD(.fds = &(int){-1}, .fd_count = 1), 0),
          FASTBOX_INVALID_INPUT, "descriptor -1");
    const fastbox_buf *none = NULL;
    FAILS(fastbox_link_send_payload(left, FASTBOX_PAYLOAD(.bufs = &none, .buf_count = 1), 0),
          FASTBOX_INVALID_INPUT, "null");

    struct {
        fastbox_payload known;
        uint64_t added;
    } later = {{.size = sizeof later, .bytes = "later", .len = 5}, 1};
    FAILS(fastbox_link_send_payload(left, &later.known, 0), FASTBOX_INVALID_INPUT, "upgrade");
    later.added = 0;
    OK(fastbox_link_send_payload(left, &later.known, 0));
    OK(fastbox_link_recv(right, PATIENCE, &message));
    expect(message, 0, "later");
}

static void capitalize_and_return(void)
{
    fastbox_config *config = patient_config();
    fastbox_link *link;
    fastbox_message *message;
    fastbox_buf *buf;
    void *start;
    OK(fastbox_link_connect(name, config, &link));
    OK(fastbox_config_free(config));
    OK(fastbox_link_recv(link, PATIENCE, &message));
    OK(fastbox_message_into_buf(message, &buf));
    OK(fastbox_buf_try_into_mut(buf));
    OK(fastbox_buf_as_ptr(buf, &start));
    *(char *)start = 'F';
    OK(fastbox_buf_into_handover(buf));
    OK(fastbox_link_send_payload(link, FASTBOX_PAYLOAD(.buf = buf), FASTBOX_FOREVER));
    OK(fastbox_buf_free(buf));
    CHECK(fastbox_link_recv(link, PATIENCE, &message) == FASTBOX_CLOSED);
    OK(fastbox_link_free(link));
}

static void another_process_changes_a_buffer_in_place(void)
{
    pid_t child = start(capitalize_and_return);
    fastbox_listener *listener;
    fastbox_link *link;
    fastbox_message *message;
    bool is_lent;
    OK(fastbox_listener_bind(name, NULL, &listener));
    OK(fastbox_listener_accept(listener, PATIENCE, &link));
    OK(fastbox_listener_free(listener));
    fastbox_buf *buf = buf_with("frame" TAIL);
    OK(fastbox_buf_into_handover(buf));
    FAILS(fastbox_buf_freeze(buf), FASTBOX_INVALID_INPUT, "fastbox_payload");
    OK(fastbox_buf_try_into_mut(buf));
    OK(fastbox_buf_into_handover(buf));
    OK(fastbox_link_send_payload(link, FASTBOX_PAYLOAD(.buf = buf), FASTBOX_FOREVER));
    OK(fastbox_buf_free(buf));
    OK(fastbox_link_recv(link, PATIENCE, &message));
    OK(fastbox_message_is_lent(message, &is_lent));
    CHECK(is_lent);
    expect(message, 0, "Frame" TAIL);
    OK(fastbox_link_free(link));
    succeeds(child);
}

void test_payloads(void)
{
    fastbox_link *left, *right;
    OK(fastbox_link_pair(NULL, &left, &right));
    a_parcel_carries_buffers_and_descriptors(left, right);
    a_bad_payload_is_refused(left, right);
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
    another_process_changes_a_buffer_in_place();
}
