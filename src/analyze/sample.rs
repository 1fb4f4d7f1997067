//! Judges from the start of a capture whether several cores would read it faster than one.

use std::path::{Path, PathBuf};

use arrayvec::ArrayVec;
use rocetap_capture::{Reader, Record};
use rocetap_track::{LinkType, Tracker};

const SAMPLE_BYTES: u64 = 1 << 20;
/// Fewer take about a tenth of a second on one core.
const FEWEST_FRAMES: u64 = 1_500_000;
/// Longer records take more time to read than to track, and every worker reads them all.
const LONGEST_RECORD: u64 = 1024;
/// In sparser traffic the workers would do little but wait for each other.
const LONGEST_GAP_NS: u64 = 100_000;

#[derive(Default)]
struct Sample {
    frames: u64,
    frame_bytes: u64,
    /// Frames that follow the one before within [`LONGEST_GAP_NS`].
    close_frames: u64,
    last_ns: u64,
}

/// `false` for what cannot be read: the real reading says why.
pub fn is_worth_sharding(captures: &[PathBuf]) -> bool {
    // A pipe cannot be read twice, or even opened twice.
    let regular_len = |path: &PathBuf| {
        path.metadata().ok().filter(|file| file.is_file() && path != Path::new("-")).map(|file| file.len())
    };
    let total_len = captures.iter().map(regular_len).sum::<Option<u64>>().unwrap_or(0);
    let Some((sample, file_bytes)) = (total_len >= FEWEST_FRAMES).then(|| take_sample(captures)).flatten()
    else {
        return false;
    };
    let is_compressed = sample.frame_bytes > file_bytes;
    !is_compressed
        && file_bytes <= sample.frames * LONGEST_RECORD
        && 2 * sample.close_frames >= sample.frames
        && total_len.saturating_mul(sample.frames) / file_bytes >= FEWEST_FRAMES
}

/// With the bytes of file that it took.
fn take_sample(captures: &[PathBuf]) -> Option<(Sample, u64)> {
    let (mut reader, mut sample) = (Reader::open(captures, LinkType::from_pcap).ok()?, Sample::default());
    while reader.bytes_read() < SAMPLE_BYTES {
        let mut records = ArrayVec::<_, { Tracker::BURST }>::new();
        let captured = |it: Record<LinkType>| {
            (it.time_ns, it.data.len().saturating_sub(it.link.pseudo_header_len()) as u64)
        };
        reader.read_burst(&mut records, captured).ok()?;
        records.first()?;
        for (time_ns, len) in records {
            sample.frames += 1;
            sample.frame_bytes += len;
            sample.close_frames += u64::from(time_ns.abs_diff(sample.last_ns) <= LONGEST_GAP_NS);
            sample.last_ns = time_ns;
        }
    }
    Some((sample, reader.bytes_read()))
}
