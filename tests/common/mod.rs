//! What the end-to-end tests share: the lab captures, their true totals, and the binary.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rocetap_capture::{PcapWriter, Reader, Record};
use serde_json::Value;
use tempfile::TempDir;

pub const ETHERNET: u32 = 1;

pub fn rocetap() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rocetap"))
}

/// The path of a file in tests/captures.
pub fn capture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(name)
}

pub fn json_file(name: &str) -> Value {
    serde_json::from_slice(&fs::read(capture(name)).unwrap()).unwrap()
}

/// Each capture's name, with its true totals.
pub fn expected() -> serde_json::Map<String, Value> {
    serde_json::from_value(json_file("expected.json")).unwrap()
}

/// The part of a capture's expected totals that the report has under the same names.
pub fn expected_counts(name: &str) -> Value {
    let mut totals = expected()[name].clone();
    totals.as_object_mut().unwrap().retain(|key, _| key != "io" && key != "send_and_write_fct");
    totals
}

pub fn analyze(args: &[&dyn AsRef<OsStr>]) -> Output {
    rocetap().arg("analyze").args(args).output().unwrap()
}

/// Standard output, of a command that must have succeeded.
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The JSON report of `analyze` with these arguments.
pub fn report(args: &[&dyn AsRef<OsStr>]) -> Value {
    serde_json::from_str(&stdout(analyze(&[args, &[&"--json"]].concat()))).unwrap()
}

/// The message of a report's first warning of that kind.
pub fn warning<'a>(report: &'a Value, kind: &str) -> Option<&'a str> {
    report["warnings"].as_array()?.iter().find(|warning| warning["kind"] == kind)?["message"].as_str()
}

pub fn json_lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

pub fn sum_of(list: &Value, key: &str) -> u64 {
    rows(list).iter().filter_map(|row| row[key].as_u64()).sum()
}

/// The files of a zip archive, by name.
pub fn unzip(bytes: Vec<u8>) -> BTreeMap<String, Vec<u8>> {
    let mut archive = zip::ZipArchive::new(io::Cursor::new(bytes)).unwrap();
    let read = |index| {
        let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        (file.name().unwrap().to_string(), bytes)
    };
    (0..4).map(read).collect()
}

/// These fields of each frame that passes the display filter.
pub fn tshark(capture: &Path, filter: &str, fields: &[&str]) -> Vec<Vec<String>> {
    let mut command = Command::new("tshark");
    command.arg("-nr").arg(capture).args(["-Y", filter, "-T", "fields"]);
    command.args(fields.iter().flat_map(|field| ["-e", field]));
    let text = stdout(command.output().expect("tshark is installed"));
    text.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect()
}

/// One line for each value of `expected` that `actual` does not have. `actual` may have more keys.
pub fn differences(path: &str, expected: &Value, actual: &Value) -> Vec<String> {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| differences(&format!("{path} {key}"), value, &actual[key]))
            .collect(),
        _ if expected == actual => Vec::new(),
        _ => vec![format!("{path}: expected {expected}, got {actual}")],
    }
}

#[track_caller]
pub fn assert_none(differences: &[String]) {
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub time_ns: u64,
    pub data: Vec<u8>,
    pub wire_len: u32,
}

impl Frame {
    /// Where the BTH starts, in an untagged RoCEv2 frame.
    pub fn bth_at(&self) -> Option<usize> {
        let udp_at = match self.data[12..14] {
            [0x08, 0x00] if self.data[23] == 17 => 34,
            [0x86, 0xdd] if self.data[20] == 17 => 54,
            _ => return None,
        };
        (self.data[udp_at + 2..udp_at + 4] == 4791u16.to_be_bytes()).then_some(udp_at + 8)
    }
}

/// The frames of a file in tests/captures.
pub fn frames(name: &str) -> Vec<Frame> {
    frames_of(&capture(name))
}

pub fn frames_of(path: &Path) -> Vec<Frame> {
    let mut reader = Reader::open(&[path.to_owned()], |_| Some(())).unwrap();
    let own = |record: Record<()>| Frame {
        time_ns: record.time_ns,
        data: record.data.to_vec(),
        wire_len: record.wire_len,
    };
    std::iter::from_fn(|| {
        let mut next = arrayvec::ArrayVec::<_, 1>::new();
        reader.read_burst(&mut next, own).unwrap();
        next.pop()
    })
    .collect()
}

pub fn pcap(frames: &[Frame], link_type: u32) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new(), link_type).unwrap();
    for frame in frames {
        writer.write(frame.time_ns, &frame.data, frame.wire_len).unwrap();
    }
    writer.finish().unwrap()
}

/// A directory that lasts as long as the test.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    /// The capture, and the simulator's answers.
    pub fn simulate(&self, scenario: &str, seed: u64, options: &[&str]) -> (PathBuf, Value) {
        let out = self.path(&format!("{scenario}-{seed}.pcap"));
        let args = ["simulate", scenario, "--seed", &seed.to_string(), "--out"].map(str::to_owned);
        stdout(rocetap().args(args).arg(&out).args(options).output().unwrap());
        let truth = serde_json::from_slice(&fs::read(out.with_extension("json")).unwrap()).unwrap();
        (out, truth)
    }

    pub fn pcap(&self, name: &str, frames: &[Frame]) -> PathBuf {
        self.file(name, pcap(frames, ETHERNET))
    }
}
