// One host pair, with its charts and its QPs.

const QP_ROWS = 6;
const NO_PAIR = { src: null, dst: null, vni: null, vlan: null, qpn: null, qpsort: null, qpoffset: null, qpsearch: null };

const QP_COLUMNS = [
  ...FAULT_COLUMNS,
  column("Bytes", (row) => total(row.message_bytes), bytes, { sort: "goodput" }),
  MESSAGES,
  ...PLAIN_TIMES,
  column("UDP port", (row) => row.udp_port, orAbsent(String)),
  column("DSCP", (row) => row.dscp, orAbsent(String)),
];

async function askPair(state) {
  const { src, dst, vni, vlan } = state;
  const [scope, ends] = [{ ...state, search: null, finding: null }, { src, dst, vni }];
  const [found, list] = await Promise.all([source.pairs(scope, { ...ends, limit: PAGE_ROWS }), source.flows(scope, { ...ends, sort: state.qpsort })]);
  const pair = found.pairs.find((row) => pairKey(row) === pairKey({ src, dst, vni, vlan })) ?? found.pairs[0];
  const part = (state.qpsearch ?? "").trim().toLowerCase();
  const isOwn = (row) => found.pairs.length < 2 || pairKey(row) === pairKey(pair);
  const flows = list.flows.filter((row) => isOwn(row) && [qpName(row.qpn), `0x${row.qpn.toString(16)}`, row.qpn, row.udp_port].some((text) => String(text).includes(part)));
  const qpn = state.qpn ? +state.qpn : flows[0]?.qpn;
  return { pair, flows, qpn, ...(await source.pair(scope, { src, dst, qpn })) };
}

function pairFacts(pair, view) {
  const kinds = (byKind, suffix, isBad) =>
    Object.entries(byKind).filter(([, number]) => number > 0).map(([kind, number]) => [`${kind === "rnr" ? "RNR" : kindName(kind)}${suffix}`, count(number), isBad]);
  const others = pairColumns(view).filter(({ title }) => !["Messages", "NAKs"].includes(title));
  return facts([
    ...kinds(pair.naks, " NAKs", true),
    ...others.map(({ title, value, format, alarms }) => [title, format(value(pair)), alarms && value(pair) > 0]),
    ...kinds(pair.messages, pair.isSummed ? " messages" : "s", false),
    !pair.isSummed && ["Late packets", count(pair.late_packets)],
  ]);
}

function showPair(state, view, { pair, flows, qpn, charts, trace: drawn }) {
  const { src, dst } = state;
  const hasIo = [charts.steps, charts.reverse_steps ?? []].some((steps) => steps.some((step) => step.ios > 0));
  show(byId("pair-top"),
    el(".head", el("h2.large", hosts(state), pair && flags(pair)),
      el(".links", !isFile && el("button.action", { "data-watch": src }, "Watch ", host(src)), action(pairState({ ...state, src: dst, dst: src }), "Other direction"), action(NO_PAIR, "Close"))),
    note(names.has(src) || names.has(dst) ? `${hostDetails(src)} → ${hostDetails(dst)} · ` : "", period(view.since_ns, view.until_ns)),
    pair ? pairFacts(pair, view) : empty(view.lacks_pairs ? "This pair was not kept for this period." : "This pair has no traffic at this point in this period."),
    el(".timelines", timelines(charts, view, { prefix: "pair-", ids: ["goodput", "faults", hasIo ? "iol" : "fct"], whose: "This pair" })));

  const offset = Math.max(0, Math.min(+state.qpoffset || 0, flows.length - 1));
  const sorting = { by: state.qpsort ?? "worst", change: (qpsort) => ({ qpsort, qpoffset: null }) };
  const attributes = (row) => ({ "data-key": row.qpn, ...goes({ qpn: row.qpn }), "aria-current": row.qpn === qpn || null });
  const remark = "The list has the faulty and watched QPs, and a few healthy ones. A QP's counts cover the time that it was listed.";
  const rows = flows.slice(offset, offset + QP_ROWS);
  show(byId("qps"), flows.length > 0
    ? [table({ title: "Destination QP", first: (row) => [qpName(row.qpn), flags(row)], attributes, columns: QP_COLUMNS, rows, sorting }), pager({ total: flows.length, offset }, QP_ROWS, "qpoffset", remark)]
    : empty(state.qpsearch ? "No QP matches." : "No QPs are listed. A QP is listed under the host that sends its requests: try the other direction."));
  show(byId("trace"), qpn != null && trace("qp", qpn, drawn, state));
}
