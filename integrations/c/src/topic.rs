//! Publish and subscribe.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;

use fastbox::topic::{Delivery, Publisher, Subscriber};

use crate::arguments::{answer, create, duration, free, given, handle, slice_mut, text, unknown};
use crate::cancel::wait;
use crate::config::{fastbox_config, or_default};
use crate::message::fastbox_message;
use crate::payload::{fastbox_payload, send_payload};
use crate::status::fastbox_status;

/// Sends each message to all subscribers of a topic.
pub struct fastbox_publisher(Publisher);

/// Receives the messages of all publishers of a topic.
pub struct fastbox_subscriber(Subscriber);

/// What happens when a subscriber falls behind.
pub type fastbox_delivery = u32;
/// It loses nothing: the publisher waits for it.
pub const FASTBOX_DELIVERY_EVERY: fastbox_delivery = 1;
/// It loses the oldest messages.
pub const FASTBOX_DELIVERY_RECENT: fastbox_delivery = 2;
/// Each receive gives a publisher's newest message.
pub const FASTBOX_DELIVERY_LATEST: fastbox_delivery = 3;

/// Joins a topic. Its members may do so in any order. A name with a '/' in it is a folder's path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_publisher_open(
    name: *const c_char,
    config: Option<&fastbox_config>,
    publisher: Option<&mut *mut fastbox_publisher>,
) -> fastbox_status {
    create(given!(publisher), || {
        // SAFETY: the header's contract.
        Ok(fastbox_publisher(Publisher::open_with(unsafe { text(name) }?, &or_default(config))?))
    })
}

/// Publishes a message. It waits only for subscribers with FASTBOX_DELIVERY_EVERY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_publisher_send(
    mut publisher: Option<&mut fastbox_publisher>,
    payload: *const fastbox_payload,
    timeout: u64,
) -> fastbox_status {
    send_payload!(
        payload,
        timeout,
        given!(publisher.as_deref_mut())?.0.send_timeout(payload, duration(timeout))
    )
}

/// How many subscribe now.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_publisher_subscribers(
    publisher: Option<&fastbox_publisher>,
    count: Option<&mut usize>,
) -> fastbox_status {
    answer(given!(count), || Ok(given!(publisher)?.0.subscribers()))
}

/// Waits until at least so many subscribe.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_publisher_wait_for_subscribers(
    mut publisher: Option<&mut fastbox_publisher>,
    count: usize,
    timeout: u64,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let publisher = &mut given!(publisher.as_deref_mut())?.0;
        Ok(publisher.wait_for_subscribers_timeout(count, duration(timeout))?)
    })
}

/// Like fastbox_listener_arm, for what the last call would have waited for.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_publisher_arm(
    publisher: Option<&mut fastbox_publisher>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let publisher = &mut given!(publisher)?.0;
        *given!(fd)? = publisher.as_raw_fd();
        Ok(publisher.arm())
    })
}

/// Leaves the topic. Its subscribers still receive all that was sent.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_publisher_free(
    publisher: Option<Box<fastbox_publisher>>,
) -> fastbox_status {
    free(publisher)
}

/// Joins a topic. It then gets each publisher's history, and all that is sent afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_subscriber_open(
    name: *const c_char,
    delivery: fastbox_delivery,
    config: Option<&fastbox_config>,
    subscriber: Option<&mut *mut fastbox_subscriber>,
) -> fastbox_status {
    create(given!(subscriber), || {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        let delivery = match delivery {
            FASTBOX_DELIVERY_EVERY => Delivery::Every,
            FASTBOX_DELIVERY_RECENT => Delivery::Recent,
            FASTBOX_DELIVERY_LATEST => Delivery::Latest,
            _ => return Err(unknown("delivery", delivery)),
        };
        Ok(fastbox_subscriber(Subscriber::open_with(name, delivery, &or_default(config))?))
    })
}

/// Waits for the next message, from any publisher. A publisher's departure is no error.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_subscriber_recv(
    mut subscriber: Option<&mut fastbox_subscriber>,
    timeout: u64,
    mut message: Option<&mut *mut fastbox_message>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let message = given!(message.as_deref_mut())?;
        let received = given!(subscriber.as_deref_mut())?.0.recv_timeout(duration(timeout))?;
        *message = handle(fastbox_message(received));
        Ok(())
    })
}

/// Waits for the next message, and copies it to a buffer. A header comes before its body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_subscriber_recv_into(
    mut subscriber: Option<&mut fastbox_subscriber>,
    buffer: *mut c_void,
    capacity: usize,
    timeout: u64,
    mut len: Option<&mut usize>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let (len, subscriber) = (given!(len.as_deref_mut())?, given!(subscriber.as_deref_mut())?);
        // SAFETY: the header's contract.
        let buffer = unsafe { slice_mut(buffer, capacity) }?;
        *len = subscriber.0.recv_into_timeout(buffer, duration(timeout))?;
        Ok(())
    })
}

/// Exactly how many messages it has skipped so far.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_subscriber_missed(
    subscriber: Option<&fastbox_subscriber>,
    count: Option<&mut u64>,
) -> fastbox_status {
    answer(given!(count), || Ok(given!(subscriber)?.0.missed()))
}

/// How many publishers it has now.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_subscriber_publishers(
    subscriber: Option<&mut fastbox_subscriber>,
    count: Option<&mut usize>,
) -> fastbox_status {
    answer(given!(count), || Ok(given!(subscriber)?.0.publishers()))
}

/// Like fastbox_listener_arm, for the next message.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_subscriber_arm(
    subscriber: Option<&mut fastbox_subscriber>,
    fd: Option<&mut c_int>,
    may_sleep: Option<&mut bool>,
) -> fastbox_status {
    answer(given!(may_sleep), || {
        let subscriber = &mut given!(subscriber)?.0;
        *given!(fd)? = subscriber.as_raw_fd();
        Ok(subscriber.arm())
    })
}

/// Leaves the topic. Its messages stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_subscriber_free(
    subscriber: Option<Box<fastbox_subscriber>>,
) -> fastbox_status {
    free(subscriber)
}
