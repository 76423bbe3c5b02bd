/* A peer that has borrowed all of a pool, and then stops. */

#include "check.h"

enum { LEN = 1 << 16 };

static fastbox_pool *pool;

/* A frozen buffer that takes the whole of the pool's limit. */
static fastbox_buf *filled(char byte)
{
    fastbox_buf *buf;
    void *bytes;
    OK(fastbox_pool_alloc(pool, LEN, 0, &buf));
    OK(fastbox_buf_as_ptr(buf, &bytes));
    memset(bytes, byte, LEN);
    OK(fastbox_buf_freeze(buf));
    return buf;
}

static void stall_with(fastbox_message *loan)
{
    fastbox_message_ref parts;
    raise(SIGSTOP);
    OK(fastbox_message_as_ref(loan, &parts));
    CHECK(parts.len == LEN);
    for (size_t at = 0; at < LEN; at++) {
        CHECK(((const char *)parts.bytes)[at] == 'a');
    }
    OK(fastbox_message_free(loan));
}

static void make_pool(void)
{
    fastbox_config *config = patient_config();
    OK(fastbox_config_set(config, FASTBOX_OPTION_POOL_LIMIT, LEN));
    OK(fastbox_pool_new(config, &pool));
    OK(fastbox_config_free(config));
}

static void holds_up_the_pool(pid_t borrower)
{
    int status;
    fastbox_buf *buf;
    CHECK(waitpid(borrower, &status, WUNTRACED) == borrower && WIFSTOPPED(status));
    CHECK(fastbox_pool_alloc(pool, LEN, 0, &buf) == FASTBOX_WOULD_BLOCK);
}

static void keeps_its_bytes_while_the_pool_goes_on(pid_t borrower)
{
    fastbox_buf *buf = filled('b');
    CHECK(!kill(borrower, SIGCONT));
    succeeds(borrower);
    OK(fastbox_buf_free(buf));
    OK(fastbox_pool_free(pool));
}

static void borrow_on_a_link(void)
{
    fastbox_config *config = patient_config();
    fastbox_link *link;
    fastbox_message *message;
    OK(fastbox_link_connect(name, config, &link));
    OK(fastbox_link_recv(link, PATIENCE, &message));
    stall_with(message);
    CHECK(fastbox_link_recv(link, PATIENCE, &message) == FASTBOX_CLOSED);
    OK(fastbox_link_free(link));
    OK(fastbox_config_free(config));
}

static void a_link_is_aborted(void)
{
    pid_t borrower = start(borrow_on_a_link);
    fastbox_listener *listener;
    fastbox_link *link;
    make_pool();
    fastbox_buf *buf = filled('a');
    OK(fastbox_listener_bind(name, NULL, &listener));
    OK(fastbox_listener_accept(listener, PATIENCE, &link));
    OK(fastbox_link_send_buf(link, 0, NULL, 0, buf, PATIENCE));
    OK(fastbox_buf_free(buf));
    holds_up_the_pool(borrower);
    OK(fastbox_link_abort(link));
    keeps_its_bytes_while_the_pool_goes_on(borrower);
    OK(fastbox_listener_free(listener));
}

static void borrow_on_an_endpoint(void)
{
    fastbox_config *config = patient_config();
    fastbox_endpoint *endpoint;
    fastbox_peer_id lender;
    fastbox_message *message;
    OK(fastbox_endpoint_new(config, &endpoint));
    OK(fastbox_endpoint_connect(endpoint, name, &lender));
    OK(fastbox_endpoint_send(endpoint, lender, 0, "lend", 4, PATIENCE));
    OK(fastbox_endpoint_recv_from(endpoint, lender, PATIENCE, &message));
    stall_with(message);
    CHECK(fastbox_endpoint_recv_from(endpoint, lender, PATIENCE, &message) == FASTBOX_CLOSED);
    OK(fastbox_endpoint_free(endpoint));
    OK(fastbox_config_free(config));
}

static void a_peer_is_aborted(void)
{
    pid_t borrower = start(borrow_on_an_endpoint);
    fastbox_endpoint *endpoint;
    fastbox_peer_id peer;
    fastbox_message *message;
    make_pool();
    fastbox_buf *buf = filled('a');
    OK(fastbox_endpoint_bind(name, NULL, &endpoint));
    OK(fastbox_endpoint_recv(endpoint, PATIENCE, &peer, &message));
    expect(message, 0, "lend");
    OK(fastbox_endpoint_send_buf(endpoint, peer, 0, NULL, 0, buf, PATIENCE));
    OK(fastbox_buf_free(buf));
    holds_up_the_pool(borrower);
    OK(fastbox_endpoint_abort(endpoint, peer));
    FAILS(fastbox_endpoint_abort(endpoint, peer), FASTBOX_CLOSED, "aborted");
    keeps_its_bytes_while_the_pool_goes_on(borrower);
    OK(fastbox_endpoint_free(endpoint));
}

void test_aborts(void)
{
    a_link_is_aborted();
    a_peer_is_aborted();
}
