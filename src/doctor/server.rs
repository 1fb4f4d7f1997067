//! Who can read the appliance, and whether its tokens and certificate are usable.

use std::fs::File;
use std::path::PathBuf;

use rocetap_appliance::config::Config;
use rocetap_appliance::host::Host;
use rocetap_control::Token;
use rocetap_export::{Access, AccessError, AccessSettings, TlsFiles};

use super::access::absolute;
use super::report::{CORRECT_IT, Report};

pub fn check(host: &Host, config: &Config, report: &mut Report) {
    let listen = config.listen;
    let (has_token, has_tls) = (config.read_token_file.is_some(), config.tls.is_some());
    match load(host, config) {
        Err(error) => report.fail("server", error.to_string(), CORRECT_IT),
        Ok(access) if let Some(lapse) = access.certificate_lapse() => {
            report.warn("server", lapse.to_string(), "replace its two files")
        }
        _ if !has_token && !listen.ip().to_canonical().is_loopback() => report.warn(
            "server",
            format!("whoever reaches {listen} can read the traffic map and the names"),
            "set read_token_file",
        ),
        _ => {
            let (scheme, token) =
                (if has_tls { "https" } else { "http" }, if has_token { "a" } else { "no" });
            report.pass("server", format!("{scheme}://{listen}, with {token} read token"));
        }
    }
}

/// A file that cannot be opened is left to the check of access.
fn load(host: &Host, config: &Config) -> Result<Access, AccessError> {
    let readable = |path: &PathBuf| Some(host.path(absolute(path))).filter(|path| File::open(path).is_ok());
    let tls = config.tls.as_ref().and_then(|tls| {
        Some(TlsFiles { cert_file: readable(&tls.cert_file)?, key_file: readable(&tls.key_file)? })
    });
    let read_token_file = config.read_token_file.as_ref().and_then(readable);
    let token = config.token_file.as_ref().and_then(readable).map(|path| Token::read(&path)).transpose()?;
    Access::load(&AccessSettings { read_token_file, tls, allowed_hosts: Vec::new() }, token.as_ref())
}
