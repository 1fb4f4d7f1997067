//! Which rank runs where. GPUs are numbered server by server, and the servers in NCCL's order: by lowest rank.

use std::ops::Range;

use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use crate::{InfiniBand, host_address};

const JOB_NAME: &str = "training";
const HOSTS_PER_SERVER: u32 = 8;

#[derive(Debug)]
pub(super) struct Placement {
    pub gpus_per_server: usize,
    /// By GPU.
    pub ranks: Vec<u32>,
    /// Each server's place in the fabric, which gives its name and addresses.
    places: Vec<u32>,
}

impl Placement {
    pub fn new(ranks: u32, gpus_per_server: u32, rng: &mut Pcg64Mcg) -> Self {
        let gpus = gpus_per_server.clamp(1, HOSTS_PER_SERVER);
        let servers = (ranks / gpus).max(2);
        let (mut ranks, mut places) = (Vec::from_iter(0..servers * gpus), Vec::from_iter(0..servers));
        ranks.shuffle(rng);
        places.shuffle(rng);
        let mut by_server: Vec<_> = ranks.chunks(gpus as usize).collect();
        by_server.sort_by_key(|ranks| ranks.iter().min());
        Self { gpus_per_server: gpus as usize, ranks: by_server.concat(), places }
    }

    pub fn servers(&self) -> usize {
        self.places.len()
    }

    pub fn server_of(&self, gpu: usize) -> usize {
        gpu / self.gpus_per_server
    }

    pub fn gpus_of(&self, server: usize) -> Range<usize> {
        server * self.gpus_per_server..(server + 1) * self.gpus_per_server
    }

    /// `rail` wraps.
    pub fn gpu(&self, server: usize, rail: usize) -> usize {
        server * self.gpus_per_server + rail % self.gpus_per_server
    }

    /// The engine's number for the GPU's NIC.
    pub fn host(&self, gpu: usize) -> u32 {
        self.places[self.server_of(gpu)] * HOSTS_PER_SERVER + (gpu % self.gpus_per_server) as u32
    }

    /// No NIC of the job has this number or a higher one.
    pub fn first_other_host(&self) -> u32 {
        self.servers() as u32 * HOSTS_PER_SERVER
    }

    pub fn server_name(&self, server: usize) -> String {
        format!("gpu-{:03}", self.places[server] + 1)
    }

    pub fn names_csv(&self, ipv6: bool, by_lid: bool) -> String {
        let mut gpus = Vec::from_iter(0..self.ranks.len());
        gpus.sort_by_key(|&gpu| self.host(gpu));
        let row = |gpu| {
            let (address, rail) = (host_address(self.host(gpu), ipv6), gpu % self.gpus_per_server);
            let address =
                if by_lid { format!("lid:{}", InfiniBand::lid(address)) } else { address.to_string() };
            format!(
                "{address},{},mlx5_{rail},rail-{rail},{JOB_NAME}\n",
                self.server_name(self.server_of(gpu))
            )
        };
        "address,host,nic,rail,job\n".to_owned() + &gpus.into_iter().map(row).collect::<String>()
    }
}
