//! Waits while a test has paused tokio's clock, which then jumps to the next timer whenever the
//! runtime is idle.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use fastbox::tokio::{Endpoint, Link, Listener};
use fastbox::{Config, ErrorKind, Pool};

use crate::common::{frozen, kind, unique_name};
use crate::sleepy;

const HOUR: Duration = Duration::from_secs(3600);
const REAL_WAIT: Duration = Duration::from_millis(300);

/// Runs a future, and checks that it was polled no more often than a timer of 1 ms would explain.
async fn without_spinning<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut polls, start) = (pin!(future), 0, std::time::Instant::now());
    let outcome = poll_fn(|context| (polls += 1, future.as_mut().poll(context)).1).await;
    assert!(polls < 100 + start.elapsed().as_millis(), "{polls} polls in {:?}", start.elapsed());
    outcome
}

#[tokio::test(start_paused = true)]
async fn timeouts_follow_the_paused_clock() {
    let (mut link, _peer) = Link::pair_with(&sleepy()).unwrap();
    let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
    let (listener, nobody) = (Listener::bind(&unique_name()).unwrap(), unique_name());
    let start = tokio::time::Instant::now();
    let kinds = [
        kind(without_spinning(link.recv_timeout(HOUR)).await),
        kind(without_spinning(endpoint.recv_timeout(HOUR)).await),
        kind(without_spinning(listener.accept_timeout(HOUR)).await),
        kind(without_spinning(Link::connect_timeout(&nobody, HOUR)).await),
        kind(without_spinning(endpoint.connect_timeout(&nobody, HOUR)).await),
    ];
    assert_eq!(kinds, [ErrorKind::TimedOut; 5]);
    assert!(start.elapsed() >= 5 * HOUR);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_name_retries_by_the_real_clock() {
    let name = unique_name();
    let server = std::thread::spawn({
        let name = name.clone();
        move || {
            std::thread::sleep(REAL_WAIT);
            fastbox::Listener::bind(&name).unwrap().accept().unwrap().send("hello").unwrap();
        }
    });
    let mut link = without_spinning(Link::connect_timeout(&name, Duration::MAX)).await.unwrap();
    assert_eq!(&*link.recv().await.unwrap(), b"hello");
    server.join().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_with_memory_to_give_back_sleeps() {
    let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
    let address = endpoint.address();
    let peer = std::thread::spawn(move || {
        let mut peer = fastbox::Endpoint::new_with(&Config::new()).unwrap();
        let id = peer.connect_address(&address).unwrap();
        peer.send(id, "ready").unwrap();
        let _held = [(); 2].map(|()| peer.recv().unwrap());
        std::thread::sleep(REAL_WAIT);
        peer.send(id, "done").unwrap();
    });
    let (id, _) = endpoint.recv().await.unwrap();
    endpoint.send(id, &vec![1; 1 << 20]).await.unwrap();
    endpoint.send(id, &frozen(&Pool::new().unwrap(), &[2; 5000])).await.unwrap();
    assert_eq!(&*without_spinning(endpoint.recv_from(id)).await.unwrap(), b"done");
    peer.join().unwrap();
}
