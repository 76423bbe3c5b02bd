//! Two processes greet each other: `cargo run --example hello`
use fastbox::Link;
use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().any(|argument| argument == "child") {
        let mut parent = Link::from_parent()?;
        let name = parent.recv()?;
        return Ok(parent.send(&format!("hello, {}", str::from_utf8(&name)?))?);
    }
    let mut command = Command::new(env::current_exe()?);
    command.arg("child");
    let (mut link, mut child) = Link::spawn(command)?;
    link.send("world")?;
    println!("{}", str::from_utf8(&link.recv()?)?);
    child.wait()?;
    Ok(())
}
