/* The heap is one mapping, so that an address is quick to translate. Every PE keeps the same books
 * of it, and a round of the world's barrier checks that all have asked for the same. */

#include "heap.h"

#include "round.h"
#include "symmetric.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* From this length on, freed pages go back to the system. Shorter blocks keep theirs, since they
 * are often allocated again at once, and each PE that uses a page has to fault it in anew. */
#define LONG_BLOCK ((size_t)4 << 20)

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Gives the whole pages of a long range back, and returns them. They read as zero. */
static struct span release_pages(char *start, size_t len)
{
    if (len < LONG_BLOCK)
        return (struct span){start, 0};
    size_t skipped = -(uintptr_t)start % page_size();
    struct span pages = {start + skipped, (len - skipped) / page_size() * page_size()};
    /* Locked pages cannot be removed. */
    return madvise(pages.start, pages.len, MADV_REMOVE) == 0 ? pages : (struct span){start, 0};
}

/* Programs seldom check for a null result, so the first one is explained. */
static void *no_room(const char *call, size_t len, size_t alignment)
{
    static atomic_flag has_warned;
    if (job.layout.me != 0 || atomic_flag_test_and_set_explicit(&has_warned, memory_order_relaxed))
        return NULL;
    if (alignment > job.layout.heap_alignment)
        warn(call, "the heap is aligned to %zu bytes, not to %zu; ask for less",
             job.layout.heap_alignment, alignment);
    else
        warn(call, "the heap of %zu bytes has no room for %zu more; raise SHMEM_SYMMETRIC_SIZE",
             job.heap.len, len);
    return NULL;
}

static char *take(const char *call, size_t len, size_t alignment)
{
    bool can_align = alignment <= job.layout.heap_alignment;
    size_t offset = can_align ? runtime_allocate(len, alignment) : NO_BLOCK;
    return offset == NO_BLOCK ? no_room(call, len, alignment) : job.heap.start + offset;
}

void *heap_align(const char *call, size_t alignment, size_t len)
{
    check_running(call);
    if (!len)
        return NULL;
    if (!alignment || (alignment & (alignment - 1)))
        fail(call, "an alignment of %zu bytes is not possible; give a power of two", alignment);
    char *block = take(call, len, alignment);
    pass_round(call, &world_team, signature_of(ALLOCATE, len, alignment));
    return block;
}

void *heap_malloc(const char *call, size_t len, long hints)
{
    if (!(hints & (SHMEM_MALLOC_ATOMICS_REMOTE | SHMEM_MALLOC_SIGNAL_REMOTE)))
        return heap_align(call, 1, len);
    /* Words that many PEs write share no cache line with another block. */
    return heap_align(call, LINE_PAIR, bytes_of(len / LINE_PAIR + !!(len % LINE_PAIR), LINE_PAIR));
}

void *heap_calloc(const char *call, size_t len)
{
    check_running(call);
    if (!len)
        return NULL;
    char *block = take(call, len, 1);
    if (block) {
        struct span zero = release_pages(block, len);
        char *rest = zero.start + zero.len;
        memset(block, 0, (size_t)(zero.start - block));
        memset(rest, 0, (size_t)(block + len - rest));
    }
    pass_round(call, &world_team, signature_of(ALLOCATE, len, 1));
    return block;
}

static size_t len_of(const char *call, void *block)
{
    size_t len = runtime_block_len(offset_in(job.heap, block));
    if (!len)
        fail(call, "%p is freed already, or is not from shmem_malloc; give a block that is", block);
    return len;
}

/* Gives back the pages of the old block that the new one does not cover. */
static void release_outside(char *old, size_t old_len, char *new, size_t new_len)
{
    char *old_end = old + old_len, *new_end = new + new_len;
    if (old < new)
        release_pages(old, (size_t)((new < old_end ? new : old_end) - old));
    char *after = new_end > old ? new_end : old;
    if (after < old_end)
        release_pages(after, (size_t)(old_end - after));
}

void *heap_realloc(const char *call, void *block, size_t len)
{
    if (!block)
        return heap_malloc(call, len, 0);
    if (!len) {
        heap_free(call, block);
        return NULL;
    }
    check_running(call);
    size_t old_len = len_of(call, block), old_offset = offset_in(job.heap, block);
    uint32_t signature = signature_of(RESIZE, old_offset, len);
    pass_round(call, &world_team, signature);
    size_t offset = runtime_resize(old_offset, len);
    if (offset == NO_BLOCK)
        return no_room(call, len, 1);
    char *resized = job.heap.start + offset;
    if (resized != block)
        memmove(resized, block, len < old_len ? len : old_len);
    release_outside(block, old_len, resized, len);
    pass_round(call, &world_team, signature);
    return resized;
}

void heap_free(const char *call, void *block)
{
    /* Destructors often run after the heap has gone. */
    if (!block || (job.phase != RUNNING && job.phase != UNSTARTED))
        return;
    check_running(call);
    size_t len = len_of(call, block), offset = offset_in(job.heap, block);
    pass_round(call, &world_team, signature_of(FREE, offset, 0));
    release_pages(block, len);
    runtime_free(offset);
}
