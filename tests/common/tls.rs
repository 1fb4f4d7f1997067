//! Certificates made for one test, and curl as a client that shares no code with the server.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::path::PathBuf;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rocetap_export::TlsFiles;

use crate::common::Scratch;

/// Writes `cert.pem` and `key.pem` for loopback. Returns them, and `NAME.pem` of a new authority that signed them.
pub fn issue(scratch: &Scratch, name: &str) -> (TlsFiles, PathBuf) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (params, key) =
        (CertificateParams::new(["localhost".into(), "127.0.0.1".into()]), KeyPair::generate().unwrap());
    let cert_file = scratch.file("cert.pem", params.unwrap().signed_by(&key, &authority).unwrap().pem());
    let key_file = scratch.file("key.pem", key.serialize_pem());
    (TlsFiles { cert_file, key_file }, scratch.file(&format!("{name}.pem"), authority.pem()))
}

/// The status and the body; or 0, and why there was no answer.
pub fn curl(url: &str, options: &[&dyn AsRef<std::ffi::OsStr>]) -> (u16, String) {
    let mut command = Command::new("curl");
    command.args(["-qsS", "--noproxy", "*", "--max-time", "120", "--write-out", "%{http_code}", url]);
    let output = command.args(options).output().expect("curl is installed");
    if !output.status.success() {
        return (0, String::from_utf8_lossy(&output.stderr).into());
    }
    let (body, status) = output.stdout.split_at(output.stdout.len() - 3);
    (str::from_utf8(status).unwrap().parse().unwrap(), String::from_utf8_lossy(body).into())
}
