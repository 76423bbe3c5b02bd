/* btl/fastbox: Open MPI's traffic within a node, over one fastbox endpoint for each process.
 *
 * Two modules share it. The one for messages outranks vader, and leaves a process's messages to
 * itself to btl/self. The one for windows sends nothing, so it can reach the process itself too,
 * which osc/rdma needs, without displacing btl/self.
 *
 * Locking. One lock guards the endpoint and all that is declared here. It is never held while
 * Open MPI is called back, because callbacks send, and take locks that other senders hold.
 * A message is read in place, so its callback runs inside fastbox's handler. The handler lets go of
 * the lock for that time, and sets `is_in_handler`. Any thread may then send, which is all that the
 * endpoint takes from a handler. Connections and one-sided operations wait in lists for the next
 * progress, and progress that finds the flag set reads no messages. */

#ifndef BTL_FASTBOX_H
#define BTL_FASTBOX_H

#include "opal_config.h"

#include "opal/class/opal_hash_table.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/threads/mutex.h"
#include "opal/util/proc.h"

#include <fastbox.h>
#include <pthread.h>

#if BTL_VERSION != 310
#error "btl/fastbox is written for Open MPI 4; set MPICC to the mpicc of that version"
#endif

#define UNUSED __opal_attribute_unused__

#pragma GCC visibility push(hidden)

/* A first-in, first-out list of structures that start with their link. */
typedef struct link_t {
    struct link_t *next;
} link_t;

typedef struct {
    link_t *first, *last;
} queue_t;

static inline void queue_push(queue_t *queue, link_t *item)
{
    item->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = item;
    queue->last = item;
}

static inline void *queue_pop(queue_t *queue)
{
    link_t *item = queue->first;
    if (item) {
        queue->first = item->next;
    }
    return item;
}

/* What Open MPI calls an endpoint is a peer to fastbox. Each module has its own for a connection,
 * since ob1 takes modules with the same one for the same transport. */
typedef struct mca_btl_base_endpoint_t {
    link_t link; /* in `stalled`, while `unsent` is not empty */
    struct mca_btl_base_endpoint_t *next;
    const mca_btl_base_module_t *btl;
    opal_process_name_t name;
    fastbox_address address;
    fastbox_peer_id id;
    bool is_connected;
    queue_t unsent;
} peer_t;

typedef struct {
    mca_btl_base_module_t for_messages, for_windows;
    opal_mutex_t lock;
    fastbox_endpoint *endpoint;
    bool is_in_handler;
    pthread_t handler_thread;
    /* Threads that wait for the handler to return, and for which progress steps back. */
    unsigned handler_waiters;

    peer_t *peers;
    bool has_unconnected_peers;
    queue_t stalled;

    /* A one-sided operation is in each of these in turn. */
    queue_t unstarted;
    opal_hash_table_t started;
    queue_t ended;
    size_t operations;

    mca_btl_base_module_error_cb_fn_t on_error;

    /* Parameters. */
    size_t get_from;
    bool allow_ptrace;
    bool print_stats;
} transport_t;

extern transport_t transport;

static inline void lock(void)
{
    OPAL_THREAD_LOCK(&transport.lock);
}

static inline void unlock(void)
{
    OPAL_THREAD_UNLOCK(&transport.lock);
}

/* component.c */
extern const mca_base_component_t *const component_version;
/* Prints this thread's last fastbox error. `peer` may be null. */
void complain(const char *action, const peer_t *peer);

/* peers.c */
int publish_address(void);
int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers,
              opal_bitmap_t *reachable);
int del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers);
void connect_peers(void);
peer_t *find_peer(fastbox_peer_id id);
void free_peers(void);

/* send.c */
mca_btl_base_descriptor_t *alloc_fragment(mca_btl_base_module_t *btl, peer_t *peer, uint8_t order,
                                          size_t size, uint32_t flags);
int free_fragment(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *prepare_fragment(mca_btl_base_module_t *btl, peer_t *peer,
                                            opal_convertor_t *convertor, uint8_t order,
                                            size_t reserve, size_t *size, uint32_t flags);
int send_fragment(mca_btl_base_module_t *btl, peer_t *peer, mca_btl_base_descriptor_t *descriptor,
                  mca_btl_base_tag_t tag);
int send_immediately(mca_btl_base_module_t *btl, peer_t *peer, opal_convertor_t *convertor,
                     void *header, size_t header_size, size_t payload_size, uint8_t order,
                     uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t **descriptor);
int send_stalled(void);
void drop_unsent(peer_t *peer);

/* one_sided.c */
void offer_copies(mca_btl_base_module_t *module);
void offer_atomics(mca_btl_base_module_t *module);
void start_operations(void);
void end_operation(const fastbox_event *event);
int report_operations(void);

/* atomics.c */
/* What fastbox lacks becomes a compare-and-swap, which works if the word is `guess`. The code is 0
 * for an unknown operation. */
fastbox_op translate_atomic(mca_btl_base_atomic_op_t op, uint64_t operand, uint64_t guess,
                            bool is_short);
/* A compare-and-swap on this process's memory. */
void swap_here(fastbox_op op, bool is_short, uintptr_t address, void *old);

/* progress.c */
int progress(void);
/* With the lock held, waits until no handler runs. False if the caller is that handler. */
bool await_handler(void);

#pragma GCC visibility pop

#endif
