//! What `get` adds to the configuration.

mod appliance;
mod finding;
mod protocol;

pub use self::finding::finding;
use crate::config;
use crate::error::RpcError;
use crate::filter::Filter;
use crate::module::{MONITORING, OURS, STREAMS};
use crate::server::Shared;
use crate::xml::Element;

type Build<'a> = &'a dyn Fn() -> Result<Element, RpcError>;

/// Builds only the top-level nodes that the filter names.
pub fn all(shared: &Shared, filter: &Filter) -> Result<Vec<Element>, RpcError> {
    let (settings, latest) = (shared.sources.control.settings(), shared.sources.stats.latest());
    let (names, health) = (shared.sources.control.names(), &shared.sources.health);
    let nodes: [(_, _, Build); 7] = [
        (OURS, "monitoring", &|| {
            Ok(config::monitoring(&settings).with_leaf("routine-at", settings.routine_at))
        }),
        (OURS, "thresholds", &|| Ok(config::thresholds(&settings))),
        (OURS, "health", &|| appliance::health(health)),
        (OURS, "points", &|| Ok(appliance::points(&latest, &health.appliance()))),
        (OURS, "findings", &|| Ok(finding::all(&latest.findings, &names))),
        (MONITORING, "netconf-state", &|| Ok(protocol::netconf_state(shared))),
        (STREAMS, "netconf", &|| Ok(protocol::streams(shared))),
    ];
    let wanted = nodes.into_iter().filter(|(namespace, name, _)| filter.may_select(namespace, name));
    wanted.map(|(namespace, _, build)| Ok(build()?.within(namespace))).collect()
}

/// An enum's name in the JSON report.
fn name_of(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(Into::into)).unwrap_or_default()
}
