// The lists: host pairs, hosts and storage I/O.

const PAGE_ROWS = 25;
const ROWS_AT_FIRST = 8;

/** `sort` is the API's name for its order. Where `alarms`, a value above zero stands out. */
const column = (title, value, format, { sort, alarms, help } = {}) => ({ title, value, format, sort, alarms, help });

const faultsOf = (activity) => activity.naks + activity.retries + activity.failures;
const ioEnds = ({ host, target, vni, vlan }) => ({ src: host, dst: target, vni, vlan });

const FCT_HELP = "Flow completion time: from the first data packet of a message to its last";
const FET_HELP = "Flow effective throughput: message size divided by FCT. Sorts lowest first";
const ACK_HELP = "Round trip from the tap to the responder";
const MESSAGES = column("Messages", (row) => total(row.messages), count, { sort: "messages", help: "Complete messages" });

/** They come first, where a phone has room for them. */
const FAULT_COLUMNS = [
  column("NAKs", (row) => total(row.naks), count, { sort: "naks", alarms: true }),
  column("Timeouts", (row) => row.timeouts, count, { sort: "timeouts", alarms: true, help: "Retries after an ACK timeout: a packet was lost and no NAK reported it" }),
  column("Failed", (row) => row.failed_messages, count, { alarms: true, help: "Failed messages" }),
  column("Resent", (row) => row.retransmitted_packets, count, { sort: "retransmissions", alarms: true, help: "Retransmitted packets" }),
  column("FNR", (row) => row.fnr, ratio, { sort: "fnr", alarms: true, help: "Sequence and RNR NAKs per message" }),
];

/** For rows that have no quantiles. */
const PLAIN_TIMES = [
  column("FCT max", (row) => row.fct_max_ns, time, { sort: "fct", help: FCT_HELP }),
  column("FET mean", (row) => row.fet_bps, rate, { sort: "fet", help: FET_HELP }),
  column("ACK max", (row) => row.ack_latency_max_ns, time, { sort: "ack_latency", help: ACK_HELP }),
];

const pairColumns = ({ isSummed }) => [
  ...FAULT_COLUMNS,
  column("ECN", (row) => row.ecn_marked_packets, count, { sort: "ecn_marks", help: "ECN-marked packets" }),
  column("CNPs", (row) => row.cnps, count, { sort: "cnps", help: "Congestion notification packets that slow this sender" }),
  column("Goodput", (row) => row.goodput_bytes, bytes, { sort: "goodput", help: "Payload bytes, not counting retransmissions" }),
  MESSAGES,
  ...(isSummed ? [column("FCT mean", (row) => row.fct_mean_ns, time), ...PLAIN_TIMES] : [
    column("FCT median", (row) => row.fct.p50_ns, time, { help: FCT_HELP }),
    column("FCT p99", (row) => row.fct.p99_ns, time, { sort: "fct" }),
    column("FET median", (row) => row.fet.p50_bps, rate, { sort: "fet", help: FET_HELP }),
    column("ACK p99", (row) => row.ack_latency.p99_ns, time, { sort: "ack_latency", help: ACK_HELP }),
    column("Coverage", (row) => row.coverage, percent, { sort: "coverage", help: "The share of packets that the tap saw. Sorts lowest first" }),
  ]),
];

const bothWays = (field) => (row) => row.sent[field] + row.received[field];
const NAME_COLUMNS = { Rail: "rail", Switch: "switch", Port: "port", Rack: "rack", Job: "job" };
const HOST_COLUMNS = [
  column("Faults out", (row) => faultsOf(row.sent), count, { alarms: true, help: "NAKs, retries and failed messages of its own requests" }),
  column("Faults in", (row) => faultsOf(row.received), count, { alarms: true, help: "The same, of requests to it" }),
  column("I/O errors", bothWays("io_errors"), count, { alarms: true }),
  column("ECN in", (row) => row.received.ecn_marked_packets, count, { help: "ECN-marked packets on their way to it" }),
  column("CNPs", (row) => row.sent.cnps, count, { help: "Congestion notification packets that slow it" }),
  column("Sent", (row) => row.sent.goodput_bytes, bytes),
  column("Received", (row) => row.received.goodput_bytes, bytes),
  column("FET mean", (row) => row.sent.fet_mean_bps, rate, { help: "Flow effective throughput of its own requests" }),
  column("I/Os", bothWays("ios"), count),
  column("IOL mean", (row) => row.sent.iol_mean_ns ?? row.received.iol_mean_ns, time, { help: "I/O latency, as a host or else as a target" }),
  column("Address", (row) => row.host, String),
  ...Object.entries(NAME_COLUMNS).map(([title, part]) => column(title, (row) => names.get(row.host)?.[part], orAbsent(String))),
];

/** A time holds the round trip to the end that the tap is not beside. */
const farTime = (title, key, near, help) =>
  column(title, (row) => mean(row[key]) != null && row, (row) => (row ? [time(mean(row[key])), row.side !== near && el("span.note", " with network")] : ABSENT), { help });

const ioColumns = ({ isSummed }) => [
  column("Errors", (row) => row.errors, count, { alarms: true }),
  column("Abandoned", (row) => row.abandoned, count, { alarms: true, help: "Commands that never completed" }),
  column("Failovers", (row) => row.failovers, count, { help: "Commands that the target turned away to another path" }),
  column("IOL mean", (row) => mean(row.iol), time, { help: "I/O latency: command to response" }),
  isSummed ? column("IOL max", (row) => row.iol.max_ns, time) : column("IOL p99", (row) => row.iol.p99_ns, time),
  farTime("DAL mean", "dal", "storage", "Data access latency: the target's part. Unless the tap is beside the target, it includes the network between the two"),
  farTime("DPL mean", "dpl", "compute", "Data preparation latency: the host's part. Unless the tap is beside the host, it includes the network between the two"),
  column("I/Os", (row) => row.ios, count),
  column("Bytes", (row) => row.bytes, bytes),
  column("Namespace or LUN", (row) => (row.protocol === "nfs" ? null : row.namespace), orAbsent(String)),
];

/** `first` gives a row's heading and `attributes` its attributes; `sorting` makes the titles buttons. */
function table({ title, first, attributes, columns, rows, sorting }) {
  const heading = ({ title, sort, help }) =>
    el("th", { title: help, "aria-sort": sort && sort === sorting?.by ? (["fet", "coverage"].includes(sort) ? "ascending" : "descending") : null },
      sorting && sort ? el("button", goes(sorting.change(sort)), title) : title);
  const cell = ({ value, format, alarms }, row) => el(`td.${!value(row) ? "zero" : alarms ? "bad" : ""}`, format(value(row)));
  const helps = columns.filter(({ help }) => help).map(({ title, help }) => [title, help]);
  return [
    el(".scroll", { tabindex: -1 }, el("table.list",
      el("thead", el("tr", [{ title, sort: "worst", help: sorting && "Sorts worst first" }, ...columns].map(heading))),
      el("tbody", rows.map((row) => el("tr", attributes(row), el("th", el("button", first(row))), columns.map((column) => cell(column, row))))))),
    helps.length > 0 && el("details.key", el("summary", "What the columns mean"), facts(helps)),
  ];
}

/** The first few of `rows`, or all once the state has `key`. There are `all` in the period. */
function folded(rows, all, state, key, draw) {
  const shown = state[key] ? rows : rows.slice(0, ROWS_AT_FIRST);
  return [
    draw(shown),
    el(".foot", el("span.note", `Worst first: ${count(shown.length)} of ${count(all)}`),
      rows.length > ROWS_AT_FIRST && el("button.more", goes({ [key]: state[key] ? null : 1 }), state[key] ? "Show fewer" : "Show more")),
  ];
}

function pager({ total, offset }, size, key, remark) {
  const button = (to, text) => el("button.action", goes({ [key]: to || null }), { disabled: to < 0 || to >= total ? "" : null }, text);
  return el(".foot",
    el("span.note", `${count(Math.min(total, offset + 1))}–${count(Math.min(total, offset + size))} of ${count(total)}. `, remark),
    total > size && el("span.pages", button(offset - size, "Previous"), " ", button(offset + size, "Next")));
}

const flags = (row) => [row.faulty && tag("critical", "faulty"), row.watched && tag("plain", "watched"), row.partial && tag("warning", "part of the period")];

function pairs(list, view, state) {
  const only = choices([[undefined, "All"], ["faulty", "Faulty"]], state.only, (only) => ({ only: only ?? null, offset: null }));
  const title = head(view.finding ? "Host pairs of the open finding" : "Host pairs", only);
  if (list.total === 0) return [title, empty(state.search || state.only || state.finding ? "No pair matches." : "No host pairs.")];
  const remark = view.lacks_pairs ? "Only the worst and busiest pairs of this period were kept."
    : isFile && view.point.pairs_omitted > 0 && `This file leaves out ${plural(view.point.pairs_omitted, "quieter pair")}.`;
  const sorting = { by: list.sort ?? "worst", change: (sort) => ({ sort, offset: null }) };
  const attributes = (row) => [{ "data-key": pairKey(row) }, toPair(row)];
  return [
    title,
    list.refusal && el("p.banner", `Shown worst first, because ${list.refusal}.`),
    table({ title: "Source → destination", first: (row) => [hosts(row), flags(row)], attributes, columns: pairColumns(view), rows: list.pairs, sorting }),
    pager(list, PAGE_ROWS, "offset", remark),
  ];
}

function hostTable({ point, host_count }, state) {
  if (host_count === 0) return [head("Hosts"), empty(state.search ? "No host matches." : "No hosts.")];
  const attributes = (row) => [{ "data-key": row.host }, goes({ search: row.host, offset: null })];
  const columns = HOST_COLUMNS.filter(({ title, value }) => !["I/O errors", "I/Os", "IOL mean", ...Object.keys(NAME_COLUMNS)].includes(title) || point.hosts.some(value));
  return [head("Hosts"), folded(point.hosts, host_count, state, "hosts", (rows) => table({ title: "Host", first: (row) => host(row.host), attributes, columns, rows }))];
}

function ios(view, state) {
  const first = (row) => [hosts(ioEnds(row)), el("span.note", ` ${row.protocol} ${row.op}`), flags(row)];
  const attributes = (row) => [{ "data-key": `${pairKey(ioEnds(row))} ${row.protocol} ${row.namespace} ${row.op}` }, toPair(ioEnds(row))];
  const draw = (rows) => table({ title: "Host → target", first, attributes, columns: ioColumns(view), rows });
  return [head("Storage I/O"), folded(view.point.io, view.io_count, state, "ios", draw)];
}
