//! What DPDK's `af_packet` driver leaves out, read from the socket that it opened.
//!
//! The driver counts no drops, always calls its link up and, before 24.11, discards the kernel's
//! timestamps. The pcap driver has drops and timestamps, but its ring is fixed at eight blocks that the
//! kernel retires by a timer, so a pause of a few milliseconds loses frames at any rate.

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io, mem};

use memmap2::{MmapOptions, MmapRaw};
use nix::net::if_::if_indextoname;
use nix::sys::socket::{SockaddrStorage, getsockname, getsockopt, setsockopt};

/// One slot of the ring. The kernel cuts frames to fit, which leaves 446 bytes: enough for a CM message
/// inside two tunnels.
pub(crate) const SLOT_LEN: usize = 512;
pub(crate) const BLOCK_LEN: usize = 1 << 16;

mod calls {
    use libc::{PACKET_ADD_MEMBERSHIP, PACKET_STATISTICS, SOL_PACKET, packet_mreq, tpacket_stats};
    use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};

    sockopt_impl!(AddMembership, SetOnly, SOL_PACKET, PACKET_ADD_MEMBERSHIP, packet_mreq);
    sockopt_impl!(TakeStatistics, GetOnly, SOL_PACKET, PACKET_STATISTICS, tpacket_stats);
    nix::ioctl_readwrite_bad!(interface_flags, libc::SIOCGIFFLAGS, libc::ifreq);
    nix::ioctl_readwrite_bad!(interface_mtu, libc::SIOCGIFMTU, libc::ifreq);
}

/// The kernel's totals of what an interface received and did not pass on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InterfaceCounters {
    /// Damaged or oversized.
    pub errors: u64,
    /// For any other reason. That includes frames of an unknown protocol, which a capture does see.
    pub dropped: u64,
}

impl InterfaceCounters {
    /// From procfs, which unlike sysfs always shows this process's network namespace.
    pub fn read(interface: u32) -> Option<Self> {
        Self::parse(
            &fs::read_to_string("/proc/self/net/dev").ok()?,
            if_indextoname(interface).ok()?.to_str().ok()?,
        )
    }

    fn parse(table: &str, name: &str) -> Option<Self> {
        let row = table.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(':'))?;
        let mut after_bytes_and_packets = row.split_whitespace().skip(2).map(|count| count.parse().ok());
        Some(Self { errors: after_bytes_and_packets.next()??, dropped: after_bytes_and_packets.next()?? })
    }
}

fn is_packet_socket_on(fd: RawFd, interface: u32) -> bool {
    let address = getsockname::<SockaddrStorage>(fd);
    address
        .is_ok_and(|address| address.as_link_addr().is_some_and(|link| link.ifindex() == interface as usize))
}

pub(crate) struct Socket {
    fd: OwnedFd,
    interface: u32,
    slots: usize,
    drops: Cell<u64>,
    last_counters: Cell<Option<InterfaceCounters>>,
    errors: Cell<u64>,
}

impl Socket {
    /// Finds the socket of a driver that was just probed.
    pub fn find(interface: u32, slots: usize) -> io::Result<Self> {
        let mut open =
            fs::read_dir("/proc/self/fd")?.filter_map(|fd| fd.ok()?.file_name().to_str()?.parse().ok());
        let fd = open.find(|&fd| is_packet_socket_on(fd, interface)).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the driver keeps the descriptor open until its port is stopped.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
        let last_counters = Cell::new(InterfaceCounters::read(interface));
        Ok(Self { fd, interface, slots, drops: Cell::new(0), last_counters, errors: Cell::new(0) })
    }

    /// Unlike the driver's way, this ends with the process, however that ends.
    pub fn set_promiscuous(&self) -> io::Result<()> {
        let mr_type = libc::PACKET_MR_PROMISC as u16;
        let mr_ifindex = self.interface as i32;
        let request = libc::packet_mreq { mr_ifindex, mr_type, mr_alen: 0, mr_address: [0; 8] };
        Ok(setsockopt(&self.fd, calls::AddMembership, &request)?)
    }

    /// The frames that have found the ring full.
    pub fn drops(&self) -> u64 {
        let new = getsockopt(&self.fd, calls::TakeStatistics).map_or(0, |since_last| since_last.tp_drops);
        self.drops.update(|drops| drops + u64::from(new));
        self.drops.get()
    }

    /// The frames that were damaged or too long. A virtual link counts the second kind only as dropped, so
    /// drops count too while its MTU is short of the one that is wanted.
    pub fn errors(&self, wanted_mtu: u16) -> u64 {
        if let Some(now) = InterfaceCounters::read(self.interface) {
            let last = self.last_counters.replace(Some(now)).unwrap_or(now);
            let is_short = self.mtu().is_some_and(|mtu| mtu < wanted_mtu);
            let too_long = if is_short { now.dropped.saturating_sub(last.dropped) } else { 0 };
            self.errors.update(|errors| errors + now.errors.saturating_sub(last.errors) + too_long);
        }
        self.errors.get()
    }

    pub fn mtu(&self) -> Option<u16> {
        let mut request = self.request()?;
        // SAFETY: the request names an interface, and the call fills in the MTU.
        unsafe {
            calls::interface_mtu(self.fd.as_raw_fd(), &mut request).ok()?;
            Some(request.ifr_ifru.ifru_mtu.try_into().unwrap_or(u16::MAX))
        }
    }

    pub fn link_is_up(&self) -> bool {
        // SAFETY: the request names an interface, and the call fills in the flags.
        self.request().is_some_and(|mut request| unsafe {
            calls::interface_flags(self.fd.as_raw_fd(), &mut request).is_ok()
                && i32::from(request.ifr_ifru.ifru_flags) & libc::IFF_RUNNING != 0
        })
    }

    /// By the interface's name of the moment, which may have changed.
    fn request(&self) -> Option<libc::ifreq> {
        // SAFETY: the request is plain integers.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        let name = if_indextoname(self.interface).ok()?;
        request.ifr_name.iter_mut().zip(name.as_bytes()).for_each(|(to, &byte)| *to = byte as _);
        Some(request)
    }

    /// Call it before the driver has received anything.
    pub fn map_stamps(&self) -> io::Result<Stamps> {
        // The receive ring, then a transmit ring of the same size. The kernel refuses any other length.
        let map = MmapOptions::new().len(2 * self.slots * SLOT_LEN).map_raw_read_only(&self.fd)?;
        Ok(Stamps { map, slots: self.slots, next: 0 })
    }
}

/// A second view of the driver's ring, which moves in step with the driver.
pub(crate) struct Stamps {
    map: MmapRaw,
    slots: usize,
    next: usize,
}

impl Stamps {
    /// Reads the times of the frames that the driver will return next, and says how many there are.
    #[inline]
    pub fn peek(&self, times_ns: &mut [u64]) -> usize {
        for (ahead, time_ns) in times_ns.iter_mut().enumerate() {
            // SAFETY: the slot is inside the mapping and starts with this header, whose first field is the
            // status. Once that says so, the kernel leaves the slot alone until the driver hands it back.
            unsafe {
                let slot = self.map.as_ptr().add((self.next + ahead) % self.slots * SLOT_LEN);
                if (*slot.cast::<AtomicU32>()).load(Ordering::Relaxed) & libc::TP_STATUS_USER == 0 {
                    return ahead;
                }
                std::sync::atomic::fence(Ordering::Acquire);
                let header = slot.cast::<libc::tpacket2_hdr>().read();
                *time_ns = u64::from(header.tp_sec) * 1_000_000_000 + u64::from(header.tp_nsec);
            }
        }
        times_ns.len()
    }

    #[inline]
    pub fn advance(&mut self, frames: usize) {
        self.next = (self.next + frames) % self.slots;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_is_found_by_its_whole_name() {
        let table = "Inter-|   Receive\n face |bytes packets errs drop fifo\n eth10: 1 2 3 4 5\n  eth1:600 70 8 9 0\n";
        assert_eq!(
            InterfaceCounters::parse(table, "eth1"),
            Some(InterfaceCounters { errors: 8, dropped: 9 })
        );
        assert_eq!(InterfaceCounters::parse(table, "eth"), None);
    }
}
