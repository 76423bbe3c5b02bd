/* The writable pages of the executable are copied into a memory file, which is then mapped in their
 * place. Other PEs map that file too, so they reach a variable with plain loads and stores, and
 * need neither the owner's help nor any right over its process.
 *
 * A forked child would share that mapping. So the pages are copied just before a fork, and the
 * child moves the copy into their place. Pages that were never touched are skipped both times,
 * which makes a huge array cost nothing until it is used.
 *
 * The copies are made by raw system calls. A sanitizer would intercept the C library's, and report
 * the gaps between variables. */

#include "globals.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGEMAP_BATCH = 512 };
/* The bits of an entry of /proc/self/pagemap that mean "present" and "swapped". */
#define PAGEMAP_TOUCHED (UINT64_C(3) << 62)

typedef ElfW(Phdr) program_header;

static struct {
    uintptr_t base;
    const program_header *headers;
    size_t count;
} program;

static size_t page;
/* From the first writable page of the program to the last. */
static struct span whole;
static bool is_shared;
static int file = -1;
static ino_t file_inode;
/* The copy for the child of this thread's fork. */
static _Thread_local char *snapshot;
static _Thread_local sigset_t signals_before_fork;

static int note_program(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    program.base = info->dlpi_addr;
    program.headers = info->dlpi_phdr;
    program.count = info->dlpi_phnum;
    /* The first object is the executable. */
    return 1;
}

static uintptr_t start_of(const program_header *header)
{
    return program.base + header->p_vaddr;
}

static uintptr_t page_down(uintptr_t address)
{
    return address / page * page;
}

static uintptr_t page_up(uintptr_t address)
{
    return page_down(address + page - 1);
}

static bool is_writable(const program_header *header)
{
    return header->p_type == PT_LOAD && (header->p_flags & PF_W);
}

/* The pages of a segment, from `floor` on. */
static struct span pages_of(const program_header *header, uintptr_t floor)
{
    uintptr_t start = page_down(start_of(header));
    uintptr_t end = page_up(start_of(header) + header->p_memsz);
    start = start < floor ? floor : start;
    return (struct span){(char *)start, start < end ? end - start : 0};
}

static void find_variables(void)
{
    page = (size_t)sysconf(_SC_PAGESIZE);
    dl_iterate_phdr(note_program, NULL);
    const program_header *end = program.headers + program.count;
    /* The loader has made the writable pages below this read-only. */
    uintptr_t floor = 0;
    for (const program_header *header = program.headers; header < end; header++) {
        if (header->p_type == PT_GNU_RELRO)
            floor = page_down(start_of(header) + header->p_memsz);
    }
    whole = (struct span){0};
    for (const program_header *header = program.headers; header < end; header++) {
        struct span pages = pages_of(header, floor);
        if (is_writable(header) && pages.len) {
            whole.start = whole.start ? whole.start : pages.start;
            whole.len = (size_t)(pages.start - whole.start) + pages.len;
        }
    }
}

/* The pages of the n-th segment that lie within the whole. */
static struct span shared_pages(size_t n)
{
    struct span pages = pages_of(&program.headers[n], (uintptr_t)whole.start);
    bool is_within = program.headers[n].p_type == PT_LOAD && pages.start < whole.start + whole.len;
    return is_within ? pages : (struct span){0};
}

static struct span writable_pages(size_t n)
{
    return is_writable(&program.headers[n]) ? shared_pages(n) : (struct span){0};
}

/* `call` is SYS_pread64 or SYS_pwrite64. */
static bool transfer(long call, int descriptor, char *bytes, size_t len, off_t offset)
{
    while (len) {
        long done = syscall(call, descriptor, bytes, len, offset);
        if (done <= 0)
            return false;
        bytes += done, offset += done, len -= (size_t)done;
    }
    return true;
}

static bool write_pages(int to, char *start, size_t len)
{
    return transfer(SYS_pwrite64, to, start, len, start - whole.start);
}

static bool is_zero(const char *start)
{
    const uint64_t *words = (const uint64_t *)start;
    uint64_t any = 0;
    for (size_t n = 0; n < page / sizeof *words; n++)
        any |= words[n];
    return !any;
}

/* Copies those pages of a segment that are not all zero. `pagemap` may be -1. */
static bool copy_segment(int to, size_t n, int pagemap)
{
    struct span pages = shared_pages(n);
    /* A page from here on is zero unless it was touched. */
    char *bss = (char *)page_up(start_of(&program.headers[n]) + program.headers[n].p_filesz);
    uint64_t entries[PAGEMAP_BATCH];
    bool has_entries = false;
    for (size_t index = 0; index < pages.len / page; index++) {
        char *start = pages.start + index * page;
        if (index % PAGEMAP_BATCH == 0) {
            off_t offset = (off_t)((uintptr_t)start / page * sizeof *entries);
            has_entries = transfer(SYS_pread64, pagemap, (char *)entries, sizeof entries, offset);
        }
        bool is_untouched =
            start >= bss && has_entries && !(entries[index % PAGEMAP_BATCH] & PAGEMAP_TOUCHED);
        if (!is_untouched && !is_zero(start) && !write_pages(to, start, page))
            return false;
    }
    return true;
}

static bool move_variables(int to)
{
    /* Pages that are shared already need not be mapped to hold something. */
    int pagemap = is_shared ? -1 : open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    bool is_good = true;
    for (size_t n = 0; is_good && n < program.count; n++)
        is_good = copy_segment(to, n, pagemap);
    if (pagemap >= 0)
        close(pagemap);
    for (size_t n = 0; is_good && n < program.count; n++) {
        struct span pages = writable_pages(n);
        if (pages.len) {
            is_good = mmap(pages.start, pages.len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                           to, pages.start - whole.start) != MAP_FAILED;
            is_shared |= is_good;
        }
    }
    return is_good;
}

/* The program may have closed the descriptor, and used its number again. */
static bool has_file(void)
{
    struct stat status;
    return fstat(file, &status) == 0 && status.st_ino == file_inode && status.st_nlink == 0;
}

/* Its number is above those of the standard streams, which may be closed. */
static int create_file(void)
{
    int low = memfd_create("fastbox-shmem-globals", MFD_CLOEXEC);
    if (low < 0 || low > STDERR_FILENO)
        return low;
    int high = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(low);
    return high;
}

const char *globals_share(void)
{
    if (has_file())
        return NULL;
    find_variables();
    struct rlimit limit;
    /* Past this limit, ftruncate would kill the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < whole.len)
        return "they are longer than a file may be; raise that limit (ulimit -f)";
    int created = create_file();
    if (created < 0)
        return strerror(errno);

    /* What a signal handler wrote between the copy and the mapping would be lost. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct stat status;
    bool is_good = fstat(created, &status) == 0 && ftruncate(created, (off_t)whole.len) == 0 &&
                   move_variables(created);
    const char *error = is_good ? NULL : strerror(errno);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        close(created);
        return error;
    }
    file = created;
    file_inode = status.st_ino;
    return NULL;
}

struct span globals_span(void)
{
    return whole;
}

int globals_file(void)
{
    return file;
}

bool globals_are_constant(const void *start, size_t len)
{
    for (size_t n = 0; n < program.count; n++) {
        const program_header *header = &program.headers[n];
        size_t offset = (uintptr_t)start - start_of(header);
        bool is_constant =
            header->p_type == PT_GNU_RELRO || (header->p_type == PT_LOAD && !is_writable(header));
        if (is_constant && offset < header->p_memsz && len <= header->p_memsz - offset)
            return true;
    }
    return false;
}

/* Reads only the parts of the file that have pages. */
static bool read_file(char *to)
{
    off_t start, end = 0;
    while ((start = lseek(file, end, SEEK_DATA)) >= 0) {
        end = lseek(file, start, SEEK_HOLE);
        if (end < 0 || !transfer(SYS_pread64, file, to + start, (size_t)(end - start), start))
            return false;
    }
    return errno == ENXIO;
}

static void read_memory(char *to)
{
    for (size_t n = 0; n < program.count; n++) {
        struct span pages = writable_pages(n);
        /* Being volatile, the loop does not become a call of memcpy. */
        const volatile uint64_t *words = (const uint64_t *)pages.start;
        for (size_t at = 0; at < pages.len / sizeof *words; at++)
            ((uint64_t *)(to + (pages.start - whole.start)))[at] = words[at];
    }
}

void globals_before_fork(void)
{
    if (!is_shared)
        return;
    int saved = errno;
    /* A handler that ran in the child before it had its copy would write the parent's variables. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &signals_before_fork);
    snapshot = mmap(NULL, whole.len, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (snapshot != MAP_FAILED && !(has_file() && read_file(snapshot)))
        read_memory(snapshot);
    errno = saved;
}

void globals_in_parent(void)
{
    if (!is_shared)
        return;
    if (snapshot != MAP_FAILED)
        munmap(snapshot, whole.len);
    pthread_sigmask(SIG_SETMASK, &signals_before_fork, NULL);
}

static bool take_snapshot_over(void)
{
    if (snapshot == MAP_FAILED)
        return false;
    for (size_t n = 0; n < program.count; n++) {
        struct span pages = writable_pages(n);
        if (pages.len && mremap(snapshot + (pages.start - whole.start), pages.len, pages.len,
                                MREMAP_MAYMOVE | MREMAP_FIXED, pages.start) == MAP_FAILED)
            return false;
    }
    munmap(snapshot, whole.len);
    return true;
}

void globals_in_child(void)
{
    if (!is_shared)
        return;
    if (!take_snapshot_over()) {
        warn("fork", "there is no memory for the child's global variables; raise ulimit -v");
        _exit(127);
    }
    if (has_file())
        close(file);
    file = -1;
    is_shared = false;
    pthread_sigmask(SIG_SETMASK, &signals_before_fork, NULL);
}
