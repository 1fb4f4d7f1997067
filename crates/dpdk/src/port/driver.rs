//! What each of DPDK's drivers does that its API does not tell, as read in the source of 22.11.
//! Every choice that depends on the driver is a pure function of this table.

use std::ffi::CStr;

use crate::Counters;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PauseFrames {
    /// The driver honours `mac_ctrl_frame_fwd`.
    OnRequest,
    /// It has no such setting, or takes it and ignores it.
    Never,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Driver {
    /// As in `rte_eth_dev_info`.
    names: &'static [&'static str],
    /// Its stamps are worth having even if its clock cannot be read.
    always_stamps: bool,
    pause_frames: PauseFrames,
    /// It rounds a queue up to a power of two, after `rte_eth_dev_adjust_nb_rx_tx_desc` has left it alone.
    rounds_queues_up: bool,
    /// Extended counters of frames that found no room, beyond `imissed`.
    missed: &'static [&'static CStr],
    /// Extended counters of damaged or oversized frames, beyond `ierrors`.
    errors: &'static [&'static CStr],
    /// DPDK has no counter of oversized frames, but the port's kernel interface counts them with the damaged.
    pub kernel_counts_errors: bool,
}

const UNKNOWN: Driver = Driver {
    names: &[],
    always_stamps: false,
    pause_frames: PauseFrames::Unknown,
    rounds_queues_up: false,
    missed: &[],
    errors: &[],
    kernel_counts_errors: false,
};

const DRIVERS: [Driver; 5] = [
    Driver {
        names: &["mlx5_pci", "mlx5_auxiliary"],
        always_stamps: true,
        pause_frames: PauseFrames::Never,
        rounds_queues_up: true,
        missed: &[c"rx_phy_discard_packets"],
        kernel_counts_errors: true,
        ..UNKNOWN
    },
    Driver { names: &["net_mlx4"], pause_frames: PauseFrames::Never, rounds_queues_up: true, ..UNKNOWN },
    Driver {
        names: &["net_bnxt"],
        pause_frames: PauseFrames::Never,
        rounds_queues_up: true,
        errors: &[c"rx_fcs_err_frames", c"rx_align_err_frames", c"rx_ovrsz_frames", c"rx_jbr_frames"],
        ..UNKNOWN
    },
    Driver { names: &["net_ice", "net_iavf"], pause_frames: PauseFrames::Never, ..UNKNOWN },
    Driver {
        names: &["net_i40e", "net_ixgbe", "net_e1000_em", "net_e1000_igb", "net_igc"],
        pause_frames: PauseFrames::OnRequest,
        ..UNKNOWN
    },
];

impl Driver {
    pub fn named(name: &str) -> Self {
        DRIVERS.into_iter().find(|driver| driver.names.contains(&name)).unwrap_or(UNKNOWN)
    }

    /// The offload costs Intel's drivers their vector path, so it is asked for only if the stamps will be used.
    pub fn wants_timestamps(&self, is_offered: bool, has_clock: bool) -> bool {
        is_offered && (has_clock || self.always_stamps)
    }

    /// `None` if there is no telling.
    pub fn sees_pause_frames(&self, accepted_request: bool) -> Option<bool> {
        match self.pause_frames {
            PauseFrames::OnRequest => Some(accepted_request),
            PauseFrames::Never => Some(false),
            PauseFrames::Unknown => None,
        }
    }

    /// The buffers that a queue of so many descriptors takes from the pool.
    pub fn queue_len(&self, descriptors: u16) -> u32 {
        if self.rounds_queues_up { u32::from(descriptors).next_power_of_two() } else { descriptors.into() }
    }

    pub fn extended_counters(&self) -> impl Iterator<Item = &'static CStr> {
        self.missed.iter().chain(self.errors).copied()
    }

    /// `extended` holds those of [`Self::extended_counters`] that the port has.
    pub fn counters(&self, basic: Counters, extended: &[(&CStr, u64)], kernel_errors: u64) -> Counters {
        let sum = |names: &[&CStr]| -> u64 {
            extended.iter().filter(|(name, _)| names.contains(name)).map(|(_, count)| count).sum()
        };
        let kernel_errors = if self.kernel_counts_errors { kernel_errors } else { 0 };
        Counters {
            missed: basic.missed + sum(self.missed),
            errors: basic.errors + sum(self.errors) + kernel_errors,
            ..basic
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port that has missed 3 frames in its queues, with 100 of bad checksum and 20 too long, as each driver
    /// shows that.
    #[test]
    fn damaged_and_oversized_frames_are_counted_once_by_every_driver() {
        let basic = |errors| Counters { received: 9, missed: 3, errors, empty_pool: 0 };
        let read = |name, basic, offered: &[(&'static CStr, u64)], kernel_errors| {
            let driver = Driver::named(name);
            let mut extended = offered.to_vec();
            extended.retain(|(name, _)| driver.extended_counters().any(|wanted| wanted == *name));
            let Counters { missed, errors, .. } = driver.counters(basic, &extended, kernel_errors);
            (missed, errors)
        };
        let mlx5 = [(c"rx_phy_crc_errors", 100), (c"rx_phy_discard_packets", 4), (c"rx_out_of_buffer", 3)];
        assert_eq!(read("mlx5_pci", basic(0), &mlx5, 120), (7, 120));
        let bnxt = [(c"rx_fcs_err_frames", 100), (c"rx_ovrsz_frames", 20), (c"rx_total_frames", 132)];
        assert_eq!(read("net_bnxt", basic(0), &bnxt, 0), (3, 120));
        for intel in ["net_ice", "net_i40e", "net_ixgbe"] {
            let extended = [(c"rx_crc_errors", 100), (c"rx_oversize_errors", 20)];
            assert_eq!(read(intel, basic(120), &extended, 0), (3, 120), "{intel}");
        }
    }

    #[test]
    fn a_driver_that_ignores_the_request_for_pause_frames_is_not_believed() {
        let names = ["mlx5_pci", "net_bnxt", "net_ice", "net_i40e", "net_ixgbe", "net_memif"];
        let seen = names.map(|name| Driver::named(name).sees_pause_frames(true));
        assert_eq!(seen, [Some(false), Some(false), Some(false), Some(true), Some(true), None]);
        assert_eq!(Driver::named("net_i40e").sees_pause_frames(false), Some(false));
    }

    #[test]
    fn timestamps_are_asked_for_only_where_they_are_used() {
        assert!(!Driver::named("net_ice").wants_timestamps(true, false));
        assert!(Driver::named("net_cn10k").wants_timestamps(true, true));
        assert!(Driver::named("mlx5_pci").wants_timestamps(true, false));
        assert!(!Driver::named("mlx5_pci").wants_timestamps(false, true));
    }
}
