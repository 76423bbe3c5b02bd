//! A server has a value, and a client may cache it. Before the server changes the value, it asks the
//! client to forget it, and waits for the answer.
//!
//! Each side waits for its answer and puts other messages off, which looks harmless. Nothing here
//! knows about loom: `tests/model.rs` runs this very code in it.

use fastbox::{ErrorKind, Link, Result};

const GET: u8 = 1;
const VALUE: u8 = 2;
const FORGET: u8 = 3;
const FORGOTTEN: u8 = 4;

/// The side that has the value.
pub struct Server {
    link: Link,
    value: Vec<u8>,
}

impl Server {
    /// Serves `value` over `link`.
    pub fn new(link: Link, value: &[u8]) -> Self {
        Self { link, value: value.to_vec() }
    }

    /// Changes the value, once the client has forgotten the old one. A request that comes meanwhile
    /// gets the new one.
    pub fn set(&mut self, value: &[u8]) -> Result<()> {
        self.link.send((FORGET, ""))?;
        let mut is_asked = false;
        while self.link.recv()?.tag() != FORGOTTEN {
            is_asked = true;
        }
        self.value = value.to_vec();
        if is_asked { self.link.send((VALUE, &self.value)) } else { Ok(()) }
    }

    /// Answers the next request.
    pub fn serve(&mut self) -> Result<()> {
        self.link.recv()?;
        self.link.send((VALUE, &self.value))
    }
}

/// What a client does with a `FORGET` that comes while it waits for a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meanwhile {
    /// The bug: if `GET` and `FORGET` cross, each side waits for the other.
    PutOff,
    /// The cure.
    Answer,
}

/// The side that caches.
pub struct Client {
    link: Link,
    cached: Option<Vec<u8>>,
    meanwhile: Meanwhile,
}

impl Client {
    /// Asks over `link`.
    pub fn new(link: Link, meanwhile: Meanwhile) -> Self {
        Self { link, cached: None, meanwhile }
    }

    /// The value, from the cache if it is there.
    pub fn get(&mut self) -> Result<Vec<u8>> {
        match self.link.try_recv() {
            Ok(_) => self.forget()?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        self.cached.clone().map_or_else(|| self.fetch(), Ok)
    }

    fn fetch(&mut self) -> Result<Vec<u8>> {
        self.link.send((GET, ""))?;
        let mut must_forget = false;
        let value = loop {
            let message = self.link.recv()?;
            match (message.tag(), self.meanwhile) {
                (VALUE, _) => break message.to_vec(),
                (_, Meanwhile::PutOff) => must_forget = true,
                (_, Meanwhile::Answer) => self.forget()?,
            }
        };
        self.cached = Some(value.clone());
        if must_forget {
            self.forget()?;
        }
        Ok(value)
    }

    fn forget(&mut self) -> Result<()> {
        self.cached = None;
        self.link.send((FORGOTTEN, ""))
    }
}
