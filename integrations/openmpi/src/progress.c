/* Receiving, and all other work that Open MPI's polling drives. */

#include "btl_fastbox.h"

#include <sched.h>

/* So many bytes of a message are fetched from the sender's cache while Open MPI matches it. */
enum { PREFETCHED = 4096 };

static void leave_for_callback(void)
{
    transport.is_in_handler = true;
    if (opal_using_threads()) {
        transport.handler_thread = pthread_self();
    }
    unlock();
}

static void return_from_callback(void)
{
    lock();
    transport.is_in_handler = false;
}

static void deliver(fastbox_peer_id from, const fastbox_message_ref *message)
{
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)message->bytes,
                                      .seg_len = message->len};
    mca_btl_base_tag_t tag = message->tag;
    if (tag == TAG_PADDED && message->len == sizeof(padded_t)) {
        const padded_t *padded = message->bytes;
        segment.seg_len = padded->len;
        tag = segment.seg_len <= sizeof padded->bytes ? padded->tag : TAG_PADDED;
    }
    if (tag >= MCA_BTL_TAG_MAX || !mca_btl_base_active_message_trigger[tag].cbfunc) {
        return;
    }
    for (size_t at = 64; at < message->len && at < PREFETCHED; at += 64) {
        __builtin_prefetch((const char *)message->bytes + at);
    }
    peer_t *sender = needs_sender(tag) ? find_sender(from) : NULL;
    leave_for_callback();
    call_back(&mca_btl_base_active_message_trigger[tag],
              sender ? sender->btl : &transport.for_messages, sender, tag, &segment);
    return_from_callback();
}

static void handle(void *argument UNUSED, const fastbox_event *event)
{
    if (OPAL_LIKELY(event->kind == FASTBOX_EVENT_MESSAGE)) {
        deliver(event->peer, &event->message);
    } else if (event->kind == FASTBOX_EVENT_DONE) {
        end_operation(event);
    } else if (event->kind == FASTBOX_EVENT_REFUSED) {
        complain("accept a caller", NULL);
    } else if (event->kind == FASTBOX_EVENT_LEFT && event->status != FASTBOX_CLOSED) {
        const peer_t *peer = find_peer(event->peer);
        /* MPI cannot go on without a rank, so nobody is left waiting for one that has died. */
        if (peer) {
            end_job("go on without", peer);
        }
    }
}

bool await_handler(void)
{
    if (transport.is_in_handler &&
        (!opal_using_threads() || pthread_equal(transport.handler_thread, pthread_self()))) {
        return false;
    }
    transport.handler_waiters++;
    while (transport.is_in_handler) {
        unlock();
        sched_yield();
        lock();
    }
    transport.handler_waiters--;
    return true;
}

int progress(void)
{
    if (OPAL_THREAD_TRYLOCK(&transport.lock)) {
        return 0;
    }
    size_t count = 0;
    if (transport.endpoint && !transport.is_in_handler && !transport.handler_waiters) {
        if (OPAL_UNLIKELY(transport.has_wanted_peers)) {
            connect_wanted_peers();
        }
        if (OPAL_UNLIKELY(transport.unstarted.first != NULL)) {
            start_operations();
        }
        if (fastbox_endpoint_progress(transport.endpoint, handle, NULL, &count)) {
            end_job("receive", NULL);
        }
    }
    if (transport.stalled.first) {
        count += send_stalled();
    }
    if (transport.ended.first) {
        count += report_operations();
    }
    unlock();
    return (int)count;
}
