//! All of `rocetap run` but the NIC: live workers, the statistics thread and the server, on DPDK rings.
//!
//! In each round the workers are frozen, the rings are filled, and the time to empty them is taken. So no
//! feeder competes for a core.

use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rocetap_appliance::Options;
use rocetap_appliance::config::{Config, Point};
use rocetap_appliance::supervisor::Service;
use rocetap_appliance::worker::Setup;
use rocetap_dpdk::{Eal, EalOptions, Feeder, Memory, Port, PortOptions, allowed_cpus, pin_thread};
use rocetap_sim::load::Stream;
use rocetap_stats::Source;
use serde::{Deserialize, Serialize};

use crate::freeze::Threads;
use crate::{judged_row, load, qp_pairs, row};

/// A process can start DPDK only once, so each case runs in a child with this flag.
pub const ONE_CASE: &str = "--one-case";
const ROUND: u32 = 1 << 20;
/// Of each kind: plain, scraped and alone.
const ROUNDS: u64 = 25;
/// The stream that two workers are compared on. A round's samples fit in the workers' queues.
const SCALED: &str = "10k-qps";
const FRAME_LEN: usize = 128;
/// For the statistics thread to empty the workers' queues.
const SETTLE: Duration = Duration::from_millis(100);
/// The frame check sequence, the preamble and the gap.
const ETHERNET_OVERHEAD: usize = 24;

/// Nanoseconds for each frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cost {
    wall: f64,
    workers_cpu: f64,
    stats_cpu: f64,
}

#[derive(Serialize, Deserialize)]
struct Figures {
    plain: Cost,
    /// The workers' CPU time in a scraped round over that in the plain one before it. The machine's speed
    /// drifts, so only neighbours are compared.
    scraped_ratio: f64,
    /// With the statistics thread held until the round ends, as if it had a core of its own.
    alone: Option<Cost>,
    /// From one scrape to the next, when they follow without a break.
    scrape_seconds: f64,
    wire_bits_per_frame: f64,
    dropped_samples: u64,
}

pub fn all_cases() -> Result<()> {
    row(
        "The rings' buffers lie on",
        if memory()? == Memory::Hugepages { "hugepages" } else { "4 KiB pages" },
    );
    let one = case(SCALED, 1)?;
    report_rate(SCALED, &one);
    for name in ["1m-qps", "loss", "one-pair"] {
        report_rate(name, &case(name, 1)?);
    }
    let all_to_all = case("all-to-all", 1)?;
    report_rate("all-to-all", &all_to_all);

    let two = case(SCALED, 2)?;
    ensure!(
        one.dropped_samples + two.dropped_samples == 0,
        "samples were dropped, which saves a worker time"
    );
    let scaling =
        one.alone.zip(two.alone).map(|(one, two)| one.wall / two.wall).context("no round was alone")?;
    judged_row("Two workers against one", &format!("{scaling:.2} ×"), "≥ 1.8 ×", scaling >= 1.8);
    let measure = format!("The same, with the statistics thread on the same {} cores", allowed_cpus()?.len());
    row(&measure, &format!("{:.2} ×", one.plain.wall / two.plain.wall));

    for (name, figures) in [(SCALED, one), ("all-to-all", all_to_all)] {
        let slowdown = figures.scraped_ratio - 1.0;
        let percent = 100.0 * slowdown * figures.scrape_seconds.min(1.0);
        let result = format!(
            "{percent:+.1}% (from {:+.1}% at one every {:.0} ms)",
            100.0 * slowdown,
            1e3 * figures.scrape_seconds
        );
        judged_row(&format!("Worker's cost of a scrape a second, `{name}`"), &result, "< 2%", percent < 2.0);
    }
    Ok(())
}

fn report_rate(name: &str, figures: &Figures) {
    let Cost { wall, stats_cpu, .. } = figures.plain;
    let result = format!(
        "{:.1} Mpps = {:.0} Gb/s; statistics thread {:.2} cores, {} samples dropped",
        1e3 / wall,
        figures.wire_bits_per_frame / wall,
        stats_cpu / wall,
        figures.dropped_samples
    );
    row(&format!("One worker on a ring, `{name}`"), &result);
}

fn case(name: &str, workers: u16) -> Result<Figures> {
    let mut child = Command::new(env::current_exe()?);
    let output = child.args([ONE_CASE, name, &workers.to_string()]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{name} on {workers} workers failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Hugepages, as with a NIC, if enough of them are free.
fn memory() -> Result<Memory> {
    const MEBIBYTES: usize = 1024;
    let free = fs::read_to_string("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
    let has_room = 2 * free.map_or(Ok(0), |pages| pages.trim().parse::<usize>())? >= MEBIBYTES;
    Ok(if has_room { Memory::Hugepages } else { Memory::Ordinary { mebibytes: MEBIBYTES } })
}

pub fn one_case(name: &str, workers: u16) -> Result<()> {
    let load = load(name)?;
    let cpus = allowed_cpus()?;
    let (others, cores) = cpus.split_at(cpus.len().checked_sub(workers.into()).context("too few cores")?);
    if !others.is_empty() {
        pin_thread(others)?;
    }
    // As on an interface, a worker naps when its ring is empty, so its CPU time is that of its work.
    let point = Point { name: "bench".into(), interfaces: vec!["ring".into()], ..Point::default() };
    let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (cores, points) = (cores.into(), vec![point]);
    let config = Config { listen, cores, qp_pairs: qp_pairs(&load), points, ..Config::default() };
    let (plan, service) =
        (config.plan()?, Service::new(&config, Options { exit_at_end: true, ..Options::default() })?);

    let eal = Eal::start(&EalOptions { memory: memory()?, pci_devices: vec![] })?;
    let depth = (ROUND + ROUND / 8) / u32::from(workers);
    let (mut port, feeders) = Port::ring(&eal, workers, depth, FRAME_LEN as u16)?;
    let threads = u32::from(workers) + 1;
    port.start(
        &PortOptions { queues: workers, descriptors: 128, mtu: 1500, threads, held_packets: 0 },
        None,
    )?;
    let ports = [vec![port]];

    // A stream ends by closing each QP's message in turn. That tail is fed, but not timed.
    let in_flight = u64::from(load.qps) * (u64::from(load.packets_per_message) + 1);
    let warm_up_rounds = 1 + in_flight.div_ceil(ROUND.into());
    let mut stream = load.stream(
        (warm_up_rounds + (2 + u64::from(name == SCALED)) * ROUNDS) * u64::from(ROUND) + in_flight,
        1,
    );
    let (outcome, figures) = thread::scope(|scope| {
        let bench =
            scope.spawn(|| Bench::new(&mut stream, feeders, listen)?.run(warm_up_rounds, name == SCALED));
        let setup = Setup {
            config: &config,
            plan: &plan,
            pace: Source::Live,
            eal: &eal,
            ports: &ports,
            notices: &[],
        };
        (service.run(setup), bench.join())
    });
    let point = outcome?.report.points.remove(0);
    let figures = figures.map_err(|_| anyhow!("the feeder panicked"))??;

    let (totals, expected) = (serde_json::to_value(point.totals)?, serde_json::to_value(stream.expected())?);
    for key in ["frames", "goodput_bytes"] {
        ensure!(totals[key] == expected[key], "{key}: {} in place of {}", totals[key], expected[key]);
    }
    let figures = Figures { dropped_samples: point.losses.dropped_samples, ..figures };
    Ok(serde_json::to_writer(io::stdout(), &figures)?)
}

/// Dropping it ends the input, and with that the service.
struct Bench<'a, 'eal> {
    stream: &'a mut Stream,
    feeders: Vec<Feeder<'eal>>,
    address: SocketAddr,
    workers: Threads,
    stats: Threads,
    wire_bytes: usize,
}

impl<'a, 'eal> Bench<'a, 'eal> {
    fn new(stream: &'a mut Stream, feeders: Vec<Feeder<'eal>>, address: SocketAddr) -> Result<Self> {
        let started = Instant::now();
        while let Err(error) = scrape(address) {
            ensure!(started.elapsed().as_secs() < 120, "the server did not start: {error}");
            thread::sleep(SETTLE);
        }
        let (workers, stats) =
            (Threads::named("worker-", libc::SIGUSR1)?, Threads::named("stats", libc::SIGUSR2)?);
        Ok(Self { stream, feeders, address, workers, stats, wire_bytes: 0 })
    }

    fn run(mut self, warm_up_rounds: u64, also_alone: bool) -> Result<Figures> {
        for _ in 0..warm_up_rounds {
            self.round()?;
        }
        let (mut plain, mut scraped, mut scrape_seconds) = (Vec::new(), Vec::new(), 0.0);
        let mut alone = Vec::new();
        for _ in 0..ROUNDS {
            if also_alone {
                alone.extend(self.stats.clone().frozen(|| self.round())??);
                thread::sleep(SETTLE);
            }
            plain.extend(self.round()?);
            let (cost, seconds) = self.scraped_round()?;
            scraped.extend(cost);
            scrape_seconds += seconds / ROUNDS as f64;
        }
        while self.round()?.is_some() {}
        Ok(Figures {
            plain: median(&plain),
            scraped_ratio: middle(
                plain.iter().zip(&scraped).map(|(plain, scraped)| scraped.workers_cpu / plain.workers_cpu),
            ),
            alone: also_alone.then(|| median(&alone)),
            scrape_seconds,
            wire_bits_per_frame: 8.0 * self.wire_bytes as f64 / self.stream.expected().frames as f64,
            dropped_samples: 0,
        })
    }

    /// `None` once the stream has ended.
    fn round(&mut self) -> Result<Option<Cost>> {
        self.round_with(|| ())
    }

    /// A round is shorter than a second, so it is scraped without a break. Also gives the time of a scrape.
    fn scraped_round(&mut self) -> Result<(Option<Cost>, f64)> {
        let (address, is_over) = (self.address, AtomicBool::new(false));
        let (start, on_start) = crossbeam::channel::bounded(1);
        thread::scope(|scope| {
            let is_over = &is_over;
            let scraper = scope.spawn(move || -> Result<f64> {
                on_start.recv()?;
                let (started, mut scrapes) = (Instant::now(), 0);
                while scrapes == 0 || !is_over.load(Relaxed) {
                    scrape(address)?;
                    scrapes += 1;
                }
                Ok(started.elapsed().as_secs_f64() / f64::from(scrapes))
            });
            let cost = self.round_with(move || start.send(()).unwrap_or_default());
            is_over.store(true, Relaxed);
            Ok((cost?, scraper.join().map_err(|_| anyhow!("the scraper panicked"))??))
        })
    }

    fn round_with(&mut self, at_start: impl FnOnce()) -> Result<Option<Cost>> {
        let Self { stream, feeders, workers, stats, wire_bytes, .. } = self;
        let (frames, workers_cpu, stats_cpu, started) = workers.frozen(|| -> Result<_> {
            let frames = fill(stream, feeders, wire_bytes)?;
            at_start();
            Ok((frames, workers.cpu_seconds()?, stats.cpu_seconds()?, Instant::now()))
        })??;
        while !feeders.iter().all(Feeder::is_drained) {
            thread::sleep(Duration::from_micros(250));
        }
        let wall = started.elapsed().as_secs_f64();
        // A live worker's clock runs on while it has no packets, so it is kept frozen meanwhile.
        let workers_cpu = workers.frozen(|| {
            thread::sleep(Duration::from_millis(1));
            let now = workers.cpu_seconds();
            thread::sleep(SETTLE);
            now
        })?? - workers_cpu;
        let stats_cpu = stats.cpu_seconds()? - stats_cpu;
        let [wall, workers_cpu, stats_cpu] =
            [wall, workers_cpu, stats_cpu].map(|seconds| 1e9 * seconds / f64::from(frames));
        Ok((frames > 0).then_some(Cost { wall, workers_cpu, stats_cpu }))
    }
}

/// Returns the number of frames.
fn fill(stream: &mut Stream, feeders: &mut [Feeder], wire_bytes: &mut usize) -> Result<u32> {
    let (mut buffer, mut frames) = ([0; FRAME_LEN], 0);
    while frames < ROUND
        && let Some(frame) = stream.fill(&mut buffer)
    {
        // What symmetric RSS does, on the last bytes of the IPv4 addresses.
        let queue = usize::from(buffer[29] ^ buffer[33]) % feeders.len();
        ensure!(feeders[queue].push(frame.time_ns, &buffer[..frame.captured_len]), "a ring is full");
        *wire_bytes += frame.wire_len + ETHERNET_OVERHEAD;
        frames += 1;
    }
    Ok(frames)
}

fn scrape(address: SocketAddr) -> Result<()> {
    let request = ureq::get(format!("http://{address}/metrics")).config().proxy(None).build();
    io::copy(&mut request.call()?.into_body().into_reader(), &mut io::sink())?;
    Ok(())
}

fn middle(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn median(costs: &[Cost]) -> Cost {
    let of = |part: fn(&Cost) -> f64| middle(costs.iter().map(part));
    Cost {
        wall: of(|cost| cost.wall),
        workers_cpu: of(|cost| cost.workers_cpu),
        stats_cpu: of(|cost| cost.stats_cpu),
    }
}
