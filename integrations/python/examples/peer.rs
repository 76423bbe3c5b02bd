//! The Rust side of the tests: `peer ROLE NAME` talks to Python under that name.

use std::time::Duration;

use fastbox::rpc::Server;
use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Group, Link, Listener, Pool, Reduce, Result};

const PATIENCE: Duration = Duration::from_secs(60);

/// Answers each message with a lent buffer of its bytes in reverse, its tag plus one, and a header.
fn reverse(mut link: Link) -> Result<()> {
    let pool = Pool::new()?;
    while let Ok(message) = link.recv() {
        let mut answer = pool.alloc(message.len())?;
        answer.copy_from_slice(&message);
        answer.reverse();
        link.send((message.tag().wrapping_add(1), ("reversed", &answer.freeze())))?;
    }
    Ok(())
}

/// Starts Python with this code, and has it prove the link.
fn spawn(code: &str) -> Result<()> {
    let mut python = std::process::Command::new(std::env::var("PYTHON").expect("it is set"));
    python.args(["-c", code]);
    let (link, mut child) = Link::spawn(python)?;
    reverse(link)?;
    assert!(child.wait().expect("it is a child").success());
    Ok(())
}

/// Lends Python the frame that it gets under `NAME-in`, and stays until Python has closed the link.
fn lend_onward(name: &str) -> Result<()> {
    let listener = Listener::bind(&format!("{name}-in"))?;
    let mut python = Link::connect_timeout(name, PATIENCE)?;
    let mut source = listener.accept_timeout(PATIENCE)?;
    let frame = source.recv_timeout(PATIENCE)?;
    let header = frame.header().to_vec();
    python.send((&header, &frame.into_buf()?))?;
    while python.recv().is_ok() {}
    Ok(())
}

fn shout(name: &str) -> Result<()> {
    let request = Server::bind(name)?.recv_timeout(PATIENCE)?;
    let answer = request.to_ascii_uppercase();
    request.reply(&answer)
}

/// Passes one message from the topic `NAME-in` to `NAME-out`.
fn relay(name: &str) -> Result<()> {
    let mut subscriber = Subscriber::open(&format!("{name}-in"), Delivery::Every)?;
    let message = subscriber.recv_timeout(PATIENCE)?;
    Publisher::open(&format!("{name}-out"))?.send(&message)
}

fn rank(name: &str) -> Result<()> {
    let mut group = Group::join(name, 1, 2)?;
    let (mut sum, mut all) = ([0.5_f32; 1000], [0_i64; 2]);
    group.all_reduce(&mut sum, Reduce::Sum)?;
    group.all_gather(&[sum[999] as i64], &mut all)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [role, name] = &arguments[..] else { panic!("usage: peer ROLE NAME") };
    match role.as_str() {
        "link" => reverse(Link::connect_timeout(name, PATIENCE)?),
        "spawn" => spawn(name),
        "onward" => lend_onward(name),
        "server" => shout(name),
        "relay" => relay(name),
        "rank" => rank(name),
        _ => panic!("there is no role {role}"),
    }
}
