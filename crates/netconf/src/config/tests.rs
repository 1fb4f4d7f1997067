use serde_json::{from_value, json};

use super::*;
use crate::module::BASE;
use crate::xml::read;

fn old() -> Settings {
    let watch = json!(["10.0.0.1", {"name": "b", "host": "10.0.0.2", "qpn": 7}, "10.0.0.1"]);
    Settings {
        monitoring: from_value(json!({"mode": "maintenance", "watch": watch})).unwrap(),
        routine_at: None,
        thresholds: [("loss_warning_share".into(), 1e-12)].into(),
    }
}

fn edit(default: Operation, content: &str) -> Result<(ModeSetting, ThresholdValues), RpcError> {
    let text = format!("<config xmlns='{OURS}' xmlns:nc='{BASE}'>{content}</config>");
    edited(&old(), &read(text.as_bytes()).unwrap(), default)
}

fn watch(attribute: &str, content: &str) -> String {
    format!("<monitoring><watch {attribute}>{content}</watch></monitoring>")
}

#[test]
fn writing_back_what_was_read_changes_nothing() {
    let content = format!("{}{}", monitoring(&old()), thresholds(&old()));
    for default in [Operation::Merge, Operation::Replace, Operation::None] {
        assert_eq!(edit(default, &content).unwrap(), (old().monitoring, old().thresholds));
    }
}

#[test]
fn each_operation_does_what_the_rfc_says() {
    let b = |more: Value| json!(["10.0.0.1", more, "10.0.0.1"]);
    let unchanged = b(json!({"name": "b", "host": "10.0.0.2", "qpn": 7}));
    for (default, content, expected) in [
        (
            Operation::Merge,
            watch("", "<dscp>+026</dscp><name>b</name>"),
            b(json!({"name": "b", "host": "10.0.0.2", "qpn": 7, "dscp": 26})),
        ),
        (
            Operation::Merge,
            watch("nc:operation='replace'", "<name>b</name><vni>1</vni>"),
            b(json!({"name": "b", "vni": 1})),
        ),
        (
            Operation::None,
            watch("", "<name>b</name><host>::1</host><qpn nc:operation='delete'/>"),
            b(json!({"name": "b", "host": "10.0.0.2"})),
        ),
        (Operation::None, watch("operation='delete'", "<name>b</name>"), json!(["10.0.0.1", "10.0.0.1"])),
        (Operation::None, watch("nc:operation='remove'", "<name>c</name>"), unchanged.clone()),
        (
            Operation::None,
            watch("nc:operation='remove'", "<name>10.0.0.1 #2</name>"),
            json!([unchanged[0], unchanged[1]]),
        ),
        (
            Operation::None,
            watch("nc:operation='create'", "<name>::1</name><host>0::1/128</host>"),
            json!([unchanged[0], unchanged[1], unchanged[2], "::1"]),
        ),
    ] {
        let (setting, thresholds) = edit(default, &content).unwrap();
        assert_eq!(
            setting,
            from_value(json!({"mode": "maintenance", "watch": expected})).unwrap(),
            "{content}"
        );
        assert_eq!(thresholds, old().thresholds);
    }
    let only = "<thresholds><io-errors>5</io-errors></thresholds>";
    assert_eq!(
        edit(Operation::Replace, only).unwrap(),
        (ModeSetting::default(), [("io_errors".into(), 5.0)].into())
    );
    assert_eq!(
        edit(Operation::Merge, "<thresholds nc:operation='delete'/>").unwrap(),
        (old().monitoring, [].into())
    );
}

#[test]
fn each_mistake_has_its_tag_and_its_place() {
    let threshold = |value| format!("<thresholds><io-errors>{value}</io-errors></thresholds>");
    for (default, content, tag, path) in [
        (
            Operation::Merge,
            watch("nc:operation='create'", "<name>b</name>"),
            "data-exists",
            "watch[rt:name='b']",
        ),
        (
            Operation::Merge,
            watch("nc:operation='delete'", "<name>it's</name>"),
            "data-missing",
            "[rt:name=\"it's\"]",
        ),
        (
            Operation::None,
            watch("", "<name>c</name><qpn nc:operation='merge'>1</qpn>"),
            "data-missing",
            "'c']",
        ),
        (Operation::Merge, watch("nc:operation='none'", "<name>b</name>"), "bad-attribute", "'b']"),
        (Operation::Merge, watch("", "<name nc:operation='delete'>b</name>"), "bad-attribute", "'b']"),
        (Operation::Merge, watch("insert='first'", "<name>b</name>"), "unknown-attribute", "'b']"),
        (Operation::Merge, watch("", "<host>::1</host>"), "missing-element", "rt:watch"),
        (Operation::Merge, watch("", "<name>c</name>"), "operation-failed", "'c']"),
        (Operation::Merge, watch("", "<name>b</name><job>j</job>"), "operation-failed", "'b']"),
        (Operation::Merge, watch("", "<name>b</name><name>c</name>"), "unknown-element", "'b']"),
        (Operation::Merge, watch("", "<name/><qpn>1</qpn>"), "invalid-value", "'']"),
        (Operation::Merge, watch("", "<name>b</name><dscp>64</dscp>"), "invalid-value", "rt:dscp"),
        (Operation::Merge, watch("", "<name>b</name><peer>10.0.0.256</peer>"), "invalid-value", "rt:peer"),
        (
            Operation::Merge,
            watch("", "<name>b</name><expires>2030-01-01T00:00:00</expires>"),
            "invalid-value",
            "rt:expires",
        ),
        (Operation::Merge, "<monitoring>routine</monitoring>".into(), "bad-element", "/rt:monitoring"),
        (Operation::Merge, "<monitoring xmlns=''/>".into(), "unknown-namespace", "/"),
        (Operation::Merge, "<health/>".into(), "unknown-element", "/"),
        (Operation::Merge, threshold("<x/>"), "unknown-element", "rt:io-errors"),
        (Operation::Merge, threshold("0.5"), "invalid-value", "/rt:thresholds/rt:io-errors"),
        (Operation::Merge, threshold("1e3"), "invalid-value", "rt:io-errors"),
        (Operation::Merge, threshold("NaN"), "invalid-value", "rt:io-errors"),
        (Operation::Merge, threshold("1.0000000001"), "invalid-value", "rt:io-errors"),
    ] {
        let error = edit(default, &content).unwrap_err().into_element();
        let field = |name| error.child(name).unwrap().value();
        assert!(field("error-tag") == tag && field("error-path").ends_with(path), "{content}: {error}");
    }
}
