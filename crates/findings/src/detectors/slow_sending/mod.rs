//! Hosts that send or receive slowly. How many fall behind together decides the kind.

mod pace;
mod slowdown;
mod straggler;

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Flow, LogMoments, Party, PointStats, SECOND_NS, Sending, Span, Symptoms, units};
use rocetap_track::{Endpoint, HostPair};

use self::pace::{Messages, Pace, Past};
use self::slowdown::Slowdown;
use self::straggler::Straggler;
use crate::Thresholds;
use crate::affected::{Affected, HashMap};
use crate::detector::{Detector, Evidence, Setting, WindowEnd};
use crate::slowness::{Against, Lag};

const MIN_HOSTS: usize = 4;
const RECEIVER_FACTOR: f64 = 1.5;
/// No server has more.
const SERVER_NICS: usize = 16;
/// A host that sends nothing for so long loses its past.
const FORGET_NS: u64 = 900 * SECOND_NS;

type SenderKey = (Party, usize);

/// One host's messages of one of [`Sending`]'s classes.
#[derive(Default)]
struct Sender {
    /// Of this window, and of those before if they were too few.
    messages: Messages,
    past: Past,
}

struct Laggard {
    /// From the host to the other end of its slowest message.
    hosts: HostPair,
    receives: bool,
    may_be_hardware: bool,
    flow: Flow,
    lag: Lag,
    messages: u64,
    span: Span,
    may_only_share: bool,
}

impl Laggard {
    fn new(
        (Party { host, receives, .. }, class): SenderKey,
        messages: &Messages,
        usual: Pace,
        against: Against,
    ) -> Option<Self> {
        let ((is_read, bytes), (_, flow)) = (Sending::members_of(class), messages.slowest?);
        let [value, usual_bps] = [messages.logs.mean(), usual.mean].map(|log| LogMoments::value_of(-log));
        // Senders show in what they send. A receiver is to blame only if it holds several down alike.
        if receives && !(messages.peers.count_ones() > 1 && messages.are_capped(usual, RECEIVER_FACTOR)) {
            return None;
        }
        let what = if is_read { "read responses" } else { "sends and writes" };
        Some(Self {
            // A read's data goes from its responder.
            hosts: if flow.hosts.src == host { flow.hosts } else { flow.hosts.reversed() },
            receives,
            may_be_hardware: false,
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

/// Leaves out the one sender that a slow link's other direction holds up.
fn less_held_up(mut laggards: Vec<Laggard>) -> Vec<Laggard> {
    let receivers: BTreeMap<_, _> = laggards.iter().map(|one| (one.hosts.src, one.hosts.dst)).collect();
    let receiving: BTreeSet<_> = receivers.values().collect();
    laggards.retain(|&Laggard { hosts, .. }| {
        receiving.contains(&hosts.src)
            || receivers.get(&hosts.dst).is_none_or(|next| receivers.contains_key(next))
    });
    laggards
}

/// Leaves out the senders that may only share one receiver's link.
fn less_sharing(mut laggards: Vec<Laggard>) -> Vec<Laggard> {
    let mut senders = BTreeMap::<_, BTreeSet<_>>::new();
    laggards.iter().for_each(|one| _ = senders.entry(one.hosts.dst).or_default().insert(one.hosts.src));
    laggards.retain(|one| !(one.may_only_share && senders[&one.hosts.dst].len() > 1));
    laggards
}

/// Parts the senders from the receivers, of `all_receivers`. Each can make the other look slow, so the fewer are blamed.
fn apportion(laggards: Vec<Laggard>, all_receivers: usize) -> [Vec<Laggard>; 2] {
    let (mut receivers, mut senders): (Vec<_>, Vec<_>) = laggards.into_iter().partition(|one| one.receives);
    let (slow_senders, slow_receivers) = (hosts_of(&senders), hosts_of(&receivers));
    let are_few = 2 * slow_receivers.len() <= all_receivers && slow_receivers.len() <= SERVER_NICS;
    if !are_few || (1..slow_receivers.len()).contains(&slow_senders.len()) {
        return [senders, Vec::new()];
    }
    senders.retain(|one| slow_receivers.contains(&one.hosts.src) || !slow_receivers.contains(&one.hosts.dst));
    receivers.retain(|one| !slow_senders.contains(&one.hosts.src));
    [senders, receivers]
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
    /// `all` are the parties with enough messages of one class.
    fn behind_peers(&self, all: &[(SenderKey, Messages)]) -> Vec<Laggard> {
        let (senders, receivers) = all.split_at(all.partition_point(|((party, _), _)| !party.receives));
        let (factor, mut slow, mut busy) = (self.straggler_factor, Vec::new(), 0);
        for alike in [senders, receivers] {
            let paces: Vec<_> = alike.iter().filter_map(|(_, messages)| messages.pace()).collect();
            let Some(usual) = Pace::typical(&paces, MIN_HOSTS) else { continue };
            for (key, messages) in alike {
                match messages.are_slow(usual, factor, alike.len()) {
                    true => slow.extend(Laggard::new(*key, messages, usual, Against::Peers)),
                    false => {
                        busy +=
                            usize::from(!key.0.receives && messages.are_each_slow(usual, factor, alike.len()))
                    }
                }
            }
        }
        let [slow_senders, slow_receivers] = apportion(slow, receivers.len());
        let mut laggards = less_sharing(less_held_up(slow_senders));
        laggards.extend(slow_receivers);
        // One that is only busy still counts towards a class of slower hardware.
        let (lagging, hosts) = (hosts_of(&laggards).len() + busy, senders.len().max(receivers.len()));
        let are_many = lagging > (hosts / 6).clamp(1, 3);
        laggards.iter_mut().for_each(|one| one.may_be_hardware = are_many);
        if are_many && 4 * lagging >= hosts { Vec::new() } else { laggards }
    }

    fn add_stragglers(&mut self, laggards: Vec<Laggard>) {
        for Laggard { hosts, flow, lag, messages, span, receives, may_be_hardware, .. } in laggards {
            let pair = self.stragglers.add_against(hosts, flow, messages, span);
            pair.evidence.merge(Straggler {
                lag,
                hosts: [hosts.src].into(),
                sends: !receives,
                is_fault: !may_be_hardware,
            });
        }
    }

    /// They are a job if they are most of the senders, too many for a server, or send only to each other.
    fn add_fallen(&mut self, fallen: Vec<Laggard>, [senders, receivers]: [usize; 2]) {
        let [fallen, mut slow_receivers] = apportion(fallen, receivers);
        let mut fallen = less_held_up(fallen);
        let hosts = hosts_of(&fallen);
        let is_job = hosts.len() > 1
            && (2 * hosts.len() > senders
                || hosts.len() > SERVER_NICS
                || fallen.iter().all(|one| hosts.contains(&one.hosts.dst)));
        // The past is judged by the lower of the two, since the kind is not known until now.
        let factor = if is_job { self.slowdown_factor } else { self.straggler_factor };
        fallen.retain(|one| one.lag.factor() >= factor);
        if !is_job {
            slow_receivers.retain(|one| one.lag.factor() >= factor);
            self.add_stragglers(slow_receivers);
            return self.add_stragglers(less_sharing(fallen));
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
            max_senders: 4 * setting.config.limits.hosts,
            straggler_factor: 0.0,
            slowdown_factor: 0.0,
            stragglers: Affected::new(setting),
            slowdown: Affected::new(setting),
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.straggler_factor = thresholds.straggler_factor;
        self.slowdown_factor = thresholds.slowdown_factor;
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
            if end.window.elapsed_ns == 0 {
                past.conclude();
            }
            if let Some(mut fall) = past.confirmed.take() {
                fall.messages.span.start_ns = fall.start_ns;
                fallen.extend(Laggard::new(key, &fall.messages, fall.usual, Against::Past));
            }
            last_ns.abs_diff(end.window.end_ns) <= FORGET_NS
        });
        fallen.sort_unstable_by_key(|one| (one.hosts, one.receives, one.lag.what, one.lag.bytes));
        let has_fallen = hosts_of(&fallen);
        for alike in by_class.values_mut() {
            alike.sort_unstable_by_key(|&(key, _)| (key.0.receives, key));
            let mut laggards = self.behind_peers(alike);
            laggards.retain(|one| !has_fallen.contains(&one.hosts.src));
            self.add_stragglers(laggards);
        }
        // Those with no past, as when their replies are out of view, might have fallen too.
        let has_past = |key: &&SenderKey| self.senders.get(key).is_some_and(|sender| sender.past.is_known());
        let parties: BTreeSet<_> =
            by_class.values().flatten().map(|(key, _)| key).filter(has_past).map(|key| key.0).collect();
        let counts =
            [false, true].map(|receives| parties.iter().filter(|party| party.receives == receives).count());
        self.add_fallen(fallen, counts);
        self.stragglers.report(end);
        self.slowdown.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.stragglers.unattributed + self.slowdown.unattributed
    }
}
