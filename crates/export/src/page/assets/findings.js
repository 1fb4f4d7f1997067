// The findings, and what has changed from a baseline.

const FINDINGS_AT_FIRST = 5;
const FINDINGS_AT_MOST = 500;
const FINDINGS_PRINTED = 50;
const NAMED_HOSTS = 3;
const STORAGE_KINDS = ["slow_storage", "slow_compute", "slow_network", "io_error", "io_hang"];

const KINDS = {
  fatal_nak: "Fatal NAK",
  mtu_mismatch: "MTU mismatch",
  io_error: "I/O error",
  io_hang: "I/O hang",
  pfc_storm: "PFC storm",
  in_network_congestion: "In-network congestion",
};
const capital = (text) => text.replace(/^./, (first) => first.toUpperCase());
const kindName = (kind) => KINDS[kind] ?? capital(kind.replaceAll("_", " "));

function evidence([key, value]) {
  const [label, unit] = EVIDENCE[key] ?? [kindName(key), "count"];
  return [label, value == null ? ABSENT : FORMATS[unit](value)];
}

/** The pair, or else the host at fault, or else the hosts affected. */
function affectedHosts(found) {
  if (found.src && found.dst) return hosts(found, found.names);
  const named = found.hosts.slice(0, NAMED_HOSTS).map((address, index) => [index > 0 && ", ", host(address, found.names)]);
  return [named, found.hosts.length > NAMED_HOSTS && ` and ${found.hosts.length - NAMED_HOSTS} more`];
}

const partName = ({ kind, name, address }, found) => (address ? host(address, found.names) : [kind === "mac" ? "hosts behind " : `${kind} `, el("span.host", name)]);
const partNames = (found) => found.parts.map((part, index) => [index > 0 && (found.any_of_parts ? " or " : " and "), partName(part, found)]);

/** Its hop and its parts, where they say more than its hosts. */
function whereabouts(found) {
  // The hosts of a hang that names no one are its victims.
  if (found.waiting_on.length > 0) return ["waiting on ", found.waiting_on.map((part, index) => [index > 0 && " and ", partName(part, found)])];
  if (JOB_KINDS.includes(found.kind) && found.parts.length === 0) return found.job && ["job ", el("span.host", found.job)];
  const hop = found.hop && ["hop ", el("span.host", found.hop.from), el("span.arrow", " → "), el("span.host", found.hop.to)];
  const parts = found.parts.some(({ address }) => !address) ? partNames(found) : (!hop || found.src || found.dst || found.parts.length > 0) && affectedHosts(found);
  return [hop, hop && parts && ", for ", parts];
}

/** Its own time, with some before and after. */
function opening(found, view) {
  const margin = Math.max((found.end_ns - found.start_ns) / 2, view.present_ns ? 10e9 : 8 * (view.whole ?? view).charts.step_ns);
  return { finding: found.id, point: found.point, since: digits(found.start_ns - margin), until: digits(found.end_ns + margin), search: null, offset: null, paused: null, job: null };
}

function bundleLinks(scope) {
  const link = (anonymize, text) => el("a.action", { href: `api/v1/bundle?${query({ ...scope, anonymize })}`, download: "" }, text);
  return !isFile && [link(null, "Bundle for a vendor"), link(true, "Bundle without names or addresses")];
}

/** `drawn` is the plot of its worst QP, if there is one at hand. */
function finding(found, view, { isOpen, isOwnPeriod, isExtra, drawn }) {
  const { point, start_ns, end_ns } = found;
  const [start_ms, length_ns] = view.finding_times[found.id] ?? [start_ns / 1e6, end_ns - start_ns];
  const [own, isStorage] = [opening(found, view), STORAGE_KINDS.includes(found.kind)];
  const toQp = (qp) => action({ ...own, ...pairState(qp), qpn: qp.qpn }, hosts(qp, found.names), qp.qpn != null && ` QP ${qpName(qp.qpn)}`);
  const toCard = (id, text) => el("button.action", goes(own), { "data-scroll": id }, text);
  const closing = { finding: null, since: null, until: null };
  return el(`details.finding.${isExtra ? "printed" : ""}`, { "data-key": `${point} ${found.id}`, "data-fixed": "", open: isOpen ? "" : null, "aria-current": isOwnPeriod || null },
    el("summary", goes(isOwnPeriod ? closing : own),
      el(".line", tag(found.severity, found.severity), el("strong", kindName(found.kind)), el("span", whereabouts(found), found.ongoing && tag("ongoing", "ongoing")),
        el("span.when", view.points.length > 1 && `${point} · `, instant(start_ms * 1e6 + 5e5, EXACT), length_ns > 0 && `, for ${time(length_ns)}`)),
      el("p", found.summary)),
    el("p", el("strong", "What to do: "), found.advice),
    facts(Object.entries(found.evidence).map(evidence)),
    drawn && trace(`finding-${found.id}`, found.qps[0].qpn, drawn, {}),
    el("p.note", "Wireshark: ", el("code", found.filter)),
    el(".links", JOB_KINDS.includes(found.kind) && toCard("jobs", "Its job"), toCard("pairs", "Its pairs"), isStorage && toCard(view.io_paths.length > 0 ? "split" : "ios", "Its I/O split"), found.qps.map(toQp), bundleLinks({ finding: found.id })));
}

function allClear(view, state) {
  if (view.finding_count > 0) return empty(`No finding names these hosts. There ${view.finding_count > 1 ? "are" : "is"} ${plural(view.finding_count, "other")}.`);
  if (view.point.measured_ns === 0) return empty("This period was not measured, so nothing is known of it.");
  if (view.point.totals.roce_packets === 0) return empty("No RoCE traffic has been seen, so there is nothing to judge.");
  if (view.verdict === "incomplete") return empty("No all-clear: not all traffic could be measured, so a fault may have gone unseen. The warnings say why.");
  // A host that has dropped off the network gives no further evidence.
  if (view.earlier_findings > 0) return empty("No new faults in this period. An earlier one may have left its hosts silent.");
  return el("p.empty.fine", isFile && !state.until ? "No faults found." : "No faults found in this period.");
}

/** `traces` is by id. */
function findings(view, state, traces) {
  const others = view.findings.filter((found) => found.id !== view.finding?.id);
  const list = (view.finding ? [view.finding, ...others] : others).slice(0, state.all ? FINDINGS_AT_MOST : FINDINGS_PRINTED);
  const shown = state.all ? list.length : Math.min(list.length, FINDINGS_AT_FIRST);
  // With nothing else to read, a lone finding starts open.
  const look = ({ id }, index) => ({ isOwnPeriod: id === state.finding, isOpen: id === state.finding || list.length === 1, isExtra: index >= shown, drawn: traces.get(id) });
  const dayBefore = isFile ? null : state.until || +state.since > 0 ? digits(view.since_ns - 86400e9) : "-24h";
  const earlier = view.earlier_findings > 0 && action({ since: dayBefore, finding: null, paused: null }, `${count(view.earlier_findings)} more ${isFile ? "" : "in the day "}before`);
  const more = Math.min(view.findings.length, FINDINGS_AT_MOST) - shown;
  return [
    head("Findings", el(".links", earlier, !view.finding && view.until_ns > 0 && bundleLinks({ since: state.since, until: state.until }))),
    list.length === 0 ? allClear(view, state) : list.map((found, index) => finding(found, view, look(found, index))),
    view.findings.length > list.length && el(`p.note.${state.all ? "" : "printed"}`, `The worst ${count(list.length)} of ${count(view.findings.length)}.`),
    list.length > FINDINGS_AT_FIRST && el("button.more", goes({ all: state.all ? null : 1 }), state.all ? "Show fewer" : `Show ${count(more)} more`),
  ];
}

function changes({ changes, baseline, isSummed }, state) {
  const title = head("What changed", baseline?.Ok ? el("span.note", `from ${period(baseline.Ok.start, baseline.Ok.end)}`) : el("span.note", `from the baseline${isSummed ? ", over the whole capture" : ""}`));
  if (baseline?.Err) return [head("What changed"), empty(`${capital(baseline.Err)}.`)];
  if (changes.length === 0) return [title, empty("Nothing differs by a quarter or more.")];
  const inUnit = (key) => (row) => FORMATS[MEASURES[row.measure][1]](row[key]);
  const factor = ({ value, baseline }) => (value === 0 ? "gone" : baseline === 0 ? "new" : value > baseline ? `${ratio(value / baseline)} ×` : `1/${ratio(baseline / value)}`);
  const columns = [
    column("Measure", (row) => MEASURES[row.measure][0], String),
    column("Change", (row) => row, (row) => el(`span.${row.worse ? "bad" : ""}`, factor(row), row.worse != null && (row.worse ? ", worse" : ", better"))),
    column("Then", inUnit("baseline"), String),
    column("Now", inUnit("value"), String),
  ];
  const ends = (row) => ({ src: row.host, dst: row.target });
  const first = (row) => (row.target ? [hosts(ends(row)), ` ${row.op}`] : row.host ? host(row.host) : "All hosts");
  const attributes = (row) => [{ "data-key": [row.host, row.target, row.op, row.measure].join(" ") }, row.target ? toPair(ends(row)) : goes({ search: row.host })];
  return [title, folded(changes, changes.length, state, "changes", (rows) => table({ title: "Host or path", first, attributes, columns, rows }))];
}
