#include <fastbox.h>
#include <stdio.h>

int main(void)
{
    fastbox_link *left, *right;
    char text[16];
    size_t len;
    if (fastbox_link_pair(NULL, &left, &right) ||
        fastbox_link_send(left, 0, "hello", 5, FASTBOX_FOREVER) ||
        fastbox_link_recv_into(right, text, sizeof text, FASTBOX_FOREVER, &len)) {
        fprintf(stderr, "%s\n", fastbox_error_text());
        return 1;
    }
    printf("%.*s\n", (int)len, text);
    fastbox_link_free(left);
    fastbox_link_free(right);
    return 0;
}
