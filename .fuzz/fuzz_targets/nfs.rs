//! Any bytes, as the start of a SEND of NFS.

#![no_main]

use std::hint::black_box;

use rocetap_wire::ulp::nfs::{Header, Operation, Reply};
use rocetap_wire::ulp::{Payload, headers_len};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [uncaptured, is_whole, captured @ ..] = data else { return };
    let len = (captured.len() as u16).saturating_add(u16::from(*uncaptured));
    let payload = Payload { captured, len, is_whole: is_whole & 1 == 1 };
    black_box(headers_len(payload));
    let Ok(header) = Header::parse(payload, |buffer| _ = black_box(buffer)) else { return };
    assert!(
        !header.is_reply() || !header.call().is_ok_and(|call| call.is_some_and(|call| call.is_surely_nfs))
    );
    for operation in
        [Operation::Null, Operation::V3(6), Operation::V3(7), Operation::V4(25), Operation::Unknown]
    {
        black_box((header.reply(operation), Reply::in_chunk(payload, header.xid, operation)));
    }
});
