//! What scripts/build-deb packs. scripts/guest-test installs it.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;

fn files(directory: &Path) -> Vec<PathBuf> {
    let found = stdout(Command::new("find").arg(directory).args(["-type", "f"]).output().unwrap());
    found.lines().map(Into::into).collect()
}

#[test]
fn once_the_owner_is_named_it_has_no_placeholder_token_or_broken_link() {
    let scratch = Scratch::new();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-deb"));
    build.args(["--binary", env!("CARGO_BIN_EXE_rocetap"), "--out"]).arg(scratch.path(""));
    build.envs([
        ("DEBFULLNAME", "Fabric team"),
        ("DEBEMAIL", "fabric@example.org"),
        ("ROCETAP_HOMEPAGE", "https://example.org/rocetap"),
    ]);
    let (package, root) = (stdout(build.output().unwrap()), scratch.path("root"));
    let dpkg_deb = |action| {
        let mut command = Command::new("dpkg-deb");
        command.args([action, package.trim()]);
        command
    };
    assert_eq!(
        stdout(dpkg_deb("--field").args(["Maintainer", "Homepage"]).output().unwrap()),
        "Maintainer: Fabric team <fabric@example.org>\nHomepage: https://example.org/rocetap\n"
    );
    stdout(dpkg_deb("--raw-extract").arg(&root).output().unwrap());

    let mut links = 0;
    for file in files(&root) {
        assert!(!file.strip_prefix(&root).unwrap().to_str().unwrap().contains("token"), "{file:?}");
        let Ok(text) = fs::read_to_string(&file) else { continue };
        for placeholder in ["TODO", "FIXME", "CHANGEME", "root@localhost"] {
            assert!(!text.contains(placeholder) || file.ends_with("docs/development.md"), "{file:?}");
        }
        if file.extension().is_some_and(|end| end == "md") {
            let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
            for target in targets.filter(|target| !target.contains("://")) {
                assert!(file.parent().unwrap().join(target).exists(), "{file:?} links to {target}");
                links += 1;
            }
        }
    }
    assert!(links > 100);
    let config = fs::read_to_string(root.join("etc/rocetap/rocetap.toml")).unwrap();
    assert!(config.contains("\nread_token_file = \"/etc/rocetap/read-token\"\n"));
}
