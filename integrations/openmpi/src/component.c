/* What Open MPI loads: the parameters, and the start and the end of the transport. */

#include "btl_fastbox.h"

#include "opal/runtime/opal.h"
#include "opal/util/output.h"

#include <inttypes.h>
#include <unistd.h>

enum { LONGEST_IN_PLACE = 64 << 10 };

OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_fastbox_component;

transport_t transport;
const mca_base_component_t *const component_version = &mca_btl_fastbox_component.btl_version;

void complain(const char *action, const peer_t *peer)
{
    opal_output(0, "btl/fastbox: %s could not %s%s%s: %s", OPAL_NAME_PRINT(OPAL_PROC_MY_NAME),
                action, peer ? " " : "", peer ? OPAL_NAME_PRINT(peer->name) : "",
                fastbox_error_text());
}

void end_job(const char *action, const peer_t *peer)
{
    complain(action, peer);
    /* Open MPI gives transports an error callback only under ob1, so this asks the launcher. */
    ask_launcher_to_abort("btl/fastbox cannot go on");
    _exit(EXIT_FAILURE);
}

static uint64_t counter(fastbox_stat stat)
{
    uint64_t value = 0;
    fastbox_endpoint_stats(transport.endpoint, stat, &value);
    return value;
}

static void print_stats(void)
{
    opal_output(0,
                "btl/fastbox: rank=%" PRIu32 " messages_sent=%" PRIu64 " bytes_sent=%" PRIu64
                " messages_received=%" PRIu64 " bytes_received=%" PRIu64
                " one_sided_operations=%" PRIu64 " single_copies_made=%" PRIu64,
                OPAL_PROC_MY_NAME.vpid, counter(FASTBOX_STAT_MESSAGES_SENT),
                counter(FASTBOX_STAT_BYTES_SENT), counter(FASTBOX_STAT_MESSAGES_RECEIVED),
                counter(FASTBOX_STAT_BYTES_RECEIVED), counter(FASTBOX_STAT_ONE_SIDED_OPERATIONS),
                counter(FASTBOX_STAT_SINGLE_COPIES_MADE));
}

static void stop(void)
{
    if (transport.endpoint) {
        fastbox_endpoint_free(transport.endpoint);
        transport.endpoint = NULL;
        free_regions();
        free_peers();
        OBJ_DESTRUCT(&transport.started);
    }
}

static int finalize(mca_btl_base_module_t *btl UNUSED)
{
    if (transport.endpoint && transport.print_stats) {
        print_stats();
    }
    stop();
    return OPAL_SUCCESS;
}

static void parameter(const char *name, mca_base_var_type_t type, void *storage, const char *help)
{
    mca_base_component_var_register(component_version, name, help, type, NULL, 0, 0,
                                    OPAL_INFO_LVL_4, MCA_BASE_VAR_SCOPE_LOCAL, storage);
}

/* Open MPI 4 and 5 look for components in the same folder, and load each other's unchecked. */
static bool is_built_for_another_version(void)
{
    /* A vendor may have replaced the version by any text. */
    int running = atoi(opal_version_string);
    return running != 0 && running != OPAL_MAJOR_VERSION;
}

static int register_parameters(void)
{
    if (is_built_for_another_version()) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    transport.for_messages = (mca_btl_base_module_t){
        .btl_component = &mca_btl_fastbox_component,
        /* No pipeline of puts: what is not pulled whole is all sent. */
        .btl_rdma_pipeline_send_length = SIZE_MAX / 4,
        .btl_rdma_pipeline_frag_size = SIZE_MAX / 4,
        .btl_min_rdma_pipeline_size = SIZE_MAX / 2,
        .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1,
        .btl_latency = 1,
        .btl_bandwidth = 100000,
        .btl_flags = MCA_BTL_FLAGS_SEND,
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_dump = mca_btl_base_dump,
        .btl_register_mem = register_message,
    };
    offer_sends(&transport.for_messages);
    offer_copies(&transport.for_messages);
    transport.for_windows = (mca_btl_base_module_t){
        .btl_component = &mca_btl_fastbox_component,
        .btl_latency = BEHIND_VADER,
        .btl_bandwidth = 1,
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_dump = mca_btl_base_dump,
        .btl_register_mem = register_window,
    };
    offer_sends(&transport.for_windows);
    offer_copies(&transport.for_windows);
    offer_atomics(&transport.for_windows);

    parameter("get_from", MCA_BASE_VAR_TYPE_SIZE_T, &transport.get_from,
              "Length from which the receiver pulls a contiguous message, with no help from the "
              "sender where XPMEM or CMA works (0: never, both sides copy at once)");
    parameter("allow_ptrace", MCA_BASE_VAR_TYPE_BOOL, &transport.allow_ptrace,
              "Let this user's processes trace each rank despite Yama, so that CMA works");
    parameter("print_stats", MCA_BASE_VAR_TYPE_BOOL, &transport.print_stats,
              "Print each rank's fastbox counters in MPI_Finalize");
    return mca_btl_base_param_register(&mca_btl_fastbox_component.btl_version,
                                       &transport.for_messages);
}

static bool open_endpoint(void)
{
    fastbox_config *config = NULL;
    bool is_open =
        !fastbox_config_new(&config) &&
        !fastbox_config_set(config, FASTBOX_OPTION_MAX_IN_PLACE, LONGEST_IN_PLACE) &&
        !fastbox_config_set(config, FASTBOX_OPTION_ALLOW_PTRACE, transport.allow_ptrace) &&
        !fastbox_endpoint_new(config, &transport.endpoint);
    fastbox_config_free(config);
    return is_open;
}

/* Whether the job uses Open MPI 5's fault tolerance, in which ranks go on after another's death. */
static bool must_survive_deaths(void)
{
    const bool *is_enabled = NULL;
    mca_base_var_get_value(mca_base_var_find("ompi", "mpi", "ft", "enable"), &is_enabled, NULL,
                           NULL);
    return is_enabled && *is_enabled;
}

static mca_btl_base_module_t **start(int *count, bool progress_threads UNUSED,
                                     bool mpi_threads UNUSED)
{
    *count = 0;
    if (must_survive_deaths()) {
        return NULL;
    }
    if (!open_endpoint()) {
        complain("start", NULL);
        return NULL;
    }
    OBJ_CONSTRUCT(&transport.started, opal_hash_table_t);
    if (transport.get_from > 0 && expose_for_pulls()) {
        complain("expose memory", NULL);
        stop();
        return NULL;
    }
    mca_btl_base_module_t **modules = calloc(2, sizeof *modules);
    if (!modules || opal_hash_table_init(&transport.started, 64) != OPAL_SUCCESS ||
        publish_address() != OPAL_SUCCESS) {
        free(modules);
        stop();
        return NULL;
    }
    modules[0] = &transport.for_messages;
    modules[1] = &transport.for_windows;
    *count = 2;
    return modules;
}

static int open_component(void)
{
    OBJ_CONSTRUCT(&transport.lock, opal_mutex_t);
    return OPAL_SUCCESS;
}

static int close_component(void)
{
    stop();
    OBJ_DESTRUCT(&transport.lock);
    return OPAL_SUCCESS;
}

mca_btl_base_component_t mca_btl_fastbox_component = {
    .btl_version =
        {
            MCA_BTL_DEFAULT_VERSION("fastbox"),
            .mca_open_component = open_component,
            .mca_close_component = close_component,
            .mca_register_component_params = register_parameters,
        },
    .btl_init = start,
    .btl_progress = progress,
};
