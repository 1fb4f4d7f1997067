//! DPDK's environment abstraction layer: memory, buses and drivers.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsFd;

use dpdk_sys as sys;
use nix::unistd::dup2_stderr;

use crate::error::{check, keep_log, take_log};
use crate::{Error, HostClock, allowed_cpus, pin_thread};

const START: &str = "start DPDK";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Taken from the kernel's reserve as pools need them.
    Hugepages,
    /// Needs no privilege, and suits virtual devices only.
    Ordinary { mebibytes: usize },
}

#[derive(Clone, Debug)]
pub struct EalOptions {
    pub memory: Memory,
    /// Addresses, each with its driver's arguments after a comma. No other PCI device is touched.
    pub pci_devices: Vec<String>,
}

/// A process can start this once. It shares nothing with other processes and leaves no file behind, so
/// several can run at once and a killed one does not hinder the next.
pub struct Eal {
    pub(crate) stamp_field: sys::shim_stamp_field,
    clock: HostClock,
    names_given: Cell<u32>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Eal {
    /// DPDK's own threads keep to the CPUs of the calling thread.
    pub fn start(options: &EalOptions) -> Result<Self, Error> {
        let os_error = |error| Error::because(START, error);
        let cpus = allowed_cpus().map_err(os_error)?;
        let arguments = arguments(options, &cpus).into_iter().map(c_string);
        // The EAL may keep pointers into its arguments, so they are never freed.
        let argv: Vec<*mut c_char> =
            arguments.map(|text| Ok(text?.into_raw())).collect::<Result<_, Error>>()?;
        let argc = argv.len() as c_int;
        let argv = [argv, vec![std::ptr::null_mut()]].concat().leak();

        // SAFETY: `argv` holds `argc` C strings and a null. A second call is refused by DPDK itself.
        let status = without_stderr(|| unsafe {
            sys::shim_log_to(Some(keep_log));
            sys::rte_eal_init(argc, argv.as_mut_ptr())
        });
        if status.map_err(os_error)? < 0 {
            return Err(Error::from_errno(START));
        }
        pin_thread(&cpus).map_err(os_error)?;

        let mut stamp_field = sys::shim_stamp_field::default();
        // SAFETY: the EAL is up, and both pointers are to live integers.
        check(START, unsafe {
            sys::rte_mbuf_dyn_rx_timestamp_register(&mut stamp_field.offset, &mut stamp_field.flag)
        })?;
        let clock = HostClock::start();
        Ok(Self { stamp_field, clock, names_given: Cell::new(0), _stays_on_its_thread: PhantomData })
    }

    /// The clock that hardware and software timestamps are brought to.
    pub fn clock(&self) -> HostClock {
        self.clock
    }

    /// The warnings and errors that DPDK has logged since the last call. It prints none itself.
    pub fn take_log(&self) -> Vec<String> {
        take_log()
    }

    pub fn lcores(&self) -> Lcores<'_> {
        Lcores(PhantomData)
    }

    /// Pools, rings and virtual devices each need a name of their own.
    pub(crate) fn unique_name(&self, prefix: &str) -> String {
        format!("{prefix}_tap{}", self.names_given.replace(self.names_given.get() + 1))
    }
}

impl Drop for Eal {
    fn drop(&mut self) {
        // SAFETY: everything that uses DPDK borrows `self`, and so is gone.
        unsafe { sys::rte_eal_cleanup() };
    }
}

/// Lets other threads make themselves known to the EAL.
#[derive(Clone, Copy)]
pub struct Lcores<'eal>(PhantomData<&'eal ()>);

/// While this lives, its thread has a cache of its own in every pool.
pub struct Lcore<'eal>(PhantomData<&'eal Eal>);

impl<'eal> Lcores<'eal> {
    /// Call it on a new thread, after pinning.
    pub fn enter(self) -> Result<Lcore<'eal>, Error> {
        // SAFETY: the EAL is up for `'eal`.
        match unsafe { sys::rte_thread_register() } {
            0 => Ok(Lcore(PhantomData)),
            _ => Err(Error::from_errno("register a worker with DPDK")),
        }
    }
}

impl Drop for Lcore<'_> {
    fn drop(&mut self) {
        // SAFETY: the EAL is up, and this type cannot leave the thread that registered.
        unsafe { sys::rte_thread_unregister() };
    }
}

pub(crate) fn c_string(text: String) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::because("name a device", "the name holds a zero byte"))
}

fn arguments(options: &EalOptions, cpus: &[usize]) -> Vec<String> {
    let cpus: Vec<String> = cpus.iter().map(usize::to_string).collect();
    let mut arguments = ["rocetap", "--no-telemetry", "--log-level=warning"].map(String::from).to_vec();
    // One lcore for the calling thread. Workers are ordinary threads that register later.
    arguments.push(format!("--lcores=0@({})", cpus.join(",")));
    match options.memory {
        Memory::Hugepages => arguments.push("--in-memory".into()),
        Memory::Ordinary { mebibytes } => {
            arguments.extend(["--no-huge".into(), "--no-shconf".into(), format!("-m{mebibytes}")]);
        }
    }
    if options.pci_devices.is_empty() {
        arguments.push("--no-pci".into());
    }
    arguments.extend(options.pci_devices.iter().map(|device| format!("--allow={device}")));
    arguments
}

/// The EAL writes its fatal errors to standard error as well as to its log.
fn without_stderr<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let saved = io::stderr().as_fd().try_clone_to_owned()?;
    dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    let result = work();
    dup2_stderr(saved)?;
    Ok(result)
}
