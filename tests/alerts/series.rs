//! The series that the alerts are made of, from real detectors.

use std::sync::Arc;

use rocetap_stats::{Config, Point};
use rocetap_track::{CommandKind, Io, IoKey, IoOp, IoOutcome, IoProtocol, Psn, Qpn, Sink};

use crate::fabric::lose;
use crate::rig::{Rig, hosts};

fn raised(rig: &Rig) -> Vec<String> {
    rig.scrape().values.into_keys().filter(|series| series.starts_with("rocetap_finding_raised{")).collect()
}

#[test]
fn a_finding_that_ended_before_any_scrape_is_raised_for_a_minute_and_then_no_more() {
    let mut rig = Rig::new();
    assert_eq!(raised(&rig), [""; 0]);
    lose(&mut rig, 10);
    (0..10).for_each(|_| rig.settle());
    assert_eq!(rig.json("/api/v1/findings")["findings"][0]["ongoing"], false);
    let first = raised(&rig);
    assert!(
        matches!(&first[..], [one] if one.contains(r#"severity="critical",culprit="10.0.0.7""#)),
        "{first:?}"
    );
    (0..5).for_each(|_| rig.settle());
    assert_eq!(raised(&rig), first);
    for _ in 0..2 {
        rig.settle();
        assert_eq!(raised(&rig), [""; 0]);
    }
}

#[test]
fn a_fault_that_returns_while_its_finding_is_open_never_loses_its_series() {
    let mut rig = Rig::new();
    lose(&mut rig, 10);
    let first = raised(&rig);
    assert_eq!(first.len(), 1);
    for _ in 0..3 {
        for _ in 0..3 {
            rig.settle();
            assert_eq!(raised(&rig), first);
        }
        lose(&mut rig, 10);
        assert_eq!(raised(&rig), first);
    }
}

#[test]
fn a_lossy_hop_is_one_series_that_both_points_have_seen() {
    let mut rig = Rig::with(Config::live(["near", "far"].map(Point::named).into(), 1), Arc::default());
    rig.replay_taps("write-loss");
    rig.settle();
    let (raised, scrape) = (raised(&rig), rig.scrape());
    assert!(matches!(&raised[..], [one] if one.contains(r#"culprit="hop near to far""#)), "{raised:?}");
    assert_eq!(scrape.select("rocetap_finding_seen", ""), [1.0; 2]);
}

#[test]
fn a_routine_status_is_counted_apart_and_raises_nothing() {
    use rocetap_wire::ulp::{nfs, nvme, scsi};
    let scsi_write = scsi::Operation::Command(0x8a);
    // A failed fused compare, busy, unit attention and a delay; then an error of the medium or the server.
    for (protocol, command, routine, fault) in [
        (IoProtocol::Nvme, CommandKind::Nvme(nvme::Operation::Io(1)), 0x0009, 0x0280),
        (IoProtocol::Iser, CommandKind::Iser(scsi_write), 0x0008, 0x0302),
        (IoProtocol::Srp, CommandKind::Srp(scsi_write), 0x0602, 0x0502),
        (IoProtocol::Nfs, CommandKind::Nfs(nfs::Operation::V3(7)), 10008, 13),
    ] {
        let mut rig = Rig::new();
        rig.merge();
        let mut complete = |status| {
            let key = IoKey { hosts: hosts(1, 2), protocol, namespace: 1, op: IoOp::Write };
            rig.recorders[0].io_started(&key);
            rig.recorders[0].io(&Io {
                key,
                qpn: Qpn::new(9),
                psn: Psn::new(0),
                tag: 1,
                watched: false,
                bytes: 4096,
                start_ns: rig.now_ns,
                outcome: IoOutcome::Completed { status },
                iol_ns: Some(100_000),
                dal_ns: None,
                dpl_ns: None,
                command,
                command_ack_ns: None,
                shortest_ns: 0,
                shared_vlan: None,
                host_ack_ns: None,
            });
            rig.settle();
            let scrape = rig.scrape();
            let errors = [r#"kind="""#, r#"kind="routine""#]
                .map(|kind| scrape.select("rocetap_io_errors_total", kind));
            (errors.concat(), raised(&rig).len())
        };
        assert_eq!(complete(0), (vec![0.0], 0), "{protocol:?}");
        assert_eq!(complete(routine), (vec![0.0, 1.0], 0), "{protocol:?}");
        assert_eq!(complete(fault), (vec![1.0, 1.0], 1), "{protocol:?}");
    }
}
