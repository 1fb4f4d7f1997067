//! The cost of a message from the sink to the report, in one thread, and of the queries that readers make.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;
use std::time::Instant;

use common::{Random, Rig, START, file_config, hosts, message};
use rocetap_stats::{Measure, Query};
use rocetap_track::{Message, Sink};

fn millis<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (black_box(work()), start.elapsed().as_secs_f64() * 1e3)
}

fn main() {
    println!("    pairs       QPs  messages  start ms  ns/message  report ms  worst ms  by FCT ms");
    for (side, qps, messages) in [
        (64_u32, 10_000, 600_000),
        (64, 1_000_000, 2_000_000),
        (64, 10_000, 10_000_000),
        (1024, 1 << 20, 4_000_000),
    ] {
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
        println!(
            "{:9} {qps:9} {messages:9} {start_ms:9.2} {:11.1} {:10.1} {:9.1} {:10.1}",
            side * side,
            feed_ms * 1e6 / messages as f64,
            millis(|| stats.report()).1,
            query(Measure::Worst),
            query(Measure::Fct),
        );
    }
}
