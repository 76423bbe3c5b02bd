/* All that differs between Open MPI 4 and 5. */

#ifndef BTL_FASTBOX_VERSIONS_H
#define BTL_FASTBOX_VERSIONS_H

#include "opal_config.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#if BTL_VERSION == 310

#include "opal/mca/pmix/pmix.h"
#include "opal/threads/mutex.h"

enum { REMOTE_COMPLETION = 0 };
#define SCOPE_OF_JOB OPAL_PMIX_GLOBAL

static inline void ask_launcher_to_abort(const char *reason)
{
    opal_pmix.abort(EXIT_FAILURE, reason, NULL);
}

/* vader can share a node with another transport, so there is no need to know. */
static inline char *ranks_that_vader_needs(void)
{
    return NULL;
}

static inline bool needs_sender(mca_btl_base_tag_t tag __opal_attribute_unused__)
{
    return false;
}

static inline void call_back(const mca_btl_active_message_callback_t *callback,
                             mca_btl_base_module_t *btl,
                             struct mca_btl_base_endpoint_t *sender __opal_attribute_unused__,
                             mca_btl_base_tag_t tag, mca_btl_base_segment_t *segment)
{
    /* Callbacks read only these fields, and clearing the others takes a slow string store. */
    mca_btl_base_descriptor_t descriptor;
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    callback->cbfunc(btl, tag, &descriptor, callback->cbdata);
}

#elif BTL_VERSION == 330

#include "opal/mca/pmix/pmix-internal.h"
#include "opal/mca/threads/mutex.h"

/* osc/rdma uses a transport's own puts only if they are known to have arrived when they end. */
enum { REMOTE_COMPLETION = MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION };
#define SCOPE_OF_JOB PMIX_GLOBAL

static inline void ask_launcher_to_abort(const char *reason)
{
    PMIx_Abort(EXIT_FAILURE, reason, NULL, 0);
}

/* The ranks of this node with commas between them, to be freed, or null if vader is not loaded.
 * Open MPI 5 has vader forget the peers that another transport serves. But vader's queues link the
 * memory of all senders, so it crashes unless it keeps either all of these ranks or none. */
static inline char *ranks_that_vader_needs(void)
{
    char *ranks = NULL;
    mca_btl_base_selected_module_t *module;
    OPAL_LIST_FOREACH(module, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (strcmp(module->btl_component->btl_version.mca_component_name, "sm") == 0) {
            opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
            int result;
            OPAL_MODEX_RECV_VALUE(result, PMIX_LOCAL_PEERS, &job, &ranks, PMIX_STRING);
            return result == OPAL_SUCCESS ? ranks : NULL;
        }
    }
    return NULL;
}

/* ob1's own headers tell it who has sent a message, so it is spared the search. */
static inline bool needs_sender(mca_btl_base_tag_t tag)
{
    return tag < MCA_BTL_TAG_PML || tag >= MCA_BTL_TAG_OSC_RDMA;
}

static inline void call_back(const mca_btl_active_message_callback_t *callback,
                             mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *sender,
                             mca_btl_base_tag_t tag, mca_btl_base_segment_t *segment)
{
    mca_btl_base_receive_descriptor_t descriptor = {.endpoint = sender,
                                                    .des_segments = segment,
                                                    .des_segment_count = 1,
                                                    .tag = tag,
                                                    .cbdata = callback->cbdata};
    callback->cbfunc(btl, &descriptor);
}

#else
#error "btl/fastbox is written for Open MPI 4 and 5; set MPICC to the mpicc of one of those"
#endif

#endif
