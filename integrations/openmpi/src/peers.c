/* Finding the other processes of this node, and connecting to them.
 *
 * A connection is made only once the other process answers, which it does while it connects or
 * polls this transport. Open MPI adds processes in two ways. The PML adds a whole list in a
 * collective call, such as MPI_Init. Everyone on that list is about to answer, so they are
 * connected at once, and a first send never waits for its receiver. Other code adds one process at
 * a time: osc/rdma adds every process of the node, also those outside its window, which under
 * another PML may never poll. Such a process is connected only when something has to go to it. */

#include "btl_fastbox.h"

#include <sys/stat.h>

/* What each process publishes. An address is valid only within one network namespace. */
typedef struct {
    fastbox_address address;
    /* The namespace's inode, or 0 if /proc does not tell. */
    uint64_t network_namespace;
} contact_t;

static contact_t own_contact;

int publish_address(void)
{
    if (fastbox_endpoint_address(transport.endpoint, &own_contact.address)) {
        return OPAL_ERROR;
    }
    struct stat file;
    own_contact.network_namespace = stat("/proc/self/ns/net", &file) == 0 ? file.st_ino : 0;
    int result;
    OPAL_MODEX_SEND(result, SCOPE_OF_JOB, component_version, &own_contact, sizeof own_contact);
    return result;
}

/* False for a process that runs without this component, or in another network namespace. */
static bool look_up_address(opal_process_name_t name, fastbox_address *address)
{
    uint8_t *bytes = NULL;
    size_t len = 0;
    int result;
    contact_t contact;
    OPAL_MODEX_RECV(result, component_version, &name, &bytes, &len);
    if (result != OPAL_SUCCESS || len != sizeof contact) {
        free(bytes);
        return false;
    }
    memcpy(&contact, bytes, len);
    free(bytes);
    *address = contact.address;
    uint64_t own = own_contact.network_namespace, other = contact.network_namespace;
    return own == other || own == 0 || other == 0;
}

static bool can_replace_vader(void)
{
    char *ranks = ranks_that_vader_needs(), *rest = ranks;
    bool reaches_all = true;
    while (rest && reaches_all) {
        opal_process_name_t name = {OPAL_PROC_MY_NAME.jobid, atoi(strsep(&rest, ","))};
        fastbox_address address;
        reaches_all = name.vpid == OPAL_PROC_MY_NAME.vpid || look_up_address(name, &address);
    }
    free(ranks);
    return reaches_all;
}

/* All ranks of a node agree on this: if one of them misses another, then each misses some rank. */
static bool is_left_to_vader(opal_process_name_t name)
{
    lock();
    if (transport.carrier == CARRIER_UNDECIDED) {
        transport.carrier = can_replace_vader() ? CARRIER_FASTBOX : CARRIER_VADER;
    }
    unlock();
    return transport.carrier == CARRIER_VADER && name.jobid == OPAL_PROC_MY_NAME.jobid;
}

/* False for a process that this module leaves to another transport. */
static bool find_address(const mca_btl_base_module_t *btl, opal_proc_t *proc,
                         fastbox_address *address)
{
    if (proc == opal_proc_local_get()) {
        *address = own_contact.address;
        return btl == &transport.for_windows;
    }
    return OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags) &&
           !(btl == &transport.for_messages && is_left_to_vader(proc->proc_name)) &&
           look_up_address(proc->proc_name, address);
}

/* With the lock held. */
static peer_t *add_peer(mca_btl_base_module_t *btl, opal_process_name_t name,
                        const fastbox_address *address)
{
    for (peer_t *peer = transport.peers; peer; peer = peer->next) {
        if (peer->btl == btl && memcmp(&peer->address, address, sizeof *address) == 0) {
            return peer;
        }
    }
    peer_t *peer = malloc(sizeof *peer);
    if (peer) {
        *peer = (peer_t){.next = transport.peers, .btl = btl, .name = name, .address = *address};
        transport.peers = peer;
    }
    return peer;
}

/* With the lock held and no handler running. It waits until the peer answers. */
static fastbox_status connect_peer(peer_t *peer)
{
    fastbox_status status =
        fastbox_endpoint_connect_address(transport.endpoint, &peer->address, &peer->id);
    if (status == FASTBOX_OK) {
        peer->state = PEER_CONNECTED;
    }
    return status;
}

/* With the lock held. False if the peer turns out to be unreachable. */
static bool connect_early(peer_t *peer)
{
    /* A process connects to itself with its first operation on its own window, if ever. */
    if (peer->state == PEER_CONNECTED ||
        opal_compare_proc(peer->name, OPAL_PROC_MY_NAME) == OPAL_EQUAL) {
        return true;
    }
    if (transport.is_in_handler) {
        want_peer(peer);
        return true;
    }
    fastbox_status status = connect_peer(peer);
    /* Not found means another network namespace, which is for another transport to reach. */
    if (status != FASTBOX_OK && status != FASTBOX_NOT_FOUND) {
        complain("connect to", peer);
    }
    return status == FASTBOX_OK;
}

int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers,
              opal_bitmap_t *reachable)
{
    /* Open MPI passes the bitmap with a PML's list, and none with a single process. */
    bool is_collective = reachable != NULL;
    /* Without early connections a window's first put waits for its target, and vader's does not. */
    if (is_collective) {
        transport.for_windows.btl_latency = AHEAD_OF_VADER;
    }
    for (size_t i = 0; i < count; i++) {
        fastbox_address address;
        peers[i] = NULL;
        if (!find_address(btl, procs[i], &address)) {
            continue;
        }
        lock();
        peer_t *peer = add_peer(btl, procs[i]->proc_name, &address);
        if (peer && (!is_collective || connect_early(peer))) {
            peers[i] = peer;
        }
        unlock();
        if (peers[i] && reachable) {
            int result = opal_bitmap_set_bit(reachable, (int)i);
            if (result != OPAL_SUCCESS) {
                return result;
            }
        }
    }
    return OPAL_SUCCESS;
}

/* A connection lasts until one side finalizes: the other may still be sending on it, and what waits
 * to go out must still go. */
int del_procs(mca_btl_base_module_t *btl UNUSED, size_t count UNUSED, opal_proc_t **procs UNUSED,
              peer_t **peers UNUSED)
{
    return OPAL_SUCCESS;
}

void want_peer(peer_t *peer)
{
    peer->state = PEER_WANTED;
    transport.has_wanted_peers = true;
}

void connect_wanted_peers(void)
{
    transport.has_wanted_peers = false;
    for (peer_t *peer = transport.peers; peer; peer = peer->next) {
        /* Open MPI has been told that the peer is reachable, so it has no other way there. */
        if (peer->state == PEER_WANTED && connect_peer(peer)) {
            end_job("connect to", peer);
        }
    }
}

peer_t *find_peer(fastbox_peer_id id)
{
    peer_t *peer = transport.peers;
    while (peer && !(peer->state == PEER_CONNECTED && peer->id == id)) {
        peer = peer->next;
    }
    return peer;
}

peer_t *find_sender(fastbox_peer_id id)
{
    peer_t *peer = find_peer(id);
    if (peer) {
        return peer;
    }
    /* The sender has called first, and a handler cannot ask for its address to learn who it is. */
    peer = malloc(sizeof *peer);
    if (!peer) {
        end_job("find the memory to answer a caller", NULL);
    }
    *peer = (peer_t){.next = transport.peers,
                     .btl = &transport.for_windows,
                     .name = opal_name_invalid,
                     .id = id,
                     .state = PEER_CONNECTED};
    return transport.peers = peer;
}

void free_peers(void)
{
    while (transport.peers) {
        peer_t *peer = transport.peers;
        transport.peers = peer->next;
        drop_unsent(peer);
        free(peer);
    }
    transport.stalled.first = NULL;
    transport.carrier = CARRIER_UNDECIDED;
}
