//! The recipes under scripts/names write files that rocetap reads.

#[path = "../common/mod.rs"]
mod common;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use common::{Scratch, stdout};
use rocetap_control::Names;

fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn run(recipe: &str, input: &Path, out: &Path) -> Output {
    let mut command = Command::new(project_file("scripts/names").join(recipe));
    command.arg(project_file("tests/names/inventory.csv")).arg(out).stdin(File::open(input).unwrap());
    command.output().unwrap()
}

/// Each line gives an address, and then its host, NIC, rail, switch, port, rack and job.
#[track_caller]
fn assert_names(file: &Path, expected: &[&str]) {
    let names = Names::load(file).unwrap();
    for line in expected {
        let (address, parts) = line.split_once(' ').unwrap();
        let name = names.get(address.parse().unwrap()).unwrap_or_default();
        assert_eq!(name.parts().map(|part| part.unwrap_or("-")).join(" "), parts, "{address}");
    }
}

#[test]
fn slurms_node_lists_give_each_nic_its_widest_job() {
    let scratch = Scratch::new();
    let output = run("from-slurm", &project_file("tests/names/squeue.txt"), &scratch.path("names.csv"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("10 nodes with jobs are not in the inventory"));
    stdout(output);
    let expected = [
        "10.1.0.1 gpu-001 mlx5_1 1 leaf-1 swp1 r1 llm-4711",
        "10.0.0.8 gpu-008 mlx5_0 0 leaf-0 swp8 r1 llm-4711",
        "10.0.0.9 gpu-009 mlx5_0 0 leaf-0 swp9 r2 -",
        "10.0.0.10 gpu-010 mlx5_0 0 leaf-0 swp10 r2 llm-4711",
        "10.0.0.21 r2-n09 mlx5_0 0 leaf-0 swp21 r2 _eval___a_b_-4713+0",
        "10.0.0.22 r2-n10 mlx5_0 0 leaf-0 swp22 r2 -",
    ];
    assert_names(&scratch.path("names.csv"), &expected);
}

#[test]
fn running_pods_name_their_own_addresses_or_those_of_their_node() {
    let scratch = Scratch::new();
    let output = run("from-kubernetes", &project_file("tests/names/pods.json"), &scratch.path("names.csv"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("skipped the network status of edited"));
    stdout(output);
    let expected = [
        "10.0.9.1 gpu-001 mlx5_0 0 leaf-0 swp1 r1 ml/llm",
        "10.1.9.1 gpu-001 net2 1 - - - ml/llm",
        "10.244.0.5 - - - - - - -",
        "10.0.0.1 gpu-001 mlx5_0 0 leaf-0 swp1 r1 -",
        "10.0.0.8 gpu-008 mlx5_0 0 leaf-0 swp8 r1 ml/serve",
        "10.0.0.9 gpu-009 mlx5_0 0 leaf-0 swp9 r2 -",
        "10.0.0.10 gpu-010 mlx5_0 0 leaf-0 swp10 r2 ml/probe",
    ];
    assert_names(&scratch.path("names.csv"), &expected);
}

#[test]
fn the_file_is_replaced_whole_and_not_at_all_when_the_scheduler_gave_nothing() {
    for (recipe, idle) in [("from-slurm", "JOBID|NODELIST|NAME\n"), ("from-kubernetes", r#"{"items": []}"#)] {
        let scratch = Scratch::new();
        let names = scratch.file("names.csv", "old");
        let failed = run(recipe, &scratch.file("input", ""), &names);
        assert!(String::from_utf8_lossy(&failed.stderr).contains("is unchanged"), "{recipe}");
        assert_eq!((failed.status.code(), fs::read_to_string(&names).unwrap()), (Some(1), "old".into()));

        let old = File::open(&names).unwrap();
        stdout(run(recipe, &scratch.file("input", idle), &names));
        assert_ne!(old.metadata().unwrap().ino(), names.metadata().unwrap().ino());
        assert_names(&names, &["10.0.0.8 gpu-008 mlx5_0 0 leaf-0 swp8 r1 -"]);
        assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2, "nothing is left behind");
    }
}
