/* Uses every function of the interface, across real processes. */

#include "check.h"

char name[64];

void check(bool holds, const char *what, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\nlast error: %s\n", file, line, what, fastbox_error_text());
        abort();
    }
}

pid_t start(void (*body)(void))
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        /* A test that fails leaves nobody waiting. */
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        body();
        exit(0);
    }
    return child;
}

void die(void)
{
    /* valgrind would intercept the process's own signal, and report all that it holds as lost. */
    CHECK(system("kill -KILL $PPID") == 0);
    pause();
}

void succeeds(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

fastbox_config *patient_config(void)
{
    fastbox_config *config;
    OK(fastbox_config_new(&config));
    OK(fastbox_config_set(config, FASTBOX_OPTION_TIMEOUT, PATIENCE));
    return config;
}

void readable(int fd)
{
    CHECK(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE / 1000000) == 1);
}

void expect(fastbox_message *message, uint8_t tag, const char *text)
{
    fastbox_message_ref parts;
    OK(fastbox_message_as_ref(message, &parts));
    CHECK(parts.tag == tag && parts.len == strlen(text) && !memcmp(parts.bytes, text, parts.len));
    OK(fastbox_message_free(message));
}

fastbox_buf *buf_with(const char *text)
{
    fastbox_pool *pool;
    fastbox_buf *buf;
    void *start;
    OK(fastbox_pool_new(NULL, &pool));
    OK(fastbox_pool_alloc(pool, strlen(text), PATIENCE, &buf));
    OK(fastbox_pool_free(pool));
    OK(fastbox_buf_as_ptr(buf, &start));
    memcpy(start, text, strlen(text));
    return buf;
}

int main(void)
{
    CHECK(!*fastbox_error_text());
    snprintf(name, sizeof name, "fastbox-c-%d", getpid());
    test_forks_in_handlers();
    test_pending_cancellation();
    test_nulls();
    test_links();
    test_endpoints();
    test_regions();
    test_groups();
    test_collectives();
    test_payloads();
    test_calls();
    test_topics();
    test_mpmc();
    test_aborts();
    test_cancellation();
    return 0;
}
