//! `rocetap analyze` on simulated fabrics behind random mixes of the mirror's faults.
//!
//! `ROCETAP_SEEDS=1000` makes the whole run, and `ROCETAP_SEEDS=37..38` repeats one seed. With `--show-output`, each
//! test gives its figures, and for each miss the command that makes its capture.

#[path = "../common/mod.rs"]
mod common;
mod evidence;
#[path = "../../crates/track/tests/common/seeds.rs"]
mod seeds;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::net::IpAddr;

use common::{Scratch, analyze};
use rocetap_sim::{MirrorFaults, Protocol, Scenario, Truth};
use serde_json::Value;

const QUICK_SEEDS: u64 = 64;
const LOSS: [&str; 3] = ["packet_loss", "silent_loss", "bad_path"];

struct Trial {
    command: String,
    faults: MirrorFaults,
    truth: Truth,
    /// Those above `info`, but for `capture_loss`. `Err` if there was no report.
    alarms: Result<Vec<Value>, String>,
}

impl Trial {
    /// The seeds take the sound or the faulty scenarios in turn, but for those that repeat NVMe's.
    fn run(seed: u64, is_sound: bool) -> Self {
        let fits = |scenario: &&Scenario| {
            scenario.protocol == Protocol::Nvme
                && is_sound == scenario.fabric(0).finding.is_none_or(|finding| finding.kind == "capture_loss")
        };
        let scenarios: Vec<_> = Scenario::ALL.iter().filter(fits).collect();
        Self::of(scenarios[seed as usize % scenarios.len()], seed, &MirrorFaults::mix(seed))
    }

    fn of(scenario: &Scenario, seed: u64, mix: &str) -> Self {
        let faults: MirrorFaults = mix.parse().unwrap();
        let (recordings, truth) = scenario.fabric(seed).record(&faults);
        let scratch = Scratch::new();
        let paths = ["first", "second"].map(|name| scratch.path(name));
        recordings
            .iter()
            .zip(&paths)
            .for_each(|(recording, path)| recording.write(File::create(path).unwrap()).unwrap());
        let args: &[&dyn AsRef<OsStr>] = match recordings.len() {
            1 => &[&"--json", &paths[0]],
            _ => &[&"--json", &"--compute", &paths[0], &"--storage", &paths[1]],
        };
        let output = analyze(args);
        let alarms = serde_json::from_slice::<Value>(&output.stdout).map(|report| {
            let is_alarm =
                |finding: &&Value| finding["severity"] != "info" && finding["kind"] != "capture_loss";
            report["findings"].as_array().unwrap().iter().filter(is_alarm).cloned().collect()
        });
        let alarms =
            alarms.map_err(|_| format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)));
        Self {
            command: format!("rocetap simulate {} --seed {seed} --mirror {mix}", scenario.name),
            faults,
            truth,
            alarms,
        }
    }

    fn names_the_fault(&self, finding: &Value) -> bool {
        let truth = self.truth.finding.as_ref().unwrap();
        let (kind, culprits) = (finding["kind"].as_str().unwrap(), BTreeSet::from_iter(truth.hosts.clone()));
        let hosts: BTreeSet<IpAddr> = serde_json::from_value(finding["hosts"].clone()).unwrap();
        if !evidence::is_partial(&self.faults) && !culprits.is_empty() {
            return kind == truth.kind
                && (hosts == culprits || !evidence::shows_hosts(&self.faults, truth) && hosts.is_empty());
        }
        // Part of the traffic may show a loss but not its manner, and only some of the pairs that suffer.
        let is_kind = kind == truth.kind || LOSS.contains(&kind) && LOSS.contains(&truth.kind);
        let is_one_pair =
            !finding["src"].is_null() && !finding["dst"].is_null() && !hosts.is_disjoint(&culprits);
        is_kind
            && match truth.kind {
                _ if culprits.is_empty() => finding["src"].is_null() && finding["dst"].is_null(),
                "pfc_storm" => hosts.is_subset(&culprits),
                _ => is_one_pair || !hosts.is_empty() && hosts.is_subset(&culprits),
            }
    }

    fn told(&self) -> String {
        let line = |finding: &Value| {
            format!("\n    {} {}: {}", finding["kind"], finding["hosts"], finding["summary"])
        };
        let found = self
            .alarms
            .as_ref()
            .map_or_else(|error| format!("\n    {error}"), |all| all.iter().map(line).collect());
        format!("{}{found}", self.command)
    }
}

#[test]
fn no_mirror_makes_a_sound_fabric_look_faulty() {
    let seeds = seeds::seeds(QUICK_SEEDS);
    let trials = seeds.clone().map(|seed| Trial::run(seed, true));
    let wrong: Vec<_> = trials
        .filter(|trial| !trial.alarms.as_ref().is_ok_and(Vec::is_empty))
        .map(|trial| trial.told())
        .collect();
    println!("{} of {} sound fabrics raised an alarm or gave no report", wrong.len(), seeds.count());
    common::assert_none(&wrong);
}

#[test]
fn rare_mixes_give_the_true_finding_and_no_other() {
    let cases = [
        ("adaptive-retransmission", 519, "skew=18464us"),
        ("adaptive-retransmission", 1275, "skew=1057us"),
        ("idle-queues", 1076, "replies-elsewhere=35%,skew=5743us,coarse=1000us"),
        ("idle-queues", 1856, "skew=-26us,coarse=1000us,batches=525us"),
        ("two-classes", 1558, "coarse=10us,remirrored,tenants,bad-psn=7"),
        ("job-restart", 2781, "drops=0.9%,lag=61%"),
        ("rejected", 3353, "skew=-336us,bond"),
        ("slow-receiver", 304, "every=2"),
        ("slow-receiver", 700, "sampling=8"),
        ("keep-alive-hang", 381, "bad-psn=104"),
        ("pfc-storm", 570, "tenants"),
        ("pfc-storm", 669, "late-copies=129us,routed-copies,clock-step=93ms"),
    ];
    for (name, seed, mix) in cases {
        let trial = Trial::of(Scenario::ALL.iter().find(|it| it.name == name).unwrap(), seed, mix);
        let alarms = trial.alarms.as_ref().unwrap();
        assert_eq!(alarms.is_empty(), trial.truth.finding.is_none(), "{}", trial.told());
        assert!(alarms.iter().all(|finding| trial.names_the_fault(finding)), "{}", trial.told());
    }
}

#[test]
fn a_real_fault_is_named_wherever_the_capture_shows_it() {
    let (mut shown, mut hidden, mut missed, mut with_others) = (0, 0, Vec::new(), 0);
    for trial in seeds::seeds(QUICK_SEEDS).map(|seed| Trial::run(seed, false)) {
        if !evidence::shows_fault(&trial.truth, &trial.faults) {
            hidden += 1;
            continue;
        }
        shown += 1;
        let alarms = trial.alarms.as_deref().unwrap_or_default();
        let right = alarms.iter().filter(|finding| trial.names_the_fault(finding)).count();
        if right == 0 {
            missed.push(format!("missed: {}", trial.told()));
        } else if right < alarms.len() {
            with_others += 1;
            println!("named with others: {}", trial.told());
        }
    }
    println!("{}", missed.join("\n"));
    println!(
        "named {} of {shown} faults, {with_others} of them beside another alarm; {hidden} more were out of view",
        shown - missed.len()
    );
    assert!(100 * missed.len() <= shown);
    assert!(shown + hidden < 20 || shown > hidden);
}

#[test]
fn a_fault_of_iser_srp_or_nfs_is_named_behind_any_mirror_that_shows_it_for_nvme() {
    let repeats = Vec::from_iter(Scenario::ALL.iter().filter(|it| it.protocol != Protocol::Nvme));
    let is_named =
        |trial: &Trial| trial.alarms.iter().flatten().any(|finding| trial.names_the_fault(finding));
    let (mut named, mut missed) = (0, Vec::new());
    for (seed, &scenario) in seeds::seeds(QUICK_SEEDS).zip(repeats.iter().cycle()) {
        let trial = Trial::of(scenario, seed, &MirrorFaults::mix(seed));
        if is_named(&trial) {
            named += 1;
        } else if evidence::shows_fault(&trial.truth, &trial.faults)
            && is_named(&Trial::of(&scenario.speaking(Protocol::Nvme), seed, &MirrorFaults::mix(seed)))
        {
            missed.push(trial.told());
        }
    }
    assert!(named > 0 && 100 * missed.len() <= named, "{named} named: {missed:?}");
}
