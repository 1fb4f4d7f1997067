//! libyang checks XML against the modules, and turns it into JSON.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::common::{Scratch, stdout};

const IETF: &str = "/usr/share/yuma/modules/ietf";

fn run(arguments: &[&str], file: &Path) -> Output {
    let mut command = Command::new("yanglint");
    command.args(arguments).arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/netconf/rocetap.yang"));
    command
        .arg(format!("{IETF}/ietf-netconf-monitoring@2010-10-04.yang"))
        .arg(file)
        .output()
        .expect("yanglint is installed")
}

/// `kind` is yanglint's type of data. Defaults are filled in.
pub fn check(kind: &str, xml: &str) -> Output {
    let scratch = Scratch::new();
    run(&["--format=json", "--default=all", "--type", kind], &scratch.file("data.xml", xml))
}

#[track_caller]
pub fn json(kind: &str, xml: &str) -> Value {
    let output = check(kind, xml);
    assert!(output.status.success(), "{xml}\n{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_str(&stdout(output)).unwrap()
}

#[track_caller]
pub fn check_reply(operation: &str, reply: &str) {
    let scratch = Scratch::new();
    let rpc =
        format!("<rpc xmlns='urn:ietf:params:xml:ns:netconf:base:1.0' message-id='1'>{operation}</rpc>");
    let rpc = scratch.file("rpc.xml", rpc);
    stdout(run(&["--type=nc-reply", "-R", rpc.to_str().unwrap()], &scratch.file("reply.xml", reply)));
}
