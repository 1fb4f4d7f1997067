//! `rocetap netconf` with no sshd, for bytes that no client library would send.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::io::{BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::common::rocetap;

pub const BASE: &str = "urn:ietf:params:xml:ns:netconf:base:1.0";
pub const OURS: &str = "xmlns='urn:rocetap:yang:rocetap'";

pub fn hello(version: &str) -> String {
    let capability = format!("<capability>urn:ietf:params:netconf:base:{version}</capability>");
    format!("<hello xmlns='{BASE}'><capabilities>{capability}</capabilities></hello>]]>]]>\n")
}

pub fn rpc(operation: &str) -> String {
    format!("<rpc xmlns='{BASE}' message-id='7'>{operation}</rpc>")
}

pub fn edit(config: &str) -> String {
    format!("<edit-config><target><running/></target><config>{config}</config></edit-config>")
}

pub struct Subsystem {
    child: Child,
    /// Each with its framing.
    messages: Receiver<String>,
    is_chunked: bool,
}

fn pass_messages(output: ChildStdout, messages: &mpsc::Sender<String>) {
    let mut message = Vec::new();
    for byte in BufReader::new(output).bytes() {
        message.push(byte.unwrap());
        if message.ends_with(b"]]>]]>") || message.ends_with(b"\n##\n") {
            let _ = messages.send(String::from_utf8(std::mem::take(&mut message)).unwrap());
        }
    }
}

impl Subsystem {
    /// Returns once it has the server's hello.
    pub fn start(config: &Path) -> Self {
        let mut command = rocetap();
        let mut child = command
            .args(["netconf", "--config"])
            .arg(config)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || pass_messages(output, &sender));
        let subsystem = Self { child, messages, is_chunked: false };
        assert!(subsystem.receive().unwrap().contains("<session-id>"));
        subsystem
    }

    pub fn open(config: &Path, version: &str) -> Self {
        let mut subsystem = Self::start(config);
        subsystem.write(&hello(version));
        subsystem.is_chunked = version == "1.1";
        subsystem
    }

    /// The server may hang up before it has all.
    pub fn write(&self, text: &str) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(text.as_bytes());
    }

    pub fn end_input(&mut self) {
        self.child.stdin = None;
    }

    /// `None` once the session has ended.
    pub fn receive(&self) -> Option<String> {
        let received = self.messages.recv_timeout(Duration::from_secs(90));
        assert_ne!(received, Err(RecvTimeoutError::Timeout));
        received.ok()
    }

    pub fn exchange(&self, message: &str) -> String {
        let (first, rest) = message.split_at(3);
        match self.is_chunked {
            true => self.write(&format!("\n#3\n{first}\n#{}\n{rest}\n##\n", rest.len())),
            false => self.write(&format!("{message}]]>]]>")),
        }
        let reply = self.receive().unwrap();
        assert_eq!(reply.starts_with("\n#"), self.is_chunked, "{reply}");
        reply
    }

    #[track_caller]
    pub fn perform(&self, operation: &str) {
        let reply = self.exchange(&rpc(operation));
        assert!(reply.contains("<ok/>"), "{reply}");
    }
}

impl Drop for Subsystem {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
