//! A real sshd on loopback, with the shipped subsystem line, and ncclient logged in to it.
//!
//! sshd never runs as root, and knows one user that exists only in a file of the test's.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::unistd::{getegid, geteuid};
use serde_json::{Value, json};

use crate::appliance::wait_for;
use crate::common::{Scratch, stdout};
use crate::project;

pub const NOBODY: u32 = 65534;

/// A copy that any user can run, wherever the checkout is.
pub fn public_binary(scratch: &Scratch) -> PathBuf {
    let (built, public) = (env!("CARGO_BIN_EXE_rocetap"), scratch.path("rocetap"));
    fs::set_permissions(scratch.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::hard_link(built, &public).or_else(|_| fs::copy(built, &public).map(drop)).unwrap();
    public
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Sshd {
    _process: Process,
    port: u16,
    files: Scratch,
}

impl Sshd {
    pub fn start(config: &Path) -> Self {
        let files = Scratch::new();
        let (uid, gid) = (if geteuid().is_root() { NOBODY } else { geteuid().as_raw() }, getegid());
        for key in ["host", "client"] {
            stdout(
                Command::new("ssh-keygen")
                    .args(["-qt", "ecdsa", "-N", "", "-f"])
                    .arg(files.path(key))
                    .output()
                    .unwrap(),
            );
        }
        std::os::unix::fs::chown(files.path("host"), Some(uid), None).unwrap();
        let path = std::env::var_os("PATH").unwrap();
        let installed =
            std::env::split_paths(&path).map(|directory| directory.join("sshd")).find(|it| it.exists());
        let installed = installed.expect("scripts/deps.sh has provided sshd");
        let copy = |from: &Path, name| fs::copy(from, files.path(name)).map(|_| files.path(name));
        let sshd = copy(&installed, "sshd").unwrap();
        // Since OpenSSH 9.8 it is several programs.
        let parts =
            [("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")].map(|(key, name)| {
                let copied = copy(&installed.with_file_name("../lib/openssh").join(name), name);
                copied.map_or(String::new(), |part| format!("{key} {}\n", part.display()))
            });
        let command = format!("{} netconf --config {}", public_binary(&files).display(), config.display());
        let shipped = fs::read_to_string(project("dpdk-config/netconf-sshd.conf")).unwrap();
        let included = files.file("netconf.conf", shipped.replace("/usr/bin/rocetap netconf", &command));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (directory, included, parts) =
            (files.path("").display().to_string(), included.display(), parts.concat());
        let settings = format!(
            "Include {included}\nListenAddress 127.0.0.1:{port}\nHostKey {directory}host\nPidFile none\nStrictModes no\n\
             AuthorizedKeysFile {directory}client.pub\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n{parts}"
        );
        let mut command = Command::new(sshd);
        command.args(["-De", "-f"]).arg(files.file("sshd_config", settings)).uid(uid).current_dir(&directory);
        command
            .env("LD_PRELOAD", "libnss_wrapper.so")
            .env(
                "NSS_WRAPPER_PASSWD",
                files.file("passwd", format!("controller:*:{uid}:{gid}::{directory}:/bin/sh\n")),
            )
            .env("NSS_WRAPPER_GROUP", files.file("group", format!("controller:x:{gid}:\n")))
            .stderr(File::create(files.path("log")).unwrap());
        // Another test's child may still hold the copy open for writing.
        let mut process = Process(wait_for(|| command.spawn().map_err(|error| error.to_string())));
        wait_for(|| {
            let (status, log) =
                (process.0.try_wait().unwrap(), fs::read_to_string(files.path("log")).unwrap());
            assert_eq!(status, None, "{log}");
            if log.contains("Server listening") { Ok(()) } else { Err(log) }
        });
        Self { _process: process, port, files }
    }

    /// `version` is the newest that the client offers.
    pub fn connect(&self, version: &str) -> Controller {
        let host_key = fs::read_to_string(self.files.path("host.pub")).unwrap();
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(project("tests/netconf/controller.py"))
            .arg(self.port.to_string())
            .arg(self.files.path("client"));
        command.args([host_key.split(' ').nth(1).unwrap(), version]).env("HOME", self.files.path(""));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        let hello =
            answers.next().unwrap_or_else(|| panic!("{:?}", fs::read_to_string(self.files.path("log"))));
        Controller { process: Process(child), answers, hello: serde_json::from_str(&hello.unwrap()).unwrap() }
    }
}

/// Dropping it cuts the connection.
pub struct Controller {
    process: Process,
    answers: Lines<BufReader<ChildStdout>>,
    pub hello: Value,
}

impl Controller {
    /// `None` once the session is gone.
    pub fn try_call(&mut self, method: &str, arguments: Value) -> Option<Value> {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{}", json!([method, arguments])).ok()?;
        Some(serde_json::from_str(&self.answers.next()?.unwrap()).unwrap())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, arguments: Value) -> Value {
        let reply = self.try_call(method, arguments).expect("the session is open");
        assert!(reply["error"].is_null(), "{method}: {}", reply["xml"]);
        reply
    }

    /// The error's fields, which must have that tag.
    #[track_caller]
    pub fn refused(&mut self, tag: &str, method: &str, arguments: Value) -> Value {
        let mut reply = self.try_call(method, arguments).expect("the session is open");
        assert_eq!(reply["error"]["error-tag"], tag, "{method}: {}", reply["xml"]);
        reply["error"].take()
    }
}
