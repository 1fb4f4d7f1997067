//! Where traffic is mirrored, and what the mirror misses.

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{Connection, End, Fabric};

/// A mirror of one end of the connections, or of a place on their routes.
#[derive(Clone, Debug)]
pub struct Tap {
    pub name: String,
    pub end: End,
    /// It sees the connections whose host at that end is one of these, and those whose route names it.
    pub hosts: Range<u32>,
    pub snap_len: usize,
    /// The share of packets that the mirror drops singly.
    pub drops: f64,
    /// The chance, per packet, that the mirror drops the next `burst_len`.
    pub bursts: f64,
    pub burst_len: u32,
    /// The share of packets that the mirror delivers twice.
    pub doubles: f64,
    pub during: Range<u64>,
    /// Only what this end sends is mirrored.
    pub only_from: Option<End>,
    /// It keeps one packet in so many, by count.
    pub every: u32,
    /// The share of a LAG's links that it sees. Each direction of a connection takes one of them.
    pub lag_share: f64,
    /// The share of host pairs whose passive end sends by a path that it does not see.
    pub replies_elsewhere: f64,
    pub clock_offset_ns: i64,
    /// Its clock gains so many millionths of the time since the start.
    pub clock_drift_ppm: f64,
}

impl Tap {
    /// A tap that misses nothing, and keeps enough of each frame for a whole CM message.
    pub fn at(end: End) -> Self {
        Self {
            name: "capture".into(),
            end,
            hosts: 0..u32::MAX,
            snap_len: 342,
            drops: 0.0,
            bursts: 0.0,
            burst_len: 20,
            doubles: 0.0,
            during: 0..u64::MAX,
            only_from: None,
            every: 1,
            lag_share: 1.0,
            replies_elsewhere: 0.0,
            clock_offset_ns: 0,
            clock_drift_ppm: 0.0,
        }
    }

    /// A tap inside the network, which sees only the connections whose route names it.
    pub fn on_routes(name: &str) -> Self {
        Self { name: name.into(), hosts: 0..0, ..Self::at(End::Active) }
    }

    /// Whether what the active and the passive end of a connection send takes a link that is mirrored.
    pub fn directions(&self, fabric: &Fabric, connection: usize) -> [bool; 2] {
        let draw =
            |key: u64, share| Pcg64Mcg::seed_from_u64(fabric.seed.rotate_left(40) ^ key).random_bool(share);
        let Connection { active, passive, .. } = fabric.connections[connection];
        let elsewhere = draw(!(u64::from(active) << 20 | u64::from(passive)), self.replies_elsewhere);
        End::BOTH.map(|from| {
            self.only_from.is_none_or(|only| only == from)
                && !(elsewhere && from == End::Passive)
                && draw((connection as u64) << 1 | from as u64, self.lag_share)
        })
    }

    /// A compute-side and a storage-side tap.
    pub fn both_ends() -> Vec<Self> {
        let named = |name: &str, end| Self { name: name.into(), ..Self::at(end) };
        vec![named("compute", End::Active), named("storage", End::Passive)]
    }
}
