//! A finding in InfiniBand's terms. The detectors know no link, and speak of Ethernet.

use rocetap_track::Subnet;

use crate::Finding;

/// What the detectors say, and what holds on InfiniBand. They are applied in turn.
const TRANSLATIONS: &[(&str, &str)] = &[
    ("FCS errors and discards", "symbol errors, receive errors and transmit discards (perfquery)"),
    (", and that PFC covers this priority", ""),
    ("their PFC settings", "their head-of-queue lifetimes"),
    ("is meant, and is a lossless class", "is meant, and has a virtual lane on every link"),
    (
        "(cma_roce_tos, NCCL_IB_TC), since PFC and ECN may not cover this one",
        "(NCCL_IB_SL, the subnet manager's QoS policy)",
    ),
    ("traffic class", "service level"),
    ("its interface's MTU", "its port's MTU and that of its partition"),
    ("hosts' interfaces one MTU", "hosts' ports one MTU"),
    ("whether its receivers pause it", "whether it waits for credits (PortXmitWait)"),
    ("queues and pauses", "queues and waits for credits (PortXmitWait)"),
    ("its port's ECN thresholds", "the switch's congestion control settings"),
    ("ECMP collisions, failed members", "routes that collide, failed links"),
    (
        "has RDMA on that address, that both use one RoCE version, and routes and ACLs for UDP port 4791 in both directions",
        "its port is active, that both are in one partition, and the route in both directions (ibtracert)",
    ),
    (
        "use a GID index of one RoCE version, address family and VLAN (RoCEv1 crosses no router)",
        "have each other's present LID and QPN, and are in one partition",
    ),
    ("routes, ACLs and the MTU along the path", "the route (ibtracert) and the MTU along it"),
    ("routes and ACLs along the path", "the route (ibtracert)"),
    (
        "ACLs and queues for this QP's DSCP, its ECMP path,",
        "this QP's partition, the virtual lane of its service level, its route,",
    ),
    (
        "that the LAG or ECMP hash takes in the UDP source port, that the QPs use different ones, and that switches in a row do not hash alike",
        "how the subnet manager's routing spreads LIDs over these links, and whether adaptive routing is on",
    ),
    (
        "Check the mirror port for oversubscription and the capturing NIC for drops; mirror fewer ports, or truncate frames",
        "ibdump does not report what it drops: give it a larger buffer, or capture to memory (--mem-mode)",
    ),
    ("DSCP", "service level"),
    ("ECN mark", "FECN"),
    ("CNP", "BECN"),
];

/// A sentence of advice that still has one of these is left out.
const ETHERNET_ONLY: &[&str] =
    &["PFC", "FCS", "ECMP", " ECN", "UDP", "VLAN", "RoCE", "GID index", "ping -M", "tunnel"];
const FOR_WANT_OF_ADVICE: &str =
    "Check the state, MTU and error counters of each port on the route (ibtracert, ibdiagnet).";

fn translated(text: &str) -> String {
    TRANSLATIONS
        .iter()
        .fold(text.to_owned(), |text, (ethernet, infiniband)| text.replace(ethernet, infiniband))
}

fn fitting(advice: &str) -> String {
    let fits = |sentence: &&str| !ETHERNET_ONLY.iter().any(|word| sentence.contains(word));
    let kept = String::from_iter(advice.split_inclusive(". ").filter(fits));
    if kept.is_empty() { FOR_WANT_OF_ADVICE } else { kept.trim_end() }.to_owned()
}

impl Finding {
    /// Rewords it and rewrites its filter. The place that it begins with holds the user's names, and stays.
    pub fn fit_to_infiniband(&mut self, subnet: &Subnet) {
        let (heading, pointer) = (self.place.heading(), self.place.pointer());
        if let Some(summary) = self.summary.strip_prefix(&heading) {
            self.summary = heading + &translated(summary);
        }
        if let Some(advice) = self.advice.strip_prefix(&pointer) {
            self.advice = pointer + &fitting(&translated(advice));
        }
        self.qps.iter_mut().for_each(|qp| qp.udp_port = None);
        self.filter = self.frames().filter(subnet);
    }
}
