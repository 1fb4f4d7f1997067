//! `bad_path`: a pair's losses keep to some of its UDP source ports, and so to some of its paths.

use std::collections::BTreeMap;

use super::{Loss, Phrases};
use crate::Kind;
use crate::chance::{LOG_ODDS, Sample};
use crate::detector::Description;

const MAX_PORTS: usize = 128;
const LISTED_PORTS: usize = 8;
/// Bad ports lose this many times as often as the others.
const CONTRAST: f64 = 10.0;
/// A burst of loss can hit one QP a few times on any path.
const LOSSES_PER_BAD_PORT: f64 = 3.0;

/// A port's load is the kibibytes that it sent, and one for each message and loss: about in proportion to packets.
#[derive(Clone, Default)]
pub(super) struct Ports(BTreeMap<u16, Sample>);

impl Ports {
    pub fn lose(&mut self, port: u16, losses: u64) {
        self.add(port, Sample { events: losses as f64, load: losses as f64 });
    }

    pub fn carry(&mut self, port: u16, load: u64) {
        self.add(port, Sample { events: 0.0, load: load as f64 });
    }

    fn add(&mut self, port: u16, more: Sample) {
        if let Some(known) = self.0.get_mut(&port) {
            *known = *known + more;
        } else if self.0.len() < MAX_PORTS {
            self.0.insert(port, more);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&port, &more)| self.add(port, more));
    }

    fn losses(&self) -> u64 {
        self.0.values().map(|port| port.events as u64).sum()
    }

    /// The likeliest split into bad ports and good, if it beats chance among so many pairs; each port in order.
    fn bad(&self, pairs: usize) -> Option<Vec<u16>> {
        let mut ports: Vec<_> = self.0.iter().map(|(&number, &port)| (number, port)).collect();
        ports.sort_by(|(_, a), (_, b)| b.rate().total_cmp(&a.rate()));
        let all: Sample = self.0.values().copied().sum();
        let (mut bad, mut log_choices, mut best) = (Sample::default(), (pairs as f64).ln(), (LOG_ODDS, 0));
        for count in 1..ports.len() {
            bad = bad + ports[count - 1].1;
            // Some choice of ports always looks worse than the rest, so each choice counts against the odds.
            log_choices += ((ports.len() - count + 1) as f64 / count as f64).ln();
            let odds = bad.log_odds_within(all) - log_choices;
            if odds > best.0
                && bad.rate() >= CONTRAST * (all - bad).rate()
                && bad.events >= LOSSES_PER_BAD_PORT * count as f64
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
        if let Some(numbers) = ports.bad(loss.ports.len()) {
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
    Some(description)
}
