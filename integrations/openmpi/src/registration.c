/* Registrations, by which Open MPI lets other ranks reach this process's memory.
 *
 * All windows share one fastbox region, which spans the address space, so their registrations are
 * all the same bytes. Dynamic windows depend on that. For the length of a call, osc/rdma holds an
 * unlocked pointer into the target's table of attached memory, whose entries move whenever the
 * target attaches or detaches. It may therefore pass the registration of any entry, or a mix of
 * two.
 *
 * Such a region has holes, but fastbox touches only the bytes that an operation names, and osc/rdma
 * has checked those against the window. The region exists only while some memory is registered.
 *
 * Messages that are pulled share a second such region, which can only be read. It is exposed at the
 * start, because ob1 also registers messages while a handler runs, when nothing can be exposed. */

#include "btl_fastbox.h"

typedef struct {
    registration_t registration;
    fastbox_region *region;
} address_space_t;

static address_space_t windows, pulls;
static size_t window_registrations;

/* The local side of an operation needs no region. */
static registration_t local_only;

static fastbox_status expose(address_space_t *space, fastbox_access access)
{
    fastbox_status status =
        fastbox_endpoint_expose_raw(transport.endpoint, (void *)REGION_START,
                                    INTPTR_MAX - REGION_START, access, &space->region);
    return status ? status : fastbox_region_key(space->region, &space->registration.key);
}

/* This does not wait for peers, since MPI ends their access before it deregisters memory. */
static void withdraw(address_space_t *space)
{
    fastbox_region_free(space->region);
    space->region = NULL;
}

fastbox_status expose_for_pulls(void)
{
    return expose(&pulls, FASTBOX_ACCESS_READ);
}

registration_t *register_message(mca_btl_base_module_t *btl UNUSED, peer_t *peer UNUSED,
                                 void *start UNUSED, size_t len, uint32_t flags)
{
    /* For a receive, ob1 also asks for remote writes, in case the get fails and the sender has to
     * put. That never happens here, since a get that fails ends the job. */
    if (flags & MCA_BTL_REG_FLAG_LOCAL_WRITE) {
        return &local_only;
    }
    /* A message whose memory is refused is sent instead. */
    bool is_pulled =
        flags == MCA_BTL_REG_FLAG_REMOTE_READ && pulls.region && len >= transport.get_from;
    return is_pulled ? &pulls.registration : NULL;
}

registration_t *register_window(mca_btl_base_module_t *btl UNUSED, peer_t *peer UNUSED,
                                void *start UNUSED, size_t len UNUSED, uint32_t flags)
{
    if (!(flags & ~MCA_BTL_REG_FLAG_LOCAL_WRITE)) {
        return &local_only;
    }
    /* A window always asks for atomics. The rest are messages, which this module cannot carry. */
    if (!(flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC)) {
        return NULL;
    }
    lock();
    /* Waiting for the handler lets go of the lock, so another thread may expose it meanwhile. */
    if (!windows.region && await_handler() && !windows.region &&
        expose(&windows, FASTBOX_ACCESS_READ | FASTBOX_ACCESS_WRITE | FASTBOX_ACCESS_ATOMIC)) {
        complain("expose memory", NULL);
    }
    bool is_exposed = windows.region != NULL;
    window_registrations += is_exposed;
    unlock();
    return is_exposed ? &windows.registration : NULL;
}

int deregister_memory(mca_btl_base_module_t *btl UNUSED, registration_t *registration)
{
    if (registration == &windows.registration) {
        lock();
        if (--window_registrations == 0) {
            withdraw(&windows);
        }
        unlock();
    }
    return OPAL_SUCCESS;
}

void free_regions(void)
{
    withdraw(&windows);
    withdraw(&pulls);
}
