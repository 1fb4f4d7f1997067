//! Hosts that send slowly. How many fall behind together decides the kind.

mod pace;
mod slowdown;
mod straggler;

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Flow, LogMoments, PointStats, SECOND_NS, Sending, Span, Symptoms, units};
use rocetap_track::{Endpoint, HostPair, Vni};

use self::pace::{Messages, Pace, Past};
use self::slowdown::Slowdown;
use self::straggler::Straggler;
use crate::affected::{Affected, HashMap};
use crate::detector::{Detector, Evidence, Setting, WindowEnd};
use crate::slowness::{Against, Lag, is_a_class};

const MIN_HOSTS: usize = 4;
/// No server has more.
const SERVER_NICS: usize = 16;
/// A host that sends nothing for so long loses its past.
const FORGET_NS: u64 = 900 * SECOND_NS;

/// Tenants that share an address are different hosts.
type SenderKey = ((Endpoint, Vni), usize);

/// One host's messages of one of [`Sending`]'s classes.
#[derive(Default)]
struct Sender {
    /// Of this window, and of those before if they were too few.
    messages: Messages,
    past: Past,
}

struct Laggard {
    /// From the host to the receiver of its slowest message.
    hosts: HostPair,
    flow: Flow,
    lag: Lag,
    messages: u64,
    span: Span,
    may_only_share: bool,
}

impl Laggard {
    fn new(
        ((host, _), class): SenderKey,
        messages: &Messages,
        usual: Pace,
        against: Against,
    ) -> Option<Self> {
        let ((is_read, bytes), (_, flow)) = (Sending::members_of(class), messages.slowest?);
        let [value, usual_bps] = [messages.logs.mean(), usual.mean].map(|log| LogMoments::value_of(-log));
        let what = if is_read { "read responses" } else { "sends and writes" };
        Some(Self {
            // A read's data goes from its responder.
            hosts: if flow.hosts.src == host { flow.hosts } else { flow.hosts.reversed() },
            flow,
            lag: Lag { value, usual: usual_bps, against, what, bytes },
            messages: messages.logs.count,
            span: messages.span,
            may_only_share: messages.may_only_share(usual),
        })
    }
}

/// As in "2.0 times slower: FET is 50 Gb/s on ..., against 100 Gb/s before".
fn rates(lag: &Lag) -> String {
    let ((like, reference), rate) = (lag.compared(), |bps: f64| units::rate(Some(bps as u64)));
    format!(
        "{:.1} times slower: FET is {} on {like}, against {} {reference}",
        lag.factor(),
        rate(lag.value),
        rate(lag.usual)
    )
}

/// Leaves out those that share one receiver's link, and the one sender that a slow link's other direction holds up.
fn less_victims(mut laggards: Vec<Laggard>) -> Vec<Laggard> {
    let receivers: BTreeMap<_, _> = laggards.iter().map(|one| (one.hosts.src, one.hosts.dst)).collect();
    let mut senders = BTreeMap::<_, usize>::new();
    receivers.values().for_each(|&receiver| *senders.entry(receiver).or_default() += 1);
    laggards.retain(|&Laggard { hosts, may_only_share, .. }| {
        let is_held_up = !senders.contains_key(&hosts.src)
            && receivers.get(&hosts.dst).is_some_and(|next| !receivers.contains_key(next));
        !(is_held_up || may_only_share && senders.get(&hosts.dst) > Some(&1))
    });
    laggards
}

fn hosts_of(laggards: &[Laggard]) -> BTreeSet<Endpoint> {
    laggards.iter().map(|one| one.hosts.src).collect()
}

pub(super) struct Search {
    senders: HashMap<SenderKey, Sender>,
    max_senders: usize,
    straggler_factor: f64,
    slowdown_factor: f64,
    stragglers: Affected<Straggler>,
    slowdown: Affected<Slowdown>,
}

impl Search {
    /// `alike` are the hosts with enough messages of one class.
    fn behind_peers(&self, alike: &[(SenderKey, Messages)]) -> Vec<Laggard> {
        let paces: Vec<_> = alike.iter().filter_map(|(_, messages)| messages.pace()).collect();
        let Some(usual) = Pace::typical(&paces, MIN_HOSTS) else { return Vec::new() };
        let (factor, count) = (self.straggler_factor, alike.len());
        let (slow, busy): (Vec<&(_, Messages)>, Vec<_>) = (alike.iter())
            .filter(|(_, messages)| messages.are_each_slow(usual, factor, count))
            .partition(|(_, messages)| messages.are_slow(usual, factor, count));
        let slow = slow
            .into_iter()
            .filter_map(|(key, messages)| Laggard::new(*key, messages, usual, Against::Peers));
        let laggards = less_victims(slow.collect());
        // One that is only busy still counts towards a class of slower hardware.
        let lagging = hosts_of(&laggards).into_iter().chain(busy.iter().map(|(((host, _), _), _)| *host));
        if is_a_class(lagging, count) { Vec::new() } else { laggards }
    }

    fn add_stragglers(&mut self, laggards: Vec<Laggard>) {
        for Laggard { hosts, flow, lag, messages, span, .. } in laggards {
            let pair = self.stragglers.add_against(hosts, flow, messages, span);
            pair.evidence.merge(Straggler { lag, hosts: [hosts.src].into() });
        }
    }

    /// They are a job if they are most of the senders, too many for a server, or send only to each other.
    fn add_fallen(&mut self, mut fallen: Vec<Laggard>, senders: usize) {
        let hosts = hosts_of(&fallen);
        let is_job = hosts.len() > 1
            && (2 * hosts.len() > senders
                || hosts.len() > SERVER_NICS
                || fallen.iter().all(|one| hosts.contains(&one.hosts.dst)));
        // The past is judged by the lower of the two, since the kind is not known until now.
        let factor = if is_job { self.slowdown_factor } else { self.straggler_factor };
        fallen.retain(|one| one.lag.factor() >= factor);
        if !is_job {
            return self.add_stragglers(less_victims(fallen));
        }
        fallen.sort_by(|a, b| a.lag.factor().total_cmp(&b.lag.factor()));
        for one in &fallen {
            let pair = self.slowdown.add_against(one.hosts, one.flow, one.messages, one.span);
            pair.evidence = Slowdown { lag: fallen[fallen.len() / 2].lag, hosts: hosts.len() };
        }
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            senders: HashMap::default(),
            max_senders: 2 * setting.config.limits.hosts,
            straggler_factor: setting.thresholds.straggler_factor,
            slowdown_factor: setting.thresholds.slowdown_factor,
            stragglers: Affected::new(setting),
            slowdown: Affected::new(setting),
        }
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        let factor = self.straggler_factor.min(self.slowdown_factor);
        for (host, sending) in &symptoms.senders {
            for class in (0..Sending::CLASSES).filter(|&class| sending.fet[class].0.count > 0) {
                let (messages, count) = (Messages::of(sending, class), self.senders.len());
                if count >= self.max_senders && !self.senders.contains_key(&(*host, class)) {
                    self.stragglers.unattributed += messages.logs.count;
                    continue;
                }
                let sender = self.senders.entry((*host, class)).or_default();
                sender.messages.add(&messages);
                sender.past.add(&messages, factor, count);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let (mut by_class, mut fallen) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        self.senders.retain(|&key, Sender { messages, past }| {
            let last_ns = messages.span.end_ns.max(past.last_ns);
            if messages.pace().is_some() {
                by_class.entry(key.1).or_default().push((key, std::mem::take(messages)));
            }
            if let Some(mut fall) = past.confirmed.take() {
                fall.messages.span.start_ns = fall.start_ns;
                fallen.extend(Laggard::new(key, &fall.messages, fall.usual, Against::Past));
            }
            last_ns.abs_diff(end.window.end_ns) <= FORGET_NS
        });
        fallen.sort_unstable_by_key(|one| (one.hosts, one.lag.what, one.lag.bytes));
        let has_fallen = hosts_of(&fallen);
        for alike in by_class.values_mut() {
            alike.sort_unstable_by_key(|&(key, _)| key);
            let mut laggards = self.behind_peers(alike);
            laggards.retain(|one| !has_fallen.contains(&one.hosts.src));
            self.add_stragglers(laggards);
        }
        let senders: BTreeSet<_> = by_class.values().flatten().map(|((host, _), _)| host).collect();
        self.add_fallen(fallen, senders.len());
        self.stragglers.report(end);
        self.slowdown.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.stragglers.unattributed + self.slowdown.unattributed
    }
}
