//! Figures of docs/performance.md, for what cannot be timed from outside the process.
//!
//! `cargo bench --bench speed -- [engine] [pause] [statistics[=STREAM]] [rings]`

mod engine;
mod freeze;
mod rings;
mod statistics;

use anyhow::{Context, Result, bail};
use rocetap_sim::load::{Load, Traffic};
use rocetap_track::Settings;

/// As in the program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, load, workers] = &words[..]
        && flag == rings::ONE_CASE
    {
        return rings::one_case(load, workers.parse()?);
    }
    if words.is_empty() {
        words = ["engine", "pause", "statistics", "rings"].map(String::from).into();
    }
    words.iter().try_for_each(|section| match section.as_str() {
        "engine" => engine::rates(),
        "pause" => engine::pauses(),
        "statistics" => statistics::all_cases(None),
        _ if let Some(stream) = section.strip_prefix("statistics=") => statistics::all_cases(Some(stream)),
        "rings" => rings::all_cases(),
        _ => bail!("there is no section {section}; name engine, pause, statistics or rings"),
    })
}

fn load(name: &str) -> Result<Load> {
    Load::named(name).with_context(|| format!("there is no stream {name}"))
}

/// The default table, or one with the room that the sizing guide asks for.
fn qp_pairs(load: &Load) -> u32 {
    // A QP that has ended keeps its place for two seconds, in which a worker at full speed meets over a million.
    let qps = if load.traffic == Traffic::Churn { 3 << 20 } else { load.qps };
    Settings::live(0).qp_pairs.max(qps + qps / 4)
}

fn row(measure: &str, result: &str) {
    println!("| {measure} | {result} | | |");
}

fn judged_row(measure: &str, result: &str, target: &str, is_met: bool) {
    println!("| {measure} | {result} | {target} | {} |", if is_met { "yes" } else { "**no**" });
}
