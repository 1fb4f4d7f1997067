// Traffic by server, rail, switch, rack and job.

/** Each with its title, and its part of an address's name. */
const GROUP_KINDS = { server: ["Servers", "host"], rail: ["Rails", "rail"], switch: ["Switches", "switch"], rack: ["Racks", "rack"], job: ["Jobs", "job"] };

const GROUP_COLUMNS = [
  column("NAKs", (row) => row.naks, count, { alarms: true, help: "Sequence and RNR NAKs" }),
  column("Retries", (row) => row.retries, count, { alarms: true, help: "Retries that no NAK triggered" }),
  column("Failures", (row) => row.failures, count, { alarms: true, help: "Failed messages and fatal NAKs" }),
  column("FNR", (row) => row.fnr, ratio, { alarms: true, help: "Sequence and RNR NAKs per message" }),
  column("Goodput", (row) => row.goodput_bytes, bytes, { help: "Payload bytes that its members sent, not counting retransmissions" }),
  column("Messages", (row) => row.messages, count),
  column("FCT mean", (row) => row.fct_mean_ns, time, { help: FCT_HELP }),
  column("FCT p99", (row) => row.fct?.p99_ns, time, { help: "Over all of its messages. Absent where only sums were kept" }),
  column("FET mean", (row) => row.fet_mean_bps, rate, { help: "Flow effective throughput: message size divided by FCT" }),
  column("FET median", (row) => row.fet?.p50_bps, rate),
  column("Addresses", (row) => row.addresses, count, { help: "Its members that had traffic" }),
];

/** For a part of a report file, in the appliance's order. Hosts' rows hold sums, and so give no quantiles. */
function groupsOfHosts(hostRows) {
  const row = (by, name, members) => {
    const sumOf = (value) => sum(members.map(({ sent }) => value(sent)));
    const sums = Object.fromEntries(["goodput_bytes", "messages", "naks", "retries", "failures", "io_errors"].map((field) => [field, sumOf((sent) => sent[field])]));
    const meanOf = (field) => per(sumOf((sent) => sent[field] * sent.timed_messages), sumOf((sent) => sent.timed_messages));
    return { by, name, addresses: members.length, ...sums, fnr: per(sums.naks, sums.messages), fct_mean_ns: meanOf("fct_mean_ns"), fet_mean_bps: meanOf("fet_mean_bps") };
  };
  const badness = (it) => [it.failures + it.io_errors, faultsOf(it) / Math.max(1, it.messages), 1 / (it.fet_mean_bps ?? Infinity), it.goodput_bytes];
  const worstFirst = (one, other) => badness(other).map((value, index) => value - badness(one)[index]).find(Boolean) ?? 0;
  return Object.entries(GROUP_KINDS).flatMap(([by, [, part]]) =>
    [...Map.groupBy(hostRows, ({ host }) => names.get(host)?.[part])].filter(([name]) => name != null).map(([name, members]) => row(by, name, members)).sort(worstFirst));
}

function groupTable({ point, group_counts }, state) {
  const byKind = Map.groupBy(point.groups, (row) => row.by);
  const kind = byKind.has(state.by) ? state.by : point.groups[0].by;
  const kinds = choices([...byKind.keys()].map((by) => [by, GROUP_KINDS[by][0]]), kind, (by) => ({ by }));
  const attributes = ({ name }) => [{ "data-key": `${kind}:${name}` }, goes({ search: `${kind}:${name}`, offset: null })];
  const draw = (rows) => table({ title: capital(kind), first: (row) => el("span.host", row.name), attributes, columns: GROUP_COLUMNS, rows });
  return [head("Sent by each group", kinds), folded(byKind.get(kind), group_counts?.[kind] ?? byKind.get(kind).length, state, "groups", draw)];
}
