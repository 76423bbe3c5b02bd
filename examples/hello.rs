//! Two processes greet each other: `cargo run --example hello`
use fastbox::Link;
use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    if let Ok(mut parent) = Link::from_parent() {
        let name = parent.recv()?;
        return Ok(parent.send(&format!("hello, {}", str::from_utf8(&name)?))?);
    }
    let (mut link, mut child) = Link::spawn(Command::new(env::current_exe()?))?;
    link.send("world")?;
    println!("{}", str::from_utf8(&link.recv()?)?);
    child.wait()?;
    Ok(())
}
