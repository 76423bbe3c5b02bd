/* Does what programs may do before shmem_init. None of it may lose a write to a variable. */

#define _GNU_SOURCE

#include <assert.h>
#include <pthread.h>
#include <shmem.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int value = 1;
static atomic_long counted;
static atomic_bool is_done;

static void *count(void *unused)
{
    long own = 0;
    for (; !is_done; own++)
        counted++;
    assert(counted == own);
    return unused;
}

/* Only the child returns. */
static void go_on_in_a_child(void)
{
    int status;
    if (fork() == 0) {
        value++;
        return;
    }
    assert(wait(&status) > 0 && status == 0 && value == 1);
    exit(0);
}

static void close_descriptors(void)
{
    for (int descriptor = STDERR_FILENO + 1; descriptor < 64; descriptor++)
        close(descriptor);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    assert(argc == 2);
    if (strstr(argv[1], "close"))
        close_descriptors();
    if (strstr(argv[1], "fork"))
        go_on_in_a_child();
    else
        value++;
    if (strstr(argv[1], "thread"))
        assert(pthread_create(&thread, NULL, count, NULL) == 0);
    shmem_init();
    is_done = 1;
    if (strstr(argv[1], "thread"))
        pthread_join(thread, NULL);
    shmem_atomic_inc(&value, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_finalize();
    printf("%d\n", value);
    return 0;
}
