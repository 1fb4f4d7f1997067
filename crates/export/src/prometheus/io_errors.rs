//! Tells the statuses that hosts meet as a matter of course from faults, as the `io_error` finding does.

use rocetap_stats::IoDetail;
use rocetap_track::{CommandKind, IoOp, IoProtocol};
use rocetap_wire::ulp::{nfs, scsi};

use super::scrape::{Sample, counter};

const SCSI_READ_10: scsi::Operation = scsi::Operation::Command(0x28);

/// A protocol's reads, writes and flushes are all prepared for the same statuses.
fn read_of(protocol: IoProtocol) -> CommandKind {
    match protocol {
        IoProtocol::Nvme => CommandKind::NVME_READ,
        IoProtocol::Iser => CommandKind::Iser(SCSI_READ_10),
        IoProtocol::Srp => CommandKind::Srp(SCSI_READ_10),
        IoProtocol::Nfs => CommandKind::Nfs(nfs::Operation::ByChunks { is_write: false }),
    }
}

/// Both are summed by status: `errors` is handed over apart from the statuses, so a difference could fall.
pub(super) fn samples(io: &IoDetail) -> [Sample; 2] {
    let (mut faults, mut routine) = (0, 0);
    for (&status, &errors) in &io.errors_by_status {
        // Other commands are counted only when they fail.
        let is_fault = io.key.op == IoOp::Other || read_of(io.key.protocol).fails_with(status);
        *(if is_fault { &mut faults } else { &mut routine }) += errors;
    }
    let help = "I/Os completed with an error status. `kind` is `routine` for one that hosts are prepared for, such as busy, and empty for a fault.";
    [
        counter("errors", help, faults).with("kind", ""),
        counter("errors", help, routine).with("kind", "routine").when(routine > 0),
    ]
}
