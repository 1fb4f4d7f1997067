//! `black_hole`: requests go unanswered, retry after retry.

use rocetap_stats::{Fault, FaultKey, Flow, PointStats, Span, Symptoms, units};
use rocetap_track::{Endpoint, HostPair, Qpn, Silence, cm};

use crate::affected::{Affected, Extent, HashMap, MAX_AFFECTED};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, Trace, WindowEnd};
use crate::open::CLOSE_NS;
use crate::text::counted;
use crate::{Kind, Severity};

/// Random loss of a few percent can swallow three or four tries in a row, but hardly more.
const DEAD_RETRIES: u8 = 5;

/// The most retries in a row with no reply.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Unanswered {
    retries: u8,
    interval_ns: u64,
    never_replied: bool,
    patience: Option<cm::Patience>,
}

pub(super) struct Search {
    /// Its events are dead QPs.
    affected: Affected<Unanswered>,
    /// Flows that have gone unanswered, but not yet for long.
    silent: HashMap<(HostPair, Option<Qpn>), (Unanswered, Span)>,
}

impl Search {
    fn dead(&mut self, flow: Flow, qps: u64, unanswered: Unanswered, span: Span) {
        self.affected.add(flow, qps, span).evidence.merge(unanswered);
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self { affected: Affected::new(setting), silent: HashMap::default() }
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for &(FaultKey { flow, fault }, faults) in &symptoms.faults {
            let key = (flow.hosts, flow.qpn);
            if let Fault::Unanswered { retries } = fault {
                let Silence { interval_ns, never_replied, patience } = faults.silence;
                let (unanswered, mut span) =
                    (Unanswered { retries, interval_ns, never_replied, patience }, faults.seen.span);
                let dead_retries =
                    patience.map_or(DEAD_RETRIES, |patience| patience.retry_limit.clamp(1, DEAD_RETRIES));
                span.start_ns =
                    span.start_ns.saturating_sub(unanswered.interval_ns.saturating_mul(retries.into()));
                if retries >= dead_retries {
                    self.silent.remove(&key);
                    self.dead(
                        flow,
                        if retries == dead_retries { faults.seen.count } else { 0 },
                        unanswered,
                        span,
                    );
                } else if self.silent.len() < MAX_AFFECTED {
                    self.silent.insert(key, (unanswered, span));
                } else {
                    self.affected.unattributed += faults.seen.count;
                }
            } else if fault == Fault::FailedMessage
                && let Some((unanswered, span)) = self.silent.remove(&key)
            {
                self.dead(flow, 1, unanswered, span);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.affected.report(end);
        self.silent.retain(|_, (_, span)| span.end_ns.abs_diff(end.window.end_ns) <= CLOSE_NS);
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Evidence for Unanswered {
    const KIND: Kind = Kind::BlackHole;
    const BLAME: Blame = Blame::SharedHost;
    const TRACE: Option<Trace> = Some(Trace::Losses);
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        let never_replied =
            (self.retries == 0 || self.never_replied) && (later.retries == 0 || later.never_replied);
        *self = Self { never_replied, ..later.max(*self) };
    }

    /// The tap has seen the requests.
    fn suspected_end(&self) -> Option<fn(&HostPair) -> Endpoint> {
        Some(|hosts| hosts.dst)
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let (qps, Self { retries, interval_ns, never_replied, patience }) = (extent.events.max(1), *self);
        let mut numbers = vec![
            ("qps", qps as f64),
            ("retries", retries.into()),
            ("retry_interval_ns", interval_ns as f64),
            ("never_replied", u8::from(never_replied).into()),
            ("pairs", extent.pair_count() as f64),
        ];
        let mut summary = format!(
            "Requests go unanswered on {}{}: up to {retries} retries, {} apart.",
            counted(qps, "QP"),
            if never_replied { " that never got a reply" } else { "" },
            units::time(Some(interval_ns))
        );
        if let Some(patience @ cm::Patience { retry_limit, .. }) = patience {
            numbers.extend([
                ("retry_limit", retry_limit.into()),
                ("ack_timeout_ns", patience.timeout_ns() as f64),
            ]);
            let timeout = units::time(Some(patience.timeout_ns()));
            summary += &format!(" The connection allows {retry_limit} with a timeout of {timeout}.");
        }
        let check = match (never_replied, patience) {
            (true, None) => {
                "Check that both ends use a GID index of one RoCE version, address family and VLAN \
                             (RoCEv1 crosses no router); then routes, ACLs and the MTU along the path."
            }
            (true, Some(_)) => {
                "The CM exchange passed, so the hosts reach each other: check ACLs and queues for this \
                                QP's DSCP, its ECMP path, and the MTU along it."
            }
            (false, _) => {
                "Check that the host, its link and its process are up; then routes and ACLs along the path."
            }
        };
        let advice = format!("{check} The application sees \"transport retry counter exceeded\".");
        Description::new(Self::KIND, Severity::Critical, summary, numbers, advice)
    }
}
