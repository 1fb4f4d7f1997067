//! Starts `rocetap run` on a free port, and talks to it.
//!
//! Include it with `#[path = "common/appliance.rs"] mod appliance;`.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `check` gives a value. Its last complaint is the panic's message.
#[track_caller]
pub fn wait_for<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(complaint) => assert!(started.elapsed() < PATIENCE, "waited in vain: {complaint}"),
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// `rocetap run` with these arguments, on a port that the kernel picks.
pub fn command(args: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rocetap"));
    command.args(["run", "--listen", "127.0.0.1:0"]).args(args).stdin(Stdio::null());
    command.env("STATE_DIRECTORY", state_directory());
    command
}

/// An empty one, so that no run meets the history of another, or of the user.
pub fn state_directory() -> PathBuf {
    let builder = tempfile::Builder::new().prefix("state-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    builder.unwrap().keep()
}

/// One scrape.
pub struct Metrics(pub String);

impl Metrics {
    /// Adds up the series that `selector` names: `name`, or `name label="value" ...`. Panics if there are none.
    #[track_caller]
    pub fn sum(&self, selector: &str) -> f64 {
        self.values(selector)
            .reduce(|sum, value| sum + value)
            .unwrap_or_else(|| panic!("no series {selector}"))
    }

    pub fn values(&self, selector: &str) -> impl Iterator<Item = f64> {
        let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
        self.0
            .lines()
            .filter(move |line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])))
            .filter(move |line| labels.split(' ').all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }
}

/// Killed when it is dropped.
pub struct Appliance {
    pub address: SocketAddr,
    child: Child,
    log: Arc<Mutex<String>>,
    stdout: Option<JoinHandle<String>>,
    stderr: Option<JoinHandle<()>>,
}

impl Appliance {
    /// Returns once it is receiving.
    pub fn start(args: &[&dyn AsRef<OsStr>]) -> Self {
        Self::spawn(command(args))
    }

    fn launch(mut command: Command, address: SocketAddr) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, log) = (child.stdout.take().unwrap(), Arc::<Mutex<String>>::default());
        let lines = log.clone();
        let stderr = child.stderr.take().map(|stderr| {
            thread::spawn(move || {
                BufReader::new(stderr)
                    .lines()
                    .for_each(|line| *lines.lock().unwrap() += &(line.unwrap() + "\n"));
            })
        });
        let stdout = thread::spawn(move || {
            let mut text = String::new();
            stdout.read_to_string(&mut text).unwrap();
            text
        });
        Self { address, child, log, stdout: Some(stdout), stderr }
    }

    /// For a command whose standard error goes elsewhere.
    pub fn spawn_without_log(command: Command, address: SocketAddr) -> Self {
        let appliance = Self::launch(command, address);
        wait_for(|| appliance.try_get("/healthz").ok_or_else(|| "it does not answer".into()));
        appliance
    }

    pub fn spawn(mut command: Command) -> Self {
        command.stderr(Stdio::piped());
        let mut appliance = Self::launch(command, ([127, 0, 0, 1], 0).into());
        appliance.address = wait_for(|| {
            let has_exited = appliance.stderr.as_ref().unwrap().is_finished();
            let log = appliance.log();
            let address = log
                .lines()
                .find_map(|line| line.split_once("listening on ")?.1.split_once("://")?.1.parse().ok());
            assert!(address.is_some() || !has_exited, "it did not start: {log}");
            address.ok_or(log)
        });
        appliance
    }

    /// Starts it on a file, and waits until the numbers are final.
    pub fn replay(args: &[&dyn AsRef<OsStr>]) -> Self {
        let appliance = Self::start(args);
        appliance.wait_for_metric("rocetap_input_ended", 1.0);
        appliance
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// The oldest thread of that name.
    pub fn thread(&self, name: &str) -> Pid {
        wait_for(|| {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().map(Result::unwrap);
            let mut named = threads
                .filter(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == name));
            let id = named.next().ok_or(format!("no thread is named {name}"))?.file_name();
            Ok(Pid::from_raw(id.to_str().unwrap().parse().unwrap()))
        })
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        answer(agent().get(format!("http://{}{path}", self.address)).call())
    }

    /// `None` if nothing answers.
    pub fn try_get(&self, path: &str) -> Option<(u16, String)> {
        let mut response = agent().get(format!("http://{}{path}", self.address)).call().ok()?;
        Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
    }

    pub fn put_mode(&self, token: &str, body: &Value) -> (u16, String) {
        let request = agent().put(format!("http://{}/api/v1/mode", self.address));
        let request =
            request.header("Authorization", format!("Bearer {token}")).content_type("application/json");
        answer(request.send(body.to_string()))
    }

    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn metrics(&self) -> Metrics {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200, "{body}");
        Metrics(body)
    }

    /// Returns the scrape in which the selected series add up to `wanted`.
    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, wanted: f64) -> Metrics {
        wait_for(|| {
            let metrics = self.metrics();
            let sum = metrics.sum(selector);
            if sum == wanted {
                Ok(metrics)
            } else {
                Err(format!("{selector} is {sum}, not {wanted}\n{}", self.log()))
            }
        })
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(|| {
            if self.log().contains(text) { Ok(()) } else { Err(format!("no {text:?} in {}", self.log())) }
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Waits for it to end, and returns its standard output.
    pub fn wait(&mut self) -> (ExitStatus, String) {
        let status = wait_for(|| self.child.try_wait().unwrap().ok_or_else(|| "it still runs".into()));
        self.stderr.take().into_iter().for_each(|reader| reader.join().unwrap());
        (status, self.stdout.take().unwrap().join().unwrap())
    }

    /// Returns its standard output. It must exit with 0.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> String {
        self.signal(signal);
        let (status, stdout) = self.wait();
        assert!(status.success(), "{status}: {}", self.log());
        stdout
    }
}

impl Drop for Appliance {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(PATIENCE))
        .build()
        .into()
}

fn answer(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, String) {
    let mut response = response.unwrap();
    (response.status().as_u16(), response.body_mut().with_config().read_to_string().unwrap())
}
