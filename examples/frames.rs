//! A camera lends each 4K frame to three consumers without a copy. The slow one misses frames, and
//! holds up neither the camera nor the others.
//!
//! `cargo run --release --example frames`

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use fastbox::{Config, ErrorKind, Link, Pool};

/// 3840 by 2160 pixels in NV12.
const FRAME: usize = 3840 * 2160 * 3 / 2;
const FRAMES: u8 = 120;
const CONSUMERS: [&str; 3] = ["recorder", "display", "analyser"];
const SLOW: &str = "analyser";

fn consume(name: &str) -> Result<(), Box<dyn Error>> {
    let (mut camera, mut seen) = (Link::from_parent()?, 0);
    loop {
        let frame = match camera.recv() {
            Ok(frame) => frame,
            Err(end) if end.kind() == ErrorKind::Closed => break,
            Err(error) => return Err(error.into()),
        };
        if name == SLOW {
            thread::sleep(Duration::from_millis(100));
        }
        // However long it is held, the camera does not write to this frame again.
        let number = frame.header()[0];
        assert!(frame.is_lent() && frame.iter().step_by(4096).all(|&pixel| pixel == number));
        seen += 1;
    }
    println!("the {name} saw {seen} of {FRAMES} frames");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(name) = env::args().nth(1) {
        return consume(&name);
    }
    // At most one frame waits for each consumer, so what it sees is fresh.
    let config = Config::new().max_lent_bytes(FRAME);
    let mut consumers = Vec::new();
    for name in CONSUMERS {
        let mut command = Command::new(env::current_exe()?);
        command.arg(name);
        consumers.push((name, Link::spawn_with(command, &config)?));
    }

    let (pool, mut most) = (Pool::new()?, 0);
    for number in 0..FRAMES {
        let mut frame = pool.alloc(FRAME)?;
        frame.fill(number);
        let frame = frame.freeze();
        for (name, (link, _)) in &mut consumers {
            let message = (&[number], &frame);
            match if *name == SLOW { link.try_send(message) } else { link.send(message) } {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => sent?,
            }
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
