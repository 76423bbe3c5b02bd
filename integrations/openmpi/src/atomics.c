/* Open MPI's atomic operations in terms of fastbox's.
 *
 * What fastbox cannot do is refused with OPAL_ERR_NOT_SUPPORTED. osc/rdma then does the work by
 * other means, such as a get and a put under its own lock. After any other error it would repeat
 * the call for ever. */

#include "btl_fastbox.h"

/* Gives 0 for an operation that is refused. Minimum and maximum are among those, because osc/rdma
 * asks for them on both signed and unsigned words, and does not say which it has. */
static uint32_t translate(mca_btl_base_atomic_op_t op)
{
    switch (op) {
    case MCA_BTL_ATOMIC_ADD:
        return FASTBOX_OP_ADD;
    case MCA_BTL_ATOMIC_AND:
        return FASTBOX_OP_AND;
    case MCA_BTL_ATOMIC_OR:
        return FASTBOX_OP_OR;
    case MCA_BTL_ATOMIC_XOR:
        return FASTBOX_OP_XOR;
    case MCA_BTL_ATOMIC_SWAP:
        return FASTBOX_OP_SWAP;
    default:
        return 0;
    }
}

static int submit_atomic(operation_t operation, uint64_t address, const registration_t *remote,
                         int flags)
{
    bool is_short = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
    if (!operation.op.code || (flags & MCA_BTL_ATOMIC_FLAG_FLOAT) || address % (is_short ? 4 : 8)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    operation.kind = is_short ? ATOMIC_32 : ATOMIC_64;
    return submit_operation(operation, address, remote);
}

static int fetch_and_op(mca_btl_base_module_t *btl, peer_t *peer, void *local, uint64_t address,
                        registration_t *local_registration, registration_t *remote,
                        mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order UNUSED,
                        mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    operation_t operation = {.btl = btl,
                             .peer = peer,
                             .local = local,
                             .local_registration = local_registration,
                             .op = {.code = translate(op), .value = operand},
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
    /* MCA_BTL_ATOMIC_SUPPORTS_GLOB would be true, but osc/rdma counts that flag as reaching this
     * process. The module reaches it already, and would be chosen with one rank out of reach. */
    module->btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                               MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                               MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
                               MCA_BTL_ATOMIC_SUPPORTS_32BIT;
    module->btl_atomic_op = atomic_op;
    module->btl_atomic_fop = fetch_and_op;
    module->btl_atomic_cswap = compare_and_swap;
}

void swap_here(const operation_t *operation, uintptr_t address)
{
    fastbox_op op = operation->op;
    if (operation->kind == ATOMIC_32) {
        uint32_t found = __sync_val_compare_and_swap((uint32_t *)address, op.expected, op.value);
        memcpy(operation->local, &found, sizeof found);
    } else {
        uint64_t found = __sync_val_compare_and_swap((uint64_t *)address, op.expected, op.value);
        memcpy(operation->local, &found, sizeof found);
    }
}
