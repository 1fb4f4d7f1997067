//! An appliance without DPDK: a real tracker, statistics and server, which the test feeds step by step.

// Each test binary uses a part of this.
#![allow(dead_code)]

pub mod generated;
pub mod prometheus;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rocetap_control::Store;
use rocetap_export::{Appliance, Gate, Server, Sources};
use rocetap_findings::Publisher;
use rocetap_history::{Archivist, History};
use rocetap_stats::{Config, Point, Recorder};
use rocetap_track::{
    Endpoint, Frame, HostPair, Incident, IncidentKind, LinkType, Message, Nak, NakCause, Op, Outcome,
    PacketCounts, Psn, Qpn, Settings, Sink, Tracker, Traffic, Vni,
};
use serde_json::Value;

pub const SECOND_NS: u64 = 1_000_000_000;
const PATIENCE: Duration = Duration::from_secs(120);

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn project_text(path: &str) -> String {
    std::fs::read_to_string(project_file(path)).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(PATIENCE)).build().into()
}

pub fn status_and_text(mut response: ureq::http::Response<ureq::Body>) -> (u16, String) {
    let body = response.body_mut().with_config().limit(1 << 30).read_to_vec().unwrap();
    (response.status().as_u16(), String::from_utf8_lossy(&body).into_owned())
}

/// Host `n` is 10.0.0.0 + `n`.
pub fn hosts(src: u16, dst: u16) -> HostPair {
    let addr = |host: u16| Endpoint::v4([10, 0, (host >> 8) as u8, host as u8]);
    HostPair { src: addr(src), dst: addr(dst), vni: Vni::NONE }
}

/// A complete write of 16 KiB that took 40 µs.
pub fn write(hosts: HostPair) -> Message {
    Message {
        hosts,
        qpn: Qpn::new(17),
        // Pairs that share a number take its place from each other, as they do in a tracker.
        pair_number: 2 * (BuildHasherDefault::<DefaultHasher>::new().hash_one(hosts) as u32 % 4096),
        first_psn: Psn::new(0),
        udp_port: 49152,
        traffic_class: 26 << 2 | 2,
        mtu_log2: 12,
        is_answered: true,
        op: Op::Write,
        outcome: Outcome::Complete,
        watched: false,
        bytes: 16384,
        retransmitted_packets: 0,
        start_ns: 0,
        fct_ns: Some(40_000),
        ack_latency_ns: Some(4000),
    }
}

pub struct Rig {
    pub server: Server,
    pub gate: Arc<Gate>,
    pub control: Arc<Store>,
    pub recorders: Vec<Recorder>,
    pub now_ns: u64,
    trackers: Vec<Tracker>,
    publisher: Publisher,
    archivist: Archivist,
    pub history: Arc<History>,
    unmerged: usize,
}

impl Rig {
    /// One point, `p`.
    pub fn new() -> Self {
        Self::with(Config::live(vec![Point::named("p")], 1), Arc::default())
    }

    /// One whose input has not ended.
    pub fn live() -> Self {
        let rig = Self::new();
        rig.server.publish(Appliance::default());
        rig
    }

    pub fn with(config: Config, control: Arc<Store>) -> Self {
        Self::keeping(config, control, &rocetap_history::Settings::default())
    }

    pub fn keeping(config: Config, control: Arc<Store>, history: &rocetap_history::Settings) -> Self {
        let history = Arc::new(History::open(history, config.points.clone(), config.source).unwrap());
        let settings = Settings { qp_pairs: 1 << 12, ..Settings::offline(1) };
        let trackers: Vec<_> = config.points.iter().map(|_| Tracker::new(&settings).unwrap()).collect();
        let mut publisher = Publisher::new(config);
        let names = control.clone();
        let job_of = move |host| Some(names.names().get(host).and_then(|it| it.job).unwrap_or("").to_owned());
        let archivist = Archivist::new(history.clone(), &mut publisher, Box::new(job_of)).unwrap();
        let gate = Arc::<Gate>::default();
        let sources = Sources {
            gate: gate.clone(),
            stats: publisher.reader(),
            control: control.clone(),
            history: history.clone(),
            demand: Arc::default(),
        };
        // A test may take its time, which the health check must not read as a stuck thread.
        let appliance = Appliance { input_ended: true, ..Appliance::default() };
        Self {
            server: Server::start(TcpListener::bind("127.0.0.1:0").unwrap(), sources, appliance).unwrap(),
            recorders: trackers
                .iter()
                .enumerate()
                .map(|(point, tracker)| publisher.recorder(point, tracker))
                .collect(),
            trackers,
            now_ns: 1_700_000_000 * SECOND_NS,
            gate,
            control,
            publisher,
            archivist,
            history,
            unmerged: 0,
        }
    }

    /// Makes all that was fed visible.
    pub fn merge(&mut self) {
        self.publisher.set_names(self.control.names());
        for (recorder, tracker) in self.recorders.iter_mut().zip(&mut self.trackers) {
            recorder.poll(tracker, self.now_ns);
            let mut is_all = false;
            while !is_all {
                is_all = recorder.flush(tracker);
                while self.publisher.poll(&mut ()) {
                    self.archivist.take_waiting();
                }
            }
        }
        self.publisher.publish();
        self.archivist.flush();
        self.unmerged = 0;
    }

    /// The message, now, with the goodput that it carries.
    pub fn send(&mut self, point: usize, message: Message) {
        let counts = PacketCounts { goodput_bytes: message.bytes.into(), ..PacketCounts::default() };
        let (start_ns, end_ns) = (self.now_ns, self.now_ns);
        let traffic = Traffic {
            hosts: message.hosts,
            pair_number: message.pair_number,
            start_ns,
            end_ns,
            counts,
            vlan: None,
            priorities: 0,
            peak_bytes_per_ms: message.bytes,
        };
        self.recorders[point].message(&Message { start_ns, ..message });
        assert!(self.recorders[point].traffic(&traffic));
        self.unmerged += 1;
        if self.unmerged == 10_000 {
            self.merge();
        }
    }

    /// A sequence NAK on the flow of `message`, at the first point.
    pub fn nak(&mut self, message: Message) {
        self.recorders[0].incident(&Incident {
            hosts: message.hosts,
            pair_number: message.pair_number,
            qpn: Some(message.qpn),
            udp_port: Some(message.udp_port),
            dscp: None,
            psn: message.first_psn,
            time_ns: self.now_ns,
            watched: message.watched,
            kind: IncidentKind::Nak { nak: Nak::Sequence, cause: NakCause::LostDownstream },
        });
    }

    /// An NCCL ring of three hosts, which has just made 8 steps of 100 ms. In each, its first host comes 3 ms late,
    /// and every link then carries 1 MB in 10 ms.
    pub fn train(&mut self, point: usize, first_host: u16) {
        use rocetap_track::{NcclKey, NcclSums, Spell, Standing};
        const MS: u64 = 1_000_000;
        for rank in 0..3 {
            let key =
                NcclKey { hosts: hosts(first_host + (rank + 1) % 3, first_host + rank), qpn: Qpn::new(5) };
            let (mut spell, sums) =
                (Spell::default(), NcclSums { transfers: 1, bytes: 1_000_000, ..Default::default() });
            for data_ns in (1..=8).rev().map(|step| self.now_ns - step * 100 * MS) {
                let start_ns = if rank == 0 { data_ns } else { data_ns - 3 * MS };
                spell = Spell {
                    after_ns: spell.end_ns,
                    start_ns,
                    data_ns,
                    end_ns: data_ns + 10 * MS,
                    sums,
                    ..spell
                };
                self.recorders[point].spell(&key, &spell);
            }
            let standing = Standing { time_ns: self.now_ns, sent_ns: spell.data_ns, ..Standing::default() };
            self.recorders[point].standing(&key, &standing);
        }
    }

    /// Runs frames through a point's tracker.
    pub fn replay(&mut self, point: usize, frames: &[crate::common::Frame]) {
        self.track(point, frames);
        self.merge();
    }

    /// Runs a lab recording's two taps through the first two points, in step.
    pub fn replay_taps(&mut self, name: &str) {
        let taps = ["", ".storage-side"].map(|tap| crate::common::frames(&format!("{name}{tap}.pcap")));
        let mut all =
            Vec::from_iter((0..2).flat_map(|point| taps[point].iter().map(move |frame| (point, frame))));
        all.sort_by_key(|(_, frame)| frame.time_ns);
        for tenth in all.chunk_by(|a, b| a.1.time_ns / (SECOND_NS / 10) == b.1.time_ns / (SECOND_NS / 10)) {
            tenth.iter().for_each(|&(point, frame)| self.track(point, std::slice::from_ref(frame)));
            self.merge();
        }
    }

    /// Lets the time pass in which the points are compared and judged.
    pub fn settle(&mut self) {
        for _ in 0..3 {
            self.now_ns += 4 * SECOND_NS;
            for (recorder, tracker) in self.recorders.iter_mut().zip(&mut self.trackers) {
                tracker.idle(self.now_ns, recorder);
            }
            self.merge();
        }
    }

    fn track(&mut self, point: usize, frames: &[crate::common::Frame]) {
        for frame in frames {
            let frame =
                Frame { time_ns: frame.time_ns, link: LinkType::Ethernet, port: 0, data: &frame.data };
            self.trackers[point].process(&[frame], &mut self.recorders[point]);
            self.now_ns = frame.time_ns;
        }
    }

    pub fn finish(&mut self, point: usize) {
        while !self.trackers[point].finish(&mut self.recorders[point]) {
            self.merge();
        }
        self.merge();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.address())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        status_and_text(agent().get(self.url(path)).call().unwrap())
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, text) = self.get(path);
        assert_eq!(status, 200, "{path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    pub fn put_mode(&self, token: Option<&str>, body: &str) -> (u16, String) {
        let mut request = agent().put(self.url("/api/v1/mode"));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        status_and_text(request.send(body).unwrap())
    }

    pub fn scrape(&self) -> Scrape {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        let mut values = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(values.insert(series.to_owned(), value.parse().unwrap()).is_none(), "twice: {series}");
        }
        Scrape { text, values }
    }
}

pub struct Scrape {
    pub text: String,
    /// By name and labels, as written.
    pub values: BTreeMap<String, f64>,
}

impl Scrape {
    /// The values of the series of a name whose labels contain `part`.
    pub fn select(&self, name: &str, part: &str) -> Vec<f64> {
        let wanted = |series: &str| series.split('{').next() == Some(name) && series.contains(part);
        self.values.iter().filter(|(series, _)| wanted(series)).map(|(_, &value)| value).collect()
    }
}
