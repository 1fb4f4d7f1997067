//! docs/openapi.yaml describes the API that is served: its routes, parameters, statuses and bodies.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::collections::BTreeSet;
use std::sync::Arc;

use rig::{Rig, hosts, project_text, write};
use rocetap_control::{Author, Configured, Names, Store};
use rocetap_counters::{Counter, Counters};
use rocetap_stats::{Config, EventCounts, JoinCounts, Losses, Point};
use rocetap_track::{DscpCounts, FrameCounts, PacketCounts};
use serde_json::Value;

struct Spec(Value);

impl Spec {
    fn load() -> Self {
        Self(serde_norway::from_str(&project_text("docs/openapi.yaml")).unwrap())
    }

    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |link| self.resolve(self.0.pointer(&link[1..]).expect(link)))
    }

    /// The properties of a schema and of those that it is made of.
    fn properties<'a>(&'a self, schema: &'a Value) -> Vec<(&'a String, &'a Value)> {
        let schema = self.resolve(schema);
        let inherited =
            schema["allOf"].as_array().into_iter().flatten().flat_map(|part| self.properties(part));
        inherited.chain(schema["properties"].as_object().into_iter().flatten()).collect()
    }

    /// Stricter than JSON Schema: an object has all the keys described and no others, unless it says it may.
    fn check(&self, at: &str, schema: &Value, value: &Value) {
        let schema = self.resolve(schema);
        let is = |kind: &str| schema["type"] == kind || strings(&schema["type"]).contains(kind);
        let fits = match value {
            Value::Null => is("null"),
            Value::Bool(_) => is("boolean"),
            Value::Number(number) => is("number") || (is("integer") && !number.is_f64()),
            Value::String(text) => {
                is("string") && (schema["enum"].is_null() || strings(&schema["enum"]).contains(&**text))
            }
            Value::Array(_) => is("array"),
            Value::Object(_) => is("object"),
        };
        assert!(fits, "{at}: {value} is not {schema}");
        value.as_array().into_iter().flatten().for_each(|item| self.check(at, &schema["items"], item));
        let Some(object) = value.as_object() else { return };
        let properties = self.properties(schema);
        for (key, value) in object {
            let described = properties.iter().find(|(name, _)| *name == key).map(|(_, schema)| *schema);
            match described.unwrap_or(&schema["additionalProperties"]) {
                Value::Null => panic!("{at}: {key} is not described"),
                Value::Bool(true) => {}
                schema => self.check(&format!("{at}.{key}"), schema, value),
            }
        }
        for (key, _) in properties.iter().filter(|_| schema["minProperties"].is_null()) {
            assert!(object.contains_key(*key), "{at}: {key} is missing");
        }
    }

    fn check_answer(&self, path: &str, method: &str, (status, text): (u16, String)) {
        let response = self.resolve(&self.0["paths"][path][method]["responses"][status.to_string()]);
        assert!(response.is_object(), "{method} {path}: status {status} is not described: {text}");
        if let Some(json) = response["content"].get("application/json") {
            self.check(path, &json["schema"], &serde_json::from_str(&text).unwrap());
        }
    }
}

fn strings(list: &Value) -> BTreeSet<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// The choices in a refusal such as "unknown field `x`, expected one of `a`, `b`".
fn choices(refusal: &str) -> BTreeSet<&str> {
    refusal.split_once("expected").unwrap().1.split('`').skip(1).step_by(2).collect()
}

fn busy_rig(scratch: &common::Scratch) -> Rig {
    let files = Configured { token_file: Some(scratch.file("token", "sesame")), ..Configured::default() };
    let modes = Arc::new(Store::open(files).unwrap());
    let mut rig = Rig::with(Config::live(vec![Point::named("p")], 1), modes);
    rig.control.set_names(Names::parse("address,host,job\n10.0.0.0/24,gpu-007,train-42\n").unwrap());
    rig.send(0, write(hosts(1, 2)));
    rig.nak(write(hosts(2, 1)));
    rig.merge();
    rig
}

#[test]
fn the_routes_and_methods_are_those_of_the_running_router() {
    let (spec, rig) = (Spec::load(), Rig::new());
    let paths = spec.0["paths"].as_object().unwrap();
    let (status, refusal) = rig.get("/api/v1/nowhere");
    assert_eq!((status, choices(&refusal)), (404, paths.keys().map(String::as_str).collect()));
    for (path, methods) in paths {
        let answer = rig::agent().trace(rig.url(path)).call().unwrap();
        assert_eq!(answer.status(), 405, "{path}");
        let allowed = answer.headers()["allow"].to_str().unwrap().to_lowercase();
        let allowed: BTreeSet<_> = allowed.split(',').filter(|&method| method != "head").collect();
        assert_eq!(allowed, methods.as_object().unwrap().keys().map(String::as_str).collect(), "{path}");
    }
}

#[test]
fn answers_are_as_described() {
    let (spec, scratch) = (Spec::load(), common::Scratch::new());
    let rig = busy_rig(&scratch);
    let example =
        spec.0["paths"]["/api/v1/mode"]["put"]["requestBody"]["content"]["application/json"]["example"]
            .to_string();
    for (token, body, status) in [
        (Some("sesame"), example.as_str(), 200),
        (Some("sesame"), "{}", 400),
        (None, "", 401),
        (Some("x"), "", 403),
        (Some("sesame"), &" ".repeat(70_000), 413),
    ] {
        let answer = rig.put_mode(token, body);
        assert_eq!(answer.0, status, "{}", answer.1);
        spec.check_answer("/api/v1/mode", "put", answer);
    }
    let order =
        &spec.0["paths"]["/api/v1/watch"]["post"]["requestBody"]["content"]["application/json"]["example"];
    let holder = Author { name: "a session".into(), session: Some(1) };
    for (token, body, status) in [
        ("sesame", &*order.to_string(), 200),
        ("sesame", r#"{"watch": ["::1"]}"#, 200),
        ("sesame", r#"{"watch": []}"#, 400),
        ("sesame", r#"{"watch": ["::1"], "for_seconds": 0}"#, 400),
        ("sesame", r#"{"watch": [{"qpn": 1, "expires_ns": 1}]}"#, 400),
        ("x", "", 403),
        ("sesame", &order.to_string(), 409),
    ] {
        if status == 409 {
            rig.control.lock(&holder).unwrap();
            spec.check_answer("/api/v1/mode", "put", rig.put_mode(Some(token), &example));
        }
        let request =
            rig::agent().post(rig.url("/api/v1/watch")).header("Authorization", format!("Bearer {token}"));
        let answer = rig::status_and_text(request.send(body).unwrap());
        assert_eq!(answer.0, status, "{}", answer.1);
        spec.check_answer("/api/v1/watch", "post", answer);
    }
    for (token, query, status) in [
        ("x", "host=::1", 403),
        ("sesame", "host=::1&seconds=21", 400),
        ("sesame", "host=192.0.2.9&seconds=0.1", 409),
    ] {
        let request = rig::agent().post(rig.url(&format!("/api/v1/capture?{query}")));
        let answer = rig::status_and_text(
            request.header("Authorization", format!("Bearer {token}")).send_empty().unwrap(),
        );
        assert_eq!(answer.0, status, "{}", answer.1);
        spec.check_answer("/api/v1/capture", "post", answer);
    }
    for (path, _) in
        spec.0["paths"].as_object().unwrap().iter().filter(|(_, methods)| methods["get"].is_object())
    {
        for query in ["", "?since=-1h", "?limit=x", "?point=nowhere"] {
            spec.check_answer(path, "get", rig.get(&format!("{path}{query}")));
        }
    }
}

#[test]
fn hops_and_a_findings_place_are_as_described() {
    let mut rig = Rig::with(Config::live(["near", "far"].map(Point::named).into(), 1), Arc::default());
    rig.control.set_names(Names::parse("address,host\n192.0.2.1,gpu-007\n").unwrap());
    rig.replay_taps("write-loss");
    rig.settle();
    let report = rig.json("/api/v1/report");
    assert_eq!([&report["hops"][0]["to"], &report["findings"][0]["hop"]["to"]], ["far"; 2]);
    for path in ["/api/v1/report", "/api/v1/findings"] {
        Spec::load().check_answer(path, "get", rig.get(path));
    }
}

#[test]
fn parameters_are_those_that_are_accepted() {
    let (spec, scratch) = (Spec::load(), common::Scratch::new());
    let rig = busy_rig(&scratch);
    for path in ["pairs", "flows", "groups", "findings", "history", "report", "bundle"]
        .map(|name| format!("/api/v1/{name}"))
    {
        let accepts = |name: &str, value: &str| rig.get(&format!("{path}?{name}={value}")).0 == 200;
        let refusal = |name: &str| rig.get(&format!("{path}?{name}=nonsense")).1;
        let mut described = BTreeSet::new();
        for parameter in spec.0["paths"][&path]["get"]["parameters"].as_array().unwrap() {
            let parameter = spec.resolve(parameter);
            let (name, schema) = (parameter["name"].as_str().unwrap(), &parameter["schema"]);
            described.insert(name);
            if let Some(most) = schema["maximum"].as_u64() {
                assert_eq!(
                    [most, most + 1].map(|value| accepts(name, &value.to_string())),
                    [true, false],
                    "{name}"
                );
            }
            if schema["enum"].is_array() {
                let refusal = refusal(name);
                let accepted = choices(&refusal).into_iter().filter(|value| accepts(name, value));
                assert_eq!(strings(&schema["enum"]), accepted.collect(), "{path}: {name}");
            }
        }
        let refusal = refusal("unheard_of");
        let known = choices(&refusal).into_iter().filter(|&name| name != "qpn" || accepts(name, "1"));
        assert_eq!(described, known.collect(), "{path}");
    }
}

/// Each counter with the values of its label, if it has one.
fn declared<C: Counters + Default>() -> Vec<(Counter, Vec<&'static str>)> {
    let readings = C::default().readings();
    let counters = readings.chunk_by(|a, b| a.counter == b.counter);
    let keys =
        BTreeSet::from_iter(readings.iter().map(|reading| rocetap_counters::key_of(reading.counter.name)));
    assert_eq!(
        keys.len(),
        counters.clone().count(),
        "two names share their key in the history: rename the new one"
    );
    counters
        .map(|parts| (parts[0].counter, parts.iter().filter_map(|part| Some(part.label?.1)).collect()))
        .collect()
}

#[test]
fn the_generated_schemas_and_tables_of_counters_are_fresh() {
    let (mut schemas, mut tables) = (String::new(), Vec::new());
    for (group, counters) in [
        ("PacketCounts", declared::<PacketCounts>()),
        ("EventCounts", declared::<EventCounts>()),
        ("FrameCounts", declared::<FrameCounts>()),
        ("DscpCounts", declared::<DscpCounts>()),
        ("ConnectionCounts", declared::<rocetap_stats::ConnectionCounts>()),
        ("JoinCounts", declared::<JoinCounts>()),
        ("HopCounts", declared::<rocetap_stats::HopCounts>()),
        ("Losses", declared::<Losses>()),
    ] {
        schemas += &format!("    {group}:\n      type: object\n      properties:\n");
        let mut table = "| Key | Unit | Meaning |\n|---|---|---|\n".to_owned();
        for (Counter { name, unit, help }, parts) in counters {
            let (unit, description) = (unit.name(), Value::from(help));
            let (kind, keys) = if parts.is_empty() {
                ("integer".to_owned(), String::new())
            } else {
                let properties: Vec<_> =
                    parts.iter().map(|part| format!("{part}: {{ type: integer }}")).collect();
                (
                    format!("object, properties: {{ {} }}", properties.join(", ")),
                    format!(" An object with the keys `{}`.", parts.join("`, `")),
                )
            };
            schemas +=
                &format!("        {name}: {{ type: {kind}, x-unit: {unit}, description: {description} }}\n");
            table += &format!("| `{name}` | {unit} | {help}{keys} |\n");
        }
        tables.push((group, table));
    }
    rig::generated::check("docs/openapi.yaml", &[("counters", schemas)]);
    rig::generated::check("docs/report.md", &tables);
}
