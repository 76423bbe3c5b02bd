/* Runs the case that is named, or lists them all. */

#include "check.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int me, pes, next, previous;
shmem_ctx_t context;

static struct {
    const char *kind, *name;
    void (*body)(void);
} cases[128];
static size_t case_count;
static int own_process;

void add_case(const char *kind, const char *name, void (*body)(void))
{
    CHECK(case_count < sizeof cases / sizeof *cases);
    cases[case_count].kind = kind;
    cases[case_count].name = name;
    cases[case_count++].body = body;
}

void check(bool holds, const char *what, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: on PE %d, this does not hold: %s\n", file, line, me, what);
        _exit(99);
    }
}

pid_t process_of(int pe)
{
    return shmem_int_g(&own_process, pe);
}

static void read_status(pid_t process, const char *format, void *value)
{
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *file = fopen(path, "r");
    CHECK(file);
    do
        CHECK(fgets(line, sizeof line, file));
    while (sscanf(line, format, value) != 1);
    fclose(file);
}

void await_state(pid_t process, char state)
{
    for (char seen = 0; seen != state; usleep(100))
        read_status(process, "State: %c", &seen);
}

long shared_kib(void)
{
    long kib;
    read_status(getpid(), "RssShmem: %ld", &kib);
    return kib;
}

void filter_calls(struct sock_filter *rules, unsigned short count)
{
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, rules}) == 0);
}

/* No case may need a right over another process, so all run without. */
static void forbid_cma(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    filter_calls(rules, sizeof rules / sizeof *rules);
    CHECK(syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == EPERM);
}

static void start(int level)
{
    int provided, queried;
    own_process = getpid();
    CHECK(shmem_init_thread(level, &provided) == 0);
    shmem_query_thread(&queried);
    CHECK(provided >= level && queried == provided);
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;
    shmem_team_t backwards;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &backwards) == 0);
    CHECK(shmem_team_create_ctx(backwards, 0, &context) == 0);
}

int main(int argc, char **argv)
{
    for (size_t n = 0; n < case_count; n++) {
        if (argc == 1) {
            printf("%s %s\n", cases[n].kind, cases[n].name);
        } else if (strcmp(argv[1], cases[n].name) == 0) {
            forbid_cma();
            start(strcmp(cases[n].kind, "threaded") ? SHMEM_THREAD_SINGLE : SHMEM_THREAD_MULTIPLE);
            cases[n].body();
            shmem_finalize();
            return 0;
        }
    }
    CHECK(argc == 1);
    return 0;
}
