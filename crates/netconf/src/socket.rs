//! The socket's file, which only the appliance's user and group can open.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

#[derive(Debug, thiserror::Error)]
#[error("cannot serve NETCONF on {path}: {cause}; choose another netconf_socket")]
pub struct SocketError {
    path: PathBuf,
    cause: io::Error,
}

/// Its file goes when it is dropped.
pub struct Socket {
    pub(crate) listener: UnixListener,
    pub(crate) path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self, SocketError> {
        let listener = clear_stale(path).and_then(|()| listen(path));
        Ok(Self {
            listener: listener.map_err(|cause| SocketError { path: path.into(), cause })?,
            path: path.into(),
        })
    }

    /// Makes `accept` fail from now on, also where it is waiting.
    pub(crate) fn shut(&self) {
        let _ = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes what a kill has left, and nothing else.
fn clear_stale(path: &Path) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("a file that is no socket has that name"));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::other("another process serves it")),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

/// Nobody can connect before `listen`, so whatever the umask, no one gets in ahead of the permissions.
fn listen(path: &Path) -> io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let own = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    socket::bind(own.as_raw_fd(), &UnixAddr::new(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    socket::listen(&own, Backlog::MAXCONN)?;
    Ok(own.into())
}
