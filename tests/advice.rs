//! Every flag and key that a message advises exists.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use common::*;

/// The flags of tcpdump, ibdump and cargo that messages name.
const OTHERS_FLAGS: [&str; 3] = ["--time-stamp-precision", "--mem-mode", "--no-default-features"];
const VERBS: [&str; 8] = ["set", "raise", "lower", "remove", "another", "its", "correct", "fewer"];

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The text between quotes in the code under `path`, but for its tests and the arguments that DPDK is given.
fn strings(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| strings(&entry.unwrap().path())).collect();
    }
    let is_test = path
        .components()
        .rev()
        .take(2)
        .any(|part| ["tests", "tests.rs"].map(Some).contains(&part.as_os_str().to_str()));
    if path.extension().is_none_or(|end| end != "rs") || is_test || path.ends_with("dpdk/src/eal.rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap().replace("\\\"", "").replace("'\"'", "");
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    code.split('"').skip(1).step_by(2).map(str::to_owned).collect()
}

fn words(text: &str) -> Vec<&str> {
    let all = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.{".contains(c));
    all.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()).collect()
}

fn messages() -> Vec<String> {
    ["src", "crates"].iter().flat_map(|path| strings(&project(path))).collect()
}

#[test]
fn each_flag_is_in_a_help_text() {
    let overview = stdout(rocetap().arg("--help").output().unwrap());
    let commands = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let help: String =
        commands.map(|command| stdout(rocetap().args(["help", command]).output().unwrap())).collect();
    let defined = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .flat_map(|line| words(line).into_iter().take(2));
    let script = fs::read_to_string(project("scripts/setup-host")).unwrap();
    let of_script = script.lines().filter(|line| line.contains("rocetap-setup-host")).flat_map(words);
    let known = BTreeSet::from_iter(defined.chain(of_script).chain(OTHERS_FLAGS));
    let messages = messages();
    let is_flag = |word: &&str| {
        word.strip_prefix("--")
            .is_some_and(|name| name.starts_with(char::is_alphabetic) && !name.ends_with('-'))
    };
    let named = BTreeSet::from_iter(messages.iter().flat_map(|text| words(text)).filter(is_flag));
    assert!(named.is_superset(&["--listen", "--allow-host", "--point", "--hugepages"].into()), "{named:?}");
    assert_eq!(Vec::from_iter(named.difference(&known)), Vec::<&&str>::new());
}

#[test]
fn each_key_is_taken_by_the_config() {
    let messages = messages();
    let advised = |text| {
        let words = words(text);
        let is_key = |word: &str| {
            word.contains('_') && word.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c))
        };
        Vec::from_iter(
            words.windows(2).filter(|pair| VERBS.contains(&pair[0]) && is_key(pair[1])).map(|pair| pair[1]),
        )
    };
    let named = BTreeSet::from_iter(messages.iter().map(String::as_str).flat_map(advised));
    assert!(
        named.is_superset(&["qp_pairs", "allowed_hosts", "tls.cert_file", "link_gbps"].into()),
        "{named:?}"
    );
    // Advice to change a limit must say by what.
    assert_eq!(messages.iter().find(|text| text.contains("raise the limit")), None);
    let scratch = Scratch::new();
    for key in named {
        let is_known_in = |table: &&str| {
            let file = scratch.file("config.toml", format!("{table}\n{key} = 0"));
            !format!("{:#}", rocetap_appliance::config::Config::load(&file).unwrap_err())
                .contains("unknown field")
        };
        assert!(["", "[[point]]", "[monitoring]", "[thresholds]"].iter().any(is_known_in), "{key}");
    }
}
