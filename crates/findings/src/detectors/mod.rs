//! The kinds of finding. To add one, write its file with a `Search` that is a [`Detector`], and list it below.
//!
//! A detector owns its evidence and its wording. It touches only what it is shown and the
//! [`crate::detector::WindowEnd`]. Kinds that share their symptoms share a detector and a folder. Those of jobs
//! judge all points at once, and [`crate::nccl`] calls them.

mod ranks;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::detector::{Detector, Setting};

macro_rules! detectors {
    (
        $($module:ident: $($kind:ident $name:literal = $number:literal),+;)*
        @of_jobs $($job_module:ident: $job_kind:ident $job_name:literal = $job_number:literal;)*
    ) => {
        $(mod $module;)*
        $(pub(crate) mod $job_module;)*

        /// A kind's number goes into the ids of its findings. Take the next one, and never change it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($($kind = $number,)+)*
            $($job_kind = $job_number,)*
        }

        impl Kind {
            /// Among findings of one severity, the earlier kind comes first.
            pub const ALL: &[Self] = &[$($(Self::$kind,)+)* $(Self::$job_kind,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $($(Self::$kind => $name,)+)*
                    $(Self::$job_kind => $job_name,)*
                }
            }
        }

        /// One of each, with the kinds that it finds.
        pub(crate) fn all(setting: &Setting) -> Vec<(&'static [Kind], Box<dyn Detector>)> {
            vec![$((&[$(Kind::$kind),+], Box::new(<$module::Search as Detector>::new(setting)))),*]
        }
    };
}

detectors! {
    mtu_mismatch: MtuMismatch "mtu_mismatch" = 15;
    black_hole: BlackHole "black_hole" = 3;
    fatal_nak: FatalNak "fatal_nak" = 2;
    connection_failed: ConnectionFailed "connection_failed" = 14;
    io_hang: IoHang "io_hang" = 17;
    io_error: IoError "io_error" = 16;
    pfc_storm: PfcStorm "pfc_storm" = 1;
    loss: BadPath "bad_path" = 11, PacketLoss "packet_loss" = 6, SilentLoss "silent_loss" = 12;
    receiver_not_ready: ReceiverNotReady "receiver_not_ready" = 4;
    congestion: Incast "incast" = 5, InNetworkCongestion "in_network_congestion" = 13;
    slow_sending: Straggler "straggler" = 7, Slowdown "slowdown" = 19;
    slow_io: SlowStorage "slow_storage" = 8, SlowNetwork "slow_network" = 10, SlowCompute "slow_compute" = 9;
    misconfiguration: Misconfiguration "misconfiguration" = 18;
    imbalance: Imbalance "imbalance" = 20;
    capture_loss: CaptureLoss "capture_loss" = 0;
    @of_jobs
    collective_hang: CollectiveHang "collective_hang" = 22;
    late_rank: LateRank "late_rank" = 21;
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name.trim())).ok_or_else(
            || {
                let names = Vec::from_iter(Self::ALL.iter().map(|kind| format!("`{kind}`")));
                format!("unknown kind `{name}`, expected one of {}", names.join(", "))
            },
        )
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
