//! A camera lends each 4K frame to three consumers without a copy. The slow one misses frames, and
//! holds up neither the camera nor the others.
//!
//! A link is a queue, so a frame that waited in it for the slow consumer would grow old. That consumer
//! therefore asks for each frame when it is ready, and gets the next one that is captured.
//!
//! `cargo run --release --example frames`

use std::error::Error;
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use fastbox::{Config, ErrorKind, Link, Pool};

/// 3840 by 2160 pixels in NV12.
const FRAME: usize = 3840 * 2160 * 3 / 2;
const FRAMES: u8 = 120;
const CONSUMERS: [&str; 3] = ["recorder", "display", "analyser"];
const SLOW: &str = "analyser";

/// The time in nanoseconds, on a clock that all processes share.
fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
}

fn consume(name: &str) -> Result<(), Box<dyn Error>> {
    let (mut camera, mut seen, mut stale) = (Link::from_parent()?, 0, 0);
    loop {
        let ready_at = now();
        let asked = if name == SLOW { camera.send("next") } else { Ok(()) };
        let frame = match asked.and_then(|()| camera.recv()) {
            Ok(frame) => frame,
            Err(end) if end.kind() == ErrorKind::Closed => break,
            Err(error) => return Err(error.into()),
        };
        let captured_at = u128::from_ne_bytes(frame.header().try_into()?);
        stale += u32::from(captured_at < ready_at);
        if name == SLOW {
            thread::sleep(Duration::from_millis(100));
        }
        // However long it is held, the camera does not write to this frame again.
        let number = frame.tag();
        assert!(frame.is_lent() && frame.iter().step_by(4096).all(|&pixel| pixel == number));
        seen += 1;
    }
    println!("the {name} saw {seen} of {FRAMES} frames, and {stale} had waited for it");
    Ok(())
}

/// Takes a consumer's request for a frame, if it has made one.
fn has_asked(consumer: &mut Link) -> fastbox::Result<bool> {
    match consumer.try_recv() {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        request => request.map(|_| true),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(name) = env::args().nth(1) {
        return consume(&name);
    }
    // At most one frame waits for each consumer, which bounds the pool.
    let config = Config::new().max_lent_bytes(FRAME);
    let mut consumers = Vec::new();
    for name in CONSUMERS {
        let mut command = Command::new(env::current_exe()?);
        command.arg(name);
        let (mut link, child) = Link::spawn_with(command, &config)?;
        if name == SLOW {
            // The camera starts once the first request is there.
            link.peek()?;
        }
        consumers.push((name, (link, child)));
    }

    let (pool, mut most) = (Pool::new()?, 0);
    for number in 0..FRAMES {
        let mut receivers = Vec::new();
        for (name, (link, _)) in &mut consumers {
            if *name != SLOW || has_asked(link)? {
                receivers.push(link);
            }
        }
        let mut frame = pool.alloc(FRAME)?;
        frame.fill(number);
        let (frame, captured_at) = (frame.freeze(), now().to_ne_bytes());
        for link in receivers {
            link.send((number, (&captured_at, &frame)))?;
        }
        most = most.max(pool.stats().buffers());
    }

    for (name, (link, mut child)) in consumers {
        drop(link);
        if !child.wait()?.success() {
            return Err(format!("the {name} failed").into());
        }
    }
    println!("the pool never held more than {most} frames");
    Ok(())
}
