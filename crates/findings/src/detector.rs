//! What a kind of finding is made of: a [`Detector`], its [`Evidence`], and that evidence's [`Description`].

use std::any::Any;

use rocetap_stats::{Config, PointStats, Symptoms, Window};
use rocetap_track::{Endpoint, HostPair};

use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::correlate::Signs;
use crate::open::OpenFindings;
use crate::{Kind, Place, Severity, Thresholds};

/// Where a detector works.
pub(crate) struct Setting<'a> {
    pub config: &'a Config,
    pub point: usize,
}

/// Looks for one fault at one point.
pub(crate) trait Detector: Send {
    fn new(setting: &Setting) -> Self
    where
        Self: Sized;

    /// Called before the first symptoms, and whenever they are changed. What it has learned stays.
    fn set_thresholds(&mut self, _thresholds: &Thresholds) {}

    /// Called with each hand-over of each worker.
    fn observe(&mut self, symptoms: &Symptoms, stats: &PointStats);

    /// A window has ended. Says where this fault showed, if it can explain others.
    fn show_signs(&mut self, _signs: &mut Signs) {}

    /// Called after every detector has shown its signs, and after those whose findings can explain this one's.
    fn judge(&mut self, end: &mut WindowEnd);

    /// The events so far that found one of its tables full.
    fn unattributed(&self) -> u64 {
        0
    }
}

/// What a detector knows of a fault beyond its [`Extent`]. It adds up, and stays within a fixed size.
pub(crate) trait Evidence: Any + Clone + Default + Send {
    /// If it can turn out to be of several kinds, the plainest.
    const KIND: Kind;
    const BLAME: Blame;
    /// The events that make a finding.
    const THRESHOLD: u64 = 1;
    /// Whether events add up over about a minute. If not, each window is judged alone.
    const ADDS_UP: bool = false;
    /// A finding with fewer events becomes the fabric's if its pairs turn out to be no worse than others.
    const TENTATIVE: u64 = 0;
    /// What the fault leaves on the hop where it lies.
    const TRACE: Option<Trace> = None;
    /// Whether a pair that sends twice as much shows twice as many events.
    const IS_PER_PACKET: bool = false;
    /// Whether silence is what shows it, so that the window that held it is no quiet time, however long.
    const IS_SILENCE: bool = false;

    fn merge(&mut self, later: Self);

    /// The kind by which one pair's evidence is looked up among what other faults explain.
    fn kind(&self) -> Kind {
        Self::KIND
    }

    /// The end of each pair that is on the fault's side of the tap.
    fn suspected_end(&self) -> Option<fn(&HostPair) -> Endpoint> {
        None
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trace {
    Losses,
    Marks,
}

/// Evidence in words and numbers.
pub(crate) struct Description {
    pub kind: Kind,
    pub severity: Severity,
    pub summary: String,
    /// Keys end in their unit.
    pub numbers: Vec<(&'static str, f64)>,
    pub advice: String,
    /// Where the hosts to name do not follow from the subject.
    pub culprit: Option<Culprit>,
    /// Another kind that this evidence would also fit.
    pub resembles: Option<Kind>,
    /// With [`Blame::Named`].
    pub place: Option<Place>,
}

/// A host that is named alone, without the peers that it affects.
pub(crate) enum Culprit {
    /// One, or the NICs of a server.
    Senders(Vec<Endpoint>),
    Receiver(Endpoint),
}

impl Description {
    pub fn new(
        kind: Kind,
        severity: Severity,
        summary: String,
        numbers: Vec<(&'static str, f64)>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            severity,
            summary,
            numbers,
            advice: advice.into(),
            culprit: None,
            resembles: None,
            place: None,
        }
    }
}

/// What a detector may use when a window ends.
pub(crate) struct WindowEnd<'a> {
    pub point: usize,
    pub window: Window,
    pub stats: &'a PointStats,
    pub signs: Signs,
    pub open: &'a mut OpenFindings,
}

impl WindowEnd<'_> {
    /// Adds evidence to the finding that it belongs to, or opens one.
    pub fn report<E: Evidence>(&mut self, subject: Subject, extent: Extent, evidence: E) {
        self.open.add(self.point, subject, extent, evidence);
    }
}
