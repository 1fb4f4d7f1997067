//! `rocetap simulate`: captures of a simulated fabric, each with its true answers.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use rocetap_capture::PcapWriter;
use rocetap_sim::load::Load;
use rocetap_sim::{
    ClusterRecording, ClusterScenario, Counts, EndpointTruth, Fabric, Finding, HopTruth, IoPath,
    JobRecording, JobScenario, JobTruth, MAX_FRAME_LEN, MirrorFaults, PartTruth, Recording, Scenario,
    TapTruth,
};
use serde::Serialize;

const ETHERNET: u32 = 1;
/// A job's frames are all held in memory.
const MOST_JOB_FRAMES: u64 = 2_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// What happens in the fabric.
    #[arg(value_parser = scenario_names(), ignore_case = true)]
    scenario: String,
    /// The capture to write. For NAME.pcap the answers go to NAME.json, and a storage-side tap to
    /// NAME.storage-side.pcap. The fabric-* scenarios write NAME.TAP.pcap for each tap, and NAME.names.csv;
    /// the nccl-* scenarios write that too.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Picks the hosts, sizes and rates. The same seed gives the same bytes.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Faults of the mirror, such as late-copies=200us,skew=1us. --help lists them.
    #[arg(long, value_name = "FAULT,...", long_help = mirror_help())]
    mirror: Option<MirrorFaults>,
    /// The ranks of an nccl-* scenario's job, in place of the seed's choice.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=1024))]
    ranks: Option<u32>,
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

/// The one file beside the captures of a cluster. Its thousands of pairs are left out.
#[derive(Serialize)]
struct ClusterAnswers<'a> {
    schema: u32,
    scenario: &'a str,
    seed: u64,
    finding: &'a Option<Finding>,
    part: &'a Option<PartTruth>,
    hops: &'a [HopTruth],
    taps: Vec<TapAnswers<'a>>,
}

/// The file beside the capture of a training job. Its messages are left out.
#[derive(Serialize)]
struct JobAnswers<'a> {
    schema: u32,
    scenario: &'a str,
    seed: u64,
    finding: &'a Option<Finding>,
    #[serde(flatten)]
    tap: TapAnswers<'a>,
    job: &'a JobTruth,
}

#[derive(Serialize)]
struct TapAnswers<'a> {
    name: &'a str,
    frames: u64,
    dropped_by_mirror: u64,
    totals: &'a Counts,
}

impl<'a> From<&'a TapTruth> for TapAnswers<'a> {
    fn from(tap: &'a TapTruth) -> Self {
        Self {
            name: &tap.name,
            frames: tap.frames,
            dropped_by_mirror: tap.dropped_by_mirror,
            totals: &tap.totals,
        }
    }
}

/// The benchmark streams are hidden scenarios.
fn scenario_names() -> PossibleValuesParser {
    let scenarios = Scenario::ALL.map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    let clusters =
        ClusterScenario::ALL.map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    let jobs = JobScenario::ALL.map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    let streams = Load::NAMED.map(|(name, _)| PossibleValue::new(name).hide(true));
    PossibleValuesParser::new(scenarios.into_iter().chain(clusters).chain(jobs).chain(streams))
}

fn mirror_help() -> String {
    let rows = MirrorFaults::OPTIONS.iter().map(|(form, about)| format!("\n- {form}: {about}"));
    format!(
        "Faults of the mirror, in any mix. The values shown are the defaults.\n{}",
        rows.collect::<String>()
    )
}

pub fn main(args: Args) -> anyhow::Result<()> {
    ensure!(
        !args.out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")),
        "{} is the name that the answers take; give --out a name that ends in .pcap",
        args.out.display()
    );
    let name = args.scenario.to_ascii_lowercase();
    if let Some(scenario) = JobScenario::named(&name) {
        return write_job(scenario, &args);
    }
    ensure!(args.ranks.is_none(), "--ranks is for the nccl-* scenarios, and {name} is not one of them");
    if let Some(scenario) = ClusterScenario::named(&name) {
        return write_cluster(scenario, &args);
    }
    match Scenario::named(&name) {
        Some(scenario) => write_scenario(scenario.name, scenario.fabric(args.seed), &args),
        None => write_stream(Load::named(&name).context("no such scenario")?, &args),
    }
}

fn write_scenario(scenario: &str, fabric: Fabric, args: &Args) -> anyhow::Result<()> {
    let (recordings, truth) = fabric.record(&args.mirror.clone().unwrap_or_default());
    let further = truth.taps.iter().skip(1).map(|tap| beside(&args.out, &format!("{}-side", tap.name)));
    let paths = [args.out.clone()].into_iter().chain(further);
    for ((path, recording), tap) in paths.zip(recordings).zip(&truth.taps) {
        write_recording(&path, &recording)?;
        let (finding, io_paths, endpoints) = (&truth.finding, &truth.io_paths, &truth.endpoints);
        let answers =
            Answers { schema: truth.schema, scenario, seed: truth.seed, finding, tap, io_paths, endpoints };
        write_answers(&path, &answers)?;
        log_written(&path, tap.frames);
    }
    Ok(())
}

fn write_cluster(scenario: ClusterScenario, args: &Args) -> anyhow::Result<()> {
    let mut cluster = scenario.cluster(args.seed);
    cluster.fabric.follow_flows = true;
    let ClusterRecording { taps, names_csv, part, truth } =
        cluster.record(&args.mirror.clone().unwrap_or_default());
    let mut points = String::new();
    for (tap, recording) in &taps {
        let path = beside(&args.out, tap);
        write_recording(&path, recording)?;
        points += &format!(" --point {tap}={}", path.display());
    }
    let names = write_names(&args.out, &names_csv)?;
    let answers = ClusterAnswers {
        schema: truth.schema,
        scenario: scenario.name,
        seed: truth.seed,
        finding: &truth.finding,
        part: &part,
        hops: &truth.hops,
        taps: truth.taps.iter().map(TapAnswers::from).collect(),
    };
    write_answers(&args.out, &answers)?;
    tracing::info!("wrote {} captures, and the answers to {}", taps.len(), answers_of(&args.out).display());
    tracing::info!("read them with: rocetap analyze{points} --names {}", names.display());
    Ok(())
}

fn write_job(scenario: JobScenario, args: &Args) -> anyhow::Result<()> {
    let job = args.ranks.map_or_else(|| scenario.job(args.seed), |ranks| scenario.job_of(args.seed, ranks));
    ensure!(
        job.frames() <= MOST_JOB_FRAMES,
        "{} would send about {} frames with {} ranks; take fewer, or nccl-tree",
        scenario.name,
        job.frames(),
        job.ranks
    );
    let JobRecording { recording, names_csv, job, truth } =
        job.record(&args.mirror.clone().unwrap_or_default());
    write_recording(&args.out, &recording)?;
    let names = write_names(&args.out, &names_csv)?;
    let answers = JobAnswers {
        schema: truth.schema,
        scenario: scenario.name,
        seed: truth.seed,
        finding: &truth.finding,
        tap: (&truth.taps[0]).into(),
        job: &job,
    };
    write_answers(&args.out, &answers)?;
    log_written(&args.out, answers.tap.frames);
    tracing::info!("read it with: rocetap analyze {} --names {}", args.out.display(), names.display());
    Ok(())
}

fn write_recording(path: &Path, recording: &Recording) -> anyhow::Result<()> {
    File::create(path).and_then(|file| recording.write(file)).with_context(cannot_write(path))
}

fn write_names(capture: &Path, csv: &str) -> anyhow::Result<PathBuf> {
    let path = capture.with_extension("names.csv");
    std::fs::write(&path, csv).with_context(cannot_write(&path))?;
    Ok(path)
}

fn write_stream(load: Load, args: &Args) -> anyhow::Result<()> {
    ensure!(args.mirror.is_none(), "--mirror is for scenarios, and {} is a benchmark stream", args.scenario);
    let mut stream = Load { qps: args.qps.unwrap_or(load.qps), ..load }.stream(args.frames, args.seed);
    let write_frames = |file| {
        let mut writer = PcapWriter::new(BufWriter::with_capacity(1 << 20, file), ETHERNET)?;
        let mut buffer = [0; MAX_FRAME_LEN];
        while let Some(frame) = stream.fill(&mut buffer) {
            writer.write(frame.time_ns, &buffer[..frame.captured_len], frame.wire_len as u32)?;
        }
        writer.finish()
    };
    File::create(&args.out).and_then(write_frames).with_context(cannot_write(&args.out))?;
    let mut answers = serde_json::to_value(stream.expected())?;
    answers["schema"] = 1.into();
    write_answers(&args.out, &answers)?;
    log_written(&args.out, stream.expected().frames);
    Ok(())
}

/// `a.pcap` and `storage-side` give `a.storage-side.pcap`.
fn beside(out: &Path, infix: &str) -> PathBuf {
    let mut extension = OsString::from(format!("{infix}."));
    extension.push(out.extension().unwrap_or("pcap".as_ref()));
    out.with_extension(extension)
}

fn cannot_write(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot write {}", path.display())
}

fn answers_of(capture: &Path) -> PathBuf {
    capture.with_extension("json")
}

fn write_answers(capture: &Path, answers: &impl Serialize) -> anyhow::Result<()> {
    let path = answers_of(capture);
    std::fs::write(&path, serde_json::to_string_pretty(answers)? + "\n").with_context(cannot_write(&path))
}

fn log_written(capture: &Path, frames: u64) {
    let answers = answers_of(capture);
    tracing::info!("wrote {frames} frames to {} and the answers to {}", capture.display(), answers.display());
}
