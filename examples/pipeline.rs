//! A camera, a filter and a recorder, each in a process of its own. No frame is ever copied.
//!
//! The camera hands each frame over to the filter, which brightens it in place and lends it onward
//! to the recorder. The camera has memory for four frames, so it waits when the others are behind.

use std::env;
use std::error::Error;
use std::process::{Child, Command};

use fastbox::{Config, Link, Pool};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const FRAMES: u8 = 200;
const FRAME_LEN: usize = 640 * 480;

fn main() -> Result {
    match env::args().nth(1).as_deref() {
        Some("filter") => filter(),
        Some("recorder") => recorder(),
        _ => camera(),
    }
}

fn start(stage: &str) -> Result<(Link, Child)> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(stage);
    Ok(Link::spawn(command)?)
}

fn camera() -> Result {
    let (mut output, mut filter) = start("filter")?;
    let pool = Pool::new_with(&Config::new().pool_limit(4 * FRAME_LEN))?;
    for number in 0..FRAMES {
        let mut frame = pool.alloc(FRAME_LEN)?;
        frame.fill(number);
        output.send(&frame.into_handover())?;
    }
    drop(output);
    filter.wait()?.success().then_some(()).ok_or("the filter failed".into())
}

fn filter() -> Result {
    let (_, input) = Link::from_parent()?.split();
    let (mut output, mut recorder) = start("recorder")?;
    for message in input {
        let mut frame =
            message?.into_buf()?.try_into_mut().map_err(|_| "the frame is only lent")?;
        frame.iter_mut().for_each(|pixel| *pixel += 50);
        output.send(&frame.freeze())?;
    }
    drop(output);
    recorder.wait()?.success().then_some(()).ok_or("the recorder failed".into())
}

fn recorder() -> Result {
    let (_, input) = Link::from_parent()?.split();
    let (mut seen, mut lent) = (0, 0);
    for frame in input {
        let frame = frame?;
        assert!(frame.iter().all(|&pixel| pixel == seen + 50));
        seen += 1;
        lent += u8::from(frame.is_lent());
    }
    println!("the recorder saw {seen} brightened frames, {lent} of them lent");
    Ok(())
}
