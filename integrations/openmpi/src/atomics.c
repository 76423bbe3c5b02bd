/* Open MPI's atomic operations in terms of fastbox's. */

#include "btl_fastbox.h"

static int64_t as_signed(uint64_t word, bool is_short)
{
    return is_short ? (int32_t)word : (int64_t)word;
}

fastbox_op translate_atomic(mca_btl_base_atomic_op_t op, uint64_t operand, uint64_t guess,
                            bool is_short)
{
    int64_t old = as_signed(guess, is_short), value = as_signed(operand, is_short);
    fastbox_op swap = {.code = FASTBOX_OP_COMPARE_SWAP, .expected = guess};
    switch (op) {
    case MCA_BTL_ATOMIC_ADD:
        return (fastbox_op){.code = FASTBOX_OP_ADD, .value = operand};
    case MCA_BTL_ATOMIC_AND:
        return (fastbox_op){.code = FASTBOX_OP_AND, .value = operand};
    case MCA_BTL_ATOMIC_OR:
        return (fastbox_op){.code = FASTBOX_OP_OR, .value = operand};
    case MCA_BTL_ATOMIC_XOR:
        return (fastbox_op){.code = FASTBOX_OP_XOR, .value = operand};
    case MCA_BTL_ATOMIC_SWAP:
        return (fastbox_op){.code = FASTBOX_OP_SWAP, .value = operand};
    case MCA_BTL_ATOMIC_LAND:
        swap.value = old && value;
        return swap;
    case MCA_BTL_ATOMIC_LOR:
        swap.value = old || value;
        return swap;
    case MCA_BTL_ATOMIC_LXOR:
        swap.value = !old != !value;
        return swap;
    case MCA_BTL_ATOMIC_MIN:
        swap.value = old < value ? old : value;
        return swap;
    case MCA_BTL_ATOMIC_MAX:
        swap.value = old > value ? old : value;
        return swap;
    default:
        return (fastbox_op){0};
    }
}

void swap_here(fastbox_op op, bool is_short, uintptr_t address, void *old)
{
    if (is_short) {
        uint32_t found = __sync_val_compare_and_swap((uint32_t *)address, op.expected, op.value);
        memcpy(old, &found, sizeof found);
    } else {
        uint64_t found = __sync_val_compare_and_swap((uint64_t *)address, op.expected, op.value);
        memcpy(old, &found, sizeof found);
    }
}
