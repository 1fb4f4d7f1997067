//! Any bytes, as the start of a SEND of SRP.

#![no_main]

mod send;

use std::hint::black_box;

use rocetap_wire::ulp::srp::{Request, Response};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(payload) = send::payload(data) else { return };
    let (request, response) = (Request::parse(payload), Response::parse(payload));
    assert!(request.is_err() || response.is_err());
    if let Ok(Request::Command(command)) = request {
        black_box(command.buffers(payload).last());
    }
});
