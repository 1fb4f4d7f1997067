//! `rocetap watch`: one order to several appliances, through their HTTP API.

mod address;
mod client;
mod list;
mod trust;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{Span, SpanRelativeTo};
use rocetap_appliance::config::Config;
use rocetap_control::{LONGEST_WATCH, OtherTraffic, Token, WatchEntry, printable};
use serde_json::json;

use self::address::Address;
use self::client::{Order, Watching};
use self::list::Listed;
use crate::doctor::SERVICE_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    /// An address, a prefix, or a name from the names file, such as gpu-007, rail:3 or job:train-42
    #[arg(value_name = "HOST", required = true)]
    hosts: Vec<WatchEntry>,
    /// End the watch after so long, as in 90s, 1h30m or 2d [default: never]
    #[arg(long = "for", value_name = "DURATION", value_parser = seconds)]
    for_seconds: Option<u64>,
    /// An appliance, as tap1, tap1:9791 or a URL; may be repeated, or have commas [default: the config's own]
    #[arg(long, value_name = "APPLIANCE", value_delimiter = ',')]
    on: Vec<Address>,
    /// A file with an appliance on each line, and after it the file of its token if it has its own
    #[arg(long, value_name = "FILE")]
    appliances: Option<PathBuf>,
    /// Holds the token that changes the mode [default: the config's token_file]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the PEM certificates in this file, in the place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The configuration of the appliance on this host [default: /etc/rocetap/rocetap.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let seconds = duration.ok().map(|duration| duration.as_secs_f64().ceil() as u64);
    seconds
        .filter(|seconds| (1..=LONGEST_WATCH.as_secs()).contains(seconds))
        .ok_or("give from 1s to 366d, with its unit, as in 90s, 1h30m or 2d")
}

impl Args {
    /// The service's is read only where the flags leave something open.
    fn config(&self, is_needed: bool) -> Result<Config> {
        let of_service = Some(Path::new(SERVICE_CONFIG)).filter(|path| is_needed && path.exists());
        match (&self.config, of_service) {
            (Some(path), _) => Config::load(path),
            (_, Some(path)) => {
                Config::load(path).context("without --on and --token-file, the order needs the config")
            }
            _ => Ok(Config::default()),
        }
    }

    /// A mistake in any file stops the order before it goes to any appliance.
    fn orders(&self) -> Result<Vec<Order>> {
        let mut listed = Vec::from_iter(
            self.on.iter().map(|address| Listed { address: address.clone(), token_file: None }),
        );
        listed.extend(self.appliances.as_deref().map(list::read).transpose()?.into_iter().flatten());
        let is_local = listed.is_empty();
        let config = self.config(
            is_local || self.token_file.is_none() && listed.iter().any(|it| it.token_file.is_none()),
        )?;
        if is_local {
            listed.push(Listed {
                address: Address::of_listener(config.listen, config.tls.is_some() || self.ca_file.is_some()),
                token_file: None,
            });
        }
        let own_certificate = config.tls.as_ref().map(|tls| &*tls.cert_file).filter(|_| is_local);
        let expects_tls = self.ca_file.is_some() || config.tls.is_some();
        let needs_tls = listed.iter().any(|it| it.address.has_tls(expects_tls));
        let tls =
            needs_tls.then(|| trust::connector(self.ca_file.as_deref(), own_certificate)).transpose()?;
        let body = json!({"watch": self.hosts, "for_seconds": self.for_seconds}).to_string();
        let order = |Listed { address, token_file }| {
            let token_file = (token_file.or(self.token_file.clone()).or(config.token_file.clone()))
                .with_context(|| format!("there is no token for {address}; pass --token-file"))?;
            let tls = tls.clone().filter(|_| address.has_tls(expects_tls));
            Ok(Order { address, tls, token: Token::read(&token_file)?, body: body.clone() })
        };
        listed.into_iter().map(order).collect()
    }
}

fn in_words(outcome: &Result<Watching>) -> String {
    match outcome {
        Ok(Watching { until_ns, other_traffic }) => {
            let end = until_ns.map_or("further notice".into(), |end| end.to_string());
            let caution =
                if *other_traffic == OtherTraffic::Ignore { ", and measuring no other traffic" } else { "" };
            format!("watching until {end}{caution}")
        }
        Err(error) => format!("FAILED: {}", printable(&format!("{error:#}"))),
    }
}

pub fn main(args: Args) -> Result<()> {
    let orders = args.orders()?;
    let names = Vec::from_iter(orders.iter().map(|order| order.address.to_string()));
    let width = names.iter().map(String::len).max().unwrap_or(0);
    let outcomes = client::send_all(orders)?;
    let lines =
        names.iter().zip(&outcomes).map(|(name, outcome)| format!("{name:width$}  {}\n", in_words(outcome)));
    match io::stdout().write_all(String::from_iter(lines).as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the outcome")?,
    }
    let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    ensure!(
        failed == 0,
        "{failed} of {} appliances did not take the order; it is safe to give it again",
        names.len()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_its_unit() {
        for (text, expected) in
            [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("10 min", 600), ("2d", 172_800), ("1w", 604_800)]
        {
            assert_eq!(seconds(text), Ok(expected), "{text}");
        }
        for text in ["60", "0s", "-1h", "367d", "1 month", ""] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
