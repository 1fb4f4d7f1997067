//! Plays a capture file into a port. DPDK's own pcap driver would round its times to microseconds.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rocetap_capture::{Error, Reader};
use rocetap_dpdk::{Burst, Feeder, Recording};
use rocetap_wire::LinkType;

use super::Notices;

pub struct CaptureFile(Reader<()>, Arc<Notices>);

impl CaptureFile {
    /// A port carries Ethernet frames alone.
    pub fn open(path: &Path, notices: Arc<Notices>) -> Result<Self, Error> {
        let ethernet = |number| (LinkType::from_pcap(number) == Some(LinkType::Ethernet)).then_some(());
        Reader::open(&[path], ethernet).map(|reader| Self(reader, notices))
    }

    /// Says whether there were frames.
    fn feed_burst(&mut self, feeder: &mut Feeder<'_>) -> Result<bool, String> {
        let mut records = ArrayVec::<_, { Burst::CAPACITY }>::new();
        let (upcoming, notices) = self
            .0
            .read_burst(&mut records, |record| record)
            .map_err(|error| format!("{error}; everything before that is measured"))?;
        self.1.post(notices);
        for (nth, record) in records.iter().enumerate() {
            upcoming.prefetch(nth);
            if !feeder.push(record.time_ns, record.data) {
                return Err("the replay ran out of buffers; use `rocetap analyze`".into());
            }
        }
        Ok(!records.is_empty())
    }
}

impl Recording for CaptureFile {
    fn play(&mut self, feeder: &mut Feeder<'_>) -> ControlFlow<Vec<String>> {
        match self.feed_burst(feeder) {
            Ok(true) => ControlFlow::Continue(()),
            end => {
                let warnings = self.0.warnings().iter().map(|(file, warning)| format!("{file}: {warning}"));
                ControlFlow::Break(warnings.chain(end.err()).collect())
            }
        }
    }
}
