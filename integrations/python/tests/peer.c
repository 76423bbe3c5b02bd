/* The C side of the tests: `peer ROLE NAME` connects to that name. */
#include <ctype.h>
#include <fastbox.h>
#include <stdio.h>
#include <string.h>

/* Answers one message with its bytes in upper case, and its tag plus one. */
static int shout(fastbox_link *link)
{
    fastbox_message *message;
    fastbox_message_ref parts;
    char answer[64];
    size_t len = 0;
    if (fastbox_link_recv(link, FASTBOX_FOREVER, &message) ||
        fastbox_message_as_ref(message, &parts))
        return 1;
    for (; len < parts.len && len < sizeof answer; len++)
        answer[len] = (char)toupper(((const unsigned char *)parts.bytes)[len]);
    return fastbox_link_send(link, parts.tag + 1, answer, len, FASTBOX_FOREVER) ||
           fastbox_message_free(message);
}

/* Lends a frame of sevens, with its address as the header, and stays until the peer has gone. */
static int lend(fastbox_link *link)
{
    const size_t len = 1920 * 1080 * 3;
    fastbox_pool *pool;
    fastbox_buf *frame;
    fastbox_message *message;
    void *start;
    if (fastbox_pool_new(NULL, &pool) || fastbox_pool_alloc(pool, len, FASTBOX_FOREVER, &frame) ||
        fastbox_buf_as_ptr(frame, &start))
        return 1;
    memset(start, 7, len);
    return fastbox_buf_freeze(frame) ||
           fastbox_link_send_buf(link, 0, &start, sizeof start, frame, FASTBOX_FOREVER) ||
           fastbox_link_recv(link, FASTBOX_FOREVER, &message) != FASTBOX_CLOSED ||
           fastbox_buf_free(frame) || fastbox_pool_free(pool);
}

int main(int count, char **arguments)
{
    fastbox_link *link;
    if (count != 3 || fastbox_link_connect(arguments[2], NULL, &link) ||
        (strcmp(arguments[1], "lend") == 0 ? lend(link) : shout(link))) {
        fprintf(stderr, "%s\n", fastbox_error_text());
        return 1;
    }
    return fastbox_link_free(link);
}
