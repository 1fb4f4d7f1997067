//! `bad_path`: a pair's losses keep to some of its UDP source ports, and so to some of its paths.

use std::collections::BTreeMap;

use super::{Loss, Phrases};
use crate::Kind;
use crate::detector::Description;

const MAX_PORTS: usize = 128;
const LISTED_PORTS: usize = 8;
/// The log of the odds against losses falling so unevenly by chance: about a thousand to one.
const LOG_ODDS: f64 = 7.0;
/// Bad ports lose this many times as often as the others.
const CONTRAST: f64 = 10.0;
/// A burst of loss can hit one QP a few times on any path.
const LOSSES_PER_BAD_PORT: u64 = 3;

#[derive(Clone, Copy, Default)]
struct Port {
    losses: u64,
    /// Kibibytes sent, and one for each message and loss: about in proportion to packets.
    load: u64,
}

impl Port {
    fn plus(self, other: Self) -> Self {
        Self { losses: self.losses + other.losses, load: self.load + other.load }
    }

    fn rate(self) -> f64 {
        self.losses as f64 / self.load as f64
    }
}

#[derive(Clone, Default)]
pub(super) struct Ports(BTreeMap<u16, Port>);

impl Ports {
    pub fn lose(&mut self, port: u16, losses: u64) {
        self.add(port, Port { losses, load: losses });
    }

    pub fn carry(&mut self, port: u16, load: u64) {
        self.add(port, Port { losses: 0, load });
    }

    fn add(&mut self, port: u16, more: Port) {
        if let Some(known) = self.0.get_mut(&port) {
            *known = known.plus(more);
        } else if self.0.len() < MAX_PORTS {
            self.0.insert(port, more);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&port, &more)| self.add(port, more));
    }

    fn losses(&self) -> u64 {
        self.0.values().map(|port| port.losses).sum()
    }

    /// The likeliest split into bad ports and good, if it beats chance; each port in order.
    fn bad(&self) -> Option<Vec<u16>> {
        let mut ports: Vec<_> = self.0.iter().map(|(&number, &port)| (number, port)).collect();
        ports.sort_by(|(_, a), (_, b)| b.rate().total_cmp(&a.rate()));
        let all = ports.iter().fold(Port::default(), |all, &(_, port)| all.plus(port));
        let gain = |part: Port| match part.losses {
            0 => 0.0,
            losses => losses as f64 * (part.rate() / all.rate()).ln(),
        };
        let (mut bad, mut log_choices, mut best) = (Port::default(), 0.0, (LOG_ODDS, 0));
        for count in 1..ports.len() {
            bad = bad.plus(ports[count - 1].1);
            // Some choice of ports always looks worse than the rest, so each choice counts against the odds.
            log_choices += ((ports.len() - count + 1) as f64 / count as f64).ln();
            let good = Port { losses: all.losses - bad.losses, load: all.load - bad.load };
            let odds = gain(bad) + gain(good) - log_choices;
            if odds > best.0
                && bad.rate() >= CONTRAST * good.rate()
                && bad.losses >= LOSSES_PER_BAD_PORT * count as u64
            {
                best = (odds, count);
            }
        }
        let mut numbers: Vec<_> = ports[..best.1].iter().map(|&(number, _)| number).collect();
        numbers.sort_unstable();
        (!numbers.is_empty()).then_some(numbers)
    }
}

/// `None` unless the bad ports of some pairs explain most losses.
pub(super) fn describe(loss: &Loss, phrases: &Phrases) -> Option<Description> {
    let (mut bad, mut all, mut explained, mut losses) = (Vec::new(), 0, 0, 0);
    for ports in loss.ports.values() {
        losses += ports.losses();
        if let Some(numbers) = ports.bad() {
            bad.extend(numbers);
            (all, explained) = (all + ports.0.len(), explained + ports.losses());
        }
    }
    if 2 * explained <= losses {
        return None;
    }
    let named: Vec<_> = bad.iter().take(LISTED_PORTS).map(u16::to_string).collect();
    let named = named.join(", ") + if bad.len() > LISTED_PORTS { ", ..." } else { "" };
    let Phrases { place, spread, counts, .. } = phrases;
    let mut description = phrases.description(
        Kind::BadPath,
        format!(
            "Packets are lost{place}{spread} on {} of {all} UDP source ports ({named}): {counts}.",
            bad.len()
        ),
        "Find the ECMP or LAG member that these ports hash to, check its error counters, and drain it."
            .into(),
    );
    description.numbers.extend([("bad_ports", bad.len() as f64), ("ports", all as f64)]);
    description.resembles = loss.is_silent().then_some(Kind::SilentLoss);
    Some(description)
}
