//! The reader against files laid out by hand, and against the writers.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use arrayvec::ArrayVec;
use rocetap_capture::{Error, MAX_FRAME_LEN, PcapWriter, PcapngWriter, Problem, Reader, Warning};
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
    for file in [zstd::encode_all(&ng[..], 1).unwrap(), members, plain, ng] {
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
    assert_eq!(rows, [(1, 1, vec![9]), (101_500_000_000, 101, vec![0xaa]), (7000, 1, vec![0xbb])]);
    let skipped = Warning::SkippedLinkType { link_type: 247, packets: 1 };
    assert_eq!(warnings, [skipped, Warning::SkippedUntimed { packets: 1 }, Warning::Dropped { packets: 4 }]);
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
    assert!(matches!(
        problem(PcapWriter::new(vec![], 197).unwrap().finish().unwrap()),
        Problem::LinkType(197)
    ));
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
