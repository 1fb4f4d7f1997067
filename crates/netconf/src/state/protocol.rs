//! The server's state about itself: `netconf-state` of RFC 6022, and the streams of RFC 5277.

use crate::module::{self, OURS};
use crate::server::Shared;
use crate::sessions::{Counts, Member};
use crate::subscription::STREAM;
use crate::xml::Element;

fn counters(counts: Counts) -> [Element; 4] {
    [
        Element::leaf("in-rpcs", counts.rpcs),
        Element::leaf("in-bad-rpcs", counts.bad_rpcs),
        Element::leaf("out-rpc-errors", counts.errors),
        Element::leaf("out-notifications", counts.notifications),
    ]
}

pub fn netconf_state(shared: &Shared) -> Element {
    let locks = shared.sources.control.current_lock().map(|lock| {
        let global = Element::new("global-lock", []).with_leaf("locked-by-session", lock.holder.session);
        Element::new("locks", [global.with([Element::leaf("locked-time", lock.since)])])
    });
    let schema = [
        Element::key("identifier", module::NAME),
        Element::key("version", module::REVISION),
        Element::key("format", "yang"),
        Element::leaf("namespace", OURS),
        Element::leaf("location", "NETCONF"),
    ];
    let session = |(id, member): (&u32, &Member)| {
        Element::new("session", [Element::key("session-id", id), Element::leaf("transport", "netconf-ssh")])
            .with([Element::leaf("username", &member.user)])
            .with_leaf("source-host", member.host)
            .with([Element::leaf("login-time", member.since)])
            .with(counters(member.counts))
    };
    let sessions = shared.sessions();
    let statistics = [
        Element::leaf("netconf-start-time", sessions.since),
        Element::leaf("in-bad-hellos", sessions.bad_hellos),
        Element::leaf("in-sessions", sessions.opened),
        Element::leaf("dropped-sessions", sessions.dropped),
    ];
    let datastore = Element::new("datastore", [Element::key("name", "running")]).with(locks);
    Element::new(
        "netconf-state",
        [
            Element::new("capabilities", []).with_leaves("capability", module::capabilities()),
            Element::new("datastores", [datastore]),
            Element::new("schemas", [Element::new("schema", schema)]),
            Element::new("sessions", sessions.members.iter().map(session)),
            Element::new("statistics", statistics).with(counters(sessions.counts)),
        ],
    )
}

pub fn streams(shared: &Shared) -> Element {
    let stream = [
        Element::key("name", STREAM),
        Element::leaf("description", "Findings, as they are raised, change and end"),
        Element::leaf("replaySupport", true),
        Element::leaf("replayLogCreationTime", shared.sessions().since),
    ];
    let stream = Element::new("stream", stream).with_leaf("replayLogAgedTime", shared.events().aged);
    Element::new("netconf", [Element::new("streams", [stream])])
}
