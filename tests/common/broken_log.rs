//! The ways in which standard error can fail.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};

pub struct BrokenLog {
    pub name: &'static str,
    output: OwnedFd,
    _unread: Option<PipeReader>,
}

impl BrokenLog {
    pub fn all() -> [Self; 3] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let (_, closed) = io::pipe().unwrap();
        let (unread, mut blocked) = io::pipe().unwrap();
        let capacity = fcntl(&blocked, FcntlArg::F_GETPIPE_SZ).unwrap();
        blocked.write_all(&vec![b'\n'; capacity as usize]).unwrap();
        [
            Self { name: "a full disk", output: full.into(), _unread: None },
            Self { name: "a closed pipe", output: closed.into(), _unread: None },
            Self { name: "a pipe that nobody reads", output: blocked.into(), _unread: Some(unread) },
        ]
    }

    pub fn stdio(&self) -> Stdio {
        self.output.try_clone().unwrap().into()
    }
}
