//! A port: opening it, reading its state and closing it.
//!
//! This folder makes all of DPDK's calls that control a port, and none that receives.

mod driver;
mod kernel;
mod ring;
mod setup;

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use dpdk_sys as sys;
use driver::Driver;
pub(crate) use kernel::Stamps;
use kernel::{BLOCK_LEN, InterfaceCounters, SLOT_LEN, Socket};
use nix::net::if_::if_nametoindex;
pub(crate) use ring::Replay;
pub use ring::{Feeder, Recording};
pub use setup::{PortOptions, SYMMETRIC_KEY};

use crate::clock::{CardClock, Reading};
use crate::eal::c_string;
use crate::error::check;
use crate::pool::Pool;
use crate::rx::{ReadAhead, Stamping};
use crate::{Eal, Error, RxQueue, TimestampSource};

const OPEN: &str = "open it";

enum Kind<'eal> {
    Kernel { socket: Socket, slots: usize },
    Ring { pool: Pool<'eal>, depth: u32, closed: Vec<Arc<AtomicBool>> },
    Device,
}

/// Totals, which need not start at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub received: u64,
    /// Frames that found a queue full.
    pub missed: u64,
    /// Damaged or oversized frames.
    pub errors: u64,
    /// Times that the pool was empty. The frames lost by it are in `missed`.
    pub empty_pool: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkState {
    pub up: bool,
    pub bps: Option<u64>,
}

/// Stopped and closed when it is dropped.
pub struct Port<'eal> {
    eal: &'eal Eal,
    id: u16,
    kind: Kind<'eal>,
    info: sys::rte_eth_dev_info,
    /// Shared by the ports of one card.
    card_clock: Option<Rc<RefCell<CardClock>>>,
    /// One for each queue that has not been taken, with the queue's depth.
    untaken: RefCell<Vec<(Stamping, usize)>>,
    /// The names and numbers of those that the driver's table lists.
    extended_counters: Vec<(&'static CStr, u64)>,
    wanted_mtu: u16,
    sees_pause_frames: Option<bool>,
    /// Until the port is started.
    replay: Option<Replay>,
    recording_faults: Arc<OnceLock<Vec<String>>>,
}

impl<'eal> Port<'eal> {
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

    fn adopt(eal: &'eal Eal, id: u16, kind: Kind<'eal>) -> Result<Self, Error> {
        let mut info = sys::rte_eth_dev_info::default();
        // SAFETY: the port exists, and `info` is writable.
        check(OPEN, unsafe { sys::rte_eth_dev_info_get(id, &mut info) })?;
        let (card_clock, untaken, extended_counters, sees_pause_frames, recording_faults) =
            Default::default();
        Ok(Self {
            eal,
            id,
            kind,
            info,
            card_clock,
            untaken,
            extended_counters,
            wanted_mtu: 0,
            replay: None,
            recording_faults,
            sees_pause_frames,
        })
    }

    fn abilities(&self) -> Driver {
        Driver::named(&self.driver())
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
            read_ahead: unsafe { ReadAhead::new(self.id, index, self.eal.stamp_field) },
            depth,
            stamping,
            clock: self.eal.clock(),
            ended: false,
        };
        self.untaken.take().into_iter().zip(0..).map(queue).collect()
    }

    /// A device's is `Software` whenever its stamps fit no calibration.
    pub fn timestamp_source(&self) -> TimestampSource {
        match (&self.kind, &self.card_clock) {
            (Kind::Ring { .. }, _) => TimestampSource::Capture,
            (Kind::Kernel { .. }, _) => TimestampSource::Kernel,
            (Kind::Device, Some(card)) if card.borrow().shared().scale().is_some() => {
                TimestampSource::Hardware
            }
            (Kind::Device, _) => TimestampSource::Software,
        }
    }

    /// Whether pause frames reach the queues of a started port. `None` if there is no telling.
    pub fn sees_pause_frames(&self) -> Option<bool> {
        self.sees_pause_frames
    }

    /// The MTU above which a started port drops frames. `None` if no network is behind it.
    pub fn mtu(&self) -> Option<u16> {
        match &self.kind {
            Kind::Kernel { socket, .. } => socket.mtu(),
            Kind::Device => Some(self.mtu_for(self.wanted_mtu)),
            Kind::Ring { .. } => None,
        }
    }

    /// Keeps hardware timestamps on the host's clock. Call it several times a second.
    pub fn calibrate(&self) {
        if let Some(card) = &self.card_clock {
            card.borrow_mut().calibrate(self.eal.clock().now_ns(), || self.read_clock());
        }
    }

    fn read_clock(&self) -> Option<Reading> {
        Reading::take(self.eal.clock(), || {
            let mut ticks = 0;
            // SAFETY: the port exists, and `ticks` is writable.
            (unsafe { sys::rte_eth_read_clock(self.id, &mut ticks) } == 0).then_some(ticks)
        })
    }

    /// Does not wait for the link to settle.
    pub fn link(&self) -> LinkState {
        let mut mbps = 0;
        let up = match &self.kind {
            Kind::Kernel { socket, .. } => socket.link_is_up(),
            Kind::Ring { .. } => true,
            // SAFETY: the port exists, and `mbps` is writable.
            Kind::Device => unsafe { sys::shim_link(self.id, &mut mbps) },
        };
        LinkState { up, bps: (mbps > 0).then(|| u64::from(mbps) * 1_000_000) }
    }

    /// `None` if the device does not answer, as during a reset.
    pub fn counters(&self) -> Option<Counters> {
        let mut stats = sys::rte_eth_stats::default();
        // SAFETY: the port exists, and `stats` is writable.
        if unsafe { sys::rte_eth_stats_get(self.id, &mut stats) } != 0 {
            return None;
        }
        let basic = Counters {
            received: stats.ipackets,
            missed: stats.imissed,
            errors: stats.ierrors,
            empty_pool: stats.rx_nombuf,
        };
        if let Kind::Kernel { socket, .. } = &self.kind {
            return Some(Counters {
                missed: basic.missed + socket.drops(),
                errors: socket.errors(self.wanted_mtu),
                ..basic
            });
        }
        let driver = self.abilities();
        let extended =
            self.extended_counters.iter().map(|&(name, id)| Some((name, self.extended_counter(id)?)));
        let interface = Some(self.info.if_index).filter(|&index| index != 0 && driver.kernel_counts_errors);
        let kernel_errors =
            interface.map_or(Some(0), |index| Some(InterfaceCounters::read(index)?.errors))?;
        Some(driver.counters(basic, &extended.collect::<Option<Vec<_>>>()?, kernel_errors))
    }

    /// The numbering of extended counters depends on the queues, so this comes after they are set up.
    fn find_extended_counters(&mut self) {
        let find = |name: &'static CStr| {
            let mut id = 0;
            // SAFETY: the port exists, the name is a C string, and `id` is writable.
            (unsafe { sys::rte_eth_xstats_get_id_by_name(self.id, name.as_ptr(), &mut id) } == 0)
                .then_some((name, id))
        };
        self.extended_counters = self.abilities().extended_counters().filter_map(find).collect();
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
