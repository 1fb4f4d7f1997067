//! The parsers of iSER, SRP and NFS, on messages laid out by hand, cut anywhere, and damaged.

use proptest::prelude::*;
use rocetap_wire::ulp::nfs::{Header, Operation, Reply};
use rocetap_wire::ulp::{Buffer, Meaning, Payload, Unreadable, headers_len, iser, scsi, srp};

fn bytes(parts: &[&[u32]]) -> Vec<u8> {
    parts.concat().iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn cut(message: &[u8], captured: usize) -> Payload<'_> {
    Payload { captured: &message[..captured.min(message.len())], len: message.len() as u16, is_whole: true }
}

fn whole(message: &[u8]) -> Payload<'_> {
    cut(message, usize::MAX)
}

fn iser_write(tag: u32, lun: u8, len: u32, key: u32) -> Vec<u8> {
    bytes(&[
        &[0x1800_0000, key, 1, 2, 0, 0, 0],
        &[0x01a1_0000, 8, u32::from(lun) << 16, 0, tag, len, 0, 0, 0x2a00_0000],
        &[0; 3],
        &[7, 7],
    ])
}

fn iser_response(flags_and_status: u32, residual: u32, sense: &[u32]) -> Vec<u8> {
    bytes(&[
        &[0x1000_0000],
        &[0; 6],
        &[0x2180_0000 | flags_and_status, 4 * sense.len() as u32, 0, 0, 9],
        &[0; 6],
        &[residual],
        sense,
    ])
}

fn srp_read(tag: u32, extra_cdb: u8, lens: &[u32]) -> Vec<u8> {
    let list = Vec::from_iter((0..).zip(lens).flat_map(|(key, &len)| [0, 0x1000, key, len]));
    let start = [
        0x0200_0000,
        0x0002_0000 | lens.len() as u32,
        0,
        tag,
        0,
        0x0003_0000,
        0,
        4 * u32::from(extra_cdb),
        0x2800_0000,
        0,
        0,
        0,
    ];
    bytes(&[
        &start,
        &vec![0; extra_cdb.into()],
        &[0, 0x9000, 99, 16 * lens.len() as u32, lens.iter().sum()],
        &list,
    ])
}

fn srp_response(flags_and_status: u32, residual: u32, rest: &[u32]) -> Vec<u8> {
    bytes(&[&[0xc100_0000, 1, 0, 9, flags_and_status, 0, residual, 0, 4], rest])
}

const NO_CHUNKS: &[u32] = &[0; 3];
const AUTH_NONE: &[u32] = &[0; 4];
const SECRET: u32 = 0x5ec7_e75e;

fn nfs_call(
    xid: u32,
    lists: &[u32],
    version_and_procedure: [u32; 2],
    credentials: &[u32],
    arguments: &[u32],
) -> Vec<u8> {
    bytes(&[&[xid, 1, 32, 0], lists, &[xid, 0, 2, 100_003], &version_and_procedure, credentials, arguments])
}

fn nfs_reply(results: &[u32]) -> Vec<u8> {
    bytes(&[&[9, 1, 32, 0], NO_CHUNKS, &[9, 1, 0, 0, 0, 0], results])
}

/// SEQUENCE, PUTFH, ACCESS, a READ for each length, and GETATTR.
fn nfs4_reads(xid: u32, handle_words: usize, lens: &[u32]) -> Vec<u8> {
    let lists =
        [&[0][..], &Vec::from_iter(lens.iter().flat_map(|&len| [1, 1, 5, len, 0, 0x1000])), &[0, 0]].concat();
    let reads = Vec::from_iter(lens.iter().flat_map(|&len| [25, 0, 0, 0, 0, 0, 0, len]));
    let start =
        [3, SECRET, 1, 4 + lens.len() as u32, 53, 0, 0, 0, 0, 0, 0, 0, 0, 22, 4 * handle_words as u32];
    let arguments = [&start[..], &vec![SECRET; handle_words], &[3, 1], &reads, &[9, 1, 0]].concat();
    nfs_call(xid, &lists, [4, 1], &[1, 8, SECRET, SECRET, 0, 0], &arguments)
}

fn call_of(payload: Payload<'_>) -> Result<(Operation, u32, Option<Unreadable>), Unreadable> {
    let call = Header::parse(payload, |_| ())?.call()?.expect("it is a call");
    Ok((call.operation, call.bytes, call.unread))
}

fn reply_of(message: &[u8], operation: Operation) -> Reply {
    Header::parse(whole(message), |_| ()).unwrap().reply(operation).unwrap()
}

fn asks_for_more(why: Unreadable, captured: usize) -> bool {
    matches!(why, Unreadable::Cut { needed } if usize::from(needed) > captured)
}

fn lens() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(1..1_u32 << 20, 1..5)
}

/// How many parsers take it for a command.
fn takers(payload: Payload<'_>) -> usize {
    _ = (iser::Response::parse(payload), srp::Response::parse(payload), headers_len(payload));
    let header = Header::parse(payload, |_| ());
    for operation in [Operation::V3(6), Operation::V3(7), Operation::V4(25)] {
        _ = header.map(|header| header.reply(operation));
    }
    let is_srp = matches!(srp::Request::parse(payload), Ok(srp::Request::Command(it)) if it.buffers(payload).count() < 256);
    let is_nfs =
        header.and_then(|header| header.call()).is_ok_and(|call| call.is_some_and(|call| call.is_surely_nfs));
    usize::from(iser::Request::parse(payload).is_ok()) + usize::from(is_srp) + usize::from(is_nfs)
}

proptest! {
    #[test]
    fn an_iser_command_gives_its_fields_or_asks_for_more(tag in 0..u32::MAX, lun: u8, len in 8_u32.., key: u32, captured in 0..90_usize) {
        let message = iser_write(tag, lun, len, key);
        match iser::Request::parse(cut(&message, captured)) {
            Ok(iser::Request::Command(it)) => {
                prop_assert_eq!((it.tag, it.lun, it.len, it.immediate_len, it.writes), (tag, lun.into(), len, 8, true));
                prop_assert_eq!(it.buffer, Some(Buffer { address: 1 << 32 | 2, key, len }));
                prop_assert_eq!(it.opcode, if captured > 60 { Ok(0x2a) } else { Err(Unreadable::Cut { needed: 61 }) });
            }
            other => prop_assert!(captured < 52 && other.is_err_and(|why| asks_for_more(why, captured))),
        }
        prop_assert_eq!(headers_len(whole(&message)), 76);
    }

    #[test]
    fn an_srp_command_gives_its_fields_or_asks_for_more(tag: u32, extra_cdb in 0..4_u8, lens in lens(), captured in 0..160_usize) {
        let (message, list_at) = (srp_read(tag, extra_cdb, &lens), 68 + 4 * usize::from(extra_cdb));
        match srp::Request::parse(cut(&message, captured)) {
            Ok(srp::Request::Command(it)) => {
                prop_assert_eq!((it.tag, it.lun, it.opcode, it.len, it.has_exact_len), (tag.into(), 3, 0x28, lens.iter().sum(), true));
                let read = Vec::from_iter(it.buffers(cut(&message, captured)).flatten().map(|buffer| buffer.len));
                prop_assert_eq!(&read[..], &lens[..lens.len().min((captured - list_at) / 16)]);
            }
            other => prop_assert!(captured < list_at && other.is_err_and(|why| asks_for_more(why, captured))),
        }
    }

    #[test]
    fn a_compound_gives_its_reads_or_asks_for_more(xid: u32, handle_words in 0..=32_usize, lens in lens(), captured in 0..600_usize) {
        let (message, sum) = (nfs4_reads(xid, handle_words, &lens), lens.iter().sum());
        prop_assert_eq!(call_of(whole(&message)), Ok((Operation::V4(25), sum, None)));
        match call_of(cut(&message, captured)) {
            Ok((operation, bytes, None)) => prop_assert_eq!((operation, bytes), (Operation::V4(25), sum)),
            Ok((operation, bytes, Some(why))) => {
                prop_assert_eq!((operation.name(), bytes, asks_for_more(why, captured)), ("READ", sum, true));
            }
            Err(why) => prop_assert!(captured < 28 + 24 * lens.len() && asks_for_more(why, captured)),
        }
        prop_assert_eq!(headers_len(whole(&message)), 28 + 24 * lens.len() + 24);
    }

    #[test]
    fn noise_is_no_command(noise in prop::collection::vec(any::<u8>(), 17..400)) {
        prop_assert_eq!((takers(whole(&noise)), headers_len(whole(&noise[..noise.len().min(39)]))), (0, 0));
    }

    #[test]
    fn a_damaged_message_is_at_most_one_protocols(
        which in 0..6_usize,
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..3_u8, Just(0xff)]), 0..6),
        captured in 0..400_usize,
    ) {
        let mut message = [
            iser_write(1, 0, 512, 2),
            iser_response(2, 0, &[0x0012_7000, 0x0200_0000, 0, 0, 0]),
            srp_read(1, 0, &[512, 512]),
            srp_response(0x0302, 0, &[0, 0x7202_040a]),
            nfs4_reads(7, 4, &[512, 512]),
            nfs_reply(&[0, 0, 2, 22, 0, 25, 0, 0, 4, 0]),
        ][which].clone();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut message) = *byte);
        prop_assert!(takers(cut(&message, captured)) <= 1);
    }
}

#[test]
fn a_scsi_response_gives_its_sense_key_residual_and_path_state() {
    let of_iser = |message: &[u8]| iser::Response::parse(whole(message)).unwrap().ending.unwrap();
    let of_srp = |message: &[u8]| srp::Response::parse(whole(message)).unwrap().ending.unwrap();
    let medium_error = iser_response(2, 0, &[0x0012_7000, 0x0300_0000, 0x000a_0000, 0x0000_1100, 0]);
    let cases = [
        (of_iser(&iser_response(0x2_0000, 100, &[])), (0, 100, false)),
        (of_iser(&medium_error), (0x0302, 0, false)),
        (
            of_iser(&iser_response(2, 0, &[0x0012_7000, 0x0200_0000, 0x000a_0000, 0x0000_040b, 0])),
            (0x0202, 0, true),
        ),
        (of_iser(&iser_response(0x0100, 0, &[])), (0xff01, 0, false)),
        (of_srp(&srp_response(0x2000, 100, &[])), (0, 100, false)),
        (of_srp(&srp_response(0x0028, 0, &[])), (0x0028, 0, false)),
        (of_srp(&srp_response(0x0302, 0, &[0, 0x7202_040a])), (0x0202, 0, true)),
        (of_srp(&srp_response(0x0100, 0, &[2])), (0xff02, 0, false)),
    ];
    for (ending, expected) in cases {
        assert_eq!((ending.status, ending.residual, ending.is_wrong_path), expected);
    }
    let without_sense = iser::Response::parse(cut(&medium_error, 70)).unwrap().ending.unwrap();
    assert_eq!((without_sense.status, without_sense.cut.is_some()), (2, true));
}

#[test]
fn probes_and_routine_retries_are_no_faults() {
    let [read, probe] = [0x28, 0xa3].map(scsi::Operation::Command);
    assert!(probe.expects(0x0502) && probe.expects(0x0002) && read.expects(0x0602) && read.expects(0x0028));
    assert!(!read.expects(0x0502) && !read.expects(0x0002) && !probe.expects(0x0402));
    let [read, lookup] = [6, 3].map(Operation::V3);
    assert!(lookup.expects(2) && lookup.expects(70) && read.expects(10008));
    assert!(!lookup.expects(5) && !read.expects(70));
}

#[test]
fn an_nfs_reply_gives_what_was_moved_or_which_layer_failed() {
    let read_plus = [0, 0, 1, 68, 0, 1, 2, 0, 0, 0, 3, 7, 1, 0, 3, 0, 4093];
    let denied = bytes(&[&[9, 1, 32, 0], NO_CHUNKS, &[9, 1, 1, 1, 5]]);
    let cases = [
        (nfs_reply(&[0, 0, 3, 1, 3, 7]), Operation::V3(6), 0, 3),
        (nfs_reply(&[0, 1, 0, 0, 0, 0, 0, 0, 0, 1000, 2, 0, 0]), Operation::V3(7), 0, 1000),
        (nfs_reply(&[0, 0, 3, 22, 0, 25, 0, 0, 2, 7, 25, 0, 1, 4, 7]), Operation::V4(25), 0, 6),
        (nfs_reply(&read_plus), Operation::V4(68), 0, 4096),
        (nfs_reply(&[28, 0, 0]), Operation::V3(7), 28, 0),
        (denied, Operation::V3(6), 0xfe05, 0),
        (bytes(&[&[9, 1, 32, 4, 2]]), Operation::V3(6), 0xfd02, 0),
    ];
    for (message, operation, status, bytes) in cases {
        assert_eq!(
            reply_of(&message, operation),
            Reply { status: Ok(status), bytes: Ok(bytes) },
            "{message:x?}"
        );
    }
    assert_eq!(headers_len(whole(&nfs_reply(&[0, 4, SECRET]))), 56);
}

#[test]
fn what_kerberos_wraps_is_not_read() {
    let read =
        |service| nfs_call(9, NO_CHUNKS, [3, 6], &[6, 20, 1, 0, 1, service, 0, 6, 4, 0], &[4, 0, 0, 0, 512]);
    assert_eq!(call_of(whole(&read(1))), Ok((Operation::V3(6), 512, None)));
    assert_eq!(call_of(whole(&read(3))), Ok((Operation::Unknown, 0, Some(Unreadable::Foreign))));
}

#[test]
fn a_symlinks_chunk_is_no_read() {
    let readlink = nfs_call(9, &[0, 1, 1, 5, 4096, 0, 0, 0, 0], [3, 5], AUTH_NONE, &[4, 0]);
    assert_eq!(
        call_of(whole(&readlink)).map(|call| (call.0.name(), call.0.access())),
        Ok(("READLINK", None))
    );
}

#[test]
fn a_read_behind_an_unknown_operation_is_known_by_its_chunk() {
    const NVERIFY: u32 = 17;
    let arguments = [0, 1, 2, NVERIFY, 0, 0, 25, 0, 0, 0, 0, 0, 0, 4096];
    let call = nfs_call(9, &[0, 1, 1, 5, 4096, 0, 0, 0, 0], [4, 1], AUTH_NONE, &arguments);
    let (operation, len, unread) = call_of(whole(&call)).unwrap();
    assert_eq!((operation.access().is_some(), len, unread), (true, 4096, Some(Unreadable::Foreign)));
}

#[test]
fn an_iscsi_reject_ends_the_command_that_it_holds() {
    let reject = bytes(&[
        &[0x1000_0000],
        &[0; 6],
        &[0x3f80_0900, 48, 0, 0, u32::MAX],
        &[0; 7],
        &[0, 0, 0, 0, 77],
        &[0; 7],
    ]);
    let response = iser::Response::parse(whole(&reject)).unwrap();
    assert_eq!((response.tag, response.ending.unwrap().status), (77, 0xff09));
}
