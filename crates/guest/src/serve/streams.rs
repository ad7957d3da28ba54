//! How streams from the host reach the guest.
//!
//! The first stream, which comes before any command has run, sets a secret that each later one must show. The process
//! that bridges a later stream has a capability that commands lack, so none of them can read the secret from it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::{poll, spawn};
use crate::link::{Greeting, Link};

/// A bridge has the greeting at hand before it connects.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// A container counts as running a moment before its guest listens.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_CHECK: Duration = Duration::from_millis(200);

/// An agent could replace a socket among its own files, or take an abstract name before a late container does.
fn address(name: &str) -> io::Result<SocketAddr> {
    match name {
        "main" => SocketAddr::from_abstract_name("sealrun-guest"),
        other => SocketAddr::from_pathname(format!("/dev/.sealrun-{other}")),
    }
}

/// A pipe or a socket whose reads and writes another thread can cut short.
struct End(OwnedFd, Arc<AtomicBool>);

impl End {
    fn new(file: impl AsFd, closed: &Arc<AtomicBool>) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&file, true)?;
        Ok(Self(file.as_fd().try_clone_to_owned()?, closed.clone()))
    }

    fn when(&self, ready: PollFlags, mut act: impl FnMut() -> Result<usize, Errno>) -> io::Result<usize> {
        while !self.1.load(Ordering::SeqCst) {
            match act() {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, ready)], Some(CLOSE_CHECK)),
                done => return Ok(done?),
            }
        }
        Err(io::ErrorKind::NotConnected.into())
    }
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(PollFlags::IN, || rustix::io::read(&self.0, &mut *buffer))
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when(PollFlags::OUT, || rustix::io::write(&self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the threads that admit streams and read them.
pub(super) fn start(
    name: &str,
    stdio: bool,
    link: Arc<Link>,
    mut deliver: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let address = address(name)?;
    // A service may have had a guest before.
    let _ = address.as_pathname().map(std::fs::remove_file);
    let listener = UnixListener::bind_addr(&address)?;
    let (admit, admitted) = mpsc::channel();
    // The flag of the latest stream is set here, so that none can outstay its successor.
    spawn(move || {
        let mut latest = Arc::new(AtomicBool::new(false));
        let mut pass = |greeting: Greeting, input: &dyn AsFd, output: &dyn AsFd| {
            std::mem::take(&mut latest).store(true, Ordering::SeqCst);
            if let (Ok(input), Ok(output)) = (End::new(input, &latest), End::new(output, &latest)) {
                let _ = admit.send((greeting.received, input, output));
            }
        };
        let mut secret = None;
        if stdio {
            let Ok(greeting) = unbuffered(io::stdin()).and_then(|mut input| Greeting::read(&mut input)) else { return };
            secret = Some(greeting.secret);
            pass(greeting, &io::stdin(), &io::stdout());
        }
        for mut stream in listener.incoming().flatten() {
            let is_root = rustix::net::sockopt::socket_peercred(&stream).is_ok_and(|peer| peer.uid.is_root());
            if is_root
                && stream.set_read_timeout(Some(GREETING_TIMEOUT)).is_ok()
                && let Ok(greeting) = Greeting::read(&mut stream)
                && *secret.get_or_insert(greeting.secret) == greeting.secret
            {
                pass(greeting, &stream, &stream);
            }
        }
    })?;
    spawn(move || {
        for (received, input, mut output) in admitted {
            let closed = input.1.clone();
            let close = Box::new(move || closed.store(true, Ordering::SeqCst));
            let greeted = Greeting { secret: 0, received: link.received() }.write(&mut output);
            if greeted.and_then(|()| link.attach(Box::new(output), close, received)).is_ok() {
                link.read(input, &mut deliver);
            }
        }
    })
}

fn unbuffered(file: impl AsFd) -> io::Result<File> {
    file.as_fd().try_clone_to_owned().map(File::from)
}

/// Joins this process's input and output to the running guest, until either side closes.
pub(super) fn bridge(name: &str) -> io::Result<()> {
    let (input, output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
    let greeting = Greeting::read(&mut &input)?;
    let (address, started) = (address(name)?, Instant::now());
    let mut guest = loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if started.elapsed() < START_TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            connected => break connected?,
        }
    };
    greeting.write(&mut guest)?;
    // Neither end ever stops reading for long, so one thread can serve both ways.
    let guest = File::from(OwnedFd::from(guest));
    let mut chunk = vec![0; 64 << 10];
    loop {
        let mut files = [&input, &guest].map(|file| PollFd::new(file, PollFlags::IN));
        poll(&mut files, None);
        for (file, (mut from, mut to)) in files.iter().zip([(&input, &guest), (&guest, &output)]) {
            if !file.revents().is_empty() {
                match from.read(&mut chunk)? {
                    0 => return Ok(()),
                    count => to.write_all(&chunk[..count])?,
                }
            }
        }
    }
}
