/* What the tests share. */

#define _GNU_SOURCE

#include <fastbox.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE UINT64_C(120000000000)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == FASTBOX_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(fastbox_error_text(), text))

#define TEXT(text) FASTBOX_PAYLOAD(.bytes = (text), .len = strlen(text))

void check(bool holds, const char *what, const char *file, int line);
/* A name that no other run uses. */
extern char name[64];
/* Runs `body` in a new process. */
pid_t start(void (*body)(void));
/* Ends this process by SIGKILL. */
void die(void);
void succeeds(pid_t child);
fastbox_config *patient_config(void);
void readable(int fd);
/* Checks a message's tag and body, and frees it. */
void expect(fastbox_message *message, uint8_t tag, const char *text);
/* A writable buffer with this text, whose pool is gone. */
fastbox_buf *buf_with(const char *text);

void test_nulls(void);
void test_links(void);
void test_endpoints(void);
void test_regions(void);
void test_groups(void);
void test_collectives(void);
void test_payloads(void);
void test_calls(void);
void test_topics(void);
void test_mpmc(void);
void test_aborts(void);
void test_forks_in_handlers(void);
void test_pending_cancellation(void);
void test_cancellation(void);
