/* Sending. A fragment is one fastbox message, whose tag is Open MPI's. Contiguous data, unless
 * it is short, goes straight from the user's buffer into the ring. What finds the ring full waits
 * in its peer's list.
 */

#include "btl_fastbox.h"

enum {
    /* Room for the headers that Open MPI puts before its payload. */
    HEADERS = 128,
    /* Up to this length, fastbox would put two messages in a cache line. See `padded_t`. */
    LONGEST_PADDED = 24,
    /* Up to this length, joining header and payload here is faster than sending them as pieces. */
    LONGEST_JOINED = 320,
};

typedef struct {
    link_t link;
    mca_btl_base_descriptor_t descriptor;
    /* `bytes`, and then perhaps a piece of the user's buffer. */
    mca_btl_base_segment_t segments[2];
    peer_t *peer;
    mca_btl_base_tag_t tag;
    _Alignas(16) unsigned char bytes[];
} fragment_t;

static fragment_t *fragment_of(mca_btl_base_descriptor_t *descriptor)
{
    return (fragment_t *)((char *)descriptor - offsetof(fragment_t, descriptor));
}

static mca_btl_base_descriptor_t *alloc_fragment(mca_btl_base_module_t *btl UNUSED,
                                                 peer_t *peer UNUSED, uint8_t order UNUSED,
                                                 size_t size, uint32_t flags)
{
    fragment_t *fragment = malloc(sizeof *fragment + size);
    if (!fragment) {
        return NULL;
    }
    fragment->segments[0] =
        (mca_btl_base_segment_t){.seg_addr.pval = fragment->bytes, .seg_len = size};
    fragment->descriptor = (mca_btl_base_descriptor_t){
        .des_segments = fragment->segments,
        .des_segment_count = 1,
        .des_flags = flags,
        .order = MCA_BTL_NO_ORDER,
    };
    return &fragment->descriptor;
}

static int free_fragment(mca_btl_base_module_t *btl UNUSED, mca_btl_base_descriptor_t *descriptor)
{
    free(fragment_of(descriptor));
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *prepare_fragment(mca_btl_base_module_t *btl, peer_t *peer,
                                                   opal_convertor_t *convertor, uint8_t order,
                                                   size_t reserve, size_t *size, uint32_t flags)
{
    bool must_pack = *size > 0 && opal_convertor_need_buffers(convertor);
    mca_btl_base_descriptor_t *descriptor =
        alloc_fragment(btl, peer, order, reserve + (must_pack ? *size : 0), flags);
    if (!descriptor || *size == 0) {
        return descriptor;
    }
    /* Given no place to pack to, the convertor tells where the data is. */
    fragment_t *fragment = fragment_of(descriptor);
    struct iovec data = {must_pack ? fragment->bytes + reserve : NULL, *size};
    uint32_t pieces = 1;
    if (opal_convertor_pack(convertor, &data, &pieces, size) < 0) {
        free(fragment);
        return NULL;
    }
    if (must_pack) {
        fragment->segments[0].seg_len = reserve + *size;
    } else {
        fragment->segments[1] =
            (mca_btl_base_segment_t){.seg_addr.pval = data.iov_base, .seg_len = *size};
        descriptor->des_segment_count = 2;
    }
    return descriptor;
}

static inline void join(unsigned char *to, const struct iovec pieces[2])
{
    memcpy(to, pieces[0].iov_base, pieces[0].iov_len);
    if (pieces[1].iov_len > 0) {
        memcpy(to + pieces[0].iov_len, pieces[1].iov_base, pieces[1].iov_len);
    }
}

static inline fastbox_status send_pieces(fastbox_peer_id to, mca_btl_base_tag_t tag,
                                         const struct iovec pieces[2])
{
    size_t len = pieces[0].iov_len + pieces[1].iov_len;
    if (len <= LONGEST_PADDED) {
        padded_t padded = {.len = len, .tag = tag};
        join(padded.bytes, pieces);
        return fastbox_endpoint_send(transport.endpoint, to, TAG_PADDED, &padded, sizeof padded, 0);
    }
    if (pieces[1].iov_len == 0) {
        return fastbox_endpoint_send(transport.endpoint, to, tag, pieces[0].iov_base, len, 0);
    }
    if (len <= LONGEST_JOINED) {
        _Alignas(64) unsigned char joined[LONGEST_JOINED];
        join(joined, pieces);
        return fastbox_endpoint_send(transport.endpoint, to, tag, joined, len, 0);
    }
    return fastbox_endpoint_send_vectored(transport.endpoint, to, tag, pieces, 2, 0);
}

/* With the lock held. The result is OPAL_SUCCESS, or OPAL_ERR_RESOURCE_BUSY for later. */
static inline int try_send(peer_t *peer, mca_btl_base_tag_t tag, const struct iovec pieces[2])
{
    if (OPAL_UNLIKELY(peer->state != PEER_CONNECTED)) {
        want_peer(peer);
        return OPAL_ERR_RESOURCE_BUSY;
    }
    fastbox_status status = send_pieces(peer->id, tag, pieces);
    if (status == FASTBOX_OK) {
        return OPAL_SUCCESS;
    }
    if (status == FASTBOX_WOULD_BLOCK) {
        return OPAL_ERR_RESOURCE_BUSY;
    }
    end_job("send to", peer);
}

static int try_send_fragment(const fragment_t *fragment)
{
    struct iovec pieces[2] = {{0}};
    for (size_t i = 0; i < fragment->descriptor.des_segment_count; i++) {
        pieces[i] =
            (struct iovec){fragment->segments[i].seg_addr.pval, fragment->segments[i].seg_len};
    }
    return try_send(fragment->peer, fragment->tag, pieces);
}

static void complete(fragment_t *fragment)
{
    mca_btl_base_descriptor_t *descriptor = &fragment->descriptor;
    /* The callback may free a fragment that is not ours. */
    uint32_t flags = descriptor->des_flags;
    if ((flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) && descriptor->des_cbfunc) {
        descriptor->des_cbfunc(fragment->peer->btl, fragment->peer, descriptor, OPAL_SUCCESS);
    }
    if (flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
        free(fragment);
    }
}

static int send_fragment(mca_btl_base_module_t *btl UNUSED, peer_t *peer,
                         mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    fragment_t *fragment = fragment_of(descriptor);
    fragment->peer = peer;
    fragment->tag = tag;

    lock();
    int result = peer->unsent.first ? OPAL_ERR_RESOURCE_BUSY : try_send_fragment(fragment);
    if (result == OPAL_ERR_RESOURCE_BUSY) {
        descriptor->des_flags |= MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
        if (!peer->unsent.first) {
            queue_push(&transport.stalled, &peer->link);
        }
        queue_push(&peer->unsent, &fragment->link);
    }
    unlock();

    if (result != OPAL_SUCCESS) {
        return OPAL_SUCCESS; /* queued */
    }
    complete(fragment);
    return 1; /* gone already */
}

static int send_immediately(mca_btl_base_module_t *btl, peer_t *peer, opal_convertor_t *convertor,
                            void *header, size_t header_size, size_t payload_size, uint8_t order,
                            uint32_t flags, mca_btl_base_tag_t tag,
                            mca_btl_base_descriptor_t **descriptor)
{
    int result = OPAL_ERR_RESOURCE_BUSY;
    /* Scattered data needs a fragment anyway, and the caller can pack that. */
    if (payload_size == 0 || !opal_convertor_need_buffers(convertor)) {
        struct iovec pieces[2] = {{header, header_size}, {NULL, payload_size}};
        if (payload_size > 0) {
            opal_convertor_get_current_pointer(convertor, &pieces[1].iov_base);
        }
        lock();
        if (!peer->unsent.first) {
            result = try_send(peer, tag, pieces);
        }
        unlock();
    }
    if (result != OPAL_SUCCESS && descriptor) {
        *descriptor = alloc_fragment(btl, peer, order, header_size + payload_size, flags);
    }
    return result;
}

void offer_sends(mca_btl_base_module_t *module)
{
    module->btl_eager_limit = module->btl_rndv_eager_limit = (8 << 10) + HEADERS;
    module->btl_max_send_size = (32 << 10) + HEADERS;
    module->btl_alloc = alloc_fragment;
    module->btl_free = free_fragment;
    module->btl_prepare_src = prepare_fragment;
    module->btl_send = send_fragment;
    module->btl_sendi = send_immediately;
}

/* With the lock held, which it lets go of for the callbacks. Returns how many fragments went. */
int send_stalled(void)
{
    queue_t stalled = transport.stalled, sent = {0};
    transport.stalled.first = NULL;
    for (peer_t *peer; (peer = queue_pop(&stalled));) {
        for (fragment_t *fragment; (fragment = (fragment_t *)peer->unsent.first);) {
            if (try_send_fragment(fragment) == OPAL_ERR_RESOURCE_BUSY) {
                queue_push(&transport.stalled, &peer->link);
                break;
            }
            queue_push(&sent, queue_pop(&peer->unsent));
        }
    }
    int count = 0;
    if (sent.first) {
        unlock();
        for (fragment_t *fragment; (fragment = queue_pop(&sent)); count++) {
            complete(fragment);
        }
        lock();
    }
    return count;
}

void drop_unsent(peer_t *peer)
{
    for (fragment_t *fragment; (fragment = queue_pop(&peer->unsent));) {
        if (fragment->descriptor.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
            free(fragment);
        }
    }
}
