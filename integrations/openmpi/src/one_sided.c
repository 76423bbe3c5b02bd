/* Puts, gets and atomics on their way through fastbox. The calls that submit them never block. */

#include "btl_fastbox.h"

/* Past this many operations under way, a window's caller has to make progress first. Pulls have no
 * such limit: each belongs to a posted receive, and ob1 stops pulling a message that is put off. */
enum { MOST_OPERATIONS = 1024 };

static fastbox_status start(const operation_t *o, fastbox_operation_id *id)
{
    fastbox_endpoint *endpoint = transport.endpoint;
    fastbox_peer_id peer = o->peer->id;
    switch (o->kind) {
    case PUT:
        return fastbox_endpoint_start_put(endpoint, peer, &o->key, o->offset, o->local, o->len, id);
    case GET:
        return fastbox_endpoint_start_get(endpoint, peer, &o->key, o->offset, o->local, o->len, id);
    case ATOMIC_64:
        return fastbox_endpoint_start_atomic(endpoint, peer, &o->key, o->offset, o->op, id);
    default:
        return fastbox_endpoint_start_atomic32(endpoint, peer, &o->key, o->offset, o->op, id);
    }
}

/* With the lock held, no handler running, and all wanted peers connected. */
void start_operations(void)
{
    for (operation_t *operation; (operation = queue_pop(&transport.unstarted));) {
        fastbox_operation_id id;
        if (start(operation, &id) ||
            opal_hash_table_set_value_uint64(&transport.started, id, operation)) {
            end_job("reach the memory of", operation->peer);
        }
    }
}

void end_operation(const fastbox_event *event)
{
    void *found;
    if (opal_hash_table_get_value_uint64(&transport.started, event->operation, &found)) {
        return;
    }
    opal_hash_table_remove_value_uint64(&transport.started, event->operation);
    operation_t *operation = found;
    uint32_t half = (uint32_t)event->value;
    if (event->status) {
        end_job("reach the memory of", operation->peer);
    } else if (operation->kind == ATOMIC_64 && operation->local) {
        memcpy(operation->local, &event->value, sizeof event->value);
    } else if (operation->kind == ATOMIC_32 && operation->local) {
        memcpy(operation->local, &half, sizeof half);
    }
    queue_push(&transport.ended, &operation->link);
}

/* With the lock held, which it lets go of for each callback. Returns how many it made. */
int report_operations(void)
{
    int count = 0;
    for (operation_t *operation; (operation = queue_pop(&transport.ended)); count++) {
        transport.operations--;
        unlock();
        if (operation->callback) {
            operation->callback(operation->btl, operation->peer, operation->local,
                                operation->local_registration, operation->context, operation->data,
                                OPAL_SUCCESS);
        }
        free(operation);
        lock();
    }
    return count;
}

/* With the lock held. */
static void enqueue(operation_t *operation, uint64_t address, const registration_t *remote)
{
    /* A peer's registration may lie anywhere in a message. */
    memcpy(&operation->key, remote, sizeof operation->key);
    operation->offset = address - REGION_START;

    queue_push(&transport.unstarted, &operation->link);
    if (operation->peer->state != PEER_CONNECTED) {
        want_peer(operation->peer);
    }
    if (!transport.is_in_handler && !transport.has_wanted_peers) {
        start_operations();
    }
}

int submit_operation(operation_t wanted, uint64_t address, const registration_t *remote)
{
    if (!remote && wanted.op.code != FASTBOX_OP_COMPARE_SWAP) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    lock();
    bool has_room = wanted.btl == &transport.for_messages || transport.operations < MOST_OPERATIONS;
    operation_t *operation = has_room ? malloc(sizeof wanted) : NULL;
    if (operation) {
        *operation = wanted;
        transport.operations++;
        if (remote) {
            enqueue(operation, address, remote);
        } else {
            /* osc/rdma asks for a compare-and-swap even on a window that is mapped here. It then
             * passes the address in this process, and no registration. */
            swap_here(operation, address);
            queue_push(&transport.ended, &operation->link);
        }
    }
    unlock();
    return operation ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

static int put(mca_btl_base_module_t *btl, peer_t *peer, void *local, uint64_t address,
               registration_t *local_registration, registration_t *remote, size_t len,
               int flags UNUSED, int order UNUSED, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    operation_t operation = {.kind = PUT,
                             .btl = btl,
                             .peer = peer,
                             .local = local,
                             .len = len,
                             .local_registration = local_registration,
                             .callback = callback,
                             .context = context,
                             .data = data};
    return submit_operation(operation, address, remote);
}

static int get(mca_btl_base_module_t *btl, peer_t *peer, void *local, uint64_t address,
               registration_t *local_registration, registration_t *remote, size_t len,
               int flags UNUSED, int order UNUSED, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    operation_t operation = {.kind = GET,
                             .btl = btl,
                             .peer = peer,
                             .local = local,
                             .len = len,
                             .local_registration = local_registration,
                             .callback = callback,
                             .context = context,
                             .data = data};
    return submit_operation(operation, address, remote);
}

void offer_copies(mca_btl_base_module_t *module)
{
    module->btl_flags |= MCA_BTL_FLAGS_RDMA | REMOTE_COMPLETION;
    module->btl_registration_handle_size = sizeof(registration_t);
    module->btl_get_limit = module->btl_put_limit = SIZE_MAX;
    module->btl_get_local_registration_threshold = SIZE_MAX;
    module->btl_put_local_registration_threshold = SIZE_MAX;
    module->btl_deregister_mem = deregister_memory;
    module->btl_put = put;
    module->btl_get = get;
}
