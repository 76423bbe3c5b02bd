//! iceoryx2, polled, with loaned samples.

use std::mem::MaybeUninit;

use iceoryx2::prelude::*;

use crate::side::{SUBSCRIBERS, Side, consume, count_for};

type Ipc = Node<ipc::Service>;

pub fn run(workload: &str, sizes: &[usize]) {
    set_log_level(LogLevel::Error);
    let mut side = Side::fork();
    let node = side.in_turn(|_| NodeBuilder::new().create().unwrap());
    for &size in sizes {
        match workload {
            "fanout" => fanout(&mut side, &node, size),
            "call" => call(&mut side, &node, size),
            _ => pingpong(&mut side, &node, workload, size),
        }
    }
}

fn service_name(side: &Side, which: usize) -> ServiceName {
    ServiceName::new(&side.name(which)).unwrap()
}

/// Repeats `attempt` until it gives something.
fn poll<T, E: std::fmt::Debug>(mut attempt: impl FnMut() -> Result<Option<T>, E>) -> T {
    loop {
        if let Some(found) = attempt().unwrap() {
            return found;
        }
    }
}

/// Fills a loaned sample, request or response, and sends it.
macro_rules! send_filled {
    ($port:expr, $size:expr, $byte:expr) => {{
        let mut loan = $port.loan_slice_uninit($size).unwrap();
        loan.payload_mut().fill(MaybeUninit::new($byte));
        // SAFETY: every byte has just been written.
        let loan = unsafe { loan.assume_init() };
        loan.send().unwrap()
    }};
}

fn pingpong(side: &mut Side, node: &Ipc, workload: &str, size: usize) {
    let (publisher, subscriber) = side.in_turn(|side| {
        let [outgoing, incoming] = [side.rank, 1 - side.rank].map(|rank| {
            let builder =
                node.service_builder(&service_name(side, size + rank)).publish_subscribe::<[u8]>();
            builder
                .history_size(0)
                .subscriber_max_buffer_size(1)
                .max_subscribers(1)
                .open_or_create()
                .unwrap()
        });
        let publisher = outgoing.publisher_builder().initial_max_slice_len(size).create().unwrap();
        (publisher, incoming.subscriber_builder().create().unwrap())
    });
    let give = |byte| _ = send_filled!(publisher, size, byte);
    side.exchange(workload, size, count_for(size), give, || {
        consume(&poll(|| subscriber.receive()))
    });
}

fn fanout(side: &mut Side, node: &Ipc, size: usize) {
    let service = side.in_turn(|side| {
        let builder = node.service_builder(&service_name(side, size)).publish_subscribe::<[u8]>();
        let builder =
            builder.history_size(0).enable_safe_overflow(false).subscriber_max_buffer_size(256);
        builder.max_subscribers(SUBSCRIBERS).open_or_create().unwrap()
    });
    let count = count_for(size) / 4;
    if side.rank == 0 {
        side.barrier();
        let builder = service.publisher_builder().initial_max_slice_len(size);
        let publisher = builder
            .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
            .create()
            .unwrap();
        side.barrier();
        side.time("fanout", size, count, |byte| _ = send_filled!(publisher, size, byte));
    } else {
        let subscribers =
            [(); SUBSCRIBERS].map(|()| service.subscriber_builder().create().unwrap());
        side.barrier();
        side.barrier();
        // A publisher waits only for subscribers that have attached, which the first receive does.
        subscribers.iter().for_each(|subscriber| assert!(subscriber.receive().unwrap().is_none()));
        let take =
            |_| subscribers.iter().for_each(|subscriber| consume(&poll(|| subscriber.receive())));
        side.time("fanout", size, count, take);
    }
}

fn call(side: &mut Side, node: &Ipc, size: usize) {
    let service = side.in_turn(|side| {
        let builder =
            node.service_builder(&service_name(side, size)).request_response::<[u8], [u8]>();
        builder.max_clients(1).max_servers(1).open_or_create().unwrap()
    });
    if side.rank == 0 {
        let client = service.client_builder().initial_max_slice_len(size).create().unwrap();
        side.time("call", size, count_for(size), |byte| {
            let pending = send_filled!(client, size, byte);
            consume(&poll(|| pending.receive()));
        });
    } else {
        let server = service.server_builder().initial_max_slice_len(size).create().unwrap();
        side.time("call", size, count_for(size), |byte| {
            let request = poll(|| server.receive());
            consume(&request);
            send_filled!(request, size, byte);
        });
    }
}
