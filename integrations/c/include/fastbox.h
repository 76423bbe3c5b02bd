/* fastbox: messages and memory between processes on one Linux machine.
 *
 * Every call but fastbox_error_text returns a fastbox_status, and gives its results through its
 * last arguments, which it leaves alone if it fails. A null pointer is FASTBOX_INVALID_INPUT,
 * except as a config, hints, an empty array or a handler's argument, and to a _free call.
 * Any other pointer must be valid: a handle until it is freed, an array for its whole length.
 *
 * A timeout is in nanoseconds. With 0 the call does not block, and fails with FASTBOX_WOULD_BLOCK.
 * One thread at a time may use a handle, unless its type says otherwise.
 *
 * A call that waits with a timeout argument acts on a deferred pthread_cancel within 100 ms. It then
 * has had no effect, and its handle works on. No other call is a cancellation point, and neither is
 * one that says so, or a send with FASTBOX_FOREVER whose bytes and frozen body exceed 16 KiB.
 * A handler must not reach one. */

#ifndef FASTBOX_H
#define FASTBOX_H

/* Made by cbindgen: edit src/, and run `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// In C, a pointer to a payload with these fields, as in FASTBOX_PAYLOAD(.bytes = "hi", .len = 2).
#define FASTBOX_PAYLOAD(...) (&(fastbox_payload){.size = sizeof(fastbox_payload), __VA_ARGS__})

// The timeout that never passes.
#define FASTBOX_FOREVER 18446744073709551615ull

// One copy, through the XPMEM driver.
#define FASTBOX_ENGINE_XPMEM 1

// One copy, by cross-memory attach.
#define FASTBOX_ENGINE_CMA 2

// Two copies at once, through shared memory.
#define FASTBOX_ENGINE_PLAIN 3

// The number of descriptors that a half of an mpmc channel travels as.
#define FASTBOX_MPMC_FDS 3

// Changes nothing.
#define FASTBOX_OP_LOAD 1

// Sets the word, and gives 0.
#define FASTBOX_OP_STORE 2

// Sets the word.
#define FASTBOX_OP_SWAP 3

// Adds, and wraps on overflow.
#define FASTBOX_OP_ADD 4

// Bitwise and.
#define FASTBOX_OP_AND 5

// Bitwise or.
#define FASTBOX_OP_OR 6

// Bitwise exclusive or.
#define FASTBOX_OP_XOR 7

// Keeps the smaller, as unsigned numbers.
#define FASTBOX_OP_MIN 8

// Keeps the larger, as unsigned numbers.
#define FASTBOX_OP_MAX 9

// Sets the word if it is as expected.
#define FASTBOX_OP_COMPARE_SWAP 10

// How a call went. Later versions may add codes.
typedef enum fastbox_status {
  // It worked.
  FASTBOX_OK = 0,
  // A call that does not block would have had to wait.
  FASTBOX_WOULD_BLOCK = 1,
  // The timeout passed first.
  FASTBOX_TIMED_OUT = 2,
  // The peer closed its end, and all that it sent has been received.
  FASTBOX_CLOSED = 3,
  // The peer's process ended without closing, and all that it sent has been received.
  FASTBOX_PEER_DIED = 4,
  // The message or buffer is larger than a limit allows.
  FASTBOX_TOO_LARGE = 5,
  // The next message does not fit the buffer. It stays; see fastbox_error_needed.
  FASTBOX_BUFFER_TOO_SMALL = 6,
  // The peer broke the protocol.
  FASTBOX_CORRUPT = 7,
  // The peer speaks another version of the protocol.
  FASTBOX_VERSION_MISMATCH = 8,
  // The peer is another user, or a key lacks the right.
  FASTBOX_PERMISSION_DENIED = 9,
  // The handle was inherited through fork, and belongs to the parent.
  FASTBOX_FORKED = 10,
  // The owner has taken the region back.
  FASTBOX_REVOKED = 11,
  // Nobody listens under that name, or there is no such peer.
  FASTBOX_NOT_FOUND = 12,
  // A live server has that name.
  FASTBOX_NAME_IN_USE = 13,
  // An argument or an option cannot work, or the call cannot be made from a handler.
  FASTBOX_INVALID_INPUT = 14,
  // An access lies outside its region or allocation.
  FASTBOX_OUT_OF_BOUNDS = 15,
  // Descriptors, memory or another resource ran out.
  FASTBOX_LIMIT_REACHED = 16,
  // A forced engine or a required kind of page is not available.
  FASTBOX_UNAVAILABLE = 17,
  // A waker ended the wait.
  FASTBOX_WOKEN = 18,
  // A system call failed for another reason.
  FASTBOX_SYSTEM = 19,
  // A bug in fastbox. Free the handle.
  FASTBOX_PANICKED = 20,
  // The server gave up the request without answering.
  FASTBOX_NO_REPLY = 21,
  // The other side uses another type.
  FASTBOX_TYPE_MISMATCH = 22,
} fastbox_status;

// What has happened. Later versions may add kinds, which a handler should pass over.
typedef enum fastbox_event_kind {
  // A peer's message, to be read where it arrived.
  FASTBOX_EVENT_MESSAGE = 1,
  // A peer has connected, or has been connected to.
  FASTBOX_EVENT_JOINED = 2,
  // A peer has left, after its last message. The status says how.
  FASTBOX_EVENT_LEFT = 3,
  // A started operation has ended. The status says how.
  FASTBOX_EVENT_DONE = 4,
  // A caller was turned away. The status says why.
  FASTBOX_EVENT_REFUSED = 5,
} fastbox_event_kind;

// A buffer in shared memory. It is written, and then either frozen and lent to any number of peers,
// or handed over to one. Once it is frozen, any number of threads may use it at once, but not
// while one calls fastbox_buf_try_into_mut or fastbox_buf_into_handover.
typedef struct fastbox_buf fastbox_buf;

// The hold on a job. If it and its message are freed, or their process dies, the job is offered to
// all receivers again.
typedef struct fastbox_claim fastbox_claim;

// Calls a server, also after that has restarted. Any number of threads may use it at once.
typedef struct fastbox_client fastbox_client;

// Options for a constructor, which copies them. Null stands for the defaults.
typedef struct fastbox_config fastbox_config;

// Messages and one-sided memory with any number of peers. It has no thread: it answers callers and
// serves peers in its calls that receive, wait or make progress.
typedef struct fastbox_endpoint fastbox_endpoint;

// One rank's handle on a fixed set of processes. A collective is a call that every rank makes, in
// the same order: a barrier, a split, and those that exchange or reduce data, or change the heap.
typedef struct fastbox_group fastbox_group;

// A two-way connection to one other process. One thread may send while another receives.
typedef struct fastbox_link fastbox_link;

// Accepts links under a name. Any number of threads may use it at once.
typedef struct fastbox_listener fastbox_listener;

// A received message. Any number can be kept, without holding up the sender.
typedef struct fastbox_message fastbox_message;

// The receiving half. Any number of threads may use it at once, but not while one arms it.
typedef struct fastbox_mpmc_receiver fastbox_mpmc_receiver;

// The sending half of a channel. Any number of threads may use it at once, but not while one arms it.
typedef struct fastbox_mpmc_sender fastbox_mpmc_sender;

// A call whose reply has not been taken yet.
typedef struct fastbox_pending fastbox_pending;

// A source of buffers in shared memory. Any number of threads may use it at once.
typedef struct fastbox_pool fastbox_pool;

// Sends each message to all subscribers of a topic.
typedef struct fastbox_publisher fastbox_publisher;

// Memory that peers with its key can reach. It needs no lock against its endpoint, and may outlive it.
typedef struct fastbox_region fastbox_region;

// The duty to answer one request. It may move to another thread, and outlive its server.
typedef struct fastbox_responder fastbox_responder;

// Receives the requests of all clients of a name.
typedef struct fastbox_server fastbox_server;

// Receives the messages of all publishers of a topic.
typedef struct fastbox_subscriber fastbox_subscriber;

// Ends an endpoint's waits. Any number of threads may use it at once.
typedef struct fastbox_waker fastbox_waker;

// The type of the elements of a reduction.
typedef uint32_t fastbox_number;

// How a reduction combines elements. It goes in rank order, so all ranks get the same bits.
typedef uint32_t fastbox_reduce;

// One option. Each is the method of that name of the Rust type Config.
typedef uint32_t fastbox_option;

// By which an endpoint can be reached from its network namespace. Pass it by any means.
typedef struct fastbox_address {
  // Opaque.
  uint8_t bytes[16];
} fastbox_address;

// Names one peer of one endpoint, and never another. In a group, a rank's id is its rank.
typedef uint64_t fastbox_peer_id;

// A message to send. Zero is the default of each field but the first, which FASTBOX_PAYLOAD fills
// in. Later versions may add fields at the end. All that it points to stays the caller's.
typedef struct fastbox_payload {
  // sizeof(fastbox_payload), which tells the library what fields the program knows.
  size_t size;
  // The receiver finds it in fastbox_message_ref.
  uint8_t tag;
  // The body, which is copied. If there is a `buf`, this is its header.
  const void *bytes;
  // The length of `bytes`.
  size_t len;
  // A body that is not copied: a frozen buffer to lend, or one to hand over.
  const struct fastbox_buf *buf;
  // More such buffers to attach. Only links, endpoints and calls carry attachments.
  const struct fastbox_buf *const *bufs;
  // The number of `bufs`.
  size_t buf_count;
  // Descriptors to attach. The receiver gets duplicates.
  const int *fds;
  // The number of `fds`.
  size_t fd_count;
} fastbox_payload;

// Names a started operation until its event. An endpoint numbers them in order, from 1.
typedef uint64_t fastbox_operation_id;

// A path, for the length of the longest message that takes it.
typedef uint32_t fastbox_limit;

// One counter of a link or an endpoint.
typedef uint32_t fastbox_stat;

// How an allocation is placed. Zero is the default of each field.
typedef struct fastbox_hints {
  // A power of two.
  size_t align;
  // The least size of the segment that is added if none of this kind has room.
  size_t segment_size;
  // The size of the huge pages to use.
  size_t huge_pages;
  // Whether to fail, and not use normal pages, if none are free.
  bool require_huge_pages;
  // For atomics and signals: the allocation shares no cache line with another.
  bool own_line;
} fastbox_hints;

// Names the same bytes on every rank. It is a value, and owns nothing.
typedef struct fastbox_sym {
  // Opaque.
  uint64_t bits[4];
} fastbox_sym;

// An atomic operation. All are sequentially consistent, and all but a store give the old value.
typedef struct fastbox_op {
  // One of the FASTBOX_OP_ constants.
  uint32_t code;
  // The operand. On a 32-bit word, its lower half counts.
  uint64_t value;
  // For FASTBOX_OP_COMPARE_SWAP, what the word must be.
  uint64_t expected;
} fastbox_op;

// How fastbox_group_wait_until compares a word with a value, as unsigned numbers.
typedef uint32_t fastbox_comparison;

// The parts of a message. Its bytes are read-only, and aligned to 8.
typedef struct fastbox_message_ref {
  // The body.
  const void *bytes;
  // The length of the body.
  size_t len;
  // What was sent along with a buffer.
  const void *header;
  // The length of the header, which is 0 for other messages.
  size_t header_len;
  // The tag that it was sent with.
  uint8_t tag;
} fastbox_message_ref;

// One event. It and its message last until the handler returns.
typedef struct fastbox_event {
  // What has happened.
  enum fastbox_event_kind kind;
  // If this is an error, fastbox_error_text describes it.
  enum fastbox_status status;
  // Whom it is about, unless that is a caller that was refused.
  fastbox_peer_id peer;
  // The operation that has ended.
  fastbox_operation_id operation;
  // The old value of an atomic that has ended.
  uint64_t value;
  // The message that has come.
  struct fastbox_message_ref message;
} fastbox_event;

// Takes one event, and must return: no longjmp and no exception. While it runs, the endpoint takes
// only sends with a timeout of 0 and fastbox_endpoint_start_send, from one thread at a time.
typedef void (*fastbox_handler)(void *argument, const struct fastbox_event *event);

// What peers may do to a region. Join rights with |.
typedef uint32_t fastbox_access;

// What a peer needs to reach a region. Pass it by any means.
typedef struct fastbox_key {
  // Opaque.
  uint8_t bytes[48];
} fastbox_key;

// What happens when a subscriber falls behind.
typedef uint32_t fastbox_delivery;

// int8_t
#define FASTBOX_NUMBER_I8 1

// int16_t
#define FASTBOX_NUMBER_I16 2

// int32_t
#define FASTBOX_NUMBER_I32 3

// int64_t
#define FASTBOX_NUMBER_I64 4

// uint8_t
#define FASTBOX_NUMBER_U8 5

// uint16_t
#define FASTBOX_NUMBER_U16 6

// uint32_t
#define FASTBOX_NUMBER_U32 7

// uint64_t
#define FASTBOX_NUMBER_U64 8

// float
#define FASTBOX_NUMBER_F32 9

// double
#define FASTBOX_NUMBER_F64 10

// The sum. Integers wrap.
#define FASTBOX_REDUCE_SUM 1

// The product. Integers wrap.
#define FASTBOX_REDUCE_PRODUCT 2

// The least.
#define FASTBOX_REDUCE_MIN 3

// The greatest.
#define FASTBOX_REDUCE_MAX 4

// Bitwise and, of integers.
#define FASTBOX_REDUCE_AND 5

// Bitwise or, of integers.
#define FASTBOX_REDUCE_OR 6

// Bitwise exclusive or, of integers.
#define FASTBOX_REDUCE_XOR 7

// Bytes in the small ring that this side sends through.
#define FASTBOX_OPTION_FASTBOX_SIZE 1

// Bytes in the large ring that this side sends through.
#define FASTBOX_OPTION_FIFO_SIZE 2

// Bytes of FIFO that all the peers of an endpoint together may use towards it.
#define FASTBOX_OPTION_FIFO_BUDGET 3

// The longest message that this side accepts.
#define FASTBOX_OPTION_MAX_MESSAGE 4

// The longest message that this side sends so that it can be read in place.
#define FASTBOX_OPTION_MAX_IN_PLACE 5

// Bytes lent to one peer and not yet received, past which lending waits.
#define FASTBOX_OPTION_MAX_LENT_BYTES 6

// Bytes of one peer's buffers that this side holds, past which it copies.
#define FASTBOX_OPTION_MAX_HELD_BYTES 7

// How many of one peer's buffers this side holds, past which it copies.
#define FASTBOX_OPTION_MAX_HELD_LOANS 8

// Nanoseconds that a wait spins at most before it sleeps.
#define FASTBOX_OPTION_SPIN 9

// Forces one of the FASTBOX_ENGINE_ constants.
#define FASTBOX_OPTION_ENGINE 10

// The length from which a send that may wait uses XPMEM or CMA.
#define FASTBOX_OPTION_SINGLE_COPY_FROM 11

// The timeout of the calls that take none. With one, connecting also waits for the name.
#define FASTBOX_OPTION_TIMEOUT 12

// One more user id to talk to.
#define FASTBOX_OPTION_ALLOW_USER 13

// 1 to talk to every user.
#define FASTBOX_OPTION_ALLOW_ANY_USER 14

// 1 to let this user's processes trace this one despite Yama, so that CMA works.
#define FASTBOX_OPTION_ALLOW_PTRACE 15

// The most bytes that a pool has out at once.
#define FASTBOX_OPTION_POOL_LIMIT 16

// The size of the huge pages to use while some are free, or 0 for none.
#define FASTBOX_OPTION_HUGE_PAGES_PREFER 17

// The size of the huge pages to use or else fail, or 0 for none.
#define FASTBOX_OPTION_HUGE_PAGES_REQUIRE 18

// How many of its last messages a publisher keeps for late subscribers.
#define FASTBOX_OPTION_HISTORY 19

// 0 for a member of a topic to answer newcomers only during its own calls.
#define FASTBOX_OPTION_BACKGROUND_THREAD 20

// Bytes of unreceived messages in a new mpmc channel, past which sends wait.
#define FASTBOX_OPTION_CHANNEL_CAPACITY 21

// 1 for a new mpmc channel to keep one order for all its senders.
#define FASTBOX_OPTION_ORDERED_CHANNEL 22

// The word is the value.
#define FASTBOX_COMPARISON_EQ 1

// The word is not the value.
#define FASTBOX_COMPARISON_NE 2

// The word is less.
#define FASTBOX_COMPARISON_LT 3

// The word is less or equal.
#define FASTBOX_COMPARISON_LE 4

// The word is greater.
#define FASTBOX_COMPARISON_GT 5

// The word is greater or equal.
#define FASTBOX_COMPARISON_GE 6

// Get from it.
#define FASTBOX_ACCESS_READ 1

// Put to it.
#define FASTBOX_ACCESS_WRITE 2

// Run atomics on it.
#define FASTBOX_ACCESS_ATOMIC 4

// Messages sent.
#define FASTBOX_STAT_MESSAGES_SENT 1

// Bytes of messages sent.
#define FASTBOX_STAT_BYTES_SENT 2

// Messages received.
#define FASTBOX_STAT_MESSAGES_RECEIVED 3

// Bytes of messages received.
#define FASTBOX_STAT_BYTES_RECEIVED 4

// Messages sent as a loan.
#define FASTBOX_STAT_LOANS_SENT 5

// Loans received and read in place.
#define FASTBOX_STAT_LOANS_RECEIVED 6

// Messages that the receiver pulled through XPMEM or CMA.
#define FASTBOX_STAT_SINGLE_COPIES_SENT 7

// Messages pulled, and puts and gets made, through XPMEM or CMA.
#define FASTBOX_STAT_SINGLE_COPIES_MADE 8

// Puts, gets and atomics completed.
#define FASTBOX_STAT_ONE_SIDED_OPERATIONS 9

// Times that this side rang a peer's doorbell.
#define FASTBOX_STAT_WAKEUPS_SENT 10

// Times that this side went to sleep.
#define FASTBOX_STAT_SLEEPS 11

// Bytes of this side's FIFOs that may be resident now.
#define FASTBOX_STAT_FIFO_BYTES 12

// Bytes of an endpoint's budget that its peers hold now.
#define FASTBOX_STAT_FIFO_BYTES_GRANTED 13

// Shares one cache line with its record's header.
#define FASTBOX_LIMIT_INLINE 1

// Stays in the fastbox, on a quiet connection.
#define FASTBOX_LIMIT_FASTBOX 2

// Is one record, which the receiver can read in place.
#define FASTBOX_LIMIT_IN_PLACE 3

// Fits an empty FIFO, so that its send need not wait for the receiver.
#define FASTBOX_LIMIT_FIFO 4

// Is accepted at all.
#define FASTBOX_LIMIT_MESSAGE 5

// It loses nothing: the publisher waits for it.
#define FASTBOX_DELIVERY_EVERY 1

// It loses the oldest messages.
#define FASTBOX_DELIVERY_RECENT 2

// Each receive gives a publisher's newest message.
#define FASTBOX_DELIVERY_LATEST 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Copies the root's bytes to all other ranks. If ranks disagree on a collective or its lengths, each
// gets an error that says how, and the group goes on. A rank with a bad pointer or constant gets an
// error that names it, and to the others it seems to be in a broadcast.
enum fastbox_status fastbox_group_broadcast(struct fastbox_group *group,
                                            size_t root,
                                            void *data,
                                            size_t len);

// Fills `all` with the `len` bytes of `mine` of each rank, in rank order.
enum fastbox_status fastbox_group_all_gather(struct fastbox_group *group,
                                             const void *mine,
                                             void *all,
                                             size_t len);

// Like fastbox_group_all_gather, where rank n gives lens[n] bytes.
enum fastbox_status fastbox_group_all_gather_varying(struct fastbox_group *group,
                                                     const void *mine,
                                                     void *all,
                                                     const size_t *lens);

// Like fastbox_group_all_gather, but only the root's `all` is filled. The others' may be null.
enum fastbox_status fastbox_group_gather(struct fastbox_group *group,
                                         size_t root,
                                         const void *mine,
                                         void *all,
                                         size_t len);

// Like fastbox_group_gather, where rank n gives lens[n] bytes.
enum fastbox_status fastbox_group_gather_varying(struct fastbox_group *group,
                                                 size_t root,
                                                 const void *mine,
                                                 void *all,
                                                 const size_t *lens);

// Fills the `mine` of rank n with block n of the root's `all`. The others' `all` may be null.
enum fastbox_status fastbox_group_scatter(struct fastbox_group *group,
                                          size_t root,
                                          const void *all,
                                          void *mine,
                                          size_t len);

// Like fastbox_group_scatter, where rank n gets lens[n] bytes.
enum fastbox_status fastbox_group_scatter_varying(struct fastbox_group *group,
                                                  size_t root,
                                                  const void *all,
                                                  void *mine,
                                                  const size_t *lens);

// Sends block n of `from` to rank n, and fills block n of `into` from it. A block has `len` bytes.
enum fastbox_status fastbox_group_all_to_all(struct fastbox_group *group,
                                             const void *from,
                                             void *into,
                                             size_t len);

// Like fastbox_group_all_to_all, where from_lens[n] bytes go to rank n, and into_lens[n] come back.
enum fastbox_status fastbox_group_all_to_all_varying(struct fastbox_group *group,
                                                     const void *from,
                                                     void *into,
                                                     const size_t *from_lens,
                                                     const size_t *into_lens);

// Replaces each of the `count` elements by the combination of that element of all ranks.
enum fastbox_status fastbox_group_all_reduce(struct fastbox_group *group,
                                             void *data,
                                             size_t count,
                                             fastbox_number number,
                                             fastbox_reduce op);

// Like fastbox_group_all_reduce, but only the root's data changes.
enum fastbox_status fastbox_group_reduce(struct fastbox_group *group,
                                         size_t root,
                                         void *data,
                                         size_t count,
                                         fastbox_number number,
                                         fastbox_reduce op);

// Like fastbox_group_all_reduce, but rank n gets the result of the ranks 0 to n.
enum fastbox_status fastbox_group_scan(struct fastbox_group *group,
                                       void *data,
                                       size_t count,
                                       fastbox_number number,
                                       fastbox_reduce op);

// Combines the ranks' `all`, and fills the `mine` of rank n with block n of the result. A block has
// `count` elements.
enum fastbox_status fastbox_group_reduce_scatter(struct fastbox_group *group,
                                                 const void *all,
                                                 void *mine,
                                                 size_t count,
                                                 fastbox_number number,
                                                 fastbox_reduce op);

// Makes a team of the ranks that give the same colour, in the order of their keys. A team is a group
// with collectives of its own, and is freed with fastbox_group_free.
enum fastbox_status fastbox_group_split(struct fastbox_group *group,
                                        size_t colour,
                                        size_t key,
                                        struct fastbox_group **team);

// The number that a rank of a team has in the group that was first joined.
enum fastbox_status fastbox_group_world_rank(struct fastbox_group *group,
                                             size_t rank,
                                             size_t *world_rank);

// The defaults. Tuning options that are not set come from the FASTBOX_* variables.
enum fastbox_status fastbox_config_new(struct fastbox_config **config);

// Sets an option. A size that is out of range is an error of the constructor that is given it.
enum fastbox_status fastbox_config_set(struct fastbox_config *config,
                                       fastbox_option option,
                                       uint64_t value);

// Frees the options.
enum fastbox_status fastbox_config_free(struct fastbox_config *config);

// An endpoint that can be reached by its address.
enum fastbox_status fastbox_endpoint_new(const struct fastbox_config *config,
                                         struct fastbox_endpoint **endpoint);

// An endpoint that can also be reached by a name, as for a listener.
enum fastbox_status fastbox_endpoint_bind(const char *name,
                                          const struct fastbox_config *config,
                                          struct fastbox_endpoint **endpoint);

// What another endpoint needs to connect to this one.
enum fastbox_status fastbox_endpoint_address(struct fastbox_endpoint *endpoint,
                                             struct fastbox_address *address);

// A peer's own address.
enum fastbox_status fastbox_endpoint_peer_address(struct fastbox_endpoint *endpoint,
                                                  fastbox_peer_id peer,
                                                  struct fastbox_address *address);

// Connects by name, and returns once the peer has answered. If the two are connected already, this
// gives the id that the peer has.
enum fastbox_status fastbox_endpoint_connect(struct fastbox_endpoint *endpoint,
                                             const char *name,
                                             fastbox_peer_id *peer);

// Connects by address. An endpoint's own gives the id by which it talks to itself.
enum fastbox_status fastbox_endpoint_connect_address(struct fastbox_endpoint *endpoint,
                                                     const struct fastbox_address *address,
                                                     fastbox_peer_id *peer);

// Closes the connection to a peer, which still gets all that was sent. Its unread messages are dropped.
enum fastbox_status fastbox_endpoint_disconnect(struct fastbox_endpoint *endpoint,
                                                fastbox_peer_id peer);

// Ends the connection to a peer at once, even if that is stalled. Its started operations end with
// FASTBOX_CLOSED. Buffers that it has borrowed are never used again, since it may still read them.
enum fastbox_status fastbox_endpoint_abort(struct fastbox_endpoint *endpoint, fastbox_peer_id peer);

// Sends a whole message of any length. If it fails, it sends nothing.
enum fastbox_status fastbox_endpoint_send(struct fastbox_endpoint *endpoint,
                                          fastbox_peer_id to,
                                          uint8_t tag,
                                          const void *bytes,
                                          size_t len,
                                          uint64_t timeout);

// Sends all the pieces as one message.
enum fastbox_status fastbox_endpoint_send_vectored(struct fastbox_endpoint *endpoint,
                                                   fastbox_peer_id to,
                                                   uint8_t tag,
                                                   const struct iovec *pieces,
                                                   size_t count,
                                                   uint64_t timeout);

// Lends a frozen buffer, with a copy of a header, which may be empty. The handle stays the caller's.
enum fastbox_status fastbox_endpoint_send_buf(struct fastbox_endpoint *endpoint,
                                              fastbox_peer_id to,
                                              uint8_t tag,
                                              const void *header,
                                              size_t header_len,
                                              const struct fastbox_buf *buf,
                                              uint64_t timeout);

// Sends any payload: also one with attachments, or with a buffer to hand over.
enum fastbox_status fastbox_endpoint_send_payload(struct fastbox_endpoint *endpoint,
                                                  fastbox_peer_id to,
                                                  const struct fastbox_payload *payload,
                                                  uint64_t timeout);

// Starts a send that never blocks. The bytes must stay as they are until its FASTBOX_EVENT_DONE,
// which also carries any error. Later sends to the peer queue behind it.
enum fastbox_status fastbox_endpoint_start_send(struct fastbox_endpoint *endpoint,
                                                fastbox_peer_id to,
                                                uint8_t tag,
                                                const void *bytes,
                                                size_t len,
                                                fastbox_operation_id *operation);

// Waits for the next message from any peer. A departure is reported once, as an error with a
// fastbox_error_peer, and the endpoint works on. FASTBOX_LIMIT_REACHED may name a peer too, which
// has not left.
enum fastbox_status fastbox_endpoint_recv(struct fastbox_endpoint *endpoint,
                                          uint64_t timeout,
                                          fastbox_peer_id *from,
                                          struct fastbox_message **message);

// Waits for the next message from one peer. Those of the others stay.
enum fastbox_status fastbox_endpoint_recv_from(struct fastbox_endpoint *endpoint,
                                               fastbox_peer_id from,
                                               uint64_t timeout,
                                               struct fastbox_message **message);

// The longest message on one path to a peer.
enum fastbox_status fastbox_endpoint_limits(struct fastbox_endpoint *endpoint,
                                            fastbox_peer_id peer,
                                            fastbox_limit limit,
                                            size_t *len);

// One counter, of all peers together, past ones too.
enum fastbox_status fastbox_endpoint_stats(struct fastbox_endpoint *endpoint,
                                           fastbox_stat stat,
                                           uint64_t *value);

// Closes every connection, and abandons the operations that have not ended.
enum fastbox_status fastbox_endpoint_free(struct fastbox_endpoint *endpoint);

// Joins as one rank of 0 to size - 1, and returns once all have, in any order.
enum fastbox_status fastbox_group_join(const char *name,
                                       size_t rank,
                                       size_t size,
                                       const struct fastbox_config *config,
                                       struct fastbox_group **group);

// Joins this job's processes on this machine, as started by fastbox run, mpirun, srun or torchrun.
enum fastbox_status fastbox_group_from_env(const struct fastbox_config *config,
                                           struct fastbox_group **group);

// This process's rank.
enum fastbox_status fastbox_group_rank(struct fastbox_group *group, size_t *rank);

// How many ranks there are.
enum fastbox_status fastbox_group_size(struct fastbox_group *group, size_t *size);

// The endpoint for messages, which is connected to every rank. It is a part of the group: it goes
// with it, and using it counts as using the group.
enum fastbox_status fastbox_group_endpoint(struct fastbox_group *group,
                                           struct fastbox_endpoint **endpoint);

// Waits until every rank has called this. If one has died or left, the error names it.
enum fastbox_status fastbox_group_barrier(struct fastbox_group *group);

// Allocates zeroed bytes on every rank. Null hints stand for the defaults.
enum fastbox_status fastbox_group_alloc(struct fastbox_group *group,
                                        size_t len,
                                        const struct fastbox_hints *hints,
                                        struct fastbox_sym *sym);

// Makes memory of the same length on every rank symmetric, in place. It must stay valid until
// fastbox_group_free_sym has succeeded, or else for as long as another rank runs.
enum fastbox_status fastbox_group_expose_raw(struct fastbox_group *group,
                                             void *start,
                                             size_t len,
                                             struct fastbox_sym *sym);

// Moves an allocation to one of another length. The bytes that fit are kept, and new ones are zero.
enum fastbox_status fastbox_group_resize(struct fastbox_group *group,
                                         struct fastbox_sym sym,
                                         size_t len,
                                         struct fastbox_sym *resized);

// Frees an allocation, or ends the exposure of memory.
enum fastbox_status fastbox_group_free_sym(struct fastbox_group *group, struct fastbox_sym sym);

// Where a rank's copy of an allocation is in this process, until that is freed or resized.
enum fastbox_status fastbox_group_as_ptr(struct fastbox_group *group,
                                         size_t rank,
                                         struct fastbox_sym sym,
                                         void **start);

// Writes to a rank's copy. It is there when this returns.
enum fastbox_status fastbox_group_put(struct fastbox_group *group,
                                      size_t rank,
                                      struct fastbox_sym to,
                                      size_t offset,
                                      const void *from,
                                      size_t len);

// Reads from a rank's copy.
enum fastbox_status fastbox_group_get(struct fastbox_group *group,
                                      size_t rank,
                                      struct fastbox_sym from,
                                      size_t offset,
                                      void *into,
                                      size_t len);

// Runs an atomic on an aligned 64-bit word of a rank's copy, and wakes that rank's wait.
enum fastbox_status fastbox_group_atomic(struct fastbox_group *group,
                                         size_t rank,
                                         struct fastbox_sym at,
                                         size_t offset,
                                         struct fastbox_op op,
                                         uint64_t *old);

// Runs an atomic on an aligned 32-bit word.
enum fastbox_status fastbox_group_atomic32(struct fastbox_group *group,
                                           size_t rank,
                                           struct fastbox_sym at,
                                           size_t offset,
                                           struct fastbox_op op,
                                           uint32_t *old);

// A put, and then an atomic on a word of the same rank. Whoever sees the signal also sees the data.
enum fastbox_status fastbox_group_put_signal(struct fastbox_group *group,
                                             size_t rank,
                                             struct fastbox_sym to,
                                             size_t offset,
                                             const void *from,
                                             size_t len,
                                             struct fastbox_sym signal,
                                             size_t signal_offset,
                                             struct fastbox_op op);

// Sleeps until a signal or an atomic has made this rank's word compare as asked, and gives the word.
// It fails if a rank has died.
enum fastbox_status fastbox_group_wait_until(struct fastbox_group *group,
                                             struct fastbox_sym at,
                                             size_t offset,
                                             fastbox_comparison comparison,
                                             uint64_t value,
                                             uint64_t timeout,
                                             uint64_t *found);

// Leaves the group, which ends all access to this rank's memory. So let a barrier come first.
enum fastbox_status fastbox_group_free(struct fastbox_group *group);

// Takes a name. One with a '/' in it is a path, which works between containers.
enum fastbox_status fastbox_listener_bind(const char *name,
                                          const struct fastbox_config *config,
                                          struct fastbox_listener **listener);

// Waits for the next client. The listener works on after every error.
enum fastbox_status fastbox_listener_accept(const struct fastbox_listener *listener,
                                            uint64_t timeout,
                                            struct fastbox_link **link);

// Gives the descriptor for poll or epoll, and says whether it is now safe to sleep until that is
// readable. If not, try to accept. The descriptor is always the same; never read or close it.
enum fastbox_status fastbox_listener_arm(const struct fastbox_listener *listener,
                                         int *fd,
                                         bool *may_sleep);

// Gives up the name. Links that were accepted go on.
enum fastbox_status fastbox_listener_free(struct fastbox_listener *listener);

// Connects, and returns once the listener has accepted. Without FASTBOX_OPTION_TIMEOUT it fails at
// once if nobody listens.
enum fastbox_status fastbox_link_connect(const char *name,
                                         const struct fastbox_config *config,
                                         struct fastbox_link **link);

// Meets the peer over a Unix stream socket, and returns once that has done the same with the other
// end. The socket stays the caller's, who should close it.
enum fastbox_status fastbox_link_from_socket(int socket,
                                             const struct fastbox_config *config,
                                             struct fastbox_link **link);

// The link to the Rust program that started this one with Link::spawn.
enum fastbox_status fastbox_link_from_parent(const struct fastbox_config *config,
                                             struct fastbox_link **link);

// Two ends of one link, for threads and tests.
enum fastbox_status fastbox_link_pair(const struct fastbox_config *config,
                                      struct fastbox_link **left,
                                      struct fastbox_link **right);

// Sends a whole message of any length. If it fails, it sends nothing.
enum fastbox_status fastbox_link_send(struct fastbox_link *link,
                                      uint8_t tag,
                                      const void *bytes,
                                      size_t len,
                                      uint64_t timeout);

// Sends all the pieces as one message.
enum fastbox_status fastbox_link_send_vectored(struct fastbox_link *link,
                                               uint8_t tag,
                                               const struct iovec *pieces,
                                               size_t count,
                                               uint64_t timeout);

// Lends a frozen buffer, with a copy of a header, which may be empty. The handle stays the caller's.
enum fastbox_status fastbox_link_send_buf(struct fastbox_link *link,
                                          uint8_t tag,
                                          const void *header,
                                          size_t header_len,
                                          const struct fastbox_buf *buf,
                                          uint64_t timeout);

// Sends any payload: also one with attachments, or with a buffer to hand over.
enum fastbox_status fastbox_link_send_payload(struct fastbox_link *link,
                                              const struct fastbox_payload *payload,
                                              uint64_t timeout);

// Waits for the next message. After the last comes FASTBOX_CLOSED or FASTBOX_PEER_DIED.
enum fastbox_status fastbox_link_recv(struct fastbox_link *link,
                                      uint64_t timeout,
                                      struct fastbox_message **message);

// Waits for the next message, and copies it to a buffer. A header comes before its body.
enum fastbox_status fastbox_link_recv_into(struct fastbox_link *link,
                                           void *buffer,
                                           size_t capacity,
                                           uint64_t timeout,
                                           size_t *len);

// Waits until the next message has begun to arrive, and leaves it there.
enum fastbox_status fastbox_link_peek(struct fastbox_link *link,
                                      uint64_t timeout,
                                      uint8_t *tag,
                                      size_t *len);

// Like fastbox_listener_arm, for the next message. It counts as receiving.
enum fastbox_status fastbox_link_arm(struct fastbox_link *link, int *fd, bool *may_sleep);

// Like fastbox_listener_arm, for room after a send that would block. It counts as sending.
enum fastbox_status fastbox_link_arm_send(struct fastbox_link *link, int *fd, bool *may_sleep);

// The longest message on one path. It counts as sending.
enum fastbox_status fastbox_link_limits(struct fastbox_link *link,
                                        fastbox_limit limit,
                                        size_t *len);

// One counter, of both directions. It counts as sending and as receiving.
enum fastbox_status fastbox_link_stats(const struct fastbox_link *link,
                                       fastbox_stat stat,
                                       uint64_t *value);

// Closes the link. The peer receives what was sent, and then FASTBOX_CLOSED.
enum fastbox_status fastbox_link_free(struct fastbox_link *link);

// Closes and frees a link whose peer has stalled. Buffers that it has borrowed no longer count
// against their pools' limits. They are never used again, since it may still read them.
enum fastbox_status fastbox_link_abort(struct fastbox_link *link);

// The parts of a message, which last until it is freed.
enum fastbox_status fastbox_message_as_ref(const struct fastbox_message *message,
                                           struct fastbox_message_ref *parts);

// Whether the body lies where its sender wrote it.
enum fastbox_status fastbox_message_is_lent(const struct fastbox_message *message, bool *is_lent);

// Turns the body into a frozen buffer, which can be lent onward. A body that was lent is not copied.
// It frees the message, even if it fails.
enum fastbox_status fastbox_message_into_buf(struct fastbox_message *message,
                                             struct fastbox_buf **buf);

// Takes the attached buffers, in their order. Free each, and give the array to free().
enum fastbox_status fastbox_message_take_bufs(struct fastbox_message *message,
                                              struct fastbox_buf ***bufs,
                                              size_t *count);

// Takes the attached descriptors, in their order. Close each, and give the array to free().
enum fastbox_status fastbox_message_take_fds(struct fastbox_message *message,
                                             int **fds,
                                             size_t *count);

// Frees a message. One that was lent goes back to its pool.
enum fastbox_status fastbox_message_free(struct fastbox_message *message);

// A channel without a name.
enum fastbox_status fastbox_mpmc_channel(const struct fastbox_config *config,
                                         struct fastbox_mpmc_sender **sender,
                                         struct fastbox_mpmc_receiver **receiver);

// Makes a channel under a name, to which halves of both kinds can connect. Until this half is freed,
// the name counts as a half of each kind, so that nobody gets FASTBOX_CLOSED.
enum fastbox_status fastbox_mpmc_sender_bind(const char *name,
                                             const struct fastbox_config *config,
                                             struct fastbox_mpmc_sender **sender);

// Joins the channel of a name. Without FASTBOX_OPTION_TIMEOUT it fails at once if there is none.
enum fastbox_status fastbox_mpmc_sender_connect(const char *name,
                                                const struct fastbox_config *config,
                                                struct fastbox_mpmc_sender **sender);

// Fills in FASTBOX_MPMC_FDS descriptors, to attach to a payload. They stay the sender's.
enum fastbox_status fastbox_mpmc_sender_as_fds(const struct fastbox_mpmc_sender *sender, int *fds);

// A sender from the FASTBOX_MPMC_FDS descriptors of another. They stay the caller's, and keep the
// channel open until they are closed.
enum fastbox_status fastbox_mpmc_sender_from_fds(const int *fds,
                                                 const struct fastbox_config *config,
                                                 struct fastbox_mpmc_sender **sender);

// Another sender of the same channel. This is how a forked child takes up one that it inherited.
enum fastbox_status fastbox_mpmc_sender_reopen(const struct fastbox_mpmc_sender *sender,
                                               struct fastbox_mpmc_sender **reopened);

// Sends a message to one receiver. It waits while the channel is at its capacity.
enum fastbox_status fastbox_mpmc_sender_send(const struct fastbox_mpmc_sender *sender,
                                             const struct fastbox_payload *payload,
                                             uint64_t timeout);

// A new handle on the channel's own pool. Buffers of any other pool are copied into the channel.
enum fastbox_status fastbox_mpmc_sender_pool(const struct fastbox_mpmc_sender *sender,
                                             struct fastbox_pool **pool);

// Like fastbox_listener_arm, for room after a send that would block.
enum fastbox_status fastbox_mpmc_sender_arm(struct fastbox_mpmc_sender *sender,
                                            int *fd,
                                            bool *may_sleep);

// Frees the half. After the last sender and the last job, receivers get FASTBOX_CLOSED.
enum fastbox_status fastbox_mpmc_sender_free(struct fastbox_mpmc_sender *sender);

// Makes a channel under a name, to which halves of both kinds can connect. Until this half is freed,
// the name counts as a half of each kind, so that nobody gets FASTBOX_CLOSED.
enum fastbox_status fastbox_mpmc_receiver_bind(const char *name,
                                               const struct fastbox_config *config,
                                               struct fastbox_mpmc_receiver **receiver);

// Joins the channel of a name. Without FASTBOX_OPTION_TIMEOUT it fails at once if there is none.
enum fastbox_status fastbox_mpmc_receiver_connect(const char *name,
                                                  const struct fastbox_config *config,
                                                  struct fastbox_mpmc_receiver **receiver);

// Fills in FASTBOX_MPMC_FDS descriptors, to attach to a payload. They stay the receiver's.
enum fastbox_status fastbox_mpmc_receiver_as_fds(const struct fastbox_mpmc_receiver *receiver,
                                                 int *fds);

// A receiver from the FASTBOX_MPMC_FDS descriptors of another. They stay the caller's, and keep the
// channel open until they are closed.
enum fastbox_status fastbox_mpmc_receiver_from_fds(const int *fds,
                                                   const struct fastbox_config *config,
                                                   struct fastbox_mpmc_receiver **receiver);

// Another receiver of the same channel. This is how a forked child takes up one that it inherited.
enum fastbox_status fastbox_mpmc_receiver_reopen(const struct fastbox_mpmc_receiver *receiver,
                                                 struct fastbox_mpmc_receiver **reopened);

// Waits for a message, which is lost if this process dies.
enum fastbox_status fastbox_mpmc_receiver_recv(const struct fastbox_mpmc_receiver *receiver,
                                               uint64_t timeout,
                                               struct fastbox_message **message);

// Waits for a message, which the channel keeps as a job until fastbox_claim_done.
enum fastbox_status fastbox_mpmc_receiver_take(const struct fastbox_mpmc_receiver *receiver,
                                               uint64_t timeout,
                                               struct fastbox_message **message,
                                               struct fastbox_claim **claim);

// Like fastbox_listener_arm, for the next message.
enum fastbox_status fastbox_mpmc_receiver_arm(struct fastbox_mpmc_receiver *receiver,
                                              int *fd,
                                              bool *may_sleep);

// Frees the half. After the last receiver, senders get FASTBOX_CLOSED.
enum fastbox_status fastbox_mpmc_receiver_free(struct fastbox_mpmc_receiver *receiver);

// How often the job has been taken. The first time is 1.
enum fastbox_status fastbox_claim_attempt(const struct fastbox_claim *claim, uint32_t *attempt);

// Ends the job for good, and frees the claim.
enum fastbox_status fastbox_claim_done(struct fastbox_claim *claim);

// Gives the job up, so that it is offered again once its message has been freed too.
enum fastbox_status fastbox_claim_free(struct fastbox_claim *claim);

// A pool, which takes no memory until it is used.
enum fastbox_status fastbox_pool_new(const struct fastbox_config *config,
                                     struct fastbox_pool **pool);

// A buffer that is aligned to 64 and not cleared. At the pool's limit, this waits for room.
enum fastbox_status fastbox_pool_alloc(const struct fastbox_pool *pool,
                                       size_t len,
                                       uint64_t timeout,
                                       struct fastbox_buf **buf);

// Gives all memory that no buffer uses back to the system.
enum fastbox_status fastbox_pool_trim(const struct fastbox_pool *pool);

// Frees the handle. The pool's buffers stay valid.
enum fastbox_status fastbox_pool_free(struct fastbox_pool *pool);

// Where to write a buffer that is not frozen yet. The address stays readable until it is freed.
enum fastbox_status fastbox_buf_as_ptr(struct fastbox_buf *buf, void **start);

// The bytes of a writable or frozen buffer, to read.
enum fastbox_status fastbox_buf_as_ref(const struct fastbox_buf *buf,
                                       const void **start,
                                       size_t *len);

// Ends the writing, so that the buffer can be lent.
enum fastbox_status fastbox_buf_freeze(struct fastbox_buf *buf);

// Ends the writing and the reading, so that one send can give the buffer to a peer who may write to
// it. Do not use its address any more.
enum fastbox_status fastbox_buf_into_handover(struct fastbox_buf *buf);

// Makes a buffer writable, perhaps at another address, if nobody else can read it. That is so for one
// that was handed over to this process, arrived as a copy, or has never been sent.
enum fastbox_status fastbox_buf_try_into_mut(struct fastbox_buf *buf);

// A second handle, on a part of a frozen buffer.
enum fastbox_status fastbox_buf_slice(const struct fastbox_buf *buf,
                                      size_t offset,
                                      size_t len,
                                      struct fastbox_buf **part);

// Frees the handle. The memory goes back to the pool after the last handle and the last loan.
enum fastbox_status fastbox_buf_free(struct fastbox_buf *buf);

// Does the work that is there, without blocking, and counts the events that it hands to the handler.
// A call that finds nothing makes no system call as a rule.
enum fastbox_status fastbox_endpoint_progress(struct fastbox_endpoint *endpoint,
                                              fastbox_handler handler,
                                              void *argument,
                                              size_t *count);

// Sleeps until there is work for fastbox_endpoint_progress, or a waker ends the wait.
enum fastbox_status fastbox_endpoint_wait(struct fastbox_endpoint *endpoint, uint64_t timeout);

// Like fastbox_listener_arm, for the next message or event.
enum fastbox_status fastbox_endpoint_arm(struct fastbox_endpoint *endpoint,
                                         int *fd,
                                         bool *may_sleep);

// Like fastbox_listener_arm, for room after a send to this peer that would block.
enum fastbox_status fastbox_endpoint_arm_send(struct fastbox_endpoint *endpoint,
                                              fastbox_peer_id peer,
                                              int *fd,
                                              bool *may_sleep);

// A handle with which other threads can end this endpoint's waits.
enum fastbox_status fastbox_endpoint_waker(struct fastbox_endpoint *endpoint,
                                           struct fastbox_waker **waker);

// Ends the present or the next wait. A receive that finds no message fails with FASTBOX_WOKEN.
enum fastbox_status fastbox_waker_wake(const struct fastbox_waker *waker);

// Frees the handle, before or after its endpoint.
enum fastbox_status fastbox_waker_free(struct fastbox_waker *waker);

// Exposes fresh, zeroed shared memory: the fastest kind. The config is for its huge pages.
enum fastbox_status fastbox_endpoint_expose(struct fastbox_endpoint *endpoint,
                                            size_t len,
                                            fastbox_access access,
                                            const struct fastbox_config *config,
                                            struct fastbox_region **region);

// Exposes any range of the caller's memory, aligned or not. It must stay valid until
// fastbox_region_revoke has succeeded.
enum fastbox_status fastbox_endpoint_expose_raw(struct fastbox_endpoint *endpoint,
                                                void *start,
                                                size_t len,
                                                fastbox_access access,
                                                struct fastbox_region **region);

// What a peer needs to reach the region.
enum fastbox_status fastbox_region_key(const struct fastbox_region *region,
                                       struct fastbox_key *key);

// The region's first byte. The processor's atomics on it are atomic with those of peers.
enum fastbox_status fastbox_region_as_ptr(const struct fastbox_region *region, void **start);

// Revokes the key, and waits until no peer is inside. Then shared memory is gone, and the caller's
// is the caller's again. After a timeout the key is revoked all the same: call this again.
enum fastbox_status fastbox_region_revoke(struct fastbox_region *region, uint64_t timeout);

// Revokes the key and frees the handle. It never waits, so a peer may still be inside.
enum fastbox_status fastbox_region_free(struct fastbox_region *region);

// Writes to a peer's region. This waits for the owner on the first use of a shared region's key,
// and for private memory that neither XPMEM nor CMA reaches.
enum fastbox_status fastbox_endpoint_put(struct fastbox_endpoint *endpoint,
                                         fastbox_peer_id peer,
                                         const struct fastbox_key *key,
                                         size_t offset,
                                         const void *from,
                                         size_t len);

// Reads from a peer's region. It waits as a put does.
enum fastbox_status fastbox_endpoint_get(struct fastbox_endpoint *endpoint,
                                         fastbox_peer_id peer,
                                         const struct fastbox_key *key,
                                         size_t offset,
                                         void *into,
                                         size_t len);

// Runs an atomic on an aligned 64-bit word of a peer's region. On private memory the owner runs it.
enum fastbox_status fastbox_endpoint_atomic(struct fastbox_endpoint *endpoint,
                                            fastbox_peer_id peer,
                                            const struct fastbox_key *key,
                                            size_t offset,
                                            struct fastbox_op op,
                                            uint64_t *old);

// Runs an atomic on an aligned 32-bit word.
enum fastbox_status fastbox_endpoint_atomic32(struct fastbox_endpoint *endpoint,
                                              fastbox_peer_id peer,
                                              const struct fastbox_key *key,
                                              size_t offset,
                                              struct fastbox_op op,
                                              uint32_t *old);

// Starts a put that never waits. The bytes must stay as they are until its FASTBOX_EVENT_DONE.
// Started puts, gets and atomics to one peer take effect in order.
enum fastbox_status fastbox_endpoint_start_put(struct fastbox_endpoint *endpoint,
                                               fastbox_peer_id peer,
                                               const struct fastbox_key *key,
                                               size_t offset,
                                               const void *from,
                                               size_t len,
                                               fastbox_operation_id *operation);

// Starts a get that never waits. The bytes must be left alone until its FASTBOX_EVENT_DONE.
enum fastbox_status fastbox_endpoint_start_get(struct fastbox_endpoint *endpoint,
                                               fastbox_peer_id peer,
                                               const struct fastbox_key *key,
                                               size_t offset,
                                               void *into,
                                               size_t len,
                                               fastbox_operation_id *operation);

// Starts an atomic on a 64-bit word. Its FASTBOX_EVENT_DONE has the old value.
enum fastbox_status fastbox_endpoint_start_atomic(struct fastbox_endpoint *endpoint,
                                                  fastbox_peer_id peer,
                                                  const struct fastbox_key *key,
                                                  size_t offset,
                                                  struct fastbox_op op,
                                                  fastbox_operation_id *operation);

// Starts an atomic on a 32-bit word.
enum fastbox_status fastbox_endpoint_start_atomic32(struct fastbox_endpoint *endpoint,
                                                    fastbox_peer_id peer,
                                                    const struct fastbox_key *key,
                                                    size_t offset,
                                                    struct fastbox_op op,
                                                    fastbox_operation_id *operation);

// Takes a name, as fastbox_listener_bind does.
enum fastbox_status fastbox_server_bind(const char *name,
                                        const struct fastbox_config *config,
                                        struct fastbox_server **server);

// Waits for the next request, from any client.
enum fastbox_status fastbox_server_recv(struct fastbox_server *server,
                                        uint64_t timeout,
                                        struct fastbox_message **request,
                                        struct fastbox_responder **responder);

// Like fastbox_listener_arm, for the next request.
enum fastbox_status fastbox_server_arm(struct fastbox_server *server, int *fd, bool *may_sleep);

// Gives up the name. Requests that were received can still be answered.
enum fastbox_status fastbox_server_free(struct fastbox_server *server);

// Sends the reply, or its last part, and never waits. It frees the responder, even if it fails.
enum fastbox_status fastbox_responder_reply(struct fastbox_responder *responder,
                                            const struct fastbox_payload *payload);

// Sends one part of a reply. It waits while the caller is behind.
enum fastbox_status fastbox_responder_send_part(struct fastbox_responder *responder,
                                                const struct fastbox_payload *payload,
                                                uint64_t timeout);

// Ends a reply in parts. It frees the responder, even if it fails.
enum fastbox_status fastbox_responder_finish(struct fastbox_responder *responder);

// Whether the caller has given up, run out of time or died.
enum fastbox_status fastbox_responder_is_cancelled(const struct fastbox_responder *responder,
                                                   bool *is_cancelled);

// The nanoseconds from now to the caller's deadline, or FASTBOX_FOREVER if it has none.
enum fastbox_status fastbox_responder_time_left(const struct fastbox_responder *responder,
                                                uint64_t *timeout);

// Who called. The process id is 0 if the caller is not in this process's pid namespace.
enum fastbox_status fastbox_responder_credentials(const struct fastbox_responder *responder,
                                                  uint32_t *pid,
                                                  uint32_t *uid,
                                                  uint32_t *gid);

// Declines to answer. The call fails with FASTBOX_NO_REPLY.
enum fastbox_status fastbox_responder_free(struct fastbox_responder *responder);

// Connects, as fastbox_link_connect does.
enum fastbox_status fastbox_client_connect(const char *name,
                                           const struct fastbox_config *config,
                                           struct fastbox_client **client);

// Sends a request, and waits for its reply. The server learns the deadline. After a failure, see
// fastbox_error_may_have_reached_server. With a timeout of 0 it sends nothing, and fails with
// FASTBOX_TIMED_OUT. It is no cancellation point.
enum fastbox_status fastbox_client_call(const struct fastbox_client *client,
                                        const struct fastbox_payload *payload,
                                        uint64_t timeout,
                                        struct fastbox_message **reply);

// Sends a request, whose reply is waited for later. The timeout is that of the whole call, but with
// 0 the call has no deadline. It is no cancellation point.
enum fastbox_status fastbox_client_start(const struct fastbox_client *client,
                                         const struct fastbox_payload *payload,
                                         uint64_t timeout,
                                         struct fastbox_pending **pending);

// Like fastbox_listener_arm, for the replies to all calls that were started. No other thread may
// wait on this client meanwhile, since it could take the wake-up.
enum fastbox_status fastbox_client_arm(const struct fastbox_client *client,
                                       int *fd,
                                       bool *may_sleep);

// Frees the handle. Calls that were started go on.
enum fastbox_status fastbox_client_free(struct fastbox_client *client);

// Waits for the reply. The call goes on after this timeout, but not after its own.
enum fastbox_status fastbox_pending_wait(struct fastbox_pending *pending,
                                         uint64_t timeout,
                                         struct fastbox_message **reply);

// Waits for the next part of the reply, and gives null after the last. A single reply is one part.
enum fastbox_status fastbox_pending_next_part(struct fastbox_pending *pending,
                                              uint64_t timeout,
                                              struct fastbox_message **part);

// Whether the whole reply has been taken, or the call has failed. After FASTBOX_TIMED_OUT, this tells
// the call's own deadline from the end of one wait. Every wait on a failed call repeats its error.
enum fastbox_status fastbox_pending_is_over(const struct fastbox_pending *pending,
                                            bool *is_over);

// Frees the handle, and cancels the call if it has not ended.
enum fastbox_status fastbox_pending_free(struct fastbox_pending *pending);

// The cause and the cure of this thread's last error, or "". It lasts until the thread's next one.
const char *fastbox_error_text(void);

// The peer that this thread's last error is about. FASTBOX_NOT_FOUND if it names none.
enum fastbox_status fastbox_error_peer(fastbox_peer_id *peer);

// After FASTBOX_BUFFER_TOO_SMALL, the length of the message that waits. Else FASTBOX_NOT_FOUND.
enum fastbox_status fastbox_error_needed(size_t *len);

// After a call to a server has failed, whether that may have seen the request. If not, the call has
// had no effect, and is safe to make again.
enum fastbox_status fastbox_error_may_have_reached_server(bool *may_have);

// Joins a topic. Its members may do so in any order. A name with a '/' in it is a folder's path.
enum fastbox_status fastbox_publisher_open(const char *name,
                                           const struct fastbox_config *config,
                                           struct fastbox_publisher **publisher);

// Publishes a message. It waits only for subscribers with FASTBOX_DELIVERY_EVERY.
enum fastbox_status fastbox_publisher_send(struct fastbox_publisher *publisher,
                                           const struct fastbox_payload *payload,
                                           uint64_t timeout);

// How many subscribe now.
enum fastbox_status fastbox_publisher_subscribers(const struct fastbox_publisher *publisher,
                                                  size_t *count);

// Waits until at least so many subscribe.
enum fastbox_status fastbox_publisher_wait_for_subscribers(struct fastbox_publisher *publisher,
                                                           size_t count,
                                                           uint64_t timeout);

// Like fastbox_listener_arm, for what the last call would have waited for.
enum fastbox_status fastbox_publisher_arm(struct fastbox_publisher *publisher,
                                          int *fd,
                                          bool *may_sleep);

// Leaves the topic. Its subscribers still receive all that was sent.
enum fastbox_status fastbox_publisher_free(struct fastbox_publisher *publisher);

// Joins a topic. It then gets each publisher's history, and all that is sent afterwards.
enum fastbox_status fastbox_subscriber_open(const char *name,
                                            fastbox_delivery delivery,
                                            const struct fastbox_config *config,
                                            struct fastbox_subscriber **subscriber);

// Waits for the next message, from any publisher. A publisher's departure is no error.
enum fastbox_status fastbox_subscriber_recv(struct fastbox_subscriber *subscriber,
                                            uint64_t timeout,
                                            struct fastbox_message **message);

// Waits for the next message, and copies it to a buffer. A header comes before its body.
enum fastbox_status fastbox_subscriber_recv_into(struct fastbox_subscriber *subscriber,
                                                 void *buffer,
                                                 size_t capacity,
                                                 uint64_t timeout,
                                                 size_t *len);

// Exactly how many messages it has skipped so far.
enum fastbox_status fastbox_subscriber_missed(const struct fastbox_subscriber *subscriber,
                                              uint64_t *count);

// How many publishers it has now.
enum fastbox_status fastbox_subscriber_publishers(struct fastbox_subscriber *subscriber,
                                                  size_t *count);

// Like fastbox_listener_arm, for the next message.
enum fastbox_status fastbox_subscriber_arm(struct fastbox_subscriber *subscriber,
                                           int *fd,
                                           bool *may_sleep);

// Leaves the topic. Its messages stay valid.
enum fastbox_status fastbox_subscriber_free(struct fastbox_subscriber *subscriber);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FASTBOX_H */
