//! Draws a sound job that is cheap to run.

use std::ops::RangeInclusive;

use rand::Rng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::patterns::MICROBATCHES;
use super::{Collective, Immediate, Job, Layout, Pattern, View};
use crate::fabric::MS;
use crate::{End, Tap};

/// Each with its weight.
const RANKS: [(u32, u32); 16] = [
    (4, 12),
    (5, 4),
    (6, 6),
    (7, 3),
    (8, 16),
    (12, 8),
    (16, 14),
    (24, 6),
    (32, 9),
    (48, 4),
    (64, 6),
    (128, 4),
    (200, 2),
    (256, 2),
    (512, 2),
    (1024, 2),
];
/// A job is drawn again until it has about so many frames, and so many more for each rank.
const FRAMES: u64 = 50_000;
const FRAMES_PER_RANK: u64 = 500;
const ATTEMPTS: usize = 200;
/// A whole CTS of one element in every layout, over IPv6 too.
const SNAP_LEN: usize = 160;

/// The jobs that a scenario takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kind {
    pub patterns: &'static [Pattern],
    /// The least and the most, here and below.
    pub ranks: [u32; 2],
    pub least_servers: u32,
    pub least_gpus: u32,
    pub compute_ms: [u64; 2],
    /// What one channel of a link carries in a collective, where that must be much.
    pub link_bytes: Option<[u64; 2]>,
}

pub(super) fn log_uniform(range: RangeInclusive<u64>, rng: &mut Pcg64Mcg) -> u64 {
    let (least, most) = (*range.start() as f64, *range.end() as f64);
    (least * (most / least).powf(rng.random())) as u64
}

fn pick<T: Copy>(choices: &[T], rng: &mut Pcg64Mcg) -> T {
    choices[rng.random_range(0..choices.len())]
}

impl Kind {
    pub fn ranks(&self, rng: &mut Pcg64Mcg) -> u32 {
        let [least, most] = self.ranks;
        let weight = |&(ranks, weight): &(u32, u32)| {
            weight * u32::from((least..=most).contains(&ranks) && ranks.is_multiple_of(self.least_gpus))
        };
        RANKS.choose_weighted(rng, weight).map_or(least, |&(ranks, _)| ranks)
    }

    /// The first that is cheap enough, or else the cheapest.
    pub fn job(&self, seed: u64, ranks: u32, rng: &mut Pcg64Mcg) -> Job {
        // Drawn once, or the cheapest pattern would crowd out the others.
        let mut pattern = pick(self.patterns, rng);
        let mut best = self.any_job(seed, ranks, pattern, rng);
        for attempt in 0..2 * ATTEMPTS {
            if best.frames() <= FRAMES + FRAMES_PER_RANK * u64::from(ranks) {
                break;
            }
            if attempt >= ATTEMPTS {
                pattern = pick(self.patterns, rng);
            }
            best = std::cmp::min_by_key(best, self.any_job(seed, ranks, pattern, rng), Job::frames);
        }
        best
    }

    fn any_job(&self, seed: u64, ranks: u32, mut pattern: Pattern, rng: &mut Pcg64Mcg) -> Job {
        let fits = |&gpus: &u32| {
            gpus >= self.least_gpus && ranks.is_multiple_of(gpus) && ranks / gpus >= self.least_servers
        };
        let gpus_per_server = [1, 2, 4, 8].into_iter().filter(fits).collect::<Vec<_>>().choose(rng).copied();
        let gpus_per_server = gpus_per_server.unwrap_or(1);
        if let Pattern::PipelineAndRing { stages } = &mut pattern {
            let servers = ranks / gpus_per_server;
            let divisors: Vec<_> = (2..servers.min(9)).filter(|&n| servers.is_multiple_of(n)).collect();
            *stages = divisors.choose(rng).copied().unwrap_or(servers);
        }
        let layout = pick(&Layout::ALL, rng);
        let immediates: &[_] = match layout {
            Layout::V2_24 => {
                &[Immediate::SizeLittleEndian, Immediate::SizeBigEndian, Immediate::RequestNumber]
            }
            Layout::V2_30 => &[Immediate::SizeBigEndian, Immediate::RequestNumber],
            _ => &[Immediate::SizeLittleEndian],
        };
        let channels =
            pick(if pattern == Pattern::Tree { &[1, 2, 2, 2, 4, 8] } else { &[1, 1, 2, 2, 4, 8] }, rng);
        let mut job = Job {
            seed,
            ranks,
            gpus_per_server,
            pattern,
            channels,
            pxn: rng.random_bool(0.4),
            qps: pick(&[1, 1, 1, 2, 4], rng),
            // Mostly the version's default.
            splits: (layout < Layout::V2_20) == rng.random_bool(0.75),
            adaptive_routing: rng.random_bool(0.3),
            layout,
            immediate: pick(immediates, rng),
            hosts_are_alike: rng.random(),
            port_per_direction: rng.random(),
            mtu: pick(&[1024, 4096, 4096, 4096], rng),
            link_gbps: pick(&[100, 200, 400], rng),
            first_timeout_ns: None,
            steps: rng.random_range(8..=14),
            compute_ns: log_uniform(self.compute_ms[0] * MS..=self.compute_ms[1] * MS, rng),
            jitter: rng.random_range(0.002..0.02),
            collectives: Vec::new(),
            delays: Vec::new(),
            fault: None,
            culprit: None,
            view: View::Whole,
            tap: Tap { snap_len: SNAP_LEN, ..Tap::at(pick(&End::BOTH, rng)) },
            trickle: true,
            tail_ns: 0,
            relay_ns: 0,
            follow_flows: true,
        };
        job.collectives = self.collectives(&job, rng);
        job
    }

    fn collectives(&self, job: &Job, rng: &mut Pcg64Mcg) -> Vec<Collective> {
        let is_combined = matches!(job.pattern, Pattern::PipelineAndRing { .. });
        let count = if is_combined { 2 } else { pick(&[1, 1, 2, 3], rng) };
        let mut collectives = Vec::new();
        for nth in 0..count {
            let pieces = match job.pattern {
                Pattern::Ring | Pattern::AllToAll => job.ranks,
                Pattern::PipelineAndRing { stages } if nth > 0 => job.ranks / stages,
                _ => 1,
            };
            let piece = match (self.link_bytes, rng.random_range(0..10)) {
                (Some([least, most]), _) => rng.random_range(least..=most) / u64::from(pieces),
                // As the reduction of a loss: most of a ring's transfers are empty.
                (None, 0) if nth > 0 => 0,
                (None, 1 | 2) => log_uniform(16 << 10..=512 << 10, rng),
                (None, _) if job.adaptive_routing => rng.random_range(8_208..=12_288),
                (None, _) => log_uniform(512..=8192, rng),
            };
            let bytes = (piece.next_multiple_of(16) * u64::from(pieces)).max(4) * u64::from(job.channels);
            // Later collectives follow at once, or after a part of the backward pass.
            let after = if nth > 0 && rng.random() { rng.random_range(0.05..0.25) } else { 0.0 };
            collectives.push(Collective { after, bytes });
        }
        collectives[0].after = 1.0 - collectives.iter().map(|collective| collective.after).sum::<f64>();
        collectives
    }
}

impl Job {
    /// Roughly how many it sends, to tell before a run whether it fits in memory.
    pub fn frames(&self) -> u64 {
        let [ranks, gpus, channels, qps] =
            [self.ranks, self.gpus_per_server, self.channels, self.qps].map(|count| u64::from(count.max(1)));
        let (servers, qps) = ((ranks / gpus).max(2), if self.splits { qps } else { 1 });
        // A CTS, a write on each QP, and their ACKs.
        let link = |transfers: u64, bytes: u64| {
            let writes = if self.adaptive_routing && bytes > 8192 * transfers { 2 * qps } else { qps };
            transfers * (2 + 2 * writes) + bytes / u64::from(self.mtu)
        };
        let ring = |ranks: u64, bytes| link(4 * ranks.saturating_sub(1), 2 * bytes);
        let chunked = |bytes: u64, chunk| link(bytes.div_ceil(chunk).max(1), bytes);
        let sizes: Vec<_> = self.collectives.iter().map(|collective| collective.bytes / channels).collect();
        let pipelines = |stages: u64| {
            let activations = chunked(sizes.first().copied().unwrap_or(1), 128 << 10);
            let gradients = ring(ranks / stages, sizes.last().copied().unwrap_or(1));
            2 * MICROBATCHES as u64 * (ranks - ranks / stages) * activations
                + if stages < servers { servers * gradients } else { 0 }
        };
        let each = sizes.iter().copied();
        let per_channel: u64 = match self.pattern {
            Pattern::Ring => each.map(|bytes| servers * ring(ranks, bytes)).sum(),
            Pattern::Tree => each.map(|bytes| 2 * (servers - 1) * chunked(bytes, 32 << 10)).sum(),
            Pattern::AllToAll => {
                each.map(|bytes| ranks * (servers - 1) * gpus * chunked(bytes / ranks, 128 << 10)).sum()
            }
            Pattern::Pipeline => pipelines(servers),
            Pattern::PipelineAndRing { stages } => pipelines(stages.max(2).into()),
        };
        u64::from(self.steps) * channels * per_channel
    }
}
