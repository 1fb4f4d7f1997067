use std::fs;

use super::*;
use crate::Mode;

const WATCH_ONE: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.1"]}"#;
const WATCH_TWO: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.2"]}"#;

fn json<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).unwrap()
}

fn api() -> Author {
    Author::named("the API")
}

fn files(directory: &tempfile::TempDir) -> Configured {
    Configured { state_file: Some(directory.path().join("state/mode.json")), ..Configured::default() }
}

#[test]
fn the_latest_change_wins_across_restarts_and_reloads() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Store::open(files(&directory)).unwrap();
    open().change(json(WATCH_ONE), &api()).unwrap();
    let store = open();
    assert_eq!(store.mode(), json(WATCH_ONE));
    store.reload(files(&directory)).unwrap();
    assert_eq!(store.mode(), json(WATCH_ONE), "the config has not changed");
    store.reload(Configured { monitoring: json(WATCH_TWO), ..files(&directory) }).unwrap();
    assert_eq!(store.mode(), json(WATCH_TWO));
    assert_eq!(open().mode(), ModeSetting::default(), "undoing the edit revives nothing");
}

#[test]
fn a_subscriber_gets_the_current_setting_and_then_the_latest() {
    let store = Store::default();
    let mut changes = store.mode_changes();
    assert_eq!((changes.current(), changes.changed()), (ResolvedMode::default(), None));
    store.change(json(WATCH_ONE), &api()).unwrap();
    store.change(json(r#"{"mode": "routine"}"#), &api()).unwrap();
    assert_eq!(changes.changed(), Some(ResolvedMode::default()));
    assert_eq!(store.mode(), ModeSetting { mode: Mode::Routine, ..json(WATCH_ONE) });
    assert_eq!(changes.changed(), None);
}

const WATCH_JOB: &str = r#"{"mode": "maintenance", "watch": [{"job": "llm"}]}"#;

/// The job has the even addresses, so none are neighbours.
fn job_of(nics: u32) -> Names {
    let rows = (0..nics).map(|nic| format!("10.0.{}.{},llm\n", nic / 128, nic % 128 * 2));
    Names::parse(&format!("address,job\n10.9.9.9,other\n{}", String::from_iter(rows))).unwrap()
}

#[test]
fn a_watch_by_name_follows_the_names_and_outlives_them() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(files(&directory)).unwrap();
    let mut changes = store.mode_changes();
    let mut ranges = || changes.changed().map(|mode| mode.watched[0].host.as_ref().unwrap().len());
    let refusal = store.change(json(WATCH_JOB), &api()).unwrap_err();
    assert!(refusal.is_invalid_change() && refusal.to_string().contains("no job \"llm\""), "{refusal}");
    store.set_names(job_of(1024));
    store.change(json(WATCH_JOB), &api()).unwrap();
    assert_eq!(ranges(), Some(1024));
    store.set_names(job_of(1024));
    assert_eq!(ranges(), None, "the workers are left alone");
    store.set_names(job_of(0));
    assert_eq!(ranges(), Some(0));

    let store = Store::open(files(&directory)).unwrap();
    assert_eq!(store.mode(), json(WATCH_JOB));
    store.change(json(r#"{"mode": "maintenance", "watch": [{"job": "llm"}, "10.0.0.1"]}"#), &api()).unwrap();
    assert!(Store::open(Configured { monitoring: json(WATCH_JOB), ..Configured::default() }).is_ok());
}

#[test]
fn format_1_opens_and_is_kept_until_a_name_is_stored() {
    let directory = tempfile::tempdir().unwrap();
    let path = files(&directory).state_file.unwrap();
    let released = r#"{"format": 1,
            "setting": {"mode": "maintenance", "watch": [{"host": "10.0.0.1/32"}], "other_traffic": "keep"},
            "configured": {"mode": "routine", "watch": [], "other_traffic": "keep"}}"#;
    fs::create_dir(directory.path().join("state")).and_then(|()| fs::write(&path, released)).unwrap();
    let store = Store::open(files(&directory)).unwrap();
    assert_eq!(store.mode(), json(WATCH_ONE));
    let stored = || json::<serde_json::Value>(&fs::read_to_string(&path).unwrap());
    store.change(json(WATCH_ONE), &api()).unwrap();
    assert_eq!(stored(), json::<serde_json::Value>(released));
    store.set_names(job_of(1));
    store.change(json(WATCH_JOB), &api()).unwrap();
    assert_eq!(stored()["format"], 2);
}

#[test]
fn a_reload_with_one_bad_file_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (names, token) = (directory.path().join("names"), directory.path().join("token"));
    fs::write(&names, "address,host\n10.0.0.1,a\n").unwrap();
    let new = Configured {
        monitoring: json(WATCH_ONE),
        names_file: Some(names),
        token_file: Some(token.clone()),
        ..Configured::default()
    };
    let store = Store::default();
    let state = || (store.mode(), store.names().is_empty(), store.authorize(Some(b"t")));
    assert!(matches!(store.reload(new.clone()), Err(Error::Token { .. })));
    assert_eq!(state(), (ModeSetting::default(), true, Err(Refusal::NotConfigured)));
    fs::write(token, "t").unwrap();
    store.reload(new).unwrap();
    assert_eq!(state(), (json(WATCH_ONE), false, Ok(())));
}

#[test]
fn a_change_that_cannot_be_stored_does_not_happen() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(files(&directory)).unwrap();
    fs::write(directory.path().join("state"), "a file where the directory should be").unwrap();
    assert!(matches!(store.change(json(WATCH_ONE), &api()), Err(Error::Store { .. })));
    assert_eq!(store.mode(), ModeSetting::default());
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("state")).unwrap();
    fs::write(files(&directory).state_file.unwrap(), r#"{"format": 4}"#).unwrap();
    let error = Store::open(files(&directory)).err().unwrap();
    assert!(error.to_string().contains("format 4"), "{error}");
}

fn set_threshold(store: &Store, author: &Author, value: f64) -> Result<(), Error> {
    store.edit(author, |old| Ok((old.monitoring.clone(), [("t".into(), value)].into())))
}

#[test]
fn an_edit_of_the_config_overtakes_only_its_own_part() {
    let directory = tempfile::tempdir().unwrap();
    let config = |mode, threshold| Configured {
        monitoring: json(mode),
        thresholds: [("t".into(), threshold)].into(),
        ..files(&directory)
    };
    let in_force = |config| {
        let store = Store::open(config).unwrap();
        (store.mode(), store.settings().thresholds["t"])
    };
    let change_both = || {
        let store = Store::open(config("{}", 1.0)).unwrap();
        store.change(json(WATCH_ONE), &api()).unwrap();
        set_threshold(&store, &api(), 2.0).unwrap();
    };
    change_both();
    assert_eq!(in_force(config("{}", 1.0)), (json(WATCH_ONE), 2.0));
    assert_eq!(in_force(config("{}", 3.0)), (json(WATCH_ONE), 3.0));
    assert_eq!(in_force(config("{}", 1.0)), (json(WATCH_ONE), 1.0), "undoing the edit revives nothing");
    change_both();
    assert_eq!(in_force(config(WATCH_TWO, 1.0)), (json(WATCH_TWO), 2.0));
    assert_eq!(in_force(config("{}", 1.0)), (json("{}"), 2.0));
}

#[test]
fn a_watch_that_ended_while_nothing_ran_is_gone_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = files(&directory).state_file.unwrap();
    let order = json(r#"{"watch": ["10.0.0.1"], "for_seconds": 3600}"#);
    let (during, end) = Store::open(files(&directory)).unwrap().watch(order, &api()).unwrap();
    assert_eq!(Store::open(files(&directory)).unwrap().mode(), during);
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!(json::<serde_json::Value>(&text)["format"], 3);
    fs::write(&path, text.replace(&end.unwrap().0.to_string(), "1")).unwrap();
    assert_eq!(Store::open(files(&directory)).unwrap().mode(), ModeSetting::default());
}

#[test]
fn a_lock_holds_off_every_other_change() {
    let (store, holder) = (Store::default(), Author { name: "session 7".into(), session: Some(7) });
    store.lock(&holder).unwrap();
    assert_eq!(store.lock(&holder).unwrap_err().holder, holder);
    let edited = || Configured { monitoring: json(WATCH_TWO), ..Configured::default() };
    for refusal in [
        store.change(json(WATCH_ONE), &api()).unwrap_err(),
        store.watch(json(r#"{"watch": ["10.0.0.1"]}"#), &api()).unwrap_err(),
        set_threshold(&store, &Author { session: Some(8), ..api() }, 1.0).unwrap_err(),
        store.reload(edited()).unwrap_err(),
    ] {
        assert!(refusal.to_string().contains("locked by session 7"), "{refusal}");
    }
    set_threshold(&store, &holder, 1.0).unwrap();
    store.reload(Configured::default()).unwrap();
    assert_eq!((store.unlock(8), store.unlock(7), store.unlock(7)), (false, true, false));
    store.reload(edited()).unwrap();
    assert_eq!((store.mode(), store.settings().thresholds["t"]), (json(WATCH_TWO), 1.0));
}
