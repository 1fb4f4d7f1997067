//! `rocetap netconf`: copies between sshd and the appliance's socket.
//!
//! Each side first sends one line: the relay the client's address, if it knows it, and the appliance why it refuses
//! the session, if it does. All that follows is NETCONF.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

const MAX_LINE_BYTES: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error(
        "this user may not open {0}; add it to the socket's group, which is rocetap in the package, and log in again"
    )]
    Denied(PathBuf),
    #[error("cannot reach the appliance at {path}: {cause}; start `rocetap run` with the same config")]
    Unreachable { path: PathBuf, cause: io::Error },
    #[error("the appliance has not answered within {PATIENCE:?}; see its log")]
    Silent,
    #[error("{0}")]
    Refused(String),
    #[error("the session broke off: {0}")]
    Broken(#[from] io::Error),
}

/// It reads no further, and so needs no buffer that the rest would have to share.
pub(crate) fn read_line(mut stream: &UnixStream) -> io::Result<String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while line.len() < MAX_LINE_BYTES && stream.read_exact(&mut byte).map(|()| byte != *b"\n")? {
        line.extend(byte);
    }
    Ok(String::from_utf8_lossy(&line).into())
}

/// Returns when the appliance ends the session, which it also does once `input` has ended and is answered.
pub fn relay(
    path: &Path,
    client: Option<IpAddr>,
    input: impl Read + Send + 'static,
    output: impl Write,
) -> Result<(), RelayError> {
    let stream = UnixStream::connect(path).map_err(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => RelayError::Denied(path.into()),
        _ => RelayError::Unreachable { path: path.into(), cause },
    })?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let refusal = read_line(&stream).map_err(|cause| {
        if cause.kind() == ErrorKind::WouldBlock { RelayError::Silent } else { cause.into() }
    })?;
    stream.set_read_timeout(None)?;
    if !refusal.is_empty() {
        return Err(RelayError::Refused(refusal));
    }
    writeln!(&stream, "{}", client.map(|client| client.to_string()).unwrap_or_default())?;
    let requests = stream.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = pass_on(input, &requests);
        requests.shutdown(Shutdown::Write)
    })?;
    match pass_on(&stream, output) {
        // Either side has left with something unread.
        Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Ok(()),
        result => Ok(result?),
    }
}

/// Unlike `io::copy` it holds nothing back: a message need not end in a line break.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut bytes = [0; 16 << 10];
    loop {
        match from.read(&mut bytes) {
            Ok(0) => return Ok(()),
            Ok(len) => to.write_all(&bytes[..len]).and_then(|()| to.flush())?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
