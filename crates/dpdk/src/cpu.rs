//! Which CPUs a thread runs on.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const CALLING_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that the calling thread may run on now. Isolated CPUs are not among them, though a thread can
/// be pinned there.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(CALLING_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// Confines the calling thread, and the threads that it starts from now on.
pub fn pin_thread(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(CALLING_THREAD, &set)?)
}
