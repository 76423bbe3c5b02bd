//! Messages and loans between endpoints, and how their connections begin and end.

use fastbox::{Address, Endpoint, ErrorKind, Event, PeerId, Pool};

use crate::case::Role::{Dies, Exits};
use crate::case::{Case, Context};
use crate::support::*;

pub const CASES: &[Case] = &[
    Case { name: "endpoints::to_the_server", roles: &[Exits(receive_all), Exits(send_all)] },
    Case { name: "endpoints::to_the_client", roles: &[Exits(send_all), Exits(receive_all)] },
    Case {
        name: "endpoints::both_connect",
        roles: &[Exits(connect_by_address), Exits(connect_by_address)],
    },
    Case {
        name: "endpoints::several_clients",
        roles: &[Exits(serve), Exits(request), Exits(request), Exits(request)],
    },
    Case { name: "endpoints::client_dies", roles: &[Exits(outlive_peer), Dies(send_and_die)] },
    Case { name: "endpoints::server_dies", roles: &[Dies(send_and_die), Exits(outlive_peer)] },
];

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Blocking,
    Polled,
    Timed,
    Started,
    Lent,
    StartedLent,
}

fn combinations() -> impl Iterator<Item = (Form, usize)> {
    use Form::*;
    let forms = [Blocking, Polled, Timed, Started, Lent, StartedLent];
    forms.into_iter().flat_map(|form| sizes().map(move |len| (form, len)))
}

fn send_all(context: &Context) -> Result {
    let ((mut endpoint, peer), pool) = (endpoint(context)?, Pool::new()?);
    for (number, (form, len)) in combinations().enumerate() {
        let (tag, bytes) = (number as u8, pattern(number, len));
        match form {
            Form::Blocking => endpoint.send(peer, (tag, &bytes))?,
            Form::Timed => endpoint.send_timeout(peer, (tag, &bytes), TIMEOUT)?,
            Form::Polled => send_polled(&mut endpoint, peer, (tag, &bytes))?,
            Form::Lent => endpoint.send(peer, (tag, &pattern_buffer(&pool, number, len)?))?,
            Form::Started => {
                endpoint.start_send(peer, (tag, bytes))?;
                wait_for_completion(&mut endpoint)?;
            }
            Form::StartedLent => {
                endpoint.start_send(peer, (tag, pattern_buffer(&pool, number, len)?))?;
                wait_for_completion(&mut endpoint)?;
            }
        }
    }
    Ok(endpoint.disconnect(peer)?)
}

fn send_polled(endpoint: &mut Endpoint, peer: PeerId, message: (u8, &[u8])) -> Result {
    while let Err(error) = endpoint.try_send(peer, message) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
        if endpoint.progress(|_, _| {})? == 0 && endpoint.arm() && endpoint.arm_send(peer) {
            wait_readable(endpoint);
        }
    }
    Ok(())
}

fn receive_all(context: &Context) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    for (number, (form, len)) in combinations().enumerate() {
        let (from, message) = endpoint.recv()?;
        assert_eq!((from, message.tag()), (peer, number as u8));
        assert_pattern(&message, number, len);
        if matches!(form, Form::Lent | Form::StartedLent) && len > 100 {
            assert!(message.is_lent(), "{len} bytes were copied");
        }
    }
    assert_fails(endpoint.recv_from(peer), ErrorKind::Closed);
    Ok(())
}

/// Both sides connect at once, and must end up with one connection.
fn connect_by_address(context: &Context) -> Result {
    let (mut link, mut endpoint) = (link(context, &config())?, Endpoint::new_with(&config())?);
    link.send(endpoint.address().as_bytes())?;
    let peer = endpoint.connect_address(&Address::from_bytes(&link.recv()?)?)?;
    endpoint.send(peer, &pattern(context.index, 100))?;
    let (from, message) = endpoint.recv()?;
    assert_eq!(from, peer);
    assert_pattern(&message, 1 - context.index, 100);
    Ok(())
}

const CLIENTS: usize = 3;

/// The budget is too small to give every client a whole FIFO.
fn serve(context: &Context) -> Result {
    let mut endpoint = Endpoint::bind_with(&context.name, &config().fifo_budget(1 << 20))?;
    let mut left = 0;
    while left < CLIENTS {
        endpoint.wait(TIMEOUT)?;
        endpoint.progress(|replies, event| match event {
            Event::Message(from, message) => {
                replies.start_send(from, message.to_vec()).unwrap();
            }
            Event::Left(_, end) => {
                assert_eq!(end.kind(), ErrorKind::Closed, "{end}");
                left += 1;
            }
            _ => {}
        })?;
    }
    Ok(())
}

fn request(context: &Context) -> Result {
    let (mut endpoint, server) = endpoint(context)?;
    assert_eq!(&*endpoint.recv_from(server)?, b"hello");
    for len in sizes() {
        endpoint.send(server, &pattern(context.index, len))?;
        assert_pattern(&endpoint.recv_from(server)?, context.index, len);
    }
    Ok(())
}

fn send_and_die(context: &Context) -> Result {
    let ((mut endpoint, peer), pool) = (endpoint(context)?, Pool::new()?);
    endpoint.send(peer, &pattern_buffer(&pool, 0, LONG)?)?;
    endpoint.send(peer, &pattern(1, LONG))?;
    endpoint.send(peer, &pattern(2, 10))?;
    die()
}

fn outlive_peer(context: &Context) -> Result {
    let (mut endpoint, peer) = endpoint(context)?;
    let lent = endpoint.recv_from(peer)?;
    assert_pattern(&endpoint.recv_from(peer)?, 1, LONG);
    assert_pattern(&endpoint.recv_from(peer)?, 2, 10);
    assert_fails(endpoint.recv_from(peer), ErrorKind::PeerDied);
    assert_pattern(&lent, 0, LONG);
    Ok(())
}
