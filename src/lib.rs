//! The parts of the `rocetap` command that its benchmarks and tests use. This is not a stable interface.

pub mod config;
pub mod run;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const COMMIT: &str = env!("ROCETAP_COMMIT");
/// The release that was built against, or `none`.
pub const DPDK_VERSION: &str = env!("ROCETAP_DPDK");
