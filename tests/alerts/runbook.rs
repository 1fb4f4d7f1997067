//! The runbook's commands and queries, as printed, against an appliance whose fault is not at its first point.

use std::ffi::OsStr;
use std::process::Command;

use rocetap_findings::Kind;

use crate::common::{self, Scratch};
use crate::fabric::{self, LOSSY_ADDRESS};
use crate::minutes::{LAST_ALIVE, Minutes};
use crate::rig::project_text;

/// The lines of the runbook's code blocks in that language.
fn printed(language: &str) -> Vec<String> {
    let text = project_text("docs/alerts.md");
    let blocks = text.split_once("\n## Runbook\n").unwrap().1.split("```").skip(1).step_by(2);
    let lines = blocks.filter_map(|block| block.strip_prefix(language)).flat_map(str::lines);
    lines.map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect()
}

#[test]
fn each_command_leads_to_the_lossy_host() {
    let (mut rig, scratch) = (fabric::appliance(), Scratch::new());
    fabric::lose(&mut rig, 10);
    let id = rig.json("/api/v1/findings")["findings"][0]["id"].as_str().unwrap().to_owned();
    let lines = printed("sh");
    let [example_values, definition, commands @ ..] = &lines[..] else { panic!("{lines:?}") };
    assert!(example_values.starts_with("A=") && example_values.contains(" ID=") && commands.len() > 5);
    let check = |command: &String, environment: &[(&str, &OsStr)]| {
        let mut shell = Command::new("sh");
        shell.args(["-euc", &format!("{definition}\n{command}")]).current_dir(scratch.path(""));
        let output = shell.envs(environment.to_vec()).env("ID", &id).env("no_proxy", "*").output().unwrap();
        let answer = common::stdout(output);
        if command.contains("bundle") {
            let files = common::unzip(std::fs::read(scratch.path("bundle.zip")).unwrap());
            assert!(files.values().any(|file| String::from_utf8_lossy(file).contains(&id)), "{command}");
        } else {
            assert!(answer.contains(&format!("\"{LOSSY_ADDRESS}\"")), "{command}: {answer}");
        }
    };
    commands.iter().for_each(|it| check(it, &[("A", rig.url("").as_ref()), ("TOKEN", "".as_ref())]));
    let (url, ca) = (format!("https://{}", rig.server.address()), fabric::secure(&rig, &scratch));
    let secured = [("A", url.as_ref()), ("TOKEN", "reader".as_ref()), ("CURL_CA_BUNDLE", ca.as_ref())];
    commands.iter().for_each(|it| check(it, &secured));
}

#[test]
fn each_query_has_an_answer() {
    let mut minutes = Minutes::repeating(&fabric::faulty_scrape());
    printed("promql").iter().for_each(|query| minutes.expect_numbers(LAST_ALIVE, query));
    minutes.check();
}

#[test]
fn each_kind_of_finding_has_a_row() {
    let text = project_text("docs/alerts.md");
    let first_cells =
        Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next()));
    for kind in Kind::ALL {
        assert!(first_cells.iter().any(|cell| cell.contains(&format!("`{kind}`"))), "{kind}");
    }
}
