//! A container's or a command's output, which Docker sends in frames that each name a stream.

use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use sealrun_sandbox::provider::Stream;

/// Gives the bytes of the frames, without their headers.
pub(crate) struct Frames<R> {
    source: R,
    left: u64,
}

impl<R> Frames<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, left: 0 }
    }
}

impl<R: Read> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let mut header = [0; 8];
            match self.source.read_exact(&mut header) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
                other => other?,
            }
            let [_, _, _, _, length @ ..] = header;
            self.left = u32::from_be_bytes(length).into();
        }
        let count = (&mut self.source).take(self.left).read(buffer)?;
        self.left -= count as u64;
        Ok(count)
    }
}

/// The socket must be attached to the input and the output alone.
pub(crate) fn of(socket: UnixStream) -> io::Result<Stream> {
    let reader = Frames::new(BufReader::with_capacity(64 << 10, socket.try_clone()?));
    Ok(Stream {
        reader: Box::new(reader),
        writer: Box::new(socket.try_clone()?),
        close: Box::new(move || drop(socket.shutdown(Shutdown::Both))),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_empty_frame_does_not_end_the_stream() {
        let frames = b"\x01\0\0\0\0\0\0\x02ab\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\x01c";
        assert_eq!(std::io::read_to_string(super::Frames::new(&frames[..])).unwrap(), "abc");
    }
}
