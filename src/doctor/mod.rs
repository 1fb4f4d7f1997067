//! `rocetap doctor`: checks a host against a configuration, and changes nothing.

mod access;
mod cores;
mod files;
mod memory;
mod pcie;
mod ports;
mod report;
mod server;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rocetap_appliance::config::{Config, Plan};
use rocetap_appliance::host::Host;

use report::{CORRECT_IT, Report};

/// What the package's unit reads.
pub const SERVICE_CONFIG: &str = "/etc/rocetap/rocetap.toml";

#[derive(clap::Args)]
pub struct Args {
    /// The configuration to check the host for [default: /etc/rocetap/rocetap.toml; without it, list the ports]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<()> {
    let host = Host::from_env();
    let service_config = host.path(SERVICE_CONFIG);
    let path = args.config.or_else(|| service_config.exists().then(|| service_config.clone()));
    let mut report = Report::default();
    match path.as_deref().map(|path| (path, load(path))) {
        Some((path, Ok((config, plan)))) => {
            report.pass("config", path.display().to_string());
            ports::check(&host, &config, &mut report);
            pcie::check(&host, &config, &mut report);
            memory::check(&host, &config, &plan, &mut report);
            cores::check(&host, &config, &plan, &mut report);
            files::check(&host, &config, &mut report);
            server::check(&host, &config, &mut report);
            let is_service = path.canonicalize().ok() == service_config.canonicalize().ok();
            access::check(&host, &config, is_service.then_some(Path::new(SERVICE_CONFIG)), &mut report);
        }
        unusable => {
            if let Some((_, Err(error))) = unusable {
                report.fail("config", format!("{error:#}"), CORRECT_IT);
            }
            ports::survey(&host, &mut report);
            memory::survey(&host, &mut report);
        }
    }
    match write!(io::stdout(), "{report}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    ensure!(
        report.failures() == 0,
        "{} of the checks failed; each has its remedy below it",
        report.failures()
    );
    Ok(())
}

fn load(path: &Path) -> Result<(Config, Plan)> {
    let config = Config::load(path)?;
    let plan = config.plan()?;
    Ok((config, plan))
}
