/* Registrations, which are fastbox regions, and puts, gets and atomics, which never block. */

#include "btl_fastbox.h"

/* Past this many operations under way, the caller has to make progress first. */
enum { MOST_OPERATIONS = 1024 };

/* Peers get all but the last field. */
struct mca_btl_base_registration_handle_t {
    fastbox_key key;
    uint64_t start;
    fastbox_region *region;
};
typedef mca_btl_base_registration_handle_t registration_t;

/* The local side of an operation needs no registration. */
static registration_t local_only;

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
    /* What `op` stands for. Zero if that is itself a compare-and-swap. */
    mca_btl_base_atomic_op_t asked;
    uint64_t operand;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    int result;
} operation_t;

static registration_t *register_memory(mca_btl_base_module_t *btl, peer_t *peer UNUSED, void *start,
                                       size_t len, uint32_t flags)
{
    fastbox_access access = (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? FASTBOX_ACCESS_READ : 0) |
                            (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? FASTBOX_ACCESS_WRITE : 0) |
                            (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? FASTBOX_ACCESS_ATOMIC : 0);
    if (!access) {
        return &local_only;
    }
    /* A message whose memory is refused is sent instead. */
    bool is_message = btl == &transport.for_messages;
    if (is_message && (transport.get_from == 0 || len < transport.get_from)) {
        return NULL;
    }
    registration_t *registration = calloc(1, sizeof *registration);
    if (!registration) {
        return NULL;
    }
    lock();
    if ((is_message ? !transport.is_in_handler : await_handler()) &&
        fastbox_endpoint_expose_raw(transport.endpoint, start, len, access,
                                    &registration->region) &&
        !is_message) {
        complain("expose memory", NULL);
    }
    unlock();
    if (!registration->region) {
        free(registration);
        return NULL;
    }
    fastbox_region_key(registration->region, &registration->key);
    registration->start = (uintptr_t)start;
    return registration;
}

static int deregister_memory(mca_btl_base_module_t *btl UNUSED, registration_t *registration)
{
    if (registration == &local_only) {
        return OPAL_SUCCESS;
    }
    fastbox_status status = fastbox_region_revoke(registration->region, FASTBOX_FOREVER);
    fastbox_region_free(registration->region);
    free(registration);
    return status == FASTBOX_OK ? OPAL_SUCCESS : OPAL_ERROR;
}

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

static void fail(operation_t *operation)
{
    complain("reach the memory of", operation->peer);
    operation->result = OPAL_ERROR;
}

/* With the lock held, no handler running, and all peers connected. */
void start_operations(void)
{
    for (operation_t *operation; (operation = queue_pop(&transport.unstarted));) {
        fastbox_operation_id id;
        if (start(operation, &id)) {
            fail(operation);
            queue_push(&transport.ended, &operation->link);
        } else {
            opal_hash_table_set_value_uint64(&transport.started, id, operation);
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
        fail(operation);
    } else if (operation->asked && operation->op.code == FASTBOX_OP_COMPARE_SWAP &&
               event->value != operation->op.expected) {
        operation->op = translate_atomic(operation->asked, operation->operand, event->value,
                                         operation->kind == ATOMIC_32);
        queue_push(&transport.unstarted, &operation->link);
        return;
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
                                operation->result);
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
    registration_t aligned;
    memcpy(&aligned, (const char *)remote, offsetof(registration_t, region));
    operation->key = aligned.key;
    operation->offset = address - aligned.start;

    queue_push(&transport.unstarted, &operation->link);
    transport.has_unconnected_peers |= !operation->peer->is_connected;
    if (!transport.is_in_handler && !transport.has_unconnected_peers) {
        start_operations();
    }
}

static int submit(operation_t wanted, uint64_t address, const registration_t *remote)
{
    if (!remote && (wanted.asked || wanted.op.code != FASTBOX_OP_COMPARE_SWAP)) {
        return OPAL_ERR_BAD_PARAM;
    }
    lock();
    operation_t *operation = transport.operations < MOST_OPERATIONS ? malloc(sizeof wanted) : NULL;
    if (operation) {
        *operation = wanted;
        transport.operations++;
        if (remote) {
            enqueue(operation, address, remote);
        } else {
            /* osc/rdma asks for a compare-and-swap even on a window that is mapped here. It then
             * passes the address in this process, and no registration. */
            swap_here(wanted.op, wanted.kind == ATOMIC_32, address, wanted.local);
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
    return submit(operation, address, remote);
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
    return submit(operation, address, remote);
}

static int submit_atomic(operation_t operation, uint64_t address, const registration_t *remote,
                         int flags)
{
    bool is_short = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
    if (!operation.op.code || (flags & MCA_BTL_ATOMIC_FLAG_FLOAT) || address % (is_short ? 4 : 8)) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    operation.kind = is_short ? ATOMIC_32 : ATOMIC_64;
    return submit(operation, address, remote);
}

static int fetch_and_op(mca_btl_base_module_t *btl, peer_t *peer, void *local, uint64_t address,
                        registration_t *local_registration, registration_t *remote,
                        mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order UNUSED,
                        mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    operation_t operation = {
        .btl = btl,
        .peer = peer,
        .local = local,
        .local_registration = local_registration,
        .op = translate_atomic(op, operand, 0, flags & MCA_BTL_ATOMIC_FLAG_32BIT),
        .asked = op,
        .operand = operand,
        .callback = callback,
        .context = context,
        .data = data};
    return submit_atomic(operation, address, remote, flags);
}

static int atomic_op(mca_btl_base_module_t *btl, peer_t *peer, uint64_t address,
                     registration_t *remote, mca_btl_base_atomic_op_t op, uint64_t operand,
                     int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                     void *context, void *data)
{
    return fetch_and_op(btl, peer, NULL, address, NULL, remote, op, operand, flags, order, callback,
                        context, data);
}

static int compare_and_swap(mca_btl_base_module_t *btl, peer_t *peer, void *local, uint64_t address,
                            registration_t *local_registration, registration_t *remote,
                            uint64_t expected, uint64_t value, int flags, int order UNUSED,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    operation_t operation = {.btl = btl,
                             .peer = peer,
                             .local = local,
                             .local_registration = local_registration,
                             .op = {FASTBOX_OP_COMPARE_SWAP, value, expected},
                             .callback = callback,
                             .context = context,
                             .data = data};
    return submit_atomic(operation, address, remote, flags);
}

void offer_atomics(mca_btl_base_module_t *module)
{
    module->btl_flags |= MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS;
    /* Global, since the owner of a word runs each atomic with the processor's instruction. */
    module->btl_atomic_flags =
        MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR |
        MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_LAND | MCA_BTL_ATOMIC_SUPPORTS_LOR |
        MCA_BTL_ATOMIC_SUPPORTS_LXOR | MCA_BTL_ATOMIC_SUPPORTS_MIN | MCA_BTL_ATOMIC_SUPPORTS_MAX |
        MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
        MCA_BTL_ATOMIC_SUPPORTS_32BIT | MCA_BTL_ATOMIC_SUPPORTS_GLOB;
    module->btl_atomic_op = atomic_op;
    module->btl_atomic_fop = fetch_and_op;
    module->btl_atomic_cswap = compare_and_swap;
}

void offer_copies(mca_btl_base_module_t *module)
{
    module->btl_flags |= MCA_BTL_FLAGS_RDMA;
    module->btl_registration_handle_size = offsetof(registration_t, region);
    module->btl_get_limit = module->btl_put_limit = SIZE_MAX;
    module->btl_get_local_registration_threshold = SIZE_MAX;
    module->btl_put_local_registration_threshold = SIZE_MAX;
    module->btl_register_mem = register_memory;
    module->btl_deregister_mem = deregister_memory;
    module->btl_put = put;
    module->btl_get = get;
}
