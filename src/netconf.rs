//! `rocetap netconf`: what sshd runs for each NETCONF session.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rocetap_appliance::config::Config;

use crate::doctor::SERVICE_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    /// The running appliance's configuration, which names its netconf_socket
    #[arg(long, value_name = "FILE", default_value = SERVICE_CONFIG)]
    config: PathBuf,
}

pub fn main(Args { config }: Args) -> Result<()> {
    let socket = Config::netconf_socket_in(&config)?.with_context(|| {
        format!("NETCONF is off: set netconf_socket in {}, and restart the appliance", config.display())
    })?;
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let client = connection.split([' ', '%']).next().and_then(|address| address.parse().ok());
    Ok(rocetap_netconf::relay(&socket, client, io::stdin(), io::stdout())?)
}
