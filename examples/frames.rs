//! A camera publishes 4K frames, and three consumers read each where it was captured. The slow one
//! misses frames, and holds up neither the camera nor the others.
//!
//! `cargo run --release --example frames`

use std::error::Error;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use fastbox::topic::{Delivery, Event, Publisher, Subscriber};
use fastbox::{Config, Pool};

/// 3840 by 2160 pixels in NV12.
const FRAME: usize = 3840 * 2160 * 3 / 2;
const FRAMES: u8 = 120;
/// Each consumer's name, what it may lose, and the milliseconds that it needs for a frame.
const CONSUMERS: [(&str, Delivery, u64); 3] = [
    ("recorder", Delivery::Every, 0),
    ("display", Delivery::Recent, 0),
    ("analyser", Delivery::Latest, 100),
];

fn consume(topic: &str, index: usize) -> Result<(), Box<dyn Error>> {
    let (name, delivery, work) = CONSUMERS[index];
    let (mut camera, mut seen) = (Subscriber::open(topic, delivery)?, 0);
    loop {
        match camera.recv_event()? {
            Event::Message(_, frame) => {
                thread::sleep(Duration::from_millis(work));
                // However long it is held, the camera does not write to this frame again.
                assert!(frame.iter().step_by(4096).all(|&pixel| pixel == frame.tag()));
                assert!(frame.is_lent());
                seen += 1;
            }
            Event::Left(_) | Event::Died(_) => break,
            _ => {}
        }
    }
    println!("the {name} saw {seen} frames and missed {}", camera.missed());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if let [_, topic, index] = &env::args().collect::<Vec<_>>()[..] {
        return consume(topic, index.parse()?);
    }
    let topic = format!("camera-{}", process::id());
    let mut camera = Publisher::open(&topic)?;
    let mut children = Vec::new();
    for index in 0..CONSUMERS.len() {
        children
            .push(Command::new(env::current_exe()?).arg(&topic).arg(index.to_string()).spawn()?);
    }
    camera.wait_for_subscribers(CONSUMERS.len())?;

    // The camera has six frames, however far a consumer falls behind.
    let pool = Pool::new_with(&Config::new().pool_limit(6 * FRAME))?;
    for number in 0..FRAMES {
        let mut frame = pool.alloc(FRAME)?;
        frame.fill(number);
        camera.send((number, &frame.freeze()))?;
    }
    drop(camera);

    for mut child in children {
        if !child.wait()?.success() {
            return Err("a consumer failed".into());
        }
    }
    Ok(())
}
