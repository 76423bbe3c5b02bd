/* Finding the other processes of this node, and connecting to them. */

#include "btl_fastbox.h"

#include "opal/mca/pmix/pmix.h"

static fastbox_address own_address;

int publish_address(void)
{
    if (fastbox_endpoint_address(transport.endpoint, &own_address)) {
        return OPAL_ERROR;
    }
    int result;
    OPAL_MODEX_SEND(result, OPAL_PMIX_GLOBAL, component_version, &own_address, sizeof own_address);
    return result;
}

/* False for a process that runs without this component. */
static bool look_up_address(opal_proc_t *proc, fastbox_address *address)
{
    uint8_t *bytes = NULL;
    size_t len = 0;
    int result;
    OPAL_MODEX_RECV(result, component_version, &proc->proc_name, &bytes, &len);
    bool is_found = result == OPAL_SUCCESS && len == sizeof *address;
    if (is_found) {
        memcpy(address, bytes, len);
    }
    free(bytes);
    return is_found;
}

/* Both sides of a pair call each other. So whoever waits here waits for a process that is on its
 * way here too, or that answers from its progress. */
static fastbox_status connect_peer(peer_t *peer)
{
    fastbox_status status =
        fastbox_endpoint_connect_address(transport.endpoint, &peer->address, &peer->id);
    peer->is_connected = status == FASTBOX_OK;
    return status;
}

/* With the lock held. */
static peer_t *add_peer(const mca_btl_base_module_t *btl, opal_process_name_t name,
                        const fastbox_address *address)
{
    for (peer_t *peer = transport.peers; peer; peer = peer->next) {
        if (peer->btl == btl && memcmp(&peer->address, address, sizeof *address) == 0) {
            return peer;
        }
    }
    peer_t *peer = calloc(1, sizeof *peer);
    if (!peer) {
        return NULL;
    }
    peer->btl = btl;
    peer->name = name;
    peer->address = *address;

    /* A process connects to itself with its first operation on its own window, if ever. */
    fastbox_status status = FASTBOX_OK;
    if (transport.is_in_handler) {
        transport.has_unconnected_peers = true;
    } else if (opal_compare_proc(name, OPAL_PROC_MY_NAME) != OPAL_EQUAL) {
        status = connect_peer(peer);
    }
    if (status == FASTBOX_OK) {
        peer->next = transport.peers;
        return transport.peers = peer;
    }
    /* Not found means another network namespace, which is for another transport to reach. */
    if (status != FASTBOX_NOT_FOUND) {
        complain("connect to", peer);
    }
    free(peer);
    return NULL;
}

int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, peer_t **peers,
              opal_bitmap_t *reachable)
{
    for (size_t i = 0; i < count; i++) {
        fastbox_address address = own_address;
        bool is_candidate = procs[i] == opal_proc_local_get()
                                ? btl == &transport.for_windows
                                : OPAL_PROC_ON_LOCAL_NODE(procs[i]->proc_flags) &&
                                      look_up_address(procs[i], &address);
        lock();
        peers[i] = is_candidate ? add_peer(btl, procs[i]->proc_name, &address) : NULL;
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

void connect_peers(void)
{
    transport.has_unconnected_peers = false;
    for (peer_t *peer = transport.peers; peer; peer = peer->next) {
        if (!peer->is_connected && connect_peer(peer)) {
            complain("connect to", peer);
            /* Open MPI has been told that it is reachable. With this id, all that goes to it fails.
             */
            peer->id = UINT64_MAX;
            peer->is_connected = true;
        }
    }
}

peer_t *find_peer(fastbox_peer_id id)
{
    peer_t *peer = transport.peers;
    while (peer && !(peer->is_connected && peer->id == id)) {
        peer = peer->next;
    }
    return peer;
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
}
