//! Starts the program, and makes sure that no copy of it outlives its test.
#![allow(dead_code, reason = "each test uses a part")]

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

/// A name that no other run of the tests uses.
pub fn unique(name: &str) -> String {
    format!("cli-{}-{name}", std::process::id())
}

pub fn fastbox(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
    command.args(arguments.split_whitespace()).env_clear();
    command
}

pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    pub fn write(&mut self, input: &[u8]) {
        self.0.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let (mut line, output) = (String::new(), self.0.stdout.as_mut().unwrap());
        // A longer buffer would swallow the start of the next line.
        BufReader::with_capacity(1, output).read_line(&mut line).unwrap();
        line
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointer.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    /// Returns once all its threads have stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(self.0.id() as i32, std::ptr::null_mut(), libc::WUNTRACED) };
    }

    /// Ends its input, and returns its exit status, its output and its errors.
    pub fn finish(mut self) -> (Option<i32>, Vec<u8>, String) {
        drop(self.0.stdin.take());
        let (mut output, mut errors) = (Vec::new(), String::new());
        if let Some(pipe) = &mut self.0.stdout {
            pipe.read_to_end(&mut output).unwrap();
        }
        self.0.stderr.as_mut().unwrap().read_to_string(&mut errors).unwrap();
        (self.0.wait().unwrap().code(), output, errors)
    }

    /// Like `finish`, for a command that must succeed with nothing to complain of.
    pub fn output(self) -> Vec<u8> {
        let (status, output, errors) = self.finish();
        assert_eq!((status, &*errors), (Some(0), ""));
        output
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn start(arguments: &str) -> Running {
    Running::start(&mut fastbox(arguments))
}
