//! `late_rank`: one host arrives at its job's collectives after all others, step after step.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Flow, Span, units};
use rocetap_track::Endpoint;

use super::ranks::Suspects;
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::correlate::Signs;
use crate::detector::{Description, Evidence};
use crate::nccl::{Attendance, Edge, Round, Study, Timing, View, median, overlap_ns};
use crate::open::OpenFindings;
use crate::text::{counted, graded};
use crate::{Kind, Thresholds};

/// The steps in a row that it takes: a third of those known, within these bounds.
const STEPS_IN_A_ROW: [usize; 2] = [4, 10];
/// Of the time from the first arrival to the last, what must lie between the late hosts and all others.
const APART_SHARE: f64 = 0.4;
/// A late host costs this many times what any other does by chance.
const STANDS_OUT: u64 = 2;
const CRITICAL_SHARE: f64 = 0.25;
/// What is remembered of so many hosts is forgotten at once.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Default)]
struct Late {
    suspects: Suspects,
    steps: u64,
    cost_ns: u64,
    step_ns: u64,
}

/// Steps in a row in which the same hosts were late.
struct Run {
    point: usize,
    hosts: BTreeSet<usize>,
    span: Span,
    steps: u64,
    cost_ns: u64,
    step_ns: u64,
    /// No step has followed it, and one may yet.
    goes_on: bool,
}

#[derive(Default)]
pub(crate) struct Search {
    least_share: f64,
    /// By a late host's first address: the end of the last step that has been reported.
    reported_ns: BTreeMap<Endpoint, u64>,
}

/// Some hosts that meet in collectives, and the rest of their job.
struct Communicator<'s, 'a> {
    timing: &'s Timing<'a>,
    /// All that prompts its hosts to send is in view.
    is_whole: bool,
    /// By host: when it waited on other connections.
    elsewhere: BTreeMap<usize, Vec<Span>>,
}

impl Communicator<'_, '_> {
    /// How much of a time between two rounds a host took for itself.
    fn own_time_ns(&self, host: usize, start_ns: u64, end_ns: u64) -> u64 {
        let away = Span { start_ns, end_ns };
        let waits = self.elsewhere.get(&host).map_or(&[][..], Vec::as_slice);
        let waits = waits[waits.partition_point(|wait| wait.end_ns <= away.start_ns)..].iter();
        let waited_ns: u64 =
            waits.take_while(|wait| wait.start_ns < away.end_ns).map(|&wait| overlap_ns(wait, away)).sum();
        away.length_ns().saturating_sub(waited_ns)
    }

    /// The hosts that came well after all others, and how long those waited for them alone.
    fn latecomers(&self, before: &Round, round: &Round) -> Option<(Vec<usize>, u64)> {
        // Where most hosts seem to go on unprompted, their entries still tell.
        let by_arrival = self.is_whole.then(|| self.last_by(|own| own.arrival_ns, before, round));
        by_arrival.flatten().or_else(|| self.last_by(|own| own.entry_ns, before, round))
    }

    fn last_by(
        &self,
        time_ns: fn(&Attendance) -> u64,
        before: &Round,
        round: &Round,
    ) -> Option<(Vec<usize>, u64)> {
        let mut arrivals = Vec::from_iter(round.attendance.iter().map(|(&host, own)| (time_ns(own), host)));
        arrivals.sort_unstable();
        let gap_before = |nth: usize| arrivals[nth].0 - arrivals[nth - 1].0;
        let first_late = (1..arrivals.len()).max_by_key(|&nth| gap_before(nth))?;
        let (punctual, late) = arrivals.split_at(first_late);
        let (gap_ns, last_ns) = (gap_before(first_late), late.last()?.0);
        if late.len() > punctual.len() || (gap_ns as f64) < APART_SHARE * (last_ns - punctual[0].0) as f64 {
            return None;
        }
        // While data flows, no one is kept waiting.
        if round.flowing_ns(Span { start_ns: late[0].0 - gap_ns, end_ns: late[0].0 }) > gap_ns / 2 {
            return None;
        }
        let own_ns = |&(ns, host): &(u64, usize)| {
            Some(self.own_time_ns(host, before.attendance.get(&host)?.end_ns, ns))
        };
        let usual_ns = median(punctual.iter().filter_map(own_ns))?;
        // One that the network holds up arrives late too, but only because it could not leave the round before.
        let is_own_fault = |&&(ns, host): &&(u64, usize)| {
            let free_ns = before.span.end_ns.saturating_add(self.timing.view.round_trip_ns);
            self.own_time_ns(host, free_ns, ns) >= usual_ns.saturating_add(gap_ns / 2)
        };
        // Victims can seem to go on unprompted, but they have entered and sent on time.
        let (hosts, due_ns) =
            (Vec::from_iter(late.iter().filter(is_own_fault).map(|&(_, host)| host)), late[0].0 - gap_ns / 2);
        let late_by = |time_ns: fn(&Attendance) -> u64| {
            let some = hosts.iter().copied().filter(|host| time_ns(&round.attendance[host]) >= due_ns);
            Some(Vec::from_iter(some)).filter(|some| !some.is_empty())
        };
        let culprits = late_by(|own| own.entry_ns).or_else(|| late_by(|own| own.sent_ns));
        Some((culprits.or(Some(hosts).filter(|hosts| hosts.len() == 1))?, last_ns - punctual.last()?.0))
    }

    /// What each host cost a step. `None` if the step says nothing.
    fn costs_ns(&self, step: Span) -> Option<BTreeMap<usize, u64>> {
        let (rounds, own) = (&self.timing.rounds, self.timing.rounds_of(step));
        let first = rounds.partition_point(|round| round.span.end_ns <= step.start_ns).checked_sub(1)?;
        let mut costs_ns = BTreeMap::new();
        for [before, round] in rounds[first..=first + own.len()].array_windows() {
            let (hosts, cost_ns) = self.latecomers(before, round).unwrap_or_default();
            // What was lost or missed on a host's own links can make it seem late.
            let is_doubtful = |host: &usize| {
                round
                    .legs
                    .iter()
                    .any(|leg| leg.spell.is_doubtful && [leg.sender, leg.receiver].contains(host))
            };
            if !round.is_collective || hosts.iter().any(is_doubtful) {
                return None;
            }
            hosts.into_iter().for_each(|host| *costs_ns.entry(host).or_default() += cost_ns);
        }
        Some(costs_ns)
    }

    fn latest_run(&self, least_share: f64) -> Option<Run> {
        let rhythm = self.timing.rhythm.as_ref().filter(|_| self.timing.is_collective)?;
        let steps =
            Vec::from_iter(rhythm.steps.iter().filter_map(|&step| Some((step, self.costs_ns(step)?))));
        let needed = (steps.len() / 3).clamp(STEPS_IN_A_ROW[0], STEPS_IN_A_ROW[1]);
        let is_late = |(step, costs_ns): &(Span, BTreeMap<usize, u64>), host: usize| {
            costs_ns.get(&host).is_some_and(|&ns| ns as f64 >= least_share * step.length_ns() as f64)
        };
        let always_late = |some: &[(Span, BTreeMap<usize, u64>)]| {
            BTreeSet::from_iter(
                some[0].1.keys().copied().filter(|&host| some.iter().all(|step| is_late(step, host))),
            )
        };
        let (start, hosts) =
            steps.windows(needed).map(always_late).enumerate().rfind(|(_, hosts)| !hosts.is_empty())?;
        let lead = *hosts.first()?;
        let earlier = steps[..start].iter().rev().take_while(|step| is_late(step, lead)).count();
        let run = &steps[start - earlier..start + needed];
        let cost_ns = median(run.iter().map(|(_, costs_ns)| costs_ns[&lead]))?;
        let of_others =
            steps.iter().filter_map(|(_, costs_ns)| costs_ns.iter().find(|(host, _)| !hosts.contains(host)));
        let by_chance_ns =
            Some(Vec::from_iter(of_others.map(|(_, &ns)| ns))).filter(|all| all.len() >= STEPS_IN_A_ROW[0]);
        let span = Span { start_ns: run[0].0.start_ns, end_ns: run[run.len() - 1].0.end_ns };
        (cost_ns / STANDS_OUT >= by_chance_ns.and_then(median).unwrap_or(0)).then_some(Run {
            point: self.timing.view.point,
            hosts,
            span,
            steps: run.len() as u64,
            cost_ns,
            step_ns: median(run.iter().map(|(step, _)| step.length_ns()))?,
            goes_on: self.timing.view.watermark_ns.saturating_sub(span.end_ns) / 2 < rhythm.step_ns,
        })
    }
}

impl Search {
    pub fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.least_share = thresholds.late_rank_share;
    }

    /// Where pipelines join several rings, each is judged alone. A late stage makes its whole pipeline late, so
    /// only a run that no other ring shares names anyone.
    fn run_in_a_ring(&self, study: &Study) -> Option<Run> {
        let (main, mut runs) = (study.main(), Vec::new());
        let sees_all = study.is_whole_in(main);
        for (ring, _) in study.shape.rings.iter().filter(|(_, is_closed)| *is_closed && sees_all) {
            let next = BTreeMap::from_iter(ring.iter().copied().zip(ring.iter().copied().cycle().skip(1)));
            let is_own = |sender, receiver| next.get(&sender) == Some(&receiver);
            let edges = main.view.edges.iter().filter(|edge| is_own(edge.sender, edge.receiver));
            let ledger = &study.ledgers[main.view.point];
            let timing = Timing::new(View::new(main.view.point, ledger, edges), ledger, study.is_last);
            let mut elsewhere = BTreeMap::<_, Vec<Span>>::new();
            for stretch in main
                .view
                .stretches
                .iter()
                .filter(|it| next.contains_key(&it.receiver) && !is_own(it.sender, it.receiver))
            {
                let (waits, wait) = (elsewhere.entry(stretch.receiver).or_default(), stretch.span);
                match waits.last_mut().filter(|last| last.end_ns >= wait.start_ns) {
                    Some(last) => last.cover(wait),
                    None => waits.push(wait),
                }
            }
            runs.extend(
                Communicator { timing: &timing, is_whole: true, elsewhere }.latest_run(self.least_share),
            );
        }
        runs.pop().filter(|_| runs.is_empty())
    }

    fn run_in(&self, study: &Study) -> Option<Run> {
        let mut whole_job = study.timings.iter().filter_map(|timing| {
            let is_whole = study.is_whole_in(timing);
            Communicator { timing, is_whole, elsewhere: BTreeMap::new() }.latest_run(self.least_share)
        });
        whole_job.next().or_else(|| study.shape.only_ring().is_none().then(|| self.run_in_a_ring(study))?)
    }

    pub fn judge(&mut self, studies: &[Study], open: &mut OpenFindings) {
        if self.reported_ns.len() > MAX_REMEMBERED {
            self.reported_ns.clear();
        }
        for study in studies {
            let Some(run) = self.run_in(study) else { continue };
            let suspects = Suspects::named(&study.graph, run.hosts.iter().copied());
            let Some(&first) = suspects.addresses.first() else { continue };
            let is_news = self.reported_ns.insert(first, run.span.end_ns) != Some(run.span.end_ns);
            let is_own = |edge: &Edge| run.hosts.contains(&edge.sender) || run.hosts.contains(&edge.receiver);
            let mut extent = Extent::at_point(0, run.span);
            for (edge, _) in study.connections().filter(|(edge, ..)| is_own(edge)) {
                extent.add(Flow::any_of(edge.hosts), 0);
            }
            let is_explained =
                |hosts| Signs::default().explain(Kind::LateRank, hosts, &extent, (run.point, open));
            if (is_news || run.goes_on)
                && !open.is_ongoing(Kind::PfcStorm)
                && !extent.pairs.keys().any(is_explained)
            {
                let late = Late { suspects, steps: run.steps, cost_ns: run.cost_ns, step_ns: run.step_ns };
                open.add(run.point, Subject::Host(first), extent, late);
            }
        }
    }
}

impl Evidence for Late {
    const KIND: Kind = Kind::LateRank;
    const BLAME: Blame = Blame::Named;

    fn merge(&mut self, later: Self) {
        *self = later;
    }

    fn describe(&self, _: Subject, _: &Extent) -> Description {
        let share = self.cost_ns as f64 / self.step_ns.max(1) as f64;
        let summary = format!(
            "{} keeps {} waiting: it is {} late in each of {}, which costs {} of a step of {}. The cause is in the host, \
             and not in the network.",
            self.suspects.in_words(),
            counted(self.suspects.others as u64, "other host"),
            units::time(Some(self.cost_ns)),
            counted(self.steps, "step"),
            units::percent(share),
            units::time(Some(self.step_ns)),
        );
        let numbers = vec![
            ("lateness_ns", self.cost_ns as f64),
            ("step_ns", self.step_ns as f64),
            ("step_share", share),
            ("steps", self.steps as f64),
        ];
        let advice = "The wire does not show why. Check that host's GPUs for throttling and errors (nvidia-smi -q), its \
                      CPU load and its data loader, and whether its share of the work is larger.";
        self.suspects.blamed_in(Description::new(
            Self::KIND,
            graded(share, 0.0, CRITICAL_SHARE),
            summary,
            numbers,
            advice,
        ))
    }
}
