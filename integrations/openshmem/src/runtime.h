/* The functions of the Rust crate in ../runtime. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct request {
    /* This PE's global variables, and the file that holds them. */
    char *globals;
    size_t globals_len;
    int globals_file;
    int thread_level;
    /* A control block has the first length, and the second for each PE of the job. */
    size_t control_len, control_len_per_pe;
};

/* Where a PE's memory is in this process. */
struct pe {
    char *heap, *globals;
    struct control *control;
};

struct layout {
    const struct pe *pes;
    size_t heap_len, heap_alignment;
    int me, n_pes;
    /* The highest that any PE has asked for. */
    int highest_thread_level;
    /* Whether the job has more PEs than cores. */
    bool is_crowded;
    bool is_debugging;
};

/* Joins the job. Returns null, or else the text of an error. From then on, another thread calls
 * `on_departure` for each PE that goes. */
const char *runtime_start(const struct request *request, struct layout *layout,
                          void (*on_departure)(int pe));
/* Leaves the job, and unmaps all that the layout points to. */
void runtime_stop(void);

/* The books of the heap. A block is named by its offset. */
#define NO_BLOCK SIZE_MAX
size_t runtime_allocate(size_t len, size_t alignment);
/* The new block may overlap the old one. After NO_BLOCK, the old one stands. */
size_t runtime_resize(size_t offset, size_t len);
void runtime_free(size_t offset);
/* It is 0 if no block starts there. */
size_t runtime_block_len(size_t offset);
