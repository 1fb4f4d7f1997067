//! Configures and starts a port for passive capture.

use std::cell::RefCell;
use std::rc::Rc;
use std::{ptr, thread};

use dpdk_sys as sys;

use super::Kind;
use super::kernel::SLOT_LEN;
use super::ring::{REPLAY_FRAME_LEN, SPARE_BUFFERS};
use crate::clock::CardClock;
use crate::error::check;
use crate::pool::{self, ANY_SOCKET, HELD_PER_THREAD, Pool};
use crate::rx::Stamping;
use crate::{Burst, Error, Port};

const CONFIGURE: &str = "configure it";

/// With a key that repeats every 16 bits, Toeplitz gives both directions of a pair the same hash.
pub const SYMMETRIC_KEY: [u8; 2] = [0x6d, 0x5a];
const USUAL_KEY_LEN: u8 = 40;

/// The Ethernet header, two VLAN tags and the checksum.
const FRAMING_LEN: u16 = 26;

#[derive(Clone, Copy, Debug)]
pub struct PortOptions {
    /// More than one only where [`Port::can_spread`].
    pub queues: u16,
    /// For each queue of a device. The device may round it.
    pub descriptors: u16,
    pub mtu: u16,
    /// The threads that free this port's packets.
    pub threads: u32,
    /// The most packets that those threads hold at once.
    pub held_packets: u32,
}

impl PortOptions {
    /// An upper bound on the memory for the buffers of a file or a kernel interface.
    pub fn software_mebibytes(&self) -> usize {
        pool::mebibytes(self.spare_buffers() + SPARE_BUFFERS, REPLAY_FRAME_LEN)
    }

    /// The same for a device.
    pub fn device_mebibytes(&self) -> usize {
        pool::mebibytes(
            self.device_buffers(u32::from(self.descriptors).next_power_of_two()),
            self.device_buffer_len(),
        )
    }

    pub(super) fn spare_buffers(&self) -> u32 {
        self.held_packets + self.threads * HELD_PER_THREAD
    }

    fn device_buffers(&self, queue_len: u32) -> u32 {
        self.spare_buffers() + u32::from(self.queues) * (queue_len + Burst::CAPACITY as u32)
    }

    /// One buffer takes a whole frame, which keeps drivers on their vector paths. Intel's round a buffer
    /// down to whole KiB.
    fn device_buffer_len(&self) -> u16 {
        (self.mtu.clamp(1500, 16_000) + FRAMING_LEN).next_multiple_of(1024)
    }
}

impl<'eal> Port<'eal> {
    /// Whether the device can spread host pairs over this many queues. One that hashes UDP only together
    /// with its ports cannot: those differ between the two directions.
    pub fn can_spread(&self, queues: u16) -> bool {
        let needed = sys::SHIM_RSS_ANY_IPV4_AND_IPV6;
        match &self.kind {
            Kind::Ring { closed, .. } => closed.len() == usize::from(queues),
            _ => self.info.flow_type_rss_offloads & needed == needed && queues <= self.info.max_rx_queues,
        }
    }

    /// The MTU that the port gets: the one wanted, or the device's limit.
    pub(super) fn mtu_for(&self, wanted: u16) -> u16 {
        let by_frame = self.info.max_rx_pktlen.saturating_sub(FRAMING_LEN.into()).max(1500);
        wanted.min(self.info.max_mtu).min(by_frame.try_into().unwrap_or(u16::MAX))
    }

    /// `same_card` is a started port of the same card, if there is one: the two then share one calibration,
    /// and their timestamps compare exactly.
    pub fn start(&mut self, options: &PortOptions, same_card: Option<&Self>) -> Result<(), Error> {
        let is_device = matches!(self.kind, Kind::Device);
        let is_offered = self.info.rx_offload_capa & sys::SHIM_RX_OFFLOAD_TIMESTAMP != 0;
        let stamps = self.abilities().wants_timestamps(is_offered, is_offered && self.read_clock().is_some());
        self.wanted_mtu = options.mtu;
        self.configure(options, stamps)?;
        let queue_len = self.set_up_queues(options)?;
        if is_device {
            self.sees_pause_frames = self.abilities().sees_pause_frames(self.forward_pause_frames());
        }
        // SAFETY: the port is configured and has its queues.
        check("start it", unsafe { sys::rte_eth_dev_start(self.id) })?;
        if is_device {
            self.accept_every_frame()?;
            self.find_extended_counters();
            if stamps {
                self.card_clock =
                    same_card.and_then(|port| port.card_clock.clone()).or_else(|| Some(self.card_clock()));
            }
        }
        let queues = (0..options.queues).map(|queue| self.stamping(queue, queue_len));
        self.untaken = RefCell::new(queues.collect::<Result<_, _>>()?);
        Ok(())
    }

    fn configure(&self, options: &PortOptions, stamps: bool) -> Result<(), Error> {
        let mut conf = sys::rte_eth_conf::default();
        conf.rxmode.mtu = self.mtu_for(options.mtu).into();
        conf.rxmode.offloads = if stamps { sys::SHIM_RX_OFFLOAD_TIMESTAMP } else { 0 };
        if options.queues > 1 && matches!(self.kind, Kind::Device) {
            let key_len = if self.info.hash_key_size == 0 { USUAL_KEY_LEN } else { self.info.hash_key_size };
            // Drivers read the key when the port starts, and again after a reset, so it is never freed.
            let key = SYMMETRIC_KEY.repeat(usize::from(key_len).div_ceil(2)).leak();
            conf.rxmode.mq_mode = sys::RTE_ETH_MQ_RX_RSS;
            conf.rx_adv_conf.rss_conf.rss_key = key.as_mut_ptr();
            conf.rx_adv_conf.rss_conf.rss_key_len = key_len;
            conf.rx_adv_conf.rss_conf.rss_hf = sys::SHIM_RSS_IP & self.info.flow_type_rss_offloads;
        }
        // SAFETY: the port exists, and `conf` is copied. DPDK refuses a port that is started.
        check(CONFIGURE, unsafe {
            sys::rte_eth_dev_configure(self.id, options.queues, self.tx_queues(), &conf)
        })
    }

    /// Nothing is ever sent, but some drivers do not start without a transmit queue.
    fn tx_queues(&self) -> u16 {
        self.info.max_tx_queues.min(matches!(self.kind, Kind::Device).into())
    }

    /// Returns the frames that each queue of a device holds.
    fn set_up_queues(&self, options: &PortOptions) -> Result<u32, Error> {
        let (mut rx_descriptors, mut tx_descriptors) = (options.descriptors, 512);
        // SAFETY: the port exists, and both counts are writable.
        let socket = unsafe {
            check(
                CONFIGURE,
                sys::rte_eth_dev_adjust_nb_rx_tx_desc(self.id, &mut rx_descriptors, &mut tx_descriptors),
            )?;
            sys::rte_eth_dev_socket_id(self.id)
        };
        let queue_len = self.abilities().queue_len(rx_descriptors);
        let pool = match self.kind {
            Kind::Kernel { .. } => {
                Pool::new(self.eal, options.spare_buffers(), SLOT_LEN as u16, ANY_SOCKET, false)?
            }
            Kind::Ring { pool, .. } => pool,
            Kind::Device => {
                let count = options.device_buffers(queue_len);
                Pool::new(self.eal, count, options.device_buffer_len(), socket, true)?
            }
        };
        let mut rx_conf = self.info.default_rxconf;
        // Or one full queue would hold up the others.
        rx_conf.rx_drop_en |= u8::from(options.queues > 1);
        for queue in 0..options.queues {
            // SAFETY: the port is configured with this queue, and the pool outlives it.
            check(CONFIGURE, unsafe {
                sys::rte_eth_rx_queue_setup(
                    self.id,
                    queue,
                    rx_descriptors,
                    socket as u32,
                    &rx_conf,
                    pool.raw(),
                )
            })?;
        }
        for queue in 0..self.tx_queues() {
            // SAFETY: the port is configured with this queue; null selects the driver's defaults.
            check(CONFIGURE, unsafe {
                sys::rte_eth_tx_queue_setup(self.id, queue, tx_descriptors, socket as u32, ptr::null())
            })?;
        }
        Ok(queue_len)
    }

    /// Asks the MAC to pass pause frames on, and neither to obey nor to send any: a tap must not slow the
    /// fabric. Many devices can do only the second, or neither, and capture works regardless.
    /// Says whether the driver took the first request.
    fn forward_pause_frames(&self) -> bool {
        let mut conf = sys::rte_eth_fc_conf::default();
        // SAFETY: the port exists, and `conf` is writable.
        if unsafe { sys::rte_eth_dev_flow_ctrl_get(self.id, &mut conf) } != 0 {
            return false;
        }
        conf.mode = sys::RTE_ETH_FC_NONE;
        let is_taken = |&forward: &u8| {
            conf.mac_ctrl_frame_fwd = forward;
            // SAFETY: as above.
            unsafe { sys::rte_eth_dev_flow_ctrl_set(self.id, &mut conf) == 0 }
        };
        [1, 0].into_iter().find(is_taken) == Some(1)
    }

    /// Mirrored frames are addressed to other hosts. A device with no filter has no such setting.
    fn accept_every_frame(&self) -> Result<(), Error> {
        // SAFETY: the port exists.
        let status = unsafe {
            sys::rte_eth_allmulticast_enable(self.id);
            sys::rte_eth_promiscuous_enable(self.id)
        };
        if status == -libc::ENOTSUP { Ok(()) } else { check("make it promiscuous", status) }
    }

    fn card_clock(&self) -> Rc<RefCell<CardClock>> {
        let readings = self.read_clock().and_then(|first| {
            thread::sleep(CardClock::FIRST_SPAN);
            Some((first, self.read_clock()?))
        });
        Rc::new(RefCell::new(CardClock::new(readings)))
    }

    fn stamping(&mut self, queue: u16, queue_len: u32) -> Result<(Stamping, usize), Error> {
        if let Some(replay) = self.replay.take() {
            return Ok((Stamping::Replay(replay), 0));
        }
        Ok(match (&self.kind, &self.card_clock) {
            (Kind::Kernel { socket, slots }, _) => {
                let stamps = socket.map_stamps().map_err(|error| Error::because("map its ring", error))?;
                (Stamping::Kernel(stamps), *slots)
            }
            (Kind::Ring { depth, closed, .. }, _) => {
                (Stamping::Ring { closed: closed[usize::from(queue)].clone() }, *depth as usize)
            }
            (Kind::Device, Some(card)) => {
                (Stamping::Hardware(card.borrow().shared().clone()), queue_len as usize)
            }
            (Kind::Device, None) => (Stamping::Software, queue_len as usize),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Driver;
    use super::*;

    #[test]
    fn the_pool_fills_queues_that_the_driver_has_rounded_up() {
        let options = PortOptions { queues: 2, descriptors: 6000, mtu: 4400, threads: 3, held_packets: 512 };
        for (driver, queue_len) in
            [("mlx5_pci", 8192), ("net_bnxt", 8192), ("net_mlx4", 8192), ("net_i40e", 6000)]
        {
            let buffers = options.device_buffers(Driver::named(driver).queue_len(options.descriptors));
            let beyond_the_queues = buffers.checked_sub(2 * queue_len + options.held_packets);
            assert!(
                beyond_the_queues.is_some_and(|spare| (3 * HELD_PER_THREAD..2048).contains(&spare)),
                "{driver}"
            );
        }
    }
}
