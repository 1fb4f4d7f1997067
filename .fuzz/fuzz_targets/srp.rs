//! Any bytes, as the start of a SEND of SRP.

#![no_main]

use std::hint::black_box;

use rocetap_wire::ulp::srp::{Request, Response};
use rocetap_wire::ulp::{Payload, headers_len};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [uncaptured, is_whole, captured @ ..] = data else { return };
    let len = (captured.len() as u16).saturating_add(u16::from(*uncaptured));
    let payload = Payload { captured, len, is_whole: is_whole & 1 == 1 };
    black_box(headers_len(payload));
    let (request, response) = (Request::parse(payload), Response::parse(payload));
    assert!(request.is_err() || response.is_err());
    if let Ok(Request::Command(command)) = request {
        black_box(command.buffers(payload).last());
    }
});
