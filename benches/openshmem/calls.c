/* Times OpenSHMEM's calls, and prints "WORK BYTES NAME NS" for each sample. It keeps to version
 * 1.4, so that the same source builds with any library.
 *
 *   calls NAME [crowd]
 */

#include <fcntl.h>
#include <shmem.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST = 16 << 20, SAMPLES = 5, SAMPLE_NS = 1000000, FLOOR_TRIPS = 200 };
/* A floor above this means that the two cores share no cache. */
enum { FAR_NS = 150 };

static const char *name;
static int me, pes;
static long *source, *dest, *work, *syncs[2], *word, *private;
static long global_word;
static volatile long sink;
/* A counter for each of the two PEs, which no library has a hand in. */
static _Atomic long (*counters)[16];

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* Defines a function in which the PEs that meet `condition` repeat some statements. */
#define WORK(function, condition, ...)                                                             \
    static void function(size_t bytes, long times)                                                 \
    {                                                                                              \
        (void)bytes;                                                                               \
        for (long turn = (condition) ? 0 : times; turn < times; turn++) {                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

WORK(put, me == 0, shmem_putmem(dest, private, bytes, 1), shmem_quiet())
WORK(get, me == 0, shmem_getmem(private, source, bytes, 1))
WORK(put_global, me == 0, shmem_long_p(&global_word, turn, 1), shmem_quiet())
WORK(get_global, me == 0, sink = shmem_long_g(&global_word, 1))
WORK(add, me == 0, shmem_long_atomic_add(word, 1, 1), shmem_quiet())
WORK(fetch_add, me == 0, sink = shmem_long_atomic_fetch_add(word, 1, 1))
WORK(compare_swap, me == 0, sink = shmem_long_atomic_compare_swap(word, turn, turn + 1, 1))
WORK(barrier, 1, shmem_barrier_all())

/* Half a round trip of this is the floor. */
static void bounce(size_t bytes, long times)
{
    (void)bytes;
    for (long turn = *counters[me], end = turn + times; turn < end; turn++) {
        while (*counters[1 - me] < turn + me)
            continue;
        atomic_store_explicit(counters[me], turn + 1, memory_order_release);
    }
}

/* Calls that follow each other directly must not use the same pSync or pWrk. */
static void sum(size_t bytes, long times)
{
    int count = (int)(bytes / sizeof(long));
    for (long turn = 0; turn < times; turn++) {
        long *own_work = work + turn % 2 * (LONGEST / sizeof(long));
        shmem_long_sum_to_all(dest, source, count, 0, 0, pes, own_work, syncs[turn % 2]);
    }
    if (dest[count - 1] != (long)pes * (pes + 1) / 2) {
        fprintf(stderr, "%s: a sum of %zu bytes is wrong\n", name, bytes);
        shmem_global_exit(1);
    }
}

/* Every PE gets the time that PE 0 took. */
static double sample(void (*function)(size_t, long), size_t bytes, long times)
{
    static double elapsed;
    shmem_barrier_all();
    double start = now_ns();
    function(bytes, times);
    elapsed = now_ns() - start;
    shmem_barrier_all();
    return shmem_double_g(&elapsed, 0);
}

/* Every PE gets the same answer. */
static bool are_far_apart(void)
{
    return counters && sample(bounce, 0, FLOOR_TRIPS) / (2 * FLOOR_TRIPS) > FAR_NS;
}

/* A host can move its virtual cores at any time, which changes a collective's time severalfold. So
 * samples are told apart by the floor around them. */
static void measure(const char *label, void (*function)(size_t, long), size_t bytes)
{
    long times = 1;
    sample(function, bytes, times);
    while (sample(function, bytes, times) < SAMPLE_NS)
        times *= 2;
    for (int n = 0; n < SAMPLES; n++) {
        bool is_far = are_far_apart();
        double ns = sample(function, bytes, times) / (double)times;
        if (is_far == are_far_apart() && me == 0)
            printf("%s%s %zu %s %.2f\n", is_far ? "far:" : "", label, bytes, name, ns);
    }
}

static void map_counters(void)
{
    static int first_pid;
    first_pid = getpid();
    shmem_barrier_all();
    char path[64];
    snprintf(path, sizeof path, "/shmem-calls-%d", shmem_int_g(&first_pid, 0));
    int file = shm_open(path, O_RDWR | O_CREAT, 0600);
    shmem_barrier_all();
    shm_unlink(path);
    size_t len = 2 * sizeof *counters;
    counters = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (counters == MAP_FAILED || ftruncate(file, (off_t)len) != 0) {
        perror(path);
        shmem_global_exit(1);
    }
}

static void prepare(void)
{
    source = shmem_align(4096, LONGEST);
    dest = shmem_align(4096, LONGEST);
    work = shmem_malloc(2 * LONGEST);
    word = shmem_calloc(1, sizeof *word);
    private = aligned_alloc(4096, LONGEST);
    for (size_t at = 0; at < LONGEST / sizeof(long); at++)
        source[at] = private[at] = dest[at] = me + 1;
    for (int n = 0; n < 2; n++) {
        syncs[n] = shmem_align(128, SHMEM_REDUCE_SYNC_SIZE * sizeof(long));
        for (int at = 0; at < SHMEM_REDUCE_SYNC_SIZE; at++)
            syncs[n][at] = SHMEM_SYNC_VALUE;
    }
}

static void measure_pair(void)
{
    map_counters();
    for (size_t bytes = 8; bytes <= LONGEST; bytes *= 8) {
        measure("put", put, bytes);
        measure("get", get, bytes);
        measure("sum", sum, bytes);
    }
    measure("put-global", put_global, 8);
    measure("get-global", get_global, 8);
    measure("add", add, 8);
    measure("fetch-add", fetch_add, 8);
    measure("compare-swap", compare_swap, 8);
    measure("barrier", barrier, 0);
}

static void measure_crowd(void)
{
    measure("crowd-barrier", barrier, 0);
    measure("crowd-sum", sum, 8);
    measure("crowd-sum", sum, 32 << 10);
}

int main(int argc, char **argv)
{
    name = argc > 1 ? argv[1] : "-";
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    prepare();
    if (argc > 2 && strcmp(argv[2], "crowd") == 0)
        measure_crowd();
    else
        measure_pair();
    /* Some libraries crash as they end. */
    fflush(stdout);
    shmem_finalize();
    return 0;
}
