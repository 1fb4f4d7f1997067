//! Which CPUs a thread runs on.

use std::{io, mem};

const SET_SIZE: usize = libc::CPU_SETSIZE as usize;

fn empty_set() -> libc::cpu_set_t {
    // SAFETY: the set is an array of integers.
    unsafe { mem::zeroed() }
}

/// The CPUs that the calling thread may run on now. Isolated CPUs are not among them, though a thread can
/// be pinned there.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mut set = empty_set();
    // SAFETY: the size is that of the set.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: every index is within the set.
    Ok((0..SET_SIZE).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) }).collect())
}

/// Confines the calling thread, and the threads that it starts from now on.
pub fn pin_thread(cpus: &[usize]) -> io::Result<()> {
    let mut set = empty_set();
    for &cpu in cpus.iter().filter(|&&cpu| cpu < SET_SIZE) {
        // SAFETY: the index is within the set.
        unsafe { libc::CPU_SET(cpu, &mut set) };
    }
    // SAFETY: the size is that of the set.
    match unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
