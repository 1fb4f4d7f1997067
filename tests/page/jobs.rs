//! The card of NCCL's jobs, against the simulator's answers.

use std::collections::BTreeSet;

use rocetap_control::Names;
use serde_json::json;

use crate::browser::Browser;
use crate::common::{Scratch, capture, frames_of, rows};
use crate::job::{Job, assert_near, figure};
use crate::report_url;
use crate::rig::{Rig, SECOND_NS, wait_for};

const BLAMED_LANE: &str = "#jobs .lane.blamed";

fn open(job: &Job) -> Browser {
    let browser = Browser::open(&job.report_url());
    browser.expect("#jobs", "Hosts against time");
    browser
}

fn fact(browser: &Browser, name: &str) -> String {
    let place = browser.texts("#jobs dt").iter().position(|title| title.starts_with(name));
    browser.texts("#jobs dd").swap_remove(place.expect(name))
}

/// The share of the axis that each of the paths that match covers.
fn covered(browser: &Browser, paths: &str) -> Vec<f64> {
    let cells = "Array.from({length: 1000}, (_, x) => path.isPointInFill(new DOMPoint(x + 0.5, 0.5)))";
    let script = format!("[...document.querySelectorAll('{paths}')].map((path) => sum({cells}) / 1000)");
    serde_json::from_value(browser.evaluate(&script)).unwrap()
}

/// The chains start at the culprit, each arrow is a true connection, and every other server is drawn or counted.
#[track_caller]
fn assert_all_wait_for_the_culprit(browser: &Browser, job: &Job) {
    assert_eq!(browser.texts(&format!("{BLAMED_LANE} .host")), [job.culprit()]);
    assert_eq!(browser.texts("#jobs .branches > ul > li > .box .host"), [job.culprit()]);
    assert_eq!(browser.texts("#jobs .branches .blamed .host"), [job.culprit()]);
    let ends =
        "[box.closest('ul').parentNode.firstChild, box].map((it) => it.querySelector('.host').textContent)";
    let script = format!(
        "[...document.querySelectorAll('#jobs .branches li li > .box:not(.several)')].map((box) => {ends})"
    );
    let arrows: Vec<(String, String)> = serde_json::from_value(browser.evaluate(&script)).unwrap();
    let links = job.links();
    assert!(arrows.iter().all(|(sender, receiver)| links.contains(&(sender, receiver))), "{arrows:?}");
    let more =
        |text: &String| text.strip_suffix(" more").expect(text).replace(',', "").parse::<usize>().unwrap();
    let counted: usize = browser.texts("#jobs .branches .several").iter().map(more).sum();
    assert_eq!(1 + arrows.len() + counted, job.servers().len());
    assert!(browser.texts("#jobs tbody th")[0].starts_with(job.culprit()));
}

#[test]
fn a_sound_ring_shows_its_order_figures_and_waits() {
    let job = Job::simulate("nccl-ring", 1, 4);
    let browser = open(&job);
    assert_eq!(fact(&browser, "Pattern"), "Ring");
    assert_near(&fact(&browser, "Step"), job.number("step_ns"), 0.02);
    assert_near(&fact(&browser, "Communicating"), job.number("communicating_share"), 0.2);
    assert!(fact(&browser, "Bus bandwidth").ends_with("1 ms of data a step"));
    let lanes = browser.texts("#jobs .lane .host");
    assert_eq!(lanes, job.ring_from(&lanes[0]));
    assert_eq!(browser.texts("#jobs .ordered .host"), [&lanes[..], &lanes[..1]].concat());
    assert_eq!(browser.texts("#jobs .blamed, #jobs .tag, #jobs .holds-up"), [""; 0]);

    // Its waits are too short to be seen among its steps.
    let longest = || covered(&browser, "#jobs .runs.tail").into_iter().fold(0.0, f64::max);
    assert!(job.number("communicating_share") < 0.02 && longest() > 0.3);
    browser.click("#jobs [data-go*=steps]");
    browser.expect(".against-time [aria-pressed=true]", "Latest steps");
    assert!(longest() < 0.05);

    let pair = browser.texts("#jobs tbody th .host")[..2].join(" → ");
    browser.click("#jobs tbody button");
    browser.expect("#pair h2", &pair);
}

#[test]
fn a_late_rank_is_marked_and_its_finding_leads_to_it() {
    let job = Job::simulate("nccl-late-rank", 1, 16);
    let (browser, rank) = (open(&job), job.culprit_rank());
    browser.click("#findings [data-scroll=jobs]");
    browser.expect("#findings [aria-current]", "Late rank");
    let top = "Math.abs(document.querySelector('#jobs').getBoundingClientRect().top) < innerHeight / 4";
    wait_for("the card at the top", || (browser.evaluate(top) == true).then_some(()));

    assert_all_wait_for_the_culprit(&browser, &job);
    browser.expect(&format!("{BLAMED_LANE} .who"), &format!("rank {}late", rank["rank"]));
    let late_ns = rank["lateness_ns"].as_f64().unwrap();
    assert_near(&browser.texts(&format!("{BLAMED_LANE} .lateness"))[0], late_ns, 0.05);
    let others = browser.texts("#jobs .lane:not(.blamed) .lateness");
    assert!(others.len() == 15 && others.iter().all(|text| figure(text) < late_ns / 10.0), "{others:?}");

    // The axis runs from the start of a wait to the end of the fourth.
    let share = 4.0 * late_ns / (3.0 * job.number("step_ns") + late_ns);
    let drawn = covered(&browser, "#jobs .lane:not(.blamed) .runs.tail, #jobs .runs.holds-up");
    assert!(drawn.len() == 16 && drawn.iter().all(|it| (it - share).abs() < 0.03), "{share}: {drawn:?}");
    browser.assert_quiet();
}

#[test]
fn a_hang_shows_the_chains_that_end_at_the_culprit() {
    for scenario in ["nccl-hung-rank", "nccl-hung-stage"] {
        let job = Job::simulate(scenario, 1, 16);
        let browser = open(&job);
        assert_all_wait_for_the_culprit(&browser, &job);
        assert_eq!(browser.texts("#jobs .lane .tag"), ["hung"]);
        assert_eq!(browser.texts("#jobs .lateness.bad"), [""; 0], "it was not late");
        let silent_ns = frames_of(&job.capture).pop().unwrap().time_ns as f64 - job.number("hang_began_ns");
        assert_near(&browser.cell("#jobs", "Open for"), silent_ns, 0.05);
        let runs = "document.querySelector('#jobs .runs.holds-up').getAttribute('d').split('M').length - 1";
        assert_eq!(browser.evaluate(runs), 1, "it is not blamed for the steps before");
    }
}

#[test]
fn a_chain_that_leaves_the_view_blames_no_one() {
    let browser = open(&Job::simulate("nccl-hung-unseen", 1, 32));
    browser.expect("#findings .line", "waiting on");
    browser.expect("#jobs .cautions", "Only a part");
    browser.expect("#jobs .branches > ul > li > .box", "waited on");
    assert_eq!(browser.texts("#jobs .blamed, #jobs .holds-up"), [""; 0]);
}

#[test]
fn a_job_of_1024_ranks_fits_and_lists_each_hosts_lateness() {
    for scenario in ["nccl-late-rank", "nccl-hung-rank"] {
        let job = Job::simulate(scenario, 1, 1024);
        assert_eq!(rows(&job.truth["ranks"]).len(), 1024);
        let browser = open(&job);
        assert_all_wait_for_the_culprit(&browser, &job);
        assert!(browser.texts("#jobs .lane").len() <= 32);
        assert!(browser.shows(BLAMED_LANE) && browser.shows("#jobs .branches"));

        browser.click("#jobs [data-go*=lateness]");
        browser.expect("#jobs .latecomers", job.culprit());
        let listed = browser.texts("#jobs .latecomers .host");
        assert_eq!(BTreeSet::from_iter(listed.iter().map(String::as_str)), job.servers());
        assert!(scenario != "nccl-late-rank" || listed[0] == job.culprit());

        let phone = json!({ "width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        browser.emulate("setDeviceMetricsOverride", phone);
        assert!(browser.shows(&format!("{BLAMED_LANE} .lateness")) && browser.shows("#jobs .box.blamed"));
    }
}

#[test]
fn names_with_markup_stay_text() {
    const SERVER: &str = "</script><img src=x onerror=alert(1)>";
    const JOB: &str = "<b>run</b><!--&amp;";
    let job = Job::simulate("nccl-hung-rank", 1, 16);
    job.rename(job.culprit(), SERVER);
    job.rename("training", JOB);
    let browser = open(&job);
    browser.click("#jobs .choices button");
    browser.expect("#jobs .choices [aria-pressed=true]", JOB);
    assert_eq!(browser.texts("#jobs .blamed .host"), [SERVER, SERVER]);
    assert_eq!(browser.texts("body img, body b, main script"), [""; 0]);
    browser.assert_quiet();
}

#[test]
fn the_job_with_the_fault_comes_first_and_another_can_be_chosen() {
    let (scratch, sound, late) =
        (Scratch::new(), Job::simulate("nccl-tree", 1, 32), Job::simulate("nccl-late-rank", 1, 16));
    let (other, _) = scratch.simulate("nccl-tree", 1, &["--ranks", "32", "--mirror", "ipv6"]);
    let mut frames = [frames_of(&other), frames_of(&late.capture)].concat();
    frames.sort_by_key(|frame| frame.time_ns);
    let names = std::fs::read_to_string(other.with_extension("names.csv")).unwrap();
    let names = names.replace("training", "sound").replace("gpu-", "other-");
    let names = std::fs::read_to_string(&late.names).unwrap() + names.split_once('\n').unwrap().1;
    let (both, names) = (scratch.pcap("both.pcap", &frames), scratch.file("both.csv", names));
    let browser = Browser::open(&report_url(&scratch, "r.html", &[&both, &"--names", &names]));

    browser.expect(BLAMED_LANE, late.culprit());
    browser.click("#jobs [data-go*=sound]");
    browser.expect("#jobs [aria-pressed=true]", "sound");
    assert_near(&fact(&browser, "Step"), sound.number("step_ns"), 0.02);
    assert_eq!(browser.texts("#jobs .blamed"), [""; 0]);
    browser.click("#findings [data-scroll=jobs]");
    browser.expect(BLAMED_LANE, late.culprit());
}

#[test]
fn a_capture_without_nccl_has_no_card() {
    let scratch = Scratch::new();
    let browser = Browser::open(&report_url(&scratch, "r.html", &[&capture("write-loss.pcap")]));
    browser.expect("#findings", "Packet loss");
    assert!(!browser.shows("#jobs") && browser.texts("[data-scroll=jobs]").is_empty());
    assert!(!browser.texts("main")[0].contains("NCCL"));
}

#[test]
fn the_live_page_follows_a_job_into_its_hang() {
    let (job, mut rig) = (Job::simulate("nccl-hung-rank", 1, 16), Rig::live());
    job.rename("training", "<b>a&key=b#c");
    rig.control.set_names(Names::load(&job.names).unwrap());
    let frames = frames_of(&job.capture);
    rig.now_ns = frames[0].time_ns;
    let browser = Browser::open(&rig.url("/"));
    browser.expect("#pairs", "No host pairs");
    assert!(!browser.shows("#jobs"));

    // A job shows once 5 s have been judged, and its hang later.
    let soon_ns = job.number("hang_began_ns") as u64 + 6 * SECOND_NS;
    let (before, after) = frames.split_at(frames.partition_point(|frame| frame.time_ns < soon_ns));
    let tenth = |frame: &crate::common::Frame| frame.time_ns / (SECOND_NS / 10);
    before.chunk_by(|a, b| tenth(a) == tenth(b)).for_each(|some| rig.replay(0, some));
    browser.expect("#jobs .choices", "<b>a&key=b#c");
    assert_near(&fact(&browser, "Step"), job.number("step_ns"), 0.02);
    assert_eq!(browser.texts("#jobs .blamed, body b"), [""; 0]);

    after.chunk_by(|a, b| tenth(a) == tenth(b)).for_each(|some| rig.replay(0, some));
    browser.expect(BLAMED_LANE, "hung");
    browser.click("#findings [data-scroll=jobs]");
    browser.expect("#findings [aria-current]", "Collective hang");
    assert_all_wait_for_the_culprit(&browser, &job);
}

#[test]
fn a_ring_with_long_collectives_shows_its_bus_bandwidth() {
    let job = Job::heavy_ring();
    assert_near(&fact(&open(&job), "Bus bandwidth"), job.number("bus_bandwidth"), 0.05);
}
