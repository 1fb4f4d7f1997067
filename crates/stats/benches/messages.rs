//! The cost of a message from the sink to the report, in one thread, and of the queries that readers make.
//! Each figure is the best of five runs, in CPU time.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;

use common::{Random, Rig, START, file_config, hosts, message};
use cpu_time::ThreadTime;
use rocetap_stats::{Measure, Query};
use rocetap_track::{Message, Sink};

fn millis<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = ThreadTime::now();
    (black_box(work()), start.elapsed().as_secs_f64() * 1e3)
}

/// `side` hosts, a power of two, send to as many.
fn run(side: u32, qps: u64, messages: u64) -> [f64; 5] {
    let mut random = Random(1);
    let (mut rig, start_ms) = millis(|| Rig::new(file_config()));
    let (stats, feed_ms) = millis(move || {
        for index in 0..messages {
            let (qp, now_ns) = (random.below(qps) as u32, START + index * 500);
            rig.sink.message(&Message {
                fct_ns: Some(2_000_000 + random.below(8_000_000)),
                ack_latency_ns: Some(1 + random.below(400_000)),
                ..message(hosts(qp & (side - 1), qp >> side.ilog2() & (side - 1)), qp, now_ns)
            });
            if index % 8 == 0 {
                rig.reach(now_ns);
            }
        }
        rig.finish()
    });
    let query = |by| millis(|| stats.points()[0].rank_pairs(&Query::top(by, 1000))).1;
    let report_ms = millis(|| stats.report()).1;
    [start_ms, feed_ms * 1e6 / messages as f64, report_ms, query(Measure::Worst), query(Measure::Fct)]
}

fn main() {
    println!("    pairs       QPs  messages    start ms  ns/message   report ms    worst ms   by FCT ms");
    for (side, qps, messages) in
        [(1, 1, 600_000), (64, 10_000, 600_000), (64, 1_000_000, 2_000_000), (1024, 1 << 20, 2_000_000)]
    {
        let runs = [(); 5].map(|()| run(side, qps, messages));
        let best = |column: usize| runs.iter().map(|run| run[column]).fold(f64::INFINITY, f64::min);
        let figures: String = (0..5).map(|column| format!("{:12.1}", best(column))).collect();
        println!("{:9} {qps:9} {messages:9}{figures}", side * side);
    }
}
