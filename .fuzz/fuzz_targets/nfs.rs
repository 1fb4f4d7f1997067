//! Any bytes, as the start of a SEND of NFS.

#![no_main]

mod send;

use std::hint::black_box;

use rocetap_wire::ulp::nfs::{Header, Operation, Reply};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(payload) = send::payload(data) else { return };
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
