//! Headless Chromium, driven over WebDriver by the `chromedriver` on PATH.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::{Value, json};

use crate::rig::{agent, wait_for};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub const SHIFT: char = '\u{e008}';
pub const ENTER: char = '\u{e007}';
pub const RIGHT: &str = "\u{e014}";

pub struct Browser {
    driver: Child,
    url: String,
}

impl Browser {
    pub fn open(address: &str) -> Self {
        let driver =
            Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut driver = driver.expect("chromedriver is on PATH: install chromium and chromium-driver");
        let mut out = BufReader::new(driver.stdout.take().unwrap());
        let port = out.by_ref().lines().map(Result::unwrap).find_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok()
        });
        thread::spawn(move || io::copy(&mut out, &mut io::sink()));
        let mut browser = Self { driver, url: format!("http://127.0.0.1:{}/session", port.unwrap()) };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=1400,900",
        ];
        // As root, Chromium does not start with its sandbox.
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "ALL" },
            // A test's own authority is not in the browser's store.
            "acceptInsecureCerts": address.starts_with("https://127.0.0.1:"),
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(address);
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let mut response = agent().post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        if response.status().is_success() { Ok(answer["value"].take()) } else { Err(answer) }
    }

    pub fn visit(&self, address: &str) {
        self.post("/url", json!({ "url": address })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).unwrap()
    }

    /// The text of each element that matches, as of now.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            format!("[...document.querySelectorAll({})].map((node) => node.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    /// Waits until the first match holds `text`.
    #[track_caller]
    pub fn expect(&self, selector: &str, text: &str) {
        wait_for(&format!("{text:?} in {selector}"), || {
            self.assert_quiet();
            self.texts(selector).first()?.contains(text).then_some(())
        });
    }

    /// The cell of a table's first row that is under `title`.
    pub fn cell(&self, within: &str, title: &str) -> String {
        let column = self.texts(&format!("{within} thead th")).iter().position(|found| found == title);
        self.texts(&format!("{within} tbody tr:first-child > *")).swap_remove(column.expect(title))
    }

    /// Tries until the element is there, and still there when it is acted on.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        wait_for(&format!("{action} on {selector}"), || {
            self.assert_quiet();
            let found = self.post("/element", json!({ "using": "css selector", "value": selector })).ok()?;
            self.post(&format!("/element/{}/{action}", found[ELEMENT].as_str()?), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Types `text`, then Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": format!("{text}{ENTER}") }));
    }

    /// Types into whatever has the focus. A modifier stays down until the end.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            let kinds = if key == SHIFT { &["keyDown"][..] } else { &["keyDown", "keyUp"] };
            kinds.iter().map(move |kind| json!({ "type": kind, "value": key }))
        });
        let strokes = Vec::from_iter(strokes.chain([json!({ "type": "keyUp", "value": SHIFT })]));
        self.post("/actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }))
            .unwrap();
    }

    pub fn focus(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).focus()", json!(selector)));
    }

    /// With the mouse, between two shares of an element's width.
    pub fn drag(&self, selector: &str, shares: [f64; 2]) {
        let element = format!("document.querySelector({})", json!(selector));
        let area = self.evaluate(&format!(
            "({element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect())"
        ));
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|key| area[key].as_f64().unwrap());
        let to = |share: f64| json!({ "type": "pointerMove", "x": (x + share * width) as u32, "y": (y + height / 2.0) as u32 });
        let button = |kind| json!({ "type": kind, "button": 0 });
        let moves = [to(shares[0]), button("pointerDown"), to(shares[1]), button("pointerUp")];
        self.post("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": moves }] }))
            .unwrap();
    }

    /// A method of DevTools' Emulation domain.
    pub fn emulate(&self, method: &str, params: Value) {
        self.post("/goog/cdp/execute", json!({ "cmd": format!("Emulation.{method}"), "params": params }))
            .unwrap();
    }

    pub fn save_downloads_in(&self, directory: &std::path::Path) {
        let params = json!({ "behavior": "allow", "downloadPath": directory });
        self.post("/goog/cdp/execute", json!({ "cmd": "Browser.setDownloadBehavior", "params": params }))
            .unwrap();
    }

    /// Whether the first match is drawn, and lies within the window's width.
    pub fn shows(&self, selector: &str) -> bool {
        let test = "(it) => it?.checkVisibility() && it.getBoundingClientRect().right <= innerWidth";
        self.evaluate(&format!("({test})(document.querySelector({}))", json!(selector))) == true
    }

    /// Script errors, failed requests and breaches of the content security policy all reach the console.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.console(), json!([]));
    }

    /// What has been logged since the last call.
    pub fn console(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" })).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent().delete(&self.url).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
