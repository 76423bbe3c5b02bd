//! Copied messages over a link, and each way to make a link.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use fastbox::{ByteStream, Engine, ErrorKind, Link, Receiver, Sender};

use crate::case::Role::{Dies, Exits};
use crate::case::{Case, Context};
use crate::support::*;

pub const CASES: &[Case] = &[
    Case { name: "links::sizes_and_forms", roles: &[Exits(send_all), Exits(receive_all)] },
    Case { name: "links::single_copy", roles: &[Exits(offer), Exits(pull)] },
    Case { name: "links::full_rings", roles: &[Exits(flood), Exits(drain)] },
    Case { name: "links::wakeups", roles: &[Exits(ping), Exits(pong)] },
    Case { name: "links::receivers_limit", roles: &[Exits(exceed_limit), Exits(set_limit)] },
    Case { name: "links::sender_dies", roles: &[Dies(send_and_die), Exits(outlive_sender)] },
    Case { name: "links::receiver_dies", roles: &[Exits(outlive_receiver), Dies(receive_and_die)] },
    Case { name: "links::byte_stream", roles: &[Exits(write_stream), Exits(read_stream)] },
    Case { name: "links::spawn", roles: &[Exits(spawn)] },
    Case { name: "links::from_socket", roles: &[Exits(pass_socket)] },
];

type SendForm = fn(&mut Sender, u8, &[u8]) -> fastbox::Result<()>;
type ReceiveForm = fn(&mut Receiver) -> fastbox::Result<(u8, Vec<u8>)>;

const SEND_FORMS: [SendForm; 6] = [
    |sender, tag, bytes| sender.send((tag, bytes)),
    |sender, tag, bytes| sender.try_send((tag, bytes)),
    |sender, tag, bytes| sender.send_timeout((tag, bytes), TIMEOUT),
    |sender, tag, bytes| {
        let (front, back) = bytes.split_at(bytes.len() / 3);
        sender.send((tag, &[IoSlice::new(front), IoSlice::new(back)]))
    },
    |sender, tag, bytes| {
        let mut reservation = sender.reserve(bytes.len())?;
        reservation.set_tag(tag);
        reservation.copy_from_slice(bytes);
        reservation.commit()
    },
    |sender, tag, bytes| {
        let mut reservation = sender.try_reserve(bytes.len() + 100)?;
        reservation.set_tag(tag);
        reservation[..bytes.len()].copy_from_slice(bytes);
        reservation.truncate(bytes.len());
        reservation.commit()
    },
];

const RECEIVE_FORMS: [ReceiveForm; 4] = [
    |receiver| receiver.recv().map(|message| (message.tag(), message.to_vec())),
    |receiver| receiver.try_recv().map(|message| (message.tag(), message.to_vec())),
    |receiver| receiver.recv_with(|message| (message.tag(), message.to_vec())),
    |receiver| {
        let next = receiver.peek()?;
        let mut bytes = vec![0; next.len()];
        assert_eq!(receiver.recv_into(&mut bytes)?, next.len());
        Ok((next.tag(), bytes))
    },
];

/// Every size, in every form of send and every form of receive.
fn combinations() -> impl Iterator<Item = (usize, SendForm, ReceiveForm)> {
    let forms =
        SEND_FORMS.into_iter().flat_map(|send| RECEIVE_FORMS.map(|receive| (send, receive)));
    forms.flat_map(|(send, receive)| sizes().map(move |len| (len, send, receive)))
}

fn send_all(context: &Context) -> Result {
    let (mut sender, _receiver) = link(context, &config())?.split();
    for (number, (len, send, _)) in combinations().enumerate() {
        let bytes = pattern(number, len);
        while let Err(error) = send(&mut sender, number as u8, &bytes) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
            if sender.arm() {
                wait_readable(&sender);
            }
        }
    }
    Ok(())
}

fn receive_all(context: &Context) -> Result {
    let (_sender, mut receiver) = link(context, &config())?.split();
    for (number, (len, _, receive)) in combinations().enumerate() {
        let (tag, bytes) = loop {
            match receive(&mut receiver) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if receiver.arm() {
                        wait_readable(&receiver);
                    }
                }
                received => break received?,
            }
        };
        assert_eq!(tag, number as u8);
        assert_pattern(&bytes, number, len);
    }
    assert_fails(receiver.recv(), ErrorKind::Closed);
    Ok(())
}

/// A silent fallback to two copies would deliver every message too, so this case counts the pulls.
fn offer(context: &Context) -> Result {
    let mut link = link(context, &config().single_copy_from(16 << 10))?;
    link.recv()?;
    (0..8).try_for_each(|number| link.send(&pattern(number, 1 << 20)))?;
    link.recv()?;
    Ok(())
}

fn pull(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    let choice = link.pull_engine()?;
    link.send("ready")?;
    for number in 0..8 {
        assert_pattern(&link.recv()?, number, 1 << 20);
    }
    if choice.engine() != Engine::Plain {
        assert!(link.stats().single_copies_made() > 0, "{} pulled nothing", choice.engine());
    } else if std::env::var("FASTBOX_ENGINE").as_deref() != Ok("plain") {
        println!("NOT TRIED: a single copy, since {}", choice.reason());
    }
    Ok(link.send("done")?)
}

const FLOOD: usize = 20_000;

fn flood(context: &Context) -> Result {
    let mut link = link(context, &config().fifo_size(64 << 10))?;
    Ok((0..FLOOD).try_for_each(|number| link.send(&pattern(number, number % 100)))?)
}

fn drain(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    for number in 0..FLOOD {
        assert_pattern(&link.recv()?, number, number % 100);
    }
    assert_fails(link.recv(), ErrorKind::Closed);
    Ok(())
}

/// With no spinning, each side sleeps until the other wakes it.
fn ping(context: &Context) -> Result {
    let mut link = link(context, &config().spin(Duration::ZERO))?;
    for number in 0..500 {
        link.send(&pattern(number, 8))?;
        assert_pattern(&link.recv()?, number, 8);
    }
    Ok(())
}

fn pong(context: &Context) -> Result {
    echo(link(context, &config().spin(Duration::ZERO))?)
}

fn echo(mut link: Link) -> Result {
    loop {
        match link.recv() {
            Err(end) if end.kind() == ErrorKind::Closed => return Ok(()),
            message => link.send(&message?[..])?,
        }
    }
}

fn exceed_limit(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    assert_fails(link.send(&pattern(0, (1 << 20) + 1)), ErrorKind::TooLarge);
    Ok(link.send(&pattern(1, 1 << 20))?)
}

fn set_limit(context: &Context) -> Result {
    assert_pattern(&link(context, &config().max_message(1 << 20))?.recv()?, 1, 1 << 20);
    Ok(())
}

fn send_and_die(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    link.try_send(&pattern(0, LONG))?;
    let mut reservation = link.reserve(LONG)?;
    reservation.copy_from_slice(&pattern(1, LONG));
    reservation.commit()?;
    link.send(&pattern(2, 10))?;
    let _never_committed = link.reserve(100)?;
    die()
}

fn outlive_sender(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    for (number, len) in [LONG, LONG, 10].into_iter().enumerate() {
        assert_pattern(&link.recv()?, number, len);
    }
    assert_fails(link.recv(), ErrorKind::PeerDied);
    Ok(())
}

fn outlive_receiver(context: &Context) -> Result {
    let (mut link, bytes) = (link(context, &config())?, pattern(0, 1 << 20));
    assert_fails(std::iter::repeat(&bytes).try_for_each(|it| link.send(it)), ErrorKind::PeerDied);
    Ok(())
}

fn receive_and_die(context: &Context) -> Result {
    let mut link = link(context, &config())?;
    assert_pattern(&link.recv()?, 0, 1 << 20);
    die()
}

fn write_stream(context: &Context) -> Result {
    let mut stream = ByteStream::from(link(context, &config())?);
    stream.write_all(&pattern(0, LONG))?;
    stream.shutdown()?;
    assert_eq!(io::read_to_string(stream)?, "done");
    Ok(())
}

fn read_stream(context: &Context) -> Result {
    let (mut stream, mut bytes) = (ByteStream::from(link(context, &config())?), Vec::new());
    stream.read_to_end(&mut bytes)?;
    assert_pattern(&bytes, 0, LONG);
    stream.write_all(b"done")?;
    Ok(stream.shutdown()?)
}

fn spawn(context: &Context) -> Result {
    let mut command = Command::new(&context.other_build);
    command.arg("echo-parent");
    let (link, child) = Link::spawn(command)?;
    expect_echo(link, child)
}

/// The child of the case `links::spawn`.
pub fn echo_parent() -> Result {
    echo(Link::from_parent()?)
}

fn pass_socket(context: &Context) -> Result {
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(&context.other_build)
        .arg("echo-stdin")
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    expect_echo(Link::from_socket(ours)?, child)
}

/// The child of the case `links::from_socket`.
pub fn echo_stdin() -> Result {
    echo(Link::from_socket(io::stdin().as_fd().try_clone_to_owned()?.into())?)
}

fn expect_echo(mut link: Link, mut child: Child) -> Result {
    for len in sizes() {
        link.send(&pattern(0, len))?;
        assert_pattern(&link.recv()?, 0, len);
    }
    drop(link);
    assert!(child.wait()?.success());
    Ok(())
}
