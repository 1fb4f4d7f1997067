//! Any bytes, as the start of a SEND of iSER.

#![no_main]

mod send;

use rocetap_wire::ulp::iser::{Request, Response};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(payload) = send::payload(data) else { return };
    let (request, response) = (Request::parse(payload), Response::parse(payload));
    assert!(request.is_err() || response.is_err());
    if let Ok(Request::Command(command)) = request {
        assert!(command.immediate_len <= command.len);
    }
});
