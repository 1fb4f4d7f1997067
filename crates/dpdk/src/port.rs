//! A port: opening it, reading its state and closing it.

use std::cell::RefCell;
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::atomic::AtomicCell;
use dpdk_sys as sys;
use nix::net::if_::if_nametoindex;

use crate::clock::{Calibration, Reading, Scale};
use crate::eal::c_string;
use crate::error::check;
use crate::intake::Intake;
use crate::kernel::{BLOCK_LEN, SLOT_LEN, Socket};
use crate::pool::Pool;
use crate::queue::Stamping;
use crate::{Eal, Error, RxQueue, TimestampSource};

const OPEN: &str = "open it";

/// Frames that an mlx5 port discards ahead of its queues, and leaves out of the basic counters.
const PHYSICAL_DISCARDS: &CStr = c"rx_phy_discard_packets";

pub(crate) enum Kind<'eal> {
    File(#[expect(dead_code, reason = "the driver reads it by its descriptor")] File),
    Kernel { socket: Socket, slots: usize },
    Ring { pool: Pool<'eal>, depth: u32, closed: Vec<Arc<AtomicBool>> },
    Device,
}

/// The counter of one card, which all its ports stamp with.
pub(crate) struct CardClock {
    pub calibration: RefCell<Calibration>,
    pub scale: Arc<AtomicCell<Scale>>,
}

/// Totals since the port was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub received: u64,
    /// Frames that found a queue full.
    pub missed: u64,
    /// Damaged or oversized frames; in a file, a record that cannot be read.
    pub errors: u64,
    /// Times that the pool was empty. The frames lost by it are in `missed`.
    pub empty_pool: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub up: bool,
    pub bps: Option<u64>,
}

/// Stopped and closed when it is dropped.
pub struct Port<'eal> {
    pub(crate) eal: &'eal Eal,
    pub(crate) id: u16,
    pub(crate) kind: Kind<'eal>,
    pub(crate) info: sys::rte_eth_dev_info,
    pub(crate) card_clock: Option<Rc<CardClock>>,
    pub(crate) distrusted: Arc<AtomicBool>,
    /// One for each queue that has not been taken, with the queue's depth.
    pub(crate) untaken: RefCell<Vec<(Stamping, usize)>>,
    physical_discards: Option<u64>,
}

impl<'eal> Port<'eal> {
    /// Opens a pcap or pcapng file of Ethernet frames.
    pub fn file(eal: &'eal Eal, file: File) -> Result<Self, Error> {
        // By descriptor, since a driver's arguments have no way to quote a comma or a bracket.
        let device = format!("{},rx_pcap=/proc/self/fd/{}", eal.unique_name("net_pcap"), file.as_raw_fd());
        Self::adopt(eal, probe(&device)?, Kind::File(file))
    }

    pub fn interface_exists(name: &str) -> bool {
        if_nametoindex(name).is_ok()
    }

    /// Opens an interface that stays with the kernel, with a ring of at least `depth` frames.
    pub fn interface(eal: &'eal Eal, name: &str, depth: u32) -> Result<Self, Error> {
        let os_error = |error| Error::because(OPEN, error);
        let index = if_nametoindex(name).map_err(|errno| os_error(errno.into()))?;
        let slots = (depth as usize).max(1).next_multiple_of(BLOCK_LEN / SLOT_LEN);
        let device = eal.unique_name("net_af_packet");
        let id =
            probe(&format!("{device},iface={name},blocksz={BLOCK_LEN},framesz={SLOT_LEN},framecnt={slots}"))?;
        let socket = Socket::find(index, slots).map_err(os_error)?;
        socket.set_promiscuous().map_err(os_error)?;
        Self::adopt(eal, id, Kind::Kernel { socket, slots })
    }

    /// Opens a PCI device that the EAL was started with, or makes a virtual one, as in `net_memif0,id=1`.
    pub fn device(eal: &'eal Eal, device: &str) -> Result<Self, Error> {
        Self::adopt(eal, find(device)?.map_or_else(|| probe(device), Ok)?, Kind::Device)
    }

    pub(crate) fn adopt(eal: &'eal Eal, id: u16, kind: Kind<'eal>) -> Result<Self, Error> {
        let mut info = sys::rte_eth_dev_info::default();
        // SAFETY: the port exists, and `info` is writable.
        check(OPEN, unsafe { sys::rte_eth_dev_info_get(id, &mut info) })?;
        let (distrusted, untaken) = Default::default();
        Ok(Self { eal, id, kind, info, card_clock: None, distrusted, untaken, physical_discards: None })
    }

    /// DPDK's name for the driver, such as `mlx5_pci`.
    pub fn driver(&self) -> String {
        // SAFETY: DPDK sets it to the driver's static name.
        unsafe { CStr::from_ptr(self.info.driver_name) }.to_string_lossy().into_owned()
    }

    /// Returns the queues of a started port, once. What already waits in an interface's queue may have come
    /// from any interface, before the driver bound its socket.
    pub fn take_queues(&self) -> Vec<RxQueue<'_>> {
        let queue = |((stamping, depth), index)| RxQueue {
            // SAFETY: the queue borrows the port, and `untaken` gives each queue out once.
            intake: unsafe { Intake::new(self.id, index, self.eal.stamp_field) },
            depth,
            stamping,
            clock: self.eal.clock(),
            ended: false,
        };
        self.untaken.take().into_iter().zip(0..).map(queue).collect()
    }

    /// Turns to `Software` for good once a burst has come with no hardware stamp, or one that made no sense.
    pub fn timestamp_source(&self) -> TimestampSource {
        match self.kind {
            Kind::File(_) | Kind::Ring { .. } => TimestampSource::Capture,
            Kind::Kernel { .. } => TimestampSource::Kernel,
            Kind::Device if self.card_clock.is_some() && !self.distrusted.load(Ordering::Relaxed) => {
                TimestampSource::Hardware
            }
            Kind::Device => TimestampSource::Software,
        }
    }

    /// Keeps hardware timestamps on the host's clock. Call it at least once a second.
    pub fn calibrate(&self) {
        let Some(card) = &self.card_clock else { return };
        let mut calibration = card.calibration.borrow_mut();
        if calibration.is_due(self.eal.clock().now_ns())
            && let Some(reading) = self.read_clock()
        {
            calibration.update(reading);
            card.scale.store(calibration.scale);
        }
    }

    pub(crate) fn read_clock(&self) -> Option<Reading> {
        Reading::take(self.eal.clock(), || {
            let mut ticks = 0;
            // SAFETY: the port exists, and `ticks` is writable.
            (unsafe { sys::rte_eth_read_clock(self.id, &mut ticks) } == 0).then_some(ticks)
        })
    }

    /// Does not wait for the link to settle.
    pub fn link(&self) -> Link {
        let mut mbps = 0;
        let up = match &self.kind {
            Kind::Kernel { socket, .. } => socket.link_is_up(),
            Kind::File(_) | Kind::Ring { .. } => true,
            // SAFETY: the port exists, and `mbps` is writable.
            Kind::Device => unsafe { sys::shim_link(self.id, &mut mbps) },
        };
        Link { up, bps: (mbps > 0).then(|| u64::from(mbps) * 1_000_000) }
    }

    /// `None` if the device does not answer, as during a reset.
    pub fn counters(&self) -> Option<Counters> {
        let mut stats = sys::rte_eth_stats::default();
        // SAFETY: the port exists, and `stats` is writable.
        if unsafe { sys::rte_eth_stats_get(self.id, &mut stats) } != 0 {
            return None;
        }
        let missed_elsewhere = match (&self.kind, self.physical_discards) {
            (Kind::Kernel { socket, .. }, _) => socket.drops(),
            (_, Some(id)) => self.extended_counter(id)?,
            _ => 0,
        };
        let missed = stats.imissed + missed_elsewhere;
        Some(Counters {
            received: stats.ipackets,
            missed,
            errors: stats.ierrors,
            empty_pool: stats.rx_nombuf,
        })
    }

    /// The numbering of extended counters depends on the queues, so this comes after they are set up.
    pub(crate) fn find_extended_counters(&mut self) {
        let mut id = 0;
        // SAFETY: the port exists, the name is a C string, and `id` is writable.
        let status =
            unsafe { sys::rte_eth_xstats_get_id_by_name(self.id, PHYSICAL_DISCARDS.as_ptr(), &mut id) };
        self.physical_discards = (status == 0).then_some(id);
    }

    fn extended_counter(&self, id: u64) -> Option<u64> {
        let mut value = 0;
        // SAFETY: the port exists, and both arrays have the one element that is stated.
        (unsafe { sys::rte_eth_xstats_get_by_id(self.id, &id, &mut value, 1) } == 1).then_some(value)
    }
}

impl Drop for Port<'_> {
    fn drop(&mut self) {
        // SAFETY: the queues borrow `self`, so nothing polls. Stopping a port that never started is harmless.
        unsafe {
            sys::rte_eth_dev_stop(self.id);
            sys::rte_eth_dev_close(self.id);
        }
    }
}

fn find(device: &str) -> Result<Option<u16>, Error> {
    let name = c_string(device.split(',').next().unwrap_or_default().to_owned())?;
    // SAFETY: the name is a C string.
    Ok(u16::try_from(unsafe { sys::shim_port_of(name.as_ptr()) }).ok())
}

fn probe(device: &str) -> Result<u16, Error> {
    let arguments = c_string(device.to_owned())?;
    // SAFETY: the arguments are a C string, which is copied.
    check(OPEN, unsafe { sys::rte_dev_probe(arguments.as_ptr()) })?;
    find(device)?.ok_or_else(|| Error::because(OPEN, "it is not a network device"))
}
