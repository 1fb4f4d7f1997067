//! The reader against files laid out by hand, and against the writers.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use arrayvec::ArrayVec;
use rocetap_capture::{Error, HELD_LIMIT, MAX_FRAME_LEN, PcapWriter, PcapngWriter, Problem, Reader, Warning};
use tempfile::TempDir;

/// Time, link type and bytes.
type Row = (u64, u32, Vec<u8>);

fn links(number: u32) -> Option<u32> {
    [1, 101].contains(&number).then_some(number)
}

fn save(files: &[Vec<u8>]) -> (TempDir, Vec<PathBuf>) {
    let dir = TempDir::new().unwrap();
    let paths: Vec<_> = (0..files.len()).map(|n| dir.path().join(n.to_string())).collect();
    paths.iter().zip(files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    (dir, paths)
}

fn drain(reader: &mut Reader<u32>) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    loop {
        let mut burst = ArrayVec::<_, 7>::new();
        reader.read_burst(&mut burst, |r| (r.time_ns, r.link, r.data.to_vec()))?;
        if burst.is_empty() {
            return Ok(rows);
        }
        rows.extend(burst);
    }
}

fn read(files: &[Vec<u8>]) -> Result<(Vec<Row>, Vec<Warning>), Problem> {
    let (_dir, paths) = save(files);
    let mut reader = Reader::open(&paths, links).map_err(|error| error.problem)?;
    let rows = drain(&mut reader).map_err(|error| error.problem)?;
    Ok((rows, reader.warnings().iter().map(|(_, warning)| warning.clone()).collect()))
}

fn rows(count: u64, longest: u64) -> Vec<Row> {
    (0..count)
        .map(|n| (1_700_000_000_000_000_001 + n * 1001, 1, vec![n as u8; (n * 7919 % longest) as usize]))
        .collect()
}

fn pcap<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new(), 1).unwrap();
    rows.into_iter().for_each(|(time_ns, _, data)| writer.write(*time_ns, data, 0).unwrap());
    writer.finish().unwrap()
}

fn pcapng(rows: &[Row]) -> Vec<u8> {
    let mut writer = PcapngWriter::new(Vec::new()).unwrap();
    for (time_ns, link, data) in rows {
        let interface = writer.interface("tap", *link).unwrap();
        writer.write(interface, *time_ns, data, 0, Some("odd")).unwrap();
    }
    writer.finish().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn big_endian_block(kind: u32, words: &[u32]) -> Vec<u8> {
    let len = 12 + 4 * words.len() as u32;
    [&[kind, len], words, &[len]].concat().into_iter().flat_map(u32::to_be_bytes).collect()
}

fn big_endian_section(blocks: &[(u32, &[u32])]) -> Vec<u8> {
    let header = big_endian_block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1 << 16, !0, !0]);
    header.into_iter().chain(blocks.iter().flat_map(|(kind, words)| big_endian_block(*kind, words))).collect()
}

#[test]
fn records_cross_windows_and_buffers() {
    let rows = rows(150, MAX_FRAME_LEN as u64);
    let (plain, ng) = (pcap(&rows), pcapng(&rows));
    assert!(plain.len() > 16 << 20);
    let members = plain.chunks(5 << 20).flat_map(gzip).collect();
    for file in [
        zstd::encode_all(&ng[..], 1).unwrap(),
        members,
        plain.chunks(5 << 20).flat_map(lz4).collect(),
        plain,
        ng,
    ] {
        assert!(read(&[file]).unwrap() == (rows.clone(), vec![]));
    }
}

#[test]
fn files_merge_by_time() {
    let rows = rows(3000, 300);
    let interleaved: Vec<_> = (0..40).map(|n| pcap(rows.iter().skip(n).step_by(40))).collect();
    let ring: Vec<_> = rows.chunks(2).rev().map(pcap).collect();
    assert!(read(&interleaved).unwrap().0 == rows);
    assert!(read(&ring).unwrap().0 == rows);
}

#[test]
fn a_file_keeps_its_order_and_the_first_file_wins_ties() {
    let row = |time_ns, tag| (time_ns, 1, vec![tag]);
    let files = [pcap(&[row(5, 1), row(3, 2), row(9, 4)]), pcap(&[row(0, 0), row(5, 3), row(9, 5)])];
    let tags: Vec<_> = read(&files).unwrap().0.iter().map(|row| row.2[0]).collect();
    assert_eq!(tags, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn each_section_and_interface_has_its_own_link_type_and_clock() {
    let second = big_endian_section(&[
        // Raw IP, in 1/1024 s, 100 s behind; Ethernet in the default microseconds; InfiniBand.
        (1, &[101 << 16, 0, 9 << 16 | 1, 0x8a << 24, 14 << 16 | 8, 0, 100]),
        (1, &[1 << 16, 0]),
        (1, &[247 << 16, 0]),
        (6, &[0, 0, 1536, 1, 1, 0xaa << 24]),
        (0xbad, &[1, 2]),
        (6, &[2, 0, 0, 0, 0]),
        (2, &[1 << 16, 0, 7, 1, 1, 0xbb << 24]),
        (3, &[0]),
        (5, &[1, 0, 0, 5 << 16 | 8, 0, 3]),
        (5, &[1, 0, 0, 5 << 16 | 8, 0, 4]),
    ]);
    let (rows, warnings) = read(&[[pcapng(&[(1, 1, vec![9])]), second].concat()]).unwrap();
    assert_eq!(rows, [(1, 1, vec![9]), (7000, 1, vec![0xbb]), (101_500_000_000, 101, vec![0xaa])]);
    let skipped = Warning::SkippedLinkType { link_type: 247, packets: 1 };
    assert_eq!(warnings, [skipped, Warning::SkippedUntimed { packets: 1 }, Warning::Dropped { packets: 4 }]);
}

/// With one extension header.
fn erf(time: u64, kind: u8, flags: u8, frame: &[u8]) -> Vec<u8> {
    let len = (26 + frame.len()).next_multiple_of(8);
    let lengths = [len as u16, 3, frame.len() as u16].map(u16::to_be_bytes).concat();
    let mut record =
        [&time.to_le_bytes()[..], &[0x80 | kind, flags], &lengths, &[0x11; 8], &[0; 2], frame].concat();
    record.resize(len, 0);
    record
}

fn in_erf_pcap(record: &[u8]) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new(), 197).unwrap();
    writer.write(5, record, 0).unwrap();
    writer.finish().unwrap()
}

#[test]
fn ethernet_erf_is_read_alone_and_inside_both_formats() {
    let (time, time_ns) = (7 << 32 | 1 << 30, 7_250_000_000);
    for (flags, data) in [(4, vec![1, 2, 3]), (0x14, vec![])] {
        let record = erf(time, 2, flags, &[1, 2, 3]);
        let alone = [erf(time, 27, 4, &[0; 6]), record.clone()].concat();
        for file in [alone, in_erf_pcap(&record), pcapng(&[(5, 197, record)])] {
            assert_eq!(
                read(&[file]).unwrap(),
                (vec![(time_ns, 1, data.clone())], vec![Warning::Dropped { packets: 3 }])
            );
        }
    }
}

#[test]
fn modified_pcap_has_longer_headers() {
    let words = [0xa1b2_cd34, 0x0004_0002, 0, 0, 65535, 1, 7, 9, 4, 60, 2, 0x0008, 0x0403_0201];
    let file = words.into_iter().flat_map(u32::to_le_bytes).collect();
    assert_eq!(read(&[file]).unwrap(), (vec![(7_000_009_000, 1, vec![1, 2, 3, 4])], vec![]));
}

#[test]
fn batches_larger_than_memory_are_merged_from_a_file_and_warned_of_from_a_pipe() {
    let count = (HELD_LIMIT / 600 * 5 / 4) as u64;
    let mut writer = PcapngWriter::new(Vec::new()).unwrap();
    let [first, _silent, second] = ["a", "b", "c"].map(|name| writer.interface(name, 1).unwrap());
    (0..count).for_each(|n| writer.write(first, 2000 * n, &[0; 600], 0, None).unwrap());
    (0..count).for_each(|n| writer.write(second, 2000 * n + 1000, &[], 0, None).unwrap());
    let bytes = writer.finish().unwrap();
    let (rows, warnings) = read(std::slice::from_ref(&bytes)).unwrap();
    assert!(rows.iter().map(|row| row.0).eq((0..2 * count).map(|n| 1000 * n)) && warnings.is_empty());

    let (pipe, mut feed) = std::io::pipe().unwrap();
    let feeder = std::thread::spawn(move || feed.write_all(&bytes).unwrap());
    let mut reader = Reader::open(&[format!("/dev/fd/{}", pipe.as_raw_fd())], links).unwrap();
    assert_eq!(drain(&mut reader).unwrap().len() as u64, 2 * count);
    assert!(matches!(reader.warnings(), [(_, Warning::Unmerged { .. })]));
    feeder.join().unwrap();
}

#[test]
fn files_that_share_a_clock_share_its_step() {
    let mut rows = rows(3000, 300);
    rows[1501..].iter_mut().for_each(|row| row.0 -= 500_000_000);
    let directions = [0, 1].map(|n| pcap(rows.iter().skip(n).step_by(2)));
    let times = Vec::from_iter(read(&directions).unwrap().0.iter().map(|row| row.0));
    assert!(times[1503..].windows(2).all(|pair| pair[1] - pair[0] == 1001));
}

#[test]
fn steps_back_that_recur_are_left_as_they_are() {
    for skew_ns in [2000, 20_000_000, 700_000_000] {
        let mut rows = rows(3000, 300);
        rows.iter_mut().skip(5).step_by(17).for_each(|row| row.0 -= skew_ns);
        assert!(read(&[pcap(&rows)]).unwrap() == (rows, vec![]));
    }
}

#[test]
fn no_order_of_times_panics_or_loses_a_frame() {
    const TIMES: [u64; 7] = [0, 50_000, 3_000_000, 500_000_000, 100_000_000_000, 1 << 60, u64::MAX - 9999];
    let mut state = 1_u64;
    let mut draw = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % below
    };
    for _ in 0..400 {
        let (one_in, links, mut base_ns) = (1 + draw(60), 1 + draw(2), 0);
        let row = |n| {
            base_ns = if draw(one_in) == 0 { TIMES[draw(7) as usize] } else { base_ns };
            (base_ns + n, [1, 101][draw(links) as usize], vec![n as u8])
        };
        let rows = Vec::from_iter((0..200).map(row));
        assert_eq!(read(&[pcapng(&rows)]).unwrap().0.len(), rows.len());
    }
}

#[test]
fn a_cut_gives_what_came_before_it_and_a_warning() {
    let rows = rows(2000, 300);
    let plain = pcap(&rows);
    for mut file in [gzip(&plain), zstd::encode_all(&plain[..], 1).unwrap(), pcapng(&rows), plain] {
        file.truncate(file.len() - 11);
        let (read, warnings) = read(&[file]).unwrap();
        assert!(read.len() > 1000 && read.len() < rows.len() && rows.starts_with(&read));
        assert_eq!(warnings, [Warning::CutShort]);
    }
}

#[test]
fn unusable_files_are_refused() {
    let problem = |file: Vec<u8>| read(&[file]).unwrap_err();
    assert!(matches!(problem(vec![]), Problem::Empty));
    assert!(matches!(problem(gzip(&[])), Problem::Empty));
    assert!(matches!(problem(b"12:00:00 IP 192.0.2.1 > 192.0.2.2: UDP".to_vec()), Problem::Foreign));
    assert!(matches!(problem(in_erf_pcap(&erf(1 << 32, 21, 0, &[0; 8]))), Problem::LinkType(247)));
    assert!(matches!(problem(in_erf_pcap(&erf(1 << 32, 25, 0, &[0; 8]))), Problem::LinkType(197)));
    assert!(matches!(problem(pcapng(&[(1, 247, vec![0])])), Problem::LinkType(247)));
    assert!(matches!(problem(big_endian_section(&[(1, &[1 << 16, 0]), (3, &[0])])), Problem::Untimed));
    assert!(matches!(problem(big_endian_section(&[(6, &[0; 5])])), Problem::Damaged(_)));
    assert!(matches!(problem([pcap(&[]), vec![0xff; 16]].concat()), Problem::TooLarge { .. }));
    assert!(matches!(problem([pcapng(&[]), vec![0x7f; 16]].concat()), Problem::TooLarge { .. }));
}

#[test]
fn no_damaged_byte_panics_or_invents_records() {
    let rows = rows(3, 9);
    for file in [pcap(&rows), pcapng(&rows), gzip(&pcap(&rows))] {
        for (at, value) in (0..file.len()).flat_map(|at| [(at, 0), (at, 0x0c), (at, 0xff)]) {
            let mut damaged = file.clone();
            damaged[at] = value;
            assert!(read(&[damaged]).map_or(0, |read| read.0.len()) <= rows.len());
        }
    }
}

#[test]
fn a_file_truncated_meanwhile_is_an_error_and_no_crash() {
    let (_dir, paths) = save(&[pcap(&rows(2000, 300))]);
    let mut reader = Reader::open(&paths, links).unwrap();
    let mut first = ArrayVec::<_, 1>::new();
    reader.read_burst(&mut first, |_| ()).unwrap();
    assert!(first.is_full());
    File::create(&paths[0]).unwrap();
    assert!(matches!(drain(&mut reader).unwrap_err().problem, Problem::Shrank));
}
