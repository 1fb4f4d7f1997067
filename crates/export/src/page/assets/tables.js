// The lists: host pairs, a pair's QPs, and storage I/O.

const PAGE_ROWS = 25;
const QP_ROWS = 6;
const IOS_AT_FIRST = 8;

/** `sort` is the API's name for its order. Where `alarms`, a value above zero stands out. */
const column = (title, value, format, { sort, alarms, help } = {}) => ({ title, value, format, sort, alarms, help });

const MESSAGES = column("Messages", (row) => total(row.messages), count, { sort: "messages", help: "Complete messages" });
const FAULT_COLUMNS = [
  column("NAKs", (row) => total(row.naks), count, { sort: "naks", alarms: true }),
  column("FNR", (row) => row.fnr, ratio, { sort: "fnr", alarms: true, help: "Sequence and RNR NAKs per message" }),
  column("Timeouts", (row) => row.timeouts, count, { sort: "timeouts", alarms: true, help: "Retries after an ACK timeout: a packet was lost and no NAK reported it" }),
  column("Resent", (row) => row.retransmitted_packets, count, { sort: "retransmissions", alarms: true, help: "Retransmitted packets" }),
  column("Failed", (row) => row.failed_messages, count, { alarms: true, help: "Failed messages" }),
];

const PAIR_COLUMNS = [
  column("Goodput", (row) => row.goodput_bytes, bytes, { sort: "goodput", help: "Payload bytes, not counting retransmissions" }),
  MESSAGES,
  column("FCT median", (row) => row.fct.p50_ns, time, { help: "Flow completion time: from the first data packet of a message to its last" }),
  column("FCT p99", (row) => row.fct.p99_ns, time, { sort: "fct" }),
  column("FET median", (row) => row.fet.p50_bps, rate, { sort: "fet", help: "Flow effective throughput: message size divided by FCT. Sorts lowest first" }),
  column("ACK p99", (row) => row.ack_latency.p99_ns, time, { sort: "ack_latency", help: "Round trip from the tap to the responder" }),
  ...FAULT_COLUMNS,
  column("ECN", (row) => row.ecn_marked_packets, count, { sort: "ecn_marks", help: "ECN-marked packets" }),
  column("CNPs", (row) => row.cnps, count, { sort: "cnps", help: "Congestion notification packets that slow this sender" }),
  column("Coverage", (row) => row.coverage, percent, { sort: "coverage", help: "The share of packets that the tap saw; sorts lowest first" }),
];

const QP_COLUMNS = [
  column("UDP port", (row) => row.udp_port, orAbsent(String)),
  column("DSCP", (row) => row.dscp, orAbsent(String)),
  column("Bytes", (row) => total(row.message_bytes), bytes, { sort: "goodput" }),
  MESSAGES,
  column("FCT max", (row) => row.fct_max_ns, time, { sort: "fct" }),
  column("FET mean", (row) => row.fet_bps, rate, { sort: "fet", help: "Flow effective throughput: message size divided by FCT. Sorts lowest first" }),
  column("ACK max", (row) => row.ack_latency_max_ns, time, { sort: "ack_latency" }),
  ...FAULT_COLUMNS,
];

const IO_COLUMNS = [
  column("Namespace", (row) => row.namespace, String),
  column("Op", (row) => row.op, String),
  column("I/Os", (row) => row.ios, count),
  column("Bytes", (row) => row.bytes, bytes),
  column("IOL mean", (row) => mean(row.iol), time, { help: "I/O latency: command to response" }),
  column("IOL p99", (row) => row.iol.p99_ns, time),
  column("DAL mean", (row) => mean(row.dal), time, { help: "Data access latency: the target's part" }),
  column("DPL mean", (row) => mean(row.dpl), time, { help: "Data preparation latency: the host's part" }),
  column("Errors", (row) => row.errors, count, { alarms: true }),
  column("Failovers", (row) => row.failovers, count, { help: "Commands that the target turned away to another path" }),
  column("Abandoned", (row) => row.abandoned, count, { alarms: true }),
];

/** `first` gives a row's heading and `attributes` its attributes; `sorting` makes the titles buttons. */
function table({ title, first, attributes, columns, rows, sorting }) {
  const heading = ({ title, sort, help }) =>
    el("th", { title: help, "aria-sort": sort && sort === sorting?.by ? (["fet", "coverage"].includes(sort) ? "ascending" : "descending") : null },
      sorting && sort ? el("button", goes(sorting.change(sort)), title) : title);
  const cell = ({ value, format, alarms }, row) => el(`td.${!value(row) ? "zero" : alarms ? "bad" : ""}`, format(value(row)));
  return el(".scroll", el("table.list",
    el("thead", el("tr", [{ title, sort: "worst", help: sorting && "Sorts worst first" }, ...columns].map(heading))),
    el("tbody", rows.map((row) => el("tr", attributes(row), el("th", el("button", first(row))), columns.map((column) => cell(column, row)))))));
}

function pager({ total, offset }, size, key, remark) {
  const button = (to, text) => el("button.action", goes({ [key]: to || null }), { disabled: to < 0 || to >= total ? "" : null }, text);
  return el(".foot",
    el("span.note", `${count(offset + 1)}–${count(Math.min(total, offset + size))} of ${count(total)}. `, remark),
    total > size && el("span", button(offset - size, "Previous"), " ", button(offset + size, "Next")));
}

const flags = (row) => [row.faulty && tag("critical", "faulty"), row.watched && tag("plain", "watched")];

function pairs(list, view, state) {
  if (list.total === 0) return empty(state.host || state.only ? "No pair matches." : "No host pairs.");
  const remark = source === server
    ? view.present_ns && "A pair's counts start when it is first seen."
    : view.point.pairs_omitted > 0 && `This file leaves out ${plural(view.point.pairs_omitted, "quieter pair")}.`;
  const sorting = { by: state.sort ?? "worst", change: (sort) => ({ sort, offset: null }) };
  return [
    table({ title: "Source → destination", first: (row) => [hosts(row), flags(row)], attributes: toPair, columns: PAIR_COLUMNS, rows: list.pairs, sorting }),
    pager(list, PAGE_ROWS, "offset", remark),
  ];
}

function ios({ point, io_count }, all) {
  const rows = all ? point.io : point.io.slice(0, IOS_AT_FIRST);
  const ends = (row) => ({ src: row.host, dst: row.target, vni: row.vni });
  return [
    head("Storage I/O"),
    table({ title: "Host → target", first: (row) => hosts(ends(row)), attributes: (row) => toPair(ends(row)), columns: IO_COLUMNS, rows }),
    el(".foot", el("span.note", `Worst first: ${count(rows.length)} of ${count(io_count)}`),
      io_count > IOS_AT_FIRST && el("button.more", goes({ ios: all ? null : 1 }), all ? "Show fewer" : "Show more")),
  ];
}

function pairFacts(pair) {
  const kinds = (byKind, suffix, isBad) =>
    Object.entries(byKind).filter(([, number]) => number > 0).map(([kind, number]) => [`${kind === "rnr" ? "RNR" : kindName(kind)}${suffix}`, count(number), isBad]);
  const others = PAIR_COLUMNS.filter(({ title }) => !["Messages", "NAKs"].includes(title));
  return facts([
    ...kinds(pair.messages, "s", false),
    ...others.map(({ title, value, format, alarms }) => [title, format(value(pair)), alarms && value(pair) > 0]),
    ...kinds(pair.naks, " NAKs", true),
    ["Late packets", count(pair.late_packets)],
  ]);
}

function pairPanel(state, { pair, list, flow, drawn }) {
  const { src, dst, vni } = state;
  const sorting = { by: state.qpsort ?? "worst", change: (qpsort) => ({ qpsort, qpoffset: null }) };
  const attributes = (row) => ({ ...goes({ qpn: row.qpn }), "aria-current": row.qpn === flow?.qpn || null });
  const remark = "The list has the faulty and watched QPs, and a few healthy ones. A QP's counts start when it joins the list.";
  return [
    el(".head", el("h2.large", hosts(state), pair && flags(pair)),
      el("span", el("button.action", toPair({ src: dst, dst: src, vni }), "Other direction"), " ", el("button.action", goes(NO_PAIR), "Close"))),
    names.has(src) || names.has(dst) ? note(`${hostDetails(src)} → ${hostDetails(dst)}`) : null,
    pair ? pairFacts(pair) : empty("This point has no statistics for this pair."),
    list.total > 0
      ? [head("QPs"), table({ title: "Destination QP", first: (row) => [qpName(row.qpn), flags(row)], attributes, columns: QP_COLUMNS, rows: list.flows, sorting }), pager(list, QP_ROWS, "qpoffset", remark)]
      : pair && empty("No QPs are listed. A QP is listed under the host that sends its requests: try the other direction."),
    flow ? el("", { id: "trace" }, trace(flow, drawn)) : state.qpn && empty(`QP ${qpName(+state.qpn)} is no longer listed.`),
  ];
}

const NO_PAIR = { src: null, dst: null, vni: null, qpn: null, qpsort: null, qpoffset: null };
