//! What the fuzzers need of the internals: a peer that meets by the rules, and then keeps none.
//!
//! This exists only under `--cfg fuzzing`, and is no part of the interface.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crate::connection::{Connection, Dialer, IfAbsent, Local, shapes};
use crate::queue::Producer;
use crate::sys::sync::Ordering;
use crate::sys::{Mapping, SharedFile};
use crate::topic::{Delivery, Publisher, Subscriber};
use crate::wire::key::{DIRECTORY_LEN, ENTRY_WORDS, SLOTS, checksum, entry};
use crate::wire::topic as log;
use crate::{Config, Key, Result, rpc};

fn local(is_endpoint: bool, config: &Config) -> Result<(Local, Mapping)> {
    let (options, file) = (config.resolve()?, SharedFile::create(c"rogue", DIRECTORY_LEN, None)?);
    let directory = file.map_writable()?;
    let local = if is_endpoint {
        Local::for_endpoint(options, [1, 2], Arc::new(file))
    } else {
        Local::for_links(options)
    };
    Ok((local, directory))
}

/// A correct hello.
pub fn hello(is_endpoint: bool, config: &Config) -> Result<Vec<u8>> {
    Ok(local(is_endpoint, config)?.0.hello().encode().to_vec())
}

/// Compares two encoded shapes of types, as a handshake does.
pub fn compare_shapes(ours: &[u8], theirs: &[u8]) -> Result<()> {
    shapes::compare(ours, theirs, shapes::Direction::Sending)
}

/// A key that passes its checksum.
pub fn key(slot: usize, entry: [u64; ENTRY_WORDS]) -> Result<Key> {
    let mut words = [&entry[..], &[slot as u64]].concat();
    words.push(checksum(&words));
    Key::from_bytes(bytemuck::cast_slice(&words))
}

/// One side of a connection, which writes whatever it is told to.
pub struct Rogue {
    connection: Connection,
    /// For messages, and for the service lane.
    lanes: [Producer; 2],
    directory: Mapping,
}

impl Rogue {
    /// Connects to `name`. `answer` makes the other side accept.
    pub fn call(
        name: &str,
        is_endpoint: bool,
        config: &Config,
        answer: impl FnOnce(),
    ) -> Result<Self> {
        let (local, directory) = local(is_endpoint, config)?;
        Self::dial(name, &local, directory, answer)
    }

    /// The same, to an rpc server.
    pub fn call_server(name: &str, config: &Config, answer: impl FnOnce()) -> Result<Self> {
        Self::dial(name, &rpc::local(config)?, local(false, config)?.1, answer)
    }

    /// An rpc client, and the rogue as its server.
    pub fn serve(name: &str, config: &Config) -> Result<(rpc::Client, Self)> {
        let [client, server] = Connection::pair(&rpc::local(config)?)?;
        let rogue = Self::new(server, local(false, config)?.1)?;
        Ok((rpc::Client::new(name, rpc::local(config)?, client)?, rogue))
    }

    fn dial(name: &str, local: &Local, directory: Mapping, answer: impl FnOnce()) -> Result<Self> {
        let mut dialer = Dialer::new(name, IfAbsent::Fail);
        assert!(dialer.poll(local)?.is_none(), "the other side has answered by itself");
        answer();
        Self::new(dialer.poll(local)?.expect("the other side has answered"), directory)
    }

    fn new(connection: Connection, directory: Mapping) -> Result<Self> {
        let layout = &connection.own_layout;
        let lanes = [&layout.messages, &layout.service]
            .map(|lane| Producer::new(connection.outgoing.clone(), lane));
        Ok(Self { connection, lanes, directory })
    }

    /// Its doorbells: for what it sends, and for what it receives.
    pub fn sockets(&self) -> [BorrowedFd<'_>; 2] {
        [&self.connection.outgoing, &self.connection.incoming]
            .map(|segments| segments.socket.descriptor().as_fd())
    }

    /// Overwrites a word of its segment. The parts are the control words and the four rings.
    pub fn poke(&self, part: usize, index: usize, word: u64) {
        let layout = &self.connection.own_layout;
        let ([fastbox, fifo], [small, large]) = (&layout.messages.rings, &layout.service.rings);
        let part = [&(0..fastbox.start), fastbox, fifo, small, large][part % 5].clone();
        let offset = part.start + index * 8 % part.len();
        self.connection.outgoing.own.store(offset, word, Ordering::Relaxed);
    }

    /// Commits a record that is well framed, if there is room for it.
    pub fn record(&mut self, is_service: bool, kind: u8, tag: u8, payload: &[u8]) {
        let lane = &mut self.lanes[usize::from(is_service)];
        if let Ok(Some(span)) = lane.claim(payload.len()) {
            lane.write(span, 0, payload);
            // The other side may have closed on it.
            let _ = lane.commit(span, kind, tag);
        }
    }

    /// Lists a region in its directory.
    pub fn list(&self, slot: usize, words: [u64; ENTRY_WORDS]) -> Result<Key> {
        for (index, word) in words.into_iter().enumerate() {
            self.directory.store(entry(slot % SLOTS) + 8 * index, word, Ordering::Relaxed);
        }
        key(slot % SLOTS, words)
    }
}

/// Decodes the same bytes as each thing that members of a topic tell each other when they meet.
pub fn decode_topic_meeting(bytes: &[u8]) -> Result<()> {
    if let Some(seat) = str::from_utf8(bytes).ok().and_then(log::Seat::parse) {
        assert_eq!(seat.to_string().as_bytes(), bytes);
    }
    if let Ok(chunk) = log::ChunkName::decode(bytes) {
        assert!(bytes.starts_with(&chunk.encode()));
    }
    // The bytes follow a correct start, so that the later words are reached.
    let mut hello = hello(false, &Config::new())?;
    hello[32..].iter_mut().zip(bytes).for_each(|(to, byte)| *to = *byte);
    let hello = crate::wire::hello::Hello::decode(&hello)?;
    log::Seat::of_subscriber(&hello).map(drop).or_else(|_| log::Offer::decode(&hello).map(drop))
}

/// A publisher and a subscriber that have met, and whose log can be overwritten.
pub struct RogueTopic {
    /// It writes whatever it is told to.
    pub publisher: Publisher,
    /// It has the first block.
    pub subscriber: Subscriber,
}

impl RogueTopic {
    /// Neither waits for an answer, so they may have no thread.
    pub fn new(delivery: Delivery, config: &Config) -> Result<Self> {
        // In a folder, only the seats that are taken are called, which is much quicker.
        let name = format!("/tmp/fastbox-fuzz-topic-{}", std::process::id());
        let (mut publisher, _) = Publisher::begin(&name, config)?;
        let mut subscriber = Subscriber::begin(&name, delivery, config)?;
        publisher.try_wait_for_subscribers(1)?;
        assert_eq!(subscriber.publishers(), 1);
        std::fs::remove_dir_all(name).expect("the members have made the folder");
        Ok(Self { publisher, subscriber })
    }

    /// Overwrites a word. The parts are the log's words, its ring, and the subscriber's block.
    pub fn poke(&self, part: usize, index: usize, word: u64) {
        let (mapping, layout) = self.publisher.log();
        let block = layout.block(0)..layout.block(0) + log::block::PINS + 64;
        let part = [0..log::RING, log::RING..layout.ring_end(), block][part % 3].clone();
        mapping.store(part.start + index * 8 % part.len(), word, Ordering::Relaxed);
    }

    /// Commits a record that is well framed, if there is room for it.
    pub fn record(&mut self, kind: u8, words: &[u64]) {
        self.publisher.send_record(kind, bytemuck::cast_slice(words));
    }
}
