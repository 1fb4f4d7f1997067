//! The YANG module says what the code does.

use std::collections::BTreeSet;
use std::process::Command;

use rocetap_findings::{Kind, Thresholds};

use crate::common::stdout;
use crate::subsystem::OURS;
use crate::{project, yanglint};

fn printed(format: &str) -> String {
    let output = Command::new("yanglint")
        .args(["--format", format])
        .arg(project("crates/netconf/rocetap.yang"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "not even a warning");
    stdout(output)
}

/// The arguments of each such statement within a top-level one.
fn arguments(within: &str, keyword: &str) -> Vec<String> {
    let module = printed("yang");
    let block = module.split_once(&format!("\n  {within} {{")).unwrap().1.split("\n  }").next().unwrap();
    let argument = |line: &str| {
        Some(line.trim().strip_prefix(keyword)?.strip_prefix(' ')?.trim_matches(['"', ';', '{', ' ']).into())
    };
    block.lines().filter_map(argument).collect()
}

#[test]
fn its_kinds_of_finding_are_the_codes() {
    let listed = BTreeSet::from_iter(arguments("typedef finding-kind", "enum"));
    assert_eq!(listed, Kind::ALL.iter().map(Kind::to_string).collect(), "mend crates/netconf/rocetap.yang");
}

#[test]
fn its_thresholds_are_the_codes_with_their_defaults_and_ranges() {
    let [names, defaults, ranges] =
        ["leaf", "default", "range"].map(|keyword| arguments("container thresholds", keyword));
    let listed = names.iter().zip(&defaults).zip(&ranges).map(|((name, default), range)| {
        let (low, high) = range.split_once("..").unwrap();
        (name.replace('-', "_"), default.parse().unwrap(), low.parse().unwrap()..=high.parse().unwrap())
    });
    let coded = Thresholds::default()
        .each()
        .into_iter()
        .map(|(name, default, range)| (name.to_owned(), default, range));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(coded), "mend crates/netconf/rocetap.yang");
}

#[test]
fn it_allows_just_the_configurations_that_the_appliance_does() {
    let tap = crate::Tap::start();
    let session = crate::subsystem::Subsystem::open(&tap.config, "1.1");
    let entries = |count| {
        String::from_iter((0..count).map(|n| format!("<watch><name>{n}</name><qpn>{n}</qpn></watch>")))
    };
    let entry = |leaves| format!("<watch><name>a</name>{leaves}</watch>");
    for (is_valid, content) in [
        (
            true,
            entry(
                "<host>::1</host><peer>10.0.0.0/8</peer><qpn>16777215</qpn><dscp>63</dscp><vni>16777215</vni>",
            ),
        ),
        (true, entry("<job>train</job><expires>2199-01-01T01:00:00.5+01:00</expires>")),
        (true, entries(256)),
        (true, "<other-traffic>ignore</other-traffic>".into()),
        (false, "<mode>maintenance</mode><other-traffic>ignore</other-traffic>".into()),
        (false, entries(257)),
        (false, entry("")),
        (false, entry("<host>::1</host><job>train</job>")),
        (false, entry("<qpn>16777216</qpn>")),
        (false, entry("<vni>-1</vni>")),
        (false, entry("<dscp>64</dscp>")),
        (false, entry("<qpn>1</qpn><expires>tomorrow</expires>")),
        (false, "<mode>Routine</mode>".into()),
        (false, "<routine-at>2199-01-01T00:00:00Z</routine-at>".into()),
    ] {
        let config = format!("<monitoring {OURS}>{content}</monitoring>");
        let reply = session.exchange(&crate::subsystem::rpc(&format!(
            "<validate><source><config>{config}</config></source></validate>"
        )));
        let verdicts = [yanglint::check("config", &config).status.success(), reply.contains("<ok/>")];
        assert_eq!(verdicts, [is_valid; 2], "{content}: {reply}");
    }
}
