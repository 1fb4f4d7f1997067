//! What DPDK's `af_packet` driver leaves out, read from the socket that it opened.
//!
//! The driver counts no drops, always calls its link up and, before 24.11, discards the kernel's
//! timestamps. The pcap driver has drops and timestamps, but its ring is fixed at eight blocks that the
//! kernel retires by a timer, so a pause of a few milliseconds loses frames at any rate.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io, mem};

/// One slot of the ring. The kernel cuts frames to fit, which leaves 446 bytes: enough for a CM message
/// inside two tunnels.
pub(crate) const SLOT_LEN: usize = 512;
pub(crate) const BLOCK_LEN: usize = 1 << 16;

fn os_result(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(crate) fn interface_index(name: &CStr) -> io::Result<c_int> {
    // SAFETY: the name is a C string.
    match unsafe { libc::if_nametoindex(name.as_ptr()) } {
        0 => Err(io::Error::last_os_error()),
        index => Ok(index as c_int),
    }
}

fn is_packet_socket_on(fd: c_int, interface: c_int) -> bool {
    // SAFETY: the address is plain integers, and the kernel writes no more of it than `len` allows.
    unsafe {
        let mut address: libc::sockaddr_ll = mem::zeroed();
        let mut len = size_of_val(&address) as libc::socklen_t;
        libc::getsockname(fd, (&raw mut address).cast(), &mut len) == 0
            && c_int::from(address.sll_family) == libc::AF_PACKET
            && address.sll_ifindex == interface
    }
}

pub(crate) struct Socket {
    fd: OwnedFd,
    interface: c_int,
    slots: usize,
    drops: Cell<u64>,
}

impl Socket {
    /// Finds the socket of a driver that was just probed.
    pub fn find(interface: c_int, slots: usize) -> io::Result<Self> {
        let mut open =
            fs::read_dir("/proc/self/fd")?.filter_map(|fd| fd.ok()?.file_name().to_str()?.parse().ok());
        let fd = open.find(|&fd| is_packet_socket_on(fd, interface)).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the driver keeps the descriptor open until its port is stopped.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
        Ok(Self { fd, interface, slots, drops: Cell::new(0) })
    }

    /// Unlike the driver's way, this ends with the process, however that ends.
    pub fn set_promiscuous(&self) -> io::Result<()> {
        let mr_type = libc::PACKET_MR_PROMISC as u16;
        let request =
            libc::packet_mreq { mr_ifindex: self.interface, mr_type, mr_alen: 0, mr_address: [0; 8] };
        let (value, len) = ((&raw const request).cast(), size_of_val(&request) as libc::socklen_t);
        // SAFETY: the length is that of the request.
        os_result(unsafe {
            libc::setsockopt(self.fd.as_raw_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, value, len)
        })
    }

    /// The frames that have found the ring full.
    pub fn drops(&self) -> u64 {
        let mut stats = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let (value, mut len) = ((&raw mut stats).cast(), size_of_val(&stats) as libc::socklen_t);
        // SAFETY: the length is that of `stats`, which stays zero on failure. Reading resets the counts.
        unsafe {
            libc::getsockopt(self.fd.as_raw_fd(), libc::SOL_PACKET, libc::PACKET_STATISTICS, value, &mut len)
        };
        self.drops.update(|drops| drops + u64::from(stats.tp_drops));
        self.drops.get()
    }

    pub fn link_is_up(&self) -> bool {
        // SAFETY: the request is plain integers, its name has the length that `if_indextoname` needs, and
        // SIOCGIFFLAGS fills in the flags.
        unsafe {
            let mut request: libc::ifreq = mem::zeroed();
            !libc::if_indextoname(self.interface as u32, request.ifr_name.as_mut_ptr()).is_null()
                && libc::ioctl(self.fd.as_raw_fd(), libc::SIOCGIFFLAGS as _, &mut request) == 0
                && c_int::from(request.ifr_ifru.ifru_flags) & libc::IFF_RUNNING != 0
        }
    }

    /// Call it before the driver has received anything.
    pub fn map_stamps(&self) -> io::Result<Stamps> {
        let (len, fd) = (Stamps::map_len(self.slots), self.fd.as_raw_fd());
        // SAFETY: a new, read-only mapping, which the kernel refuses unless the length is the rings'.
        let map = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ, libc::MAP_SHARED, fd, 0) };
        let map =
            NonNull::new(map).filter(|_| map != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        Ok(Stamps { map: map.cast(), slots: self.slots, next: 0 })
    }
}

/// A second view of the driver's ring, which moves in step with the driver.
pub(crate) struct Stamps {
    map: NonNull<u8>,
    slots: usize,
    next: usize,
}

impl Stamps {
    /// The receive ring, then a transmit ring of the same size.
    fn map_len(slots: usize) -> usize {
        2 * slots * SLOT_LEN
    }

    /// Reads the times of the frames that the driver will return next, and says how many there are.
    #[inline]
    pub fn peek(&self, times_ns: &mut [u64]) -> usize {
        for (ahead, time_ns) in times_ns.iter_mut().enumerate() {
            // SAFETY: the slot is inside the mapping and starts with this header, whose first field is the
            // status. Once that says so, the kernel leaves the slot alone until the driver hands it back.
            unsafe {
                let slot = self.map.add((self.next + ahead) % self.slots * SLOT_LEN);
                if slot.cast::<AtomicU32>().as_ref().load(Ordering::Relaxed) & libc::TP_STATUS_USER == 0 {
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

impl Drop for Stamps {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.map.as_ptr().cast(), Self::map_len(self.slots)) };
    }
}
