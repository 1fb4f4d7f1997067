//! `rocetap simulate`: captures of a simulated fabric, each with its true answers.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use rocetap_capture::PcapWriter;
use rocetap_sim::load::Load;
use rocetap_sim::{EndpointTruth, Fabric, Finding, IoPath, MAX_FRAME_LEN, Scenario, Simulation, TapTruth};
use serde::Serialize;

const ETHERNET: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// What happens in the fabric.
    #[arg(value_parser = scenario_names(), ignore_case = true)]
    scenario: String,
    /// The capture to write. For NAME.pcap the answers go to NAME.json, and a storage-side tap to
    /// NAME.storage-side.pcap.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Picks the hosts, sizes and rates. The same seed gives the same bytes.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The length of a benchmark stream.
    #[arg(long, hide = true, default_value_t = 10_000_000)]
    frames: u64,
    /// The QPs of a benchmark stream, in place of its own number.
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..=8_000_000))]
    qps: Option<u32>,
}

/// The file beside a capture.
#[derive(Serialize)]
struct Answers<'a> {
    schema: u32,
    scenario: &'a str,
    seed: u64,
    finding: &'a Option<Finding>,
    #[serde(flatten)]
    tap: &'a TapTruth,
    io_paths: &'a [IoPath],
    endpoints: &'a [EndpointTruth],
}

/// The benchmark streams are hidden scenarios.
fn scenario_names() -> PossibleValuesParser {
    let scenarios = Scenario::ALL.map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    let streams = Load::NAMED.map(|(name, _)| PossibleValue::new(name).hide(true));
    PossibleValuesParser::new(scenarios.into_iter().chain(streams))
}

pub fn main(args: Args) -> anyhow::Result<()> {
    ensure!(
        !args.out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")),
        "{} is the name that the answers take; give --out a name that ends in .pcap",
        args.out.display()
    );
    let name = args.scenario.to_ascii_lowercase();
    match Scenario::named(&name) {
        Some(scenario) => write_scenario(scenario.name, scenario.fabric(args.seed), &args.out),
        None => write_stream(Load::named(&name).context("no such scenario")?, &args),
    }
}

fn write_scenario(scenario: &str, fabric: Fabric, out: &Path) -> anyhow::Result<()> {
    let further = fabric.taps.iter().skip(1).map(|tap| beside(out, &tap.name));
    let paths = [out.to_owned()].into_iter().chain(further);
    let mut captures = paths.map(Capture::create).collect::<anyhow::Result<Vec<_>>>()?;
    let mut simulation = Simulation::new(fabric);
    while let Some(frame) = simulation.next_frame() {
        captures[frame.tap].write(frame.time_ns, frame.data, frame.wire_len)?;
    }
    let truth = simulation.finish();
    for (capture, tap) in captures.into_iter().zip(&truth.taps) {
        let (finding, io_paths, endpoints) = (&truth.finding, &truth.io_paths, &truth.endpoints);
        let answers =
            Answers { schema: truth.schema, scenario, seed: truth.seed, finding, tap, io_paths, endpoints };
        capture.finish(tap.frames, &answers)?;
    }
    Ok(())
}

fn write_stream(load: Load, args: &Args) -> anyhow::Result<()> {
    let mut capture = Capture::create(args.out.clone())?;
    let mut stream = Load { qps: args.qps.unwrap_or(load.qps), ..load }.stream(args.frames, args.seed);
    let mut buffer = [0; MAX_FRAME_LEN];
    while let Some(frame) = stream.fill(&mut buffer) {
        capture.write(frame.time_ns, &buffer[..frame.captured_len], frame.wire_len)?;
    }
    let mut answers = serde_json::to_value(stream.expected())?;
    answers["schema"] = 1.into();
    capture.finish(stream.expected().frames, &answers)
}

/// `a.pcap` and the tap `storage` give `a.storage-side.pcap`.
fn beside(out: &Path, tap: &str) -> PathBuf {
    let mut extension = OsString::from(format!("{tap}-side."));
    extension.push(out.extension().unwrap_or("pcap".as_ref()));
    out.with_extension(extension)
}

struct Capture {
    path: PathBuf,
    writer: PcapWriter<BufWriter<File>>,
}

fn cannot_write(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot write {}", path.display())
}

impl Capture {
    fn create(path: PathBuf) -> anyhow::Result<Self> {
        let writer = File::create(&path)
            .and_then(|file| PcapWriter::new(BufWriter::with_capacity(1 << 20, file), ETHERNET))
            .with_context(cannot_write(&path))?;
        Ok(Self { path, writer })
    }

    fn write(&mut self, time_ns: u64, data: &[u8], wire_len: usize) -> anyhow::Result<()> {
        self.writer.write(time_ns, data, wire_len as u32).with_context(cannot_write(&self.path))
    }

    fn finish(self, frames: u64, answers: &impl Serialize) -> anyhow::Result<()> {
        self.writer.finish().and_then(|mut file| file.flush()).with_context(cannot_write(&self.path))?;
        let answers_path = self.path.with_extension("json");
        std::fs::write(&answers_path, serde_json::to_string_pretty(answers)? + "\n")
            .with_context(cannot_write(&answers_path))?;
        tracing::info!(
            "wrote {frames} frames to {} and the answers to {}",
            self.path.display(),
            answers_path.display()
        );
        Ok(())
    }
}
