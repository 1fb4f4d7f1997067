//! iSER, SRP and NFS packet by packet: what the simulator does not do, and traffic that only looks like them.

mod common;

use common::Seen;
use common::wire::*;
use rocetap_track::{IoOp, IoOutcome, IoProtocol};

/// A connection whose two ends send in turn.
struct Talk {
    wire: Wire,
    /// The host's next, and the target's.
    psns: [u32; 2],
}

const HOST: bool = false;
const TARGET: bool = true;

impl Talk {
    fn new() -> Self {
        Self { wire: Wire::new(), psns: [0x10_0000, 0x50_0000] }
    }

    fn post(&mut self, is_target: bool, opcode: u8, parts: &[&[u32]]) {
        let content = Vec::from_iter(parts.concat().iter().flat_map(|word| word.to_be_bytes()));
        let psn = self.psns[usize::from(is_target)];
        self.psns[usize::from(is_target)] += 1;
        self.wire.packet(is_target, opcode, psn, &content, 0);
        self.wire.packet(!is_target, ACKNOWLEDGE, psn, &[0; 4], 0);
    }

    fn send(&mut self, is_target: bool, parts: &[&[u32]]) {
        self.post(is_target, SEND_ONLY, parts);
    }

    fn finish(self) -> Seen {
        self.wire.run.finish()
    }
}

const ISER: &[u32] = &[0x1000_0000, 0, 0, 0, 0, 0, 0];

#[test]
fn noise_that_begins_like_a_command_is_not_storage_even_if_it_is_echoed() {
    let mut state = 1_u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 32) as u32
    };
    for start in
        [&[][..], &[0x1000_0000], &[0x1400_0000], &[0x0200_0000, 0], &[0x0200_0000, 0x1_0000], &[7, 1, 32, 0]]
    {
        for zeros_in_four in 0..=4 {
            let mut talk = Talk::new();
            for _ in 0..2000 {
                let words = 8 + random() % 24;
                let rest = Vec::from_iter(
                    (0..words).map(|_| if random() % 4 < zeros_in_four { 0 } else { random() }),
                );
                talk.send(HOST, &[start, &rest]);
                talk.send(TARGET, &[start, &rest]);
            }
            talk.wire.wait(5);
            let seen = talk.finish();
            let frames = &seen.tally.frames;
            let counted = frames.unread_commands + frames.truncated_commands + frames.partly_read_capsules;
            assert_eq!((seen.ios_started, counted), (0, 0), "{start:x?}");
        }
    }
}

#[test]
fn a_refused_iser_login_is_reported_with_its_reason() {
    let mut talk = Talk::new();
    talk.send(HOST, &[ISER, &[0x4387_0000], &[0; 11]]);
    talk.send(TARGET, &[ISER, &[0x2300_0000], &[0; 8], &[0x0202_0000, 0, 0]]);
    let [io] = talk.finish().ios[..] else { panic!("one command has failed") };
    assert_eq!((io.outcome, io.command.is_connect()), (IoOutcome::Completed { status: 0x0202 }, true));
    assert_eq!(io.command.status_in_words(0x0202), "initiator not allowed");
}

#[test]
fn a_standby_path_turns_an_srp_read_away() {
    let mut talk = Talk::new();
    talk.send(
        HOST,
        &[&[0x0200_0000, 0x1_0000, 0, 9, 0, 0x5_0000, 0, 0, 0x2800_0000, 0, 0, 0], &[0, 0x1000, 3, 4096]],
    );
    talk.send(TARGET, &[&[0xc100_0000, 1, 0, 9, 0x0202, 0, 0, 8, 0], &[0x7202_040b, 0]]);
    let [io] = talk.finish().ios[..] else { panic!("there is one command") };
    assert_eq!((io.key.protocol, io.key.namespace, io.iol_ns), (IoProtocol::Srp, 5, None));
    assert_eq!(io.outcome, IoOutcome::FailedOver { status: 0x0202 });
}

#[test]
fn an_nfs_reply_in_a_chunk_gives_its_status_and_a_short_reads_length() {
    let mut talk = Talk::new();
    for (xid, results) in [(1, &[0, 0, 8, 1, 8, 0, 0][..]), (2, &[5, 0])] {
        let (chunk, len) = ([0, 0, 1, 1, 3, 8192, 0, 0x1000], 24 + 4 * results.len() as u32);
        talk.send(
            HOST,
            &[&[xid, 1, 32, 0], &chunk, &[xid, 0, 2, 100_003, 3, 6, 0, 0, 0, 0], &[4, 0, 0, 0, 4096]],
        );
        talk.post(TARGET, WRITE_ONLY, &[&[0, 0x1000, 3, len], &[xid, 1, 0, 0, 0, 0], results]);
        talk.send(TARGET, &[&[xid, 1, 32, 1], &[0, 0, 1, 1, 3, len, 0, 0x1000]]);
    }
    let [short, failed] = talk.finish().ios[..] else { panic!("there are two calls") };
    assert_eq!(
        (short.key.op, short.bytes, short.outcome),
        (IoOp::Read, 8, IoOutcome::Completed { status: 0 })
    );
    assert_eq!((short.dal_ns, short.iol_ns), (Some(2 * US), Some(4 * US)));
    assert_eq!(failed.outcome, IoOutcome::Completed { status: 5 });
}
