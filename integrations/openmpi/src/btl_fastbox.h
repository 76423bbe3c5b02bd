/* btl/fastbox: Open MPI's traffic within a node, over one fastbox endpoint for each process.
 *
 * Two modules share it. The one for messages outranks vader, and leaves a process's messages to
 * itself to btl/self. The one for windows is not offered for messages, so it can reach the process
 * itself too, which osc/rdma needs, without displacing btl/self. It can send all the same: in a
 * window that spans nodes, Open MPI 5 makes puts, gets and atomics out of any module's messages.
 *
 * Locking. One lock guards the endpoint and all that is declared here. It is never held while
 * Open MPI is called back, because callbacks send, and take locks that other senders hold.
 * A message is read in place, so its callback runs inside fastbox's handler. The handler lets go of
 * the lock for that time, and sets `is_in_handler`. Any thread may then send, which is all that the
 * endpoint takes from a handler. Connections and one-sided operations wait in lists for the next
 * progress, and progress that finds the flag set reads no messages. */

#ifndef BTL_FASTBOX_H
#define BTL_FASTBOX_H

#include "versions.h"

#include "opal/class/opal_hash_table.h"

#include <fastbox.h>
#include <pthread.h>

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
    mca_btl_base_module_t *btl;
    opal_process_name_t name;
    fastbox_address address;
    fastbox_peer_id id;
    /* A wanted peer is called at the next progress, because something waits to go to it. */
    enum { PEER_UNUSED, PEER_WANTED, PEER_CONNECTED } state;
    queue_t unsent;
} peer_t;

/* The shortest messages travel in this form, under a tag that Open MPI never uses. fastbox would
 * put two of them in a cache line, which suits a flood but slows a round trip. */
typedef struct {
    unsigned char bytes[30];
    uint8_t len;
    mca_btl_base_tag_t tag;
} padded_t;

enum { TAG_PADDED = MCA_BTL_TAG_MAX };

/* Peers get a copy of this, and name the memory by its address in its owner's process. */
typedef struct mca_btl_base_registration_handle_t {
    fastbox_key key;
} registration_t;

/* A put, a get or an atomic, from Open MPI's call until its callback. */
typedef struct {
    link_t link;
    enum { PUT, GET, ATOMIC_64, ATOMIC_32 } kind;
    mca_btl_base_module_t *btl;
    peer_t *peer;
    fastbox_key key;
    size_t offset;
    /* For an atomic, where its old value goes, or null. */
    void *local;
    registration_t *local_registration;
    size_t len;
    fastbox_op op;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
} operation_t;

/* For a window, osc/rdma takes the transport with the lowest latency, and vader declares 1. In a
 * tie, each rank would take the one that it came across first, and they would not agree. */
enum { AHEAD_OF_VADER = 0, BEHIND_VADER = 2 };

typedef struct {
    mca_btl_base_module_t for_messages, for_windows;
    opal_mutex_t lock;
    fastbox_endpoint *endpoint;
    bool is_in_handler;
    pthread_t handler_thread;
    /* Threads that wait for the handler to return, and for which progress steps back. */
    unsigned handler_waiters;

    peer_t *peers;
    bool has_wanted_peers;
    /* Who carries the messages between this job's ranks on this node. */
    enum { CARRIER_UNDECIDED, CARRIER_FASTBOX, CARRIER_VADER } carrier;
    queue_t stalled;

    /* A one-sided operation is in each of these in turn. */
    queue_t unstarted;
    opal_hash_table_t started;
    queue_t ended;
    size_t operations;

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
/* Complains, and aborts all ranks. Returning an error would not do: osc/rdma takes an operation
 * that failed for one that worked, and ob1 retries some sends for ever. */
_Noreturn void end_job(const char *action, const peer_t *peer);

/* peers.c */
int publish_address(void);
int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers,
              opal_bitmap_t *reachable);
int del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers);
/* With the lock held. Has the next progress connect to a peer that is not connected. */
void want_peer(peer_t *peer);
void connect_wanted_peers(void);
peer_t *find_peer(fastbox_peer_id id);
/* With the lock held. The peer through which Open MPI can answer a message. */
peer_t *find_sender(fastbox_peer_id id);
void free_peers(void);

/* send.c */
void offer_sends(mca_btl_base_module_t *module);
int send_stalled(void);
void drop_unsent(peer_t *peer);

/* registration.c */
/* The address at which every region starts, since fastbox refuses a null pointer. */
enum { REGION_START = 8 };
fastbox_status expose_for_pulls(void);
registration_t *register_message(mca_btl_base_module_t *btl, peer_t *peer, void *start, size_t len,
                                 uint32_t flags);
registration_t *register_window(mca_btl_base_module_t *btl, peer_t *peer, void *start, size_t len,
                                uint32_t flags);
int deregister_memory(mca_btl_base_module_t *btl, registration_t *registration);
void free_regions(void);

/* one_sided.c */
void offer_copies(mca_btl_base_module_t *module);
int submit_operation(operation_t wanted, uint64_t address, const registration_t *remote);
void start_operations(void);
void end_operation(const fastbox_event *event);
int report_operations(void);

/* atomics.c */
void offer_atomics(mca_btl_base_module_t *module);
/* Runs a compare-and-swap on this process's memory. */
void swap_here(const operation_t *operation, uintptr_t address);

/* progress.c */
int progress(void);
/* With the lock held, waits until no handler runs. False if the caller is that handler. */
bool await_handler(void);

#pragma GCC visibility pop

#endif
