//! What to do about a worker that cannot keep up. It has no clock: each call stands for one second.
//!
//! Polling makes a worker look busy long before it is at its limit, since it then takes packets one by one.
//! The sign of the limit is that packets wait for it, so that its bursts are large.

/// One worker in one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The share of the time in which packets were waiting for it.
    pub backlog: f64,
    /// From its queues and from other workers.
    pub packets: f64,
}

/// Whether a worker has far more than its share of its group's packets.
///
/// A NIC's symmetric hash sees only the XOR of two addresses, so a ring of consecutive hosts puts half its
/// traffic in one queue, and rail-to-rail traffic all of it. No key or indirection table can part equal hashes.
fn has_unfair_share(own: Load, group: &[Load]) -> bool {
    own.packets * group.len() as f64 > 1.5 * group.iter().map(|load| load.packets).sum::<f64>()
}

/// Whether a worker should spread its own queue over its group. That costs time for every packet, and the
/// flows that move start afresh, so it waits until the worker is nearing its limit.
pub fn needs_distribution(own: Load, group: &[Load]) -> bool {
    own.backlog >= 0.5 && has_unfair_share(own, group)
}

/// One worker's history of being the limit.
#[derive(Clone, Debug, Default)]
pub struct Limit {
    seconds_in_a_row: u32,
    seconds_in_all: u32,
    /// In the latest of those seconds.
    packets: f64,
    others_had_room: bool,
    seconds_of_slices_left: u32,
}

impl Limit {
    /// Longer than a burst of traffic or a pause of the process, and than distribution takes to help.
    const SECONDS: u32 = 3;
    /// Only watching everything again shows whether that is still too much.
    const SLICES_FOR_SECONDS: u32 = 60;

    /// `round_seconds` is the time in which each group of the worker gets a slice.
    pub fn record(&mut self, own: Load, group: &[Load], round_seconds: u32) {
        self.seconds_in_a_row = if own.backlog >= 0.9 { self.seconds_in_a_row.saturating_add(1) } else { 0 };
        self.seconds_of_slices_left = self.seconds_of_slices_left.saturating_sub(1);
        if self.seconds_in_a_row < Self::SECONDS {
            return;
        }
        self.seconds_in_all += if self.seconds_in_a_row == Self::SECONDS { Self::SECONDS } else { 1 };
        (self.packets, self.others_had_room) = (own.packets, group.iter().any(|load| load.backlog < 0.5));
        self.seconds_of_slices_left = Self::SLICES_FOR_SECONDS.next_multiple_of(round_seconds.max(1));
    }

    pub fn needs_time_slices(&self) -> bool {
        self.seconds_of_slices_left > 0
    }

    /// What to tell the user, if the worker has ever been the limit.
    pub fn warning(&self, worker: &str) -> Option<String> {
        let remedy = match self.others_had_room {
            true => {
                "other workers had room, but a host pair or a NIC's queue cannot be split, so mirror less of it"
            }
            false => "add workers, unless it is all one host pair, which cannot be split",
        };
        let (seconds, rate) = (self.seconds_in_all, self.packets / 1e6);
        (seconds > 0).then(|| {
            format!(
                "{worker} could not keep up for {seconds} s, at {rate:.1} million packets a second: {remedy}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use rocetap_wire::{Endpoint, HostPair, Sharding};

    use super::*;

    const QUEUES: usize = 32;
    const IDLE: Load = Load { backlog: 0.0, packets: 0.0 };
    const FULL: Load = Load { backlog: 1.0, packets: 9.8e6 };

    fn toeplitz(key: &[u8], (src, dst): (u32, u32)) -> u32 {
        let key = u128::from_be_bytes(std::array::from_fn(|index| key[index % key.len()]));
        let input = u64::from(src) << 32 | u64::from(dst);
        (0..64).filter(|bit| input << bit >> 63 == 1).fold(0, |hash, bit| hash ^ (key << bit >> 96) as u32)
    }

    /// The first row of Microsoft's verification table for RSS.
    #[test]
    fn the_model_hashes_as_a_nic_does() {
        let key = 0x6d5a56da_255b0ec2_4167253d_43a38fb0_u128.to_be_bytes();
        let pair = (u32::from_be_bytes([66, 9, 149, 187]), u32::from_be_bytes([161, 142, 100, 80]));
        assert_eq!(toeplitz(&key, pair), 0x323e_8fc2);
    }

    /// With equal traffic on each pair, and workers that can track twice their share: the busiest one's
    /// multiple of its share by RSS alone and in the end, and how many then distribute.
    fn settle(pairs: &[(u32, u32)]) -> (f64, f64, usize) {
        let (sharding, share) = (Sharding::new(QUEUES, 7), pairs.len() as f64 / QUEUES as f64);
        let (mut distributes, mut busiest) = ([false; QUEUES], Vec::new());
        for _second in 0..5 {
            let mut loads = [IDLE; QUEUES];
            for &(src, dst) in pairs {
                let hash = |pair| toeplitz(&rocetap_dpdk::SYMMETRIC_KEY, pair);
                assert_eq!(hash((src, dst)), hash((dst, src)));
                let queue = hash((src, dst)) as usize % QUEUES;
                let [src, dst] = [src, dst].map(|address| Endpoint::v4(address.to_be_bytes()));
                let hosts = HostPair::between(src, dst);
                loads[if distributes[queue] { sharding.of_hosts(&hosts) } else { queue }].packets += 1.0;
            }
            loads.iter_mut().for_each(|load| load.backlog = f64::from(load.packets > 2.0 * share));
            busiest.push(loads.iter().map(|load| load.packets / share).fold(0.0, f64::max));
            (0..QUEUES).for_each(|queue| distributes[queue] |= needs_distribution(loads[queue], &loads));
        }
        (busiest[0], busiest[4], distributes.iter().filter(|&&does| does).count())
    }

    #[test]
    fn address_plans_that_rss_piles_up_are_spread_and_others_are_left_alone() {
        let host = |rail: u32, number: u32| 0x0a00_0000 + (rail << 8) + number;
        let ring: Vec<_> = (0..1024).map(|rank| (host(0, rank), host(0, (rank + 1) % 1024))).collect();
        let rails: Vec<_> = (0..4)
            .flat_map(|pod| (0..256).map(move |it| (host(4 * pod + 1, it), host(4 * pod + 2, it))))
            .collect();
        for (plan, piled_up) in [(ring, 16.0), (rails, 32.0)] {
            let (by_rss, in_the_end, _) = settle(&plan);
            assert!(by_rss >= piled_up && in_the_end <= 2.0, "{by_rss} {in_the_end}");
        }
        let all_to_all: Vec<_> =
            (0..128).flat_map(|src| (0..src).map(move |dst| (host(0, src), host(0, dst)))).collect();
        let (by_rss, _, distributing) = settle(&all_to_all);
        assert!(by_rss < 1.1 && distributing == 0, "{by_rss} {distributing}");
    }

    #[test]
    fn distribution_waits_for_a_backlog_and_cannot_help_when_all_have_one() {
        let coping = Load { backlog: 0.1, ..FULL };
        assert!(!needs_distribution(coping, &[coping, IDLE]));
        assert!(!needs_distribution(FULL, &[FULL, FULL]) && !needs_distribution(FULL, &[FULL]));
        assert!(needs_distribution(FULL, &[FULL, IDLE]));
    }

    #[test]
    fn a_passing_backlog_is_no_limit_and_a_lasting_one_is() {
        let mut limit = Limit::default();
        [FULL, FULL, IDLE].repeat(10).into_iter().for_each(|own| limit.record(own, &[own, IDLE], 20));
        assert!(limit.warning("worker 0").is_none() && !limit.needs_time_slices());

        (0..5).for_each(|_| limit.record(FULL, &[FULL, IDLE], 50));
        let mut seconds_of_slices = 0;
        while limit.needs_time_slices() {
            limit.record(IDLE, &[IDLE, IDLE], 50);
            seconds_of_slices += 1;
        }
        assert_eq!(seconds_of_slices, 100);
        let warning = limit.warning("worker 0").unwrap();
        assert!(warning.contains("for 5 s, at 9.8 million"), "{warning}");
        assert!(warning.contains("other workers had room"), "{warning}");
    }
}
