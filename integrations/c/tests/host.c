/* Threads that are cancelled, and forks from signal handlers. */

#include "check.h"

#include <errno.h>
#include <sys/time.h>
#include <time.h>

static fastbox_link *left, *right;
static fastbox_listener *listener;
static fastbox_endpoint *endpoint;
static char bytes[1 << 20];

enum wait { RECV, RECV_SHORT, RECV_LONG, PEEK, SEND, ACCEPT, ENDPOINT_RECV, ENDPOINT_WAIT, WAITS };

static void *wait_for_ever(void *which)
{
    fastbox_message *message;
    fastbox_link *link;
    fastbox_peer_id peer;
    size_t len;
    uint8_t tag;
    switch (*(enum wait *)which) {
    case RECV:
        fastbox_link_recv(left, FASTBOX_FOREVER, &message);
        break;
    case RECV_SHORT:
        fastbox_link_recv_into(left, bytes, 8, PATIENCE, &len);
        break;
    case RECV_LONG:
        fastbox_link_recv_into(left, bytes, sizeof bytes, FASTBOX_FOREVER, &len);
        break;
    case PEEK:
        fastbox_link_peek(left, FASTBOX_FOREVER, &tag, &len);
        break;
    case ACCEPT:
        fastbox_listener_accept(listener, FASTBOX_FOREVER, &link);
        break;
    case ENDPOINT_RECV:
        fastbox_endpoint_recv(endpoint, FASTBOX_FOREVER, &peer, &message);
        break;
    case ENDPOINT_WAIT:
        fastbox_endpoint_wait(endpoint, FASTBOX_FOREVER);
        break;
    default:
        while (fastbox_link_send(left, 0, bytes, 1000, FASTBOX_FOREVER) == FASTBOX_OK) {
        }
    }
    return NULL;
}

static void a_cancelled_wait_ends_its_thread_and_spares_its_handle(void)
{
    OK(fastbox_link_pair(NULL, &left, &right));
    OK(fastbox_listener_bind(name, NULL, &listener));
    OK(fastbox_endpoint_new(NULL, &endpoint));
    for (enum wait which = RECV; which < WAITS; which++) {
        pthread_t thread;
        void *result;
        fastbox_message *message;
        CHECK(!pthread_create(&thread, NULL, wait_for_ever, &which));
        /* Either order must work. This makes it likely that the thread is asleep. */
        usleep(20000);
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
        CHECK(result == PTHREAD_CANCELED);
        OK(fastbox_link_send(right, 1, "alive", 5, 0));
        OK(fastbox_link_recv(left, PATIENCE, &message));
        expect(message, 1, "alive");
    }
    OK(fastbox_endpoint_free(endpoint));
    OK(fastbox_listener_free(listener));
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
}

/* These calls ring doorbells, pass descriptors, connect, read files and close. None may act on the
 * request, so `has_finished` is set before the thread ends. */
static void *work_with_a_request_pending(void *has_finished)
{
    fastbox_address address;
    fastbox_peer_id peer;
    fastbox_group *group;
    fastbox_sym sym;
    fastbox_pool *pool;
    fastbox_buf *buf;
    fastbox_message *message;
    fastbox_config *config;
    bool may_sleep;
    int fd, sockets[2];
    CHECK(!pthread_cancel(pthread_self()));
    OK(fastbox_endpoint_new(NULL, &endpoint));
    OK(fastbox_endpoint_address(endpoint, &address));
    OK(fastbox_endpoint_connect_address(endpoint, &address, &peer));
    OK(fastbox_endpoint_free(endpoint));
    FAILS(fastbox_link_connect(name, NULL, &left), FASTBOX_NOT_FOUND, name);
    OK(fastbox_config_new(&config));
    OK(fastbox_config_set(config, FASTBOX_OPTION_FIFO_SIZE, 3));
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    FAILS(fastbox_link_from_socket(sockets[0], config, &left), FASTBOX_INVALID_INPUT, "fifo_size");
    OK(fastbox_config_free(config));
    OK(fastbox_link_pair(NULL, &left, &right));
    OK(fastbox_link_arm(right, &fd, &may_sleep));
    OK(fastbox_pool_new(NULL, &pool));
    OK(fastbox_pool_alloc(pool, sizeof bytes, 0, &buf));
    OK(fastbox_buf_freeze(buf));
    OK(fastbox_link_send_buf(left, 0, NULL, 0, buf, 0));
    OK(fastbox_link_recv(right, 0, &message));
    OK(fastbox_message_free(message));
    OK(fastbox_buf_free(buf));
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
    OK(fastbox_pool_trim(pool));
    OK(fastbox_pool_free(pool));
    OK(fastbox_group_join(name, 0, 1, NULL, &group));
    OK(fastbox_group_alloc(group, sizeof bytes, NULL, &sym));
    OK(fastbox_group_free_sym(group, sym));
    OK(fastbox_group_free(group));
    *(bool *)has_finished = true;
    pthread_testcancel();
    return NULL;
}

static void calls_that_do_not_wait_leave_a_request_pending(void)
{
    pthread_t thread;
    void *result;
    bool has_finished = false;
    CHECK(!pthread_create(&thread, NULL, work_with_a_request_pending, &has_finished));
    CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED && has_finished);
}

static void a_timeout_of_several_steps_is_kept(void)
{
    struct timespec start, end;
    fastbox_message *message;
    OK(fastbox_link_pair(NULL, &left, &right));
    clock_gettime(CLOCK_MONOTONIC, &start);
    FAILS(fastbox_link_recv(left, 250000000, &message), FASTBOX_TIMED_OUT, "timeout");
    clock_gettime(CLOCK_MONOTONIC, &end);
    CHECK((end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec >= 250000000);
    OK(fastbox_link_free(left));
    OK(fastbox_link_free(right));
}

static volatile sig_atomic_t forks;

static void fork_and_rearm(int signal)
{
    int saved = errno;
    (void)signal;
    pid_t child = fork();
    if (child == 0) {
        /* Unlike _exit, this keeps a leak checker from reporting the interrupted call's memory. */
        execl("/bin/true", "true", (char *)NULL);
        _exit(1);
    }
    succeeds(child);
    if (++forks < 100) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 + forks}, NULL);
    }
    errno = saved;
}

static void make_links_while_a_handler_forks(void)
{
    CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = fork_and_rearm}, NULL));
    raise(SIGALRM);
    while (forks < 100) {
        OK(fastbox_link_pair(NULL, &left, &right));
        OK(fastbox_link_free(left));
        OK(fastbox_link_free(right));
    }
}

/* Once a process has had a second thread, glibc's fork waits for the locks of malloc. */
void test_forks_in_handlers(void)
{
    succeeds(start(make_links_while_a_handler_forks));
}

/* It runs before this process's first call, which reads the sizes of the caches. */
void test_pending_cancellation(void)
{
    succeeds(start(calls_that_do_not_wait_leave_a_request_pending));
}

void test_cancellation(void)
{
    a_cancelled_wait_ends_its_thread_and_spares_its_handle();
    a_timeout_of_several_steps_is_kept();
}
