//! container/compose.yaml with no engine: the real programs get its command lines, and links stand for its mounts.

#[path = "common/alertmanager.rs"]
mod alertmanager;
#[path = "common/appliance.rs"]
mod appliance;
mod common;
#[path = "common/privileged.rs"]
mod privileged;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};

use appliance::{Appliance, agent, wait_for};
use common::*;
use privileged::{send, tests};
use serde_json::Value;

fn main() -> ExitCode {
    privileged::main([tests![in_own_network: a_lossy_capture_reaches_the_webhook_with_the_files_as_shipped]])
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|word| word.as_str().unwrap())
}

/// A service's files, under a directory that stands for its root.
struct Container<'a> {
    service: &'a Value,
    root: PathBuf,
    targets: Vec<String>,
}

impl<'a> Container<'a> {
    fn new(compose: &'a Value, name: &str, scratch: &Scratch) -> Self {
        let mut container =
            Self { service: &compose["services"][name], root: scratch.path(name), targets: vec![] };
        let mut shared = Vec::new();
        for volume in words(&container.service["volumes"]) {
            let [source, target, ..] = Vec::from_iter(volume.split(':'))[..] else { panic!("{volume}") };
            let directory = container.mount_point(target);
            fs::create_dir(&directory).unwrap();
            if compose["volumes"].get(source).is_none() {
                shared.push((project("container").join(source), directory));
            }
        }
        for secret in container.service["secrets"].as_array().into_iter().flatten() {
            let name = secret.as_str().or(secret["source"].as_str()).unwrap();
            let target = secret["target"].as_str().map_or(format!("/run/secrets/{name}"), Into::into);
            let file = scratch.path("container").join(compose["secrets"][name]["file"].as_str().unwrap());
            symlink(file, container.mount_point(&target)).unwrap();
        }
        for (source, directory) in shared {
            for file in fs::read_dir(source).unwrap().map(Result::unwrap) {
                let copy = directory.join(file.file_name());
                if !copy.is_symlink() {
                    fs::write(copy, container.rooted(&fs::read_to_string(file.path()).unwrap())).unwrap();
                }
            }
        }
        container
    }

    fn mount_point(&mut self, target: &str) -> PathBuf {
        self.targets.push(target.into());
        let path = self.root.join(&target[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Each absolute path must lie in a mount, since the rest of a container is read-only.
    fn rooted(&self, text: &str) -> String {
        let rooted = |word: &str| match word.starts_with('/')
            && !word.contains(char::is_whitespace)
            && word.len() > 2
        {
            true => {
                assert!(self.targets.iter().any(|target| word.starts_with(target)), "{word} is in no mount");
                format!("{}{word}", self.root.display())
            }
            false => word.to_owned(),
        };
        text.split_inclusive(['"', '=']).map(rooted).collect()
    }

    fn arguments(&self) -> impl Iterator<Item = String> {
        words(&self.service["command"]).map(|word| self.rooted(word))
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn a_lossy_capture_reaches_the_webhook_with_the_files_as_shipped(scratch: Scratch) {
    let guide = fs::read_to_string(project("docs/container.md")).unwrap();
    let steps = guide.split_once("```sh\n").unwrap().1.split_once("docker compose up").unwrap().0;
    fs::create_dir(scratch.path("container")).unwrap();
    stdout(Command::new("sh").args(["-ec", steps]).current_dir(scratch.path("")).output().unwrap());
    let compose =
        serde_norway::from_str(&fs::read_to_string(project("container/compose.yaml")).unwrap()).unwrap();
    let [tap, prometheus, alerts] =
        ["rocetap", "prometheus", "alertmanager"].map(|name| Container::new(&compose, name, &scratch));

    let webhook = TcpListener::bind("127.0.0.1:5001").unwrap();
    webhook.set_nonblocking(true).unwrap();
    let capabilities: String =
        words(&tap.service["cap_add"]).map(|it| format!(",+{}", it.to_lowercase())).collect();
    let mut run = Command::new("setpriv");
    run.args([
        "--no-new-privs",
        &format!("--bounding-set=-all{capabilities}"),
        env!("CARGO_BIN_EXE_rocetap"),
    ]);
    run.args(tap.arguments()).env("STATE_DIRECTORY", tap.rooted("/var/lib/rocetap"));
    let appliance = Appliance::spawn(run);
    let _others = [
        Running(Command::new("prometheus").args(prometheus.arguments()).spawn().unwrap()),
        Running(alertmanager::command().args(alerts.arguments()).spawn().unwrap()),
    ];
    let health_check = Vec::from_iter(words(&tap.service["healthcheck"]["test"]).skip(1));
    stdout(Command::new(health_check[0]).args(&health_check[1..]).env("no_proxy", "*").output().unwrap());
    assert_eq!(appliance.get("/metrics").0, 401);

    wait_for(|| {
        let mut targets =
            agent().get("http://127.0.0.1:9090/api/v1/targets").call().map_err(|it| it.to_string())?;
        let text = targets.body_mut().read_to_string().unwrap();
        if text.contains(r#""health":"up""#) { Ok(()) } else { Err(text) }
    });
    send("send0", 2000, &capture("write-loss.pcap"));
    let alert = wait_for(|| {
        let told = webhook.accept().ok().and_then(|(stream, _)| alertmanager::receive(stream));
        let mut alerts = told.iter().flat_map(|told| rows(&told["alerts"]));
        alerts.find(|it| it["labels"]["kind"] == "packet_loss").cloned().ok_or_else(|| appliance.log())
    });
    assert_eq!([&alert["status"], &alert["labels"]["point"]], ["firing", "tap"]);
    assert!(alert["annotations"]["link"].as_str().unwrap().starts_with("http://127.0.0.1:9791/#finding="));
}
