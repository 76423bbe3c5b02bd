//! A link or an endpoint that is used in the ordinary way, while its peer misbehaves.

use std::hint::black_box;
use std::time::Duration;

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{self, *};
use fastbox::fuzzing::Rogue;
use fastbox::{Access, Endpoint, Engine, Event, Key, Link, Listener, Memory, Message, Op, PeerId};
use fastbox::{Pool, Region, Result};

use crate::{LONGEST_MESSAGE, config, name, tolerate, without_leaks};

const EXPECTED: &[ErrorKind] = &[WouldBlock, Corrupt, Closed, PeerDied, BufferTooSmall, TooLarge];
const EXPECTED_OF_KEYS: &[ErrorKind] =
    &[WouldBlock, Corrupt, Closed, PeerDied, Revoked, OutOfBounds, PermissionDenied, InvalidInput];
const NOW: Duration = Duration::ZERO;
const UNTOUCHED: [u8; 100] = [0x5a; 100];

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Call {
    Receive,
    ReceiveInPlace,
    ReceiveInto(u16),
    DropMessages,
    Send(u16),
    Lend(u16),
    Arm,
    /// On a link, a reservation.
    StartSend(u16),
    Get(u8, u16),
    Put(u8, u16),
    Atomic(u8),
}

/// Something that the rogue does.
pub trait Misdeed {
    fn commit(&self, rogue: &mut Rogue, victim: &mut Victim);
}

#[derive(Arbitrary, Debug)]
enum Step<M> {
    Rogue(M),
    Victim(Call),
}

#[derive(Arbitrary, Debug)]
pub struct Script<M> {
    is_endpoint: bool,
    steps: Vec<Step<M>>,
}

impl<M: Misdeed> Script<M> {
    pub fn run(&self) {
        without_leaks(|| {
            let (mut victim, mut rogue) = Victim::meet(self.is_endpoint);
            for step in &self.steps {
                match step {
                    Step::Rogue(misdeed) => misdeed.commit(&mut rogue, &mut victim),
                    Step::Victim(call) => victim.make(*call),
                }
            }
            victim.make(Call::Receive);
            drop(rogue);
            victim.check_health();
        });
    }
}

enum Side {
    Link(Box<Link>),
    Endpoint(Box<Endpoint>, PeerId),
}

pub struct Victim {
    side: Side,
    pool: Pool,
    kept: Vec<Message>,
    /// Its own regions. The first may only be read.
    pub regions: Vec<Region>,
    /// The rogue's latest key.
    pub key: Option<Key>,
}

fn read(header: &[u8], body: &[u8]) {
    assert!(header.len() + body.len() <= LONGEST_MESSAGE && body.as_ptr().addr().is_multiple_of(8));
    black_box([header, body].concat());
}

impl Victim {
    fn meet(is_endpoint: bool) -> (Self, Rogue) {
        let (mut side, mut regions) = (None, Vec::new());
        let rogue = if is_endpoint {
            // The rogue lives in this process, so a single copy to its keys would land here.
            let mut endpoint =
                Endpoint::bind_with(&name(), &config().engine(Engine::Plain)).unwrap();
            let memories =
                [UNTOUCHED.to_vec().into(), vec![0; 100].into(), Memory::shared(100).unwrap()];
            for (memory, access) in
                memories.into_iter().zip([Access::READ, Access::all(), Access::all()])
            {
                regions.push(endpoint.expose(memory, access).unwrap());
            }
            Rogue::call(&name(), true, &config(), || {
                assert!(endpoint.wait(NOW).unwrap());
                let peer = endpoint.peers().next().unwrap();
                side = Some(Side::Endpoint(Box::new(endpoint), peer));
            })
        } else {
            let listener = Listener::bind_with(&name(), &config()).unwrap();
            let accept = || side = Some(Side::Link(Box::new(listener.try_accept().unwrap())));
            Rogue::call(&name(), false, &config(), accept)
        };
        let (side, pool) = (side.unwrap(), Pool::new().unwrap());
        (Self { side, pool, kept: Vec::new(), regions, key: None }, rogue.unwrap())
    }

    /// Takes apart the messages that it has kept, writes what it may, and sends all of it back.
    pub fn unpack(&mut self) {
        for mut message in std::mem::take(&mut self.kept) {
            let (mut buffers, _) = (message.take_bufs(), message.take_fds());
            buffers.push(message.into_buf().unwrap());
            let rewrite = |buffer: fastbox::Buf| match buffer.try_into_mut() {
                Ok(mut buffer) => {
                    buffer.fill(1);
                    buffer.freeze()
                }
                Err(buffer) => buffer,
            };
            let buffers: Vec<_> = buffers.into_iter().map(rewrite).collect();
            buffers.iter().for_each(|buffer| read(&[], buffer));
            let attachments: Vec<_> = buffers.iter().map(Into::into).collect();
            let parcel = fastbox::Parcel::new("", &attachments);
            let sent = match &mut self.side {
                Side::Link(link) => link.try_send(parcel),
                Side::Endpoint(endpoint, peer) => endpoint.try_send(*peer, parcel),
            };
            tolerate(sent, EXPECTED);
        }
    }

    fn make(&mut self, call: Call) {
        let is_one_sided = matches!(call, Call::Get(..) | Call::Put(..) | Call::Atomic(_));
        tolerate(self.attempt(call), if is_one_sided { EXPECTED_OF_KEYS } else { EXPECTED });
        self.kept.last().inspect(|message| read(message.header(), message));
    }

    fn attempt(&mut self, call: Call) -> Result<()> {
        let bytes = |len: u16| vec![1; len.into()];
        let buffer = |len: u16| self.pool.alloc(len.into()).unwrap().freeze();
        match (&mut self.side, call, &self.key) {
            (_, Call::DropMessages, _) => self.kept.clear(),
            (Side::Link(link), ..) => match call {
                Call::Receive => self.kept.push(link.try_recv()?),
                Call::ReceiveInPlace => link.recv_with_timeout(NOW, |it| read(it.header(), &it))?,
                Call::ReceiveInto(len) => {
                    assert!(link.recv_into_timeout(&mut bytes(len), NOW)? <= len.into())
                }
                Call::Send(len) => link.try_send(&bytes(len))?,
                Call::Lend(len) => link.try_send(&buffer(len))?,
                Call::StartSend(len) => link.reserve_timeout(len.into(), NOW)?.commit()?,
                Call::Arm => _ = (link.halves().0.arm(), link.halves().1.arm()),
                _ => _ = link.peek_timeout(NOW)?,
            },
            (Side::Endpoint(endpoint, peer), _, key) => match (call, key) {
                (Call::Receive, _) => self.kept.push(endpoint.try_recv()?.1),
                (Call::ReceiveInto(_), _) => {
                    self.kept.push(endpoint.recv_from_timeout(*peer, NOW)?)
                }
                (Call::Send(len), _) => endpoint.try_send(*peer, &bytes(len))?,
                (Call::Lend(len), _) => endpoint.try_send(*peer, &buffer(len))?,
                (Call::StartSend(len), _) => _ = endpoint.start_send(*peer, bytes(len))?,
                (Call::Arm, _) => _ = (endpoint.arm(), endpoint.arm_send(*peer)),
                (Call::Get(at, len), Some(key)) => {
                    endpoint.start_get(*peer, key, at.into(), bytes(len))?;
                }
                (Call::Put(at, len), Some(key)) => {
                    endpoint.start_put(*peer, key, at.into(), bytes(len))?;
                }
                (Call::Atomic(at), Some(key)) => {
                    _ = endpoint.atomic(*peer, key, at.into(), Op::Add(1))?
                }
                _ => {
                    endpoint.wait(NOW)?;
                    endpoint.progress(|_, event| {
                        if let Event::Message(_, message) = event {
                            read(message.header(), &message);
                        }
                    })?;
                }
            },
        }
        Ok(())
    }

    /// Once the rogue is gone: its loans are back, and all else works.
    fn check_health(mut self) {
        if let Side::Link(link) = &mut self.side {
            // With the peer gone this cannot wait, so the form that streams can have its turn.
            tolerate(link.recv_into(&mut vec![0; LONGEST_MESSAGE]), EXPECTED);
        }
        if let Side::Endpoint(endpoint, _) = &mut self.side {
            let me = endpoint.connect_address(&endpoint.address()).unwrap();
            endpoint.send(me, "well").unwrap();
            assert_eq!(&*endpoint.recv_from_timeout(me, NOW).unwrap(), b"well");
            let mut contents = [0; UNTOUCHED.len()];
            self.regions[0].read(0, &mut contents).unwrap();
            assert_eq!(contents, UNTOUCHED);
        }
        assert_eq!(self.pool.stats().buffers(), 0);
    }
}
