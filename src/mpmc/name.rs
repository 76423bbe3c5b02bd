//! A channel under a name.
//!
//! The binder keeps both ends of the channel's socket pair, so nobody sees the end while the name is
//! bound. A caller makes the usual handshake, which checks its user, its pattern and its types. The
//! binder's thread then sends it the channel's four descriptors, and hangs up.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::half::{Channel, Half};
use super::member::Side;
use crate::config::Config;
use crate::connection::{Acceptor, Dialer, IfAbsent, Local, Served, Service};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::process::Creator;
use crate::sys::{Deadline, Descriptor, Received, Socket};
use crate::wait::Waitable;
use crate::wire::hello::Pattern;
use crate::wire::mpmc::MAGIC;

struct Binder {
    acceptor: Mutex<Acceptor>,
    local: Local,
    channel: Channel,
}

impl Served for Binder {
    fn serve(&self) {
        let mut acceptor = self.acceptor.lock().unwrap_or_else(PoisonError::into_inner);
        // A caller that is refused, or is sent nothing, learns of that from its own side.
        loop {
            if let Ok(Some(connection)) = acceptor.poll(&self.local) {
                let descriptors = self.channel.descriptors.each_ref();
                let _ = connection.outgoing.socket.send(&MAGIC.to_ne_bytes(), &descriptors);
            } else if !acceptor.has_more() {
                break;
            }
        }
    }
}

/// The name is bound for as long as this lives.
pub(super) struct Binding {
    service: ManuallyDrop<Service>,
    creator: Creator,
}

impl Drop for Binding {
    fn drop(&mut self) {
        // A forked child has neither the thread nor the name.
        if !self.creator.is_forked() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.service) };
        }
    }
}

pub(super) fn bind(name: &str, side: Side, config: &Config) -> Result<Half> {
    let (local, mut acceptor) =
        (Local::for_pattern(Pattern::Mpmc, config.resolve()?), Acceptor::new()?);
    if !local.options().background_thread {
        return Err(Error::invalid(
            "a channel with a name needs a thread to answer for it; leave Config::background_thread \
             on, or pass the halves of `mpmc::channel` as descriptors",
        ));
    }
    acceptor.listen(name, &local)?;
    let channel = Channel::create(name, local.options())?;
    let (mut half, poller) = (channel.join(side, local.options())?, acceptor.poller().clone());
    let binder = Arc::new(Binder { acceptor: Mutex::new(acceptor), local, channel });
    let service = ManuallyDrop::new(Service::start(binder, &[poller.descriptor()])?);
    half.name = Some(Binding { service, creator: Creator::current() });
    Ok(half)
}

/// The attempts of one call to connect.
pub(crate) struct Connecting<'a> {
    dialer: Dialer<'a>,
    local: Local,
    config: &'a Config,
    /// Where the descriptors will arrive, once the handshake is over.
    socket: Option<Arc<Socket>>,
}

impl<'a> Connecting<'a> {
    pub(crate) fn new(name: &'a str, config: &'a Config) -> Result<Self> {
        let local = Local::for_pattern(Pattern::Mpmc, config.resolve()?);
        let dialer = Dialer::new(name, IfAbsent::given(local.options().timeout));
        Ok(Self { dialer, local, config, socket: None })
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.local.timeout()
    }

    pub(super) fn poll(&mut self, side: Side) -> Result<Option<Half>> {
        if self.socket.is_none() {
            self.socket =
                self.dialer.poll(&self.local)?.map(|connection| connection.incoming.socket);
        }
        let Some(socket) = &self.socket else { return Ok(None) };
        let mut magic = [0; 8];
        let descriptors = match socket.receive(&mut magic)? {
            Received::Nothing => return Ok(None),
            Received::Bytes(_, descriptors) => descriptors.try_into().ok(),
            Received::HungUp => {
                let text = "the channel's binder hung up before it had sent the channel; it has \
                            died, or its user has more descriptors in flight than RLIMIT_NOFILE \
                            allows; connect again";
                return Err(Error::new(ErrorKind::PeerDied, text));
            }
        };
        let descriptors = descriptors.filter(|_| magic == MAGIC.to_ne_bytes());
        let descriptors =
            descriptors.ok_or_else(|| Error::corrupt("something that is no channel"))?;
        let half = Channel { descriptors }.join(side, self.local.options())?;
        half.check_limits(self.config).map(|()| Some(half))
    }
}

impl Waitable for Connecting<'_> {
    fn arm(&mut self) -> Deadline {
        if self.socket.is_some() { Deadline::Never } else { self.dialer.arm() }
    }

    fn descriptor(&self) -> Option<&Descriptor> {
        self.socket.as_deref().map(Socket::descriptor).or_else(|| self.dialer.descriptor())
    }

    fn explain_timeout(&self, timeout: Error) -> Error {
        self.dialer.explain_timeout(timeout)
    }
}
