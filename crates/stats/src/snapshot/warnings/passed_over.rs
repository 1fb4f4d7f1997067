//! The wording of warnings about traffic that was seen and not measured.

use super::WarningKind;
use crate::Totals;
use crate::units::count;

/// Less is no real share.
const ONE_IN: u64 = 100;

pub(super) fn about(totals: &Totals, is_finished: bool) -> Vec<(WarningKind, String)> {
    let (frames, packets, messages) =
        (&totals.tally.frames, totals.tally.packets.roce_packets, totals.events.all_messages());
    let passed_over = [
        (
            frames.vendor_packets,
            packets,
            "packets have a vendor's own opcode, such as NVIDIA's DC, and are not measured: check that traffic on its hosts",
        ),
        (
            frames.reserved_packets,
            packets,
            "packets have a reserved opcode or syndrome, and are not measured: check the mirror for damage",
        ),
        (
            frames.ignored_packets,
            packets,
            "packets are outside the watch list, and are not measured: set other_traffic to measure them",
        ),
        (
            frames.overflowed_messages,
            messages,
            "messages found no room to wait for their ACK, so their failure would not show: capture fewer hosts or, in a config, raise qp_pairs",
        ),
        (
            frames.overflowed_gaps,
            packets / ONE_IN,
            "gaps in read responses found no room, so some retransmissions may count as late packets",
        ),
        (
            frames.unclassified_retransmissions,
            totals.tally.packets.retransmitted_packets,
            "retransmissions found no room to be given a cause: capture fewer hosts or, in a config, raise qp_pairs",
        ),
        (
            frames.unread_commands,
            messages / ONE_IN,
            "sends on storage connections hold no command or result that rocetap can read, and their I/Os may not be measured",
        ),
        (
            frames.unread_storage_connections,
            0,
            "connections go to the port of SMB Direct or Lustre: their messages are measured, but not their I/Os, errors or hangs",
        ),
    ];
    let real_shares = passed_over.into_iter().filter(|&(part, whole, _)| part > whole / ONE_IN);
    let mut found: Vec<_> = real_shares
        .map(|(part, _, what)| (WarningKind::Unmeasured, format!("{} {what}", count(part))))
        .collect();
    // Live, the first messages may still be waiting for their ACKs.
    let has_waited = is_finished
        || totals.tally.span_ns.is_some_and(|(start_ns, end_ns)| end_ns - start_ns > 5 * crate::SECOND_NS);
    if found.is_empty() && packets > 0 && messages == 0 && has_waited {
        let message = format!(
            "none of the {} RoCE packets begins a message, so no time or rate was measured: capture while the hosts \
             send data, in both directions",
            count(packets)
        );
        found.push((WarningKind::Unmeasured, message));
    }
    found
}
