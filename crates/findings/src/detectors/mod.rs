//! The kinds of finding. To add one, write its file with a `Search` that is a [`Detector`], and list it below.
//!
//! A detector owns its evidence and its wording. It touches only what it is shown and the
//! [`crate::detector::WindowEnd`]. Kinds that share their symptoms share a detector and a folder.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::detector::{Detector, Setting};

macro_rules! detectors {
    ($($module:ident: $($kind:ident = $name:literal),+;)*) => {
        $(mod $module;)*

        /// Among findings of one severity, the earlier kind comes first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($($kind,)+)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$($(Self::$kind,)+)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $($(Self::$kind => $name,)+)*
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
    black_hole: BlackHole = "black_hole";
    fatal_nak: FatalNak = "fatal_nak";
    pfc_storm: PfcStorm = "pfc_storm";
    loss: BadPath = "bad_path", PacketLoss = "packet_loss", SilentLoss = "silent_loss";
    receiver_not_ready: ReceiverNotReady = "receiver_not_ready";
    congestion: Incast = "incast", InNetworkCongestion = "in_network_congestion";
    straggler: Straggler = "straggler";
    slow_io: SlowStorage = "slow_storage", SlowNetwork = "slow_network", SlowCompute = "slow_compute";
    capture_loss: CaptureLoss = "capture_loss";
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
