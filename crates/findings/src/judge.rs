//! Shows each point's symptoms to its detectors, and has them judge each window.

use std::cell::OnceCell;
use std::sync::Arc;

use rocetap_stats::{Config, Judge, PointStats, Symptoms, Window};

use crate::correlate::{self, Signs};
use crate::detector::{Detector, Setting, WindowEnd};
use crate::open::OpenFindings;
use crate::{Findings, Thresholds, detectors};

/// The detectors of all points, and what they have found.
pub struct Detectors {
    /// Each in the order of judging.
    points: Vec<Vec<Box<dyn Detector>>>,
    open: OpenFindings,
    has_ended: bool,
    /// Findings change only when a window ends.
    listed: OnceCell<Arc<Findings>>,
}

impl Detectors {
    pub fn new(config: &Config) -> Self {
        Self::with_thresholds(config, Thresholds::default())
    }

    pub fn with_thresholds(config: &Config, thresholds: Thresholds) -> Self {
        let at_point = |point| {
            let ordered = correlate::in_order(detectors::all(&Setting { config, thresholds, point }));
            ordered.into_iter().map(|(_, detector)| detector).collect()
        };
        Self {
            points: (0..config.points.len()).map(at_point).collect(),
            open: OpenFindings::new(config),
            has_ended: false,
            listed: OnceCell::new(),
        }
    }

    pub fn findings(&self) -> Arc<Findings> {
        self.listed.get_or_init(|| Arc::new(self.open.list(self.has_ended))).clone()
    }
}

impl Judge for Detectors {
    fn observe(&mut self, point: usize, symptoms: &Symptoms, stats: &PointStats) {
        self.points[point].iter_mut().for_each(|detector| detector.observe(symptoms, stats));
    }

    fn end_window(&mut self, point: usize, window: Window, stats: &PointStats) {
        let detectors = &mut self.points[point];
        let mut signs = Signs::default();
        detectors.iter_mut().for_each(|detector| detector.show_signs(&mut signs));
        let mut end = WindowEnd { point, window, stats, signs, open: &mut self.open };
        detectors.iter_mut().for_each(|detector| detector.judge(&mut end));
        // What was gathered belongs before a long silence, not after it.
        self.open.age(point, window.elapsed_ns);
        self.has_ended = window.elapsed_ns == 0;
        self.listed.take();
    }

    fn unattributed(&self, point: usize) -> u64 {
        self.points[point].iter().map(|detector| detector.unattributed()).sum()
    }
}
