//! Shows each point's symptoms to its detectors, and has them judge each window.

use std::cell::OnceCell;
use std::sync::Arc;

use rocetap_control::Names;
use rocetap_stats::{Alignment, Config, HopDelta, Judge, PointStats, Symptoms, Window};

use crate::correlate::{self, Signs};
use crate::detector::{Detector, Setting, WindowEnd};
use crate::locate::{Locator, View};
use crate::nccl::Jobs;
use crate::open::OpenFindings;
use crate::{Findings, Thresholds, detectors};

/// The detectors of all points, and what they have found.
pub struct Detectors {
    /// Each in the order of judging.
    points: Vec<Vec<Box<dyn Detector>>>,
    jobs: Jobs,
    names: Arc<Names>,
    open: OpenFindings,
    locator: Locator,
    /// By point: its window, if that has ended in this round.
    round: Vec<Option<Window>>,
    has_ended: bool,
    /// Findings change only when a round ends.
    listed: OnceCell<Arc<Findings>>,
}

impl Detectors {
    pub fn new(config: &Config) -> Self {
        Self::with_thresholds(config, Thresholds::default())
    }

    pub fn with_thresholds(config: &Config, thresholds: Thresholds) -> Self {
        let at_point = |point| {
            let ordered = correlate::in_order(detectors::all(&Setting { config, point }));
            ordered.into_iter().map(|(_, detector)| detector).collect()
        };
        let mut detectors = Self {
            points: (0..config.points.len()).map(at_point).collect(),
            jobs: Jobs::new(config),
            names: Arc::default(),
            open: OpenFindings::new(config),
            locator: Locator::default(),
            round: vec![None; config.points.len()],
            has_ended: false,
            listed: OnceCell::new(),
        };
        detectors.set_thresholds(&thresholds);
        detectors
    }

    /// They hold for the evidence from now on.
    pub fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.points.iter_mut().flatten().for_each(|detector| detector.set_thresholds(thresholds));
        self.jobs.set_thresholds(thresholds);
    }

    /// They hold for the evidence from now on.
    pub fn set_names(&mut self, names: Arc<Names>) {
        self.locator.set_names(names.clone());
        self.names = names;
    }

    /// Findings wait until every point has had its say, or one has had it twice.
    fn end_round(&mut self, view: &View) {
        self.jobs.judge(&self.round, view.points, &self.names, &mut self.open);
        self.open.locate(&mut self.locator, view);
        // What was gathered belongs before a long silence, not after it.
        for (point, window) in self.round.iter_mut().enumerate() {
            let Some(Window { elapsed_ns, .. }) = window.take() else { continue };
            self.open.age(point, elapsed_ns);
            self.locator.age(point, elapsed_ns);
            self.has_ended |= elapsed_ns == 0;
        }
        self.listed.take();
    }

    pub fn findings(&self) -> Arc<Findings> {
        self.listed.get_or_init(|| Arc::new(self.open.list(self.has_ended, &self.jobs))).clone()
    }
}

impl Judge for Detectors {
    fn observe(&mut self, point: usize, symptoms: &Symptoms, stats: &PointStats) {
        self.points[point].iter_mut().for_each(|detector| detector.observe(symptoms, stats));
        self.jobs.observe(point, symptoms, stats);
        self.locator.observe(point, symptoms);
    }

    fn observe_hop(&mut self, hop: &HopDelta) {
        self.locator.observe_hop(hop);
    }

    fn end_window(&mut self, point: usize, window: Window, points: &[PointStats], clocks: &Alignment) {
        let (view, is_last) = (View { points, clocks }, window.elapsed_ns == 0);
        let is_overdue = |other: &Window| other.elapsed_ns > 0;
        if self.round[point].is_some() || is_last && self.round.iter().flatten().any(is_overdue) {
            self.end_round(&view);
        }
        let detectors = &mut self.points[point];
        let mut signs = Signs::default();
        detectors.iter_mut().for_each(|detector| detector.show_signs(&mut signs));
        let mut end = WindowEnd { point, window, stats: &points[point], signs, open: &mut self.open };
        detectors.iter_mut().for_each(|detector| detector.judge(&mut end));
        self.round[point] = Some(window);
        if self.round.iter().all(Option::is_some) {
            self.end_round(&view);
        }
    }

    fn unattributed(&self, point: usize) -> u64 {
        self.points[point].iter().map(|detector| detector.unattributed()).sum::<u64>()
            + self.jobs.unattributed(point)
    }
}
