//! The three ways to run a program: for its output, for its log, or in the background.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use crate::lines::Lines;
use crate::process::Stream;
use crate::{Deadline, Error, Process};

const USUAL_MAX_STDOUT: usize = 64 << 20;

/// A command that is about to run.
///
/// However it is run, the program and all that it starts are killed when the deadline passes, when the caller cancels,
/// and when sealrun dies. Its input is empty and its output is ours to read, unless the methods here say otherwise.
#[must_use]
pub struct Program<'a> {
    command: &'a mut Command,
    input: &'a [u8],
    max_stdout: usize,
}

/// How a program ended, and what it wrote.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// The last 64 KiB.
    pub stderr: String,
}

impl Output {
    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

/// How a program ended, and the last that it said.
#[derive(Debug)]
pub struct Log {
    pub succeeded: bool,
    /// The last 30 lines of stdout and stderr together, free of control codes.
    pub output: String,
}

impl<'a> Program<'a> {
    /// This replaces the command's own settings for the three standard streams.
    pub fn new(command: &'a mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: &[], max_stdout: USUAL_MAX_STDOUT }
    }

    /// Gives the program these bytes as its input.
    pub fn input(self, input: &'a [u8]) -> Self {
        Self { input, ..self }
    }

    pub fn stdin(self, source: impl Into<Stdio>) -> Self {
        self.command.stdin(source);
        self
    }

    pub fn stdout(self, destination: impl Into<Stdio>) -> Self {
        self.command.stdout(destination);
        self
    }

    pub fn stderr(self, destination: impl Into<Stdio>) -> Self {
        self.command.stderr(destination);
        self
    }

    /// Allows more or less than the usual 64 MiB. More than that is [`Error::TooMuchOutput`], never a shorter answer.
    pub fn max_stdout(self, bytes: usize) -> Self {
        Self { max_stdout: bytes, ..self }
    }

    /// Runs the program to its end, and returns what it wrote.
    pub fn output(self, deadline: Deadline<'_>) -> Result<Output, Error> {
        self.start()?.wait(deadline)
    }

    /// Runs the program to its end, and passes each line of its stdout and stderr to `on_line` as it comes.
    pub fn log(self, deadline: Deadline<'_>, on_line: &dyn Fn(&str)) -> Result<Log, Error> {
        // One pipe for both keeps the lines in their order.
        let pipe = io::pipe().and_then(|(reader, writer)| Ok((reader, writer.try_clone()?, writer)));
        let (reader, stdout, stderr) = pipe.map_err(Error::io("start", Path::new(self.command.get_program())))?;
        let mut process = self.stdout(stdout).stderr(stderr).start()?;
        process.read_from(Stream::Stdout, reader);

        let mut lines = Lines::new(on_line);
        let ending = process.follow(deadline, &mut |_, bytes| {
            lines.add(bytes);
            Ok(())
        });
        match ending {
            Ok(status) => Ok(Log { succeeded: status.success(), output: lines.finish() }),
            Err(error) => Err(error.with_output(lines.finish())),
        }
    }

    /// Starts the program, for a caller that talks to it or keeps it running.
    ///
    /// Nothing reads its output before [`Process::wait`]. Take a stream that it writes much to, or send it elsewhere.
    pub fn start(self) -> Result<Process, Error> {
        if !self.input.is_empty() {
            // A nameless file, unlike a pipe, takes any amount without waiting for the program to read it.
            let file = tempfile::tempfile().and_then(|mut file| {
                file.write_all(self.input)?;
                file.rewind()?;
                Ok(file)
            });
            self.command.stdin(file.map_err(Error::io("write in", &std::env::temp_dir()))?);
        }
        let process = Process::spawn(self.command, self.max_stdout);
        // The command holds our copy of each pipe that it was given, and the pipe could not end while that is open.
        self.command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        process
    }
}
