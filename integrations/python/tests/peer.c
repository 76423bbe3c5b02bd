/* The C side of a test: answers one message with its bytes in upper case, and its tag plus one. */
#include <ctype.h>
#include <fastbox.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    fastbox_link *link;
    fastbox_message *message;
    fastbox_message_ref parts;
    char answer[64];
    size_t len = 0;
    int has_failed = count != 2 || fastbox_link_connect(arguments[1], NULL, &link) ||
                     fastbox_link_recv(link, FASTBOX_FOREVER, &message) ||
                     fastbox_message_as_ref(message, &parts);
    for (; !has_failed && len < parts.len && len < sizeof answer; len++)
        answer[len] = (char)toupper(((const unsigned char *)parts.bytes)[len]);
    if (has_failed || fastbox_link_send(link, parts.tag + 1, answer, len, FASTBOX_FOREVER)) {
        fprintf(stderr, "%s\n", fastbox_error_text());
        return 1;
    }
    return fastbox_message_free(message) || fastbox_link_free(link);
}
