//! Any bytes as a capture file, and as an ERF record in a pcap file.

#![no_main]

use std::sync::Arc;

use arrayvec::ArrayVec;
use rocetap_capture::{ERF_LINK_TYPE, Error, PcapWriter, Reader};
use rocetap_wire::LinkType;

fn frames_in(bytes: &[u8]) -> Result<usize, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (mut reader, mut frames) = (Reader::open(&[file.path()], LinkType::from_pcap)?, 0);
    reader.rewind(Arc::default())?;
    loop {
        let mut burst = ArrayVec::<_, 32>::new();
        reader.read_burst(&mut burst, |record| rocetap_wire::parse(record.link, record.data).0.is_ok())?;
        match burst.len() {
            0 => return Ok(frames),
            more => frames += more,
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = frames_in(data);
    let mut pcap = PcapWriter::new(Vec::new(), ERF_LINK_TYPE).unwrap();
    pcap.write(1, data, 0).unwrap();
    assert!(frames_in(&pcap.finish().unwrap()).unwrap_or(0) <= 1);
});
