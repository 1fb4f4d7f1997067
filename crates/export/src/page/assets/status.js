// What is read first: the header, the findings, and whether the measurement itself can be trusted.

const FINDINGS_AT_FIRST = 5;
const FINDINGS_AT_MOST = 500;
const NAMED_HOSTS = 3;

const KINDS = {
  fatal_nak: "Fatal NAK",
  mtu_mismatch: "MTU mismatch",
  io_error: "I/O error",
  io_hang: "I/O hang",
  pfc_storm: "PFC storm",
  in_network_congestion: "In-network congestion",
};
const words = (key) => key.replaceAll("_", " ");
const kindName = (kind) => KINDS[kind] ?? words(kind).replace(/^./, (first) => first.toUpperCase());

function header(view, isPaused) {
  const { appliance, point, points } = view;
  const isFinal = appliance?.input_ended;
  const span = point.start_ns != null && `${clock(point.start_ns, { timeZoneName: "short" })}, ${duration(point.end_ns - point.start_ns)} long`;
  return [
    el("h1", "rocetap"),
    appliance?.simulated && tag("simulated", "Simulated traffic"),
    !appliance ? tag("plain", "Report") : isFinal ? tag("plain", "Input ended") : isPaused ? tag("plain", "Paused") : tag("good", "Live"),
    el("span.about", [source.title, view.present_ns ? clock(view.present_ns, { timeZoneName: "short" }) : span].filter(Boolean).join(" · ")),
    points.length > 1
      ? el(".points", "Point", choices(points.map((name) => [name, name]), point.name, (name) => ({ point: name, offset: null })))
      : appliance && el(".points", `Point ${point.name}`),
    appliance && !isFinal && el("button.action", goes({ paused: isPaused ? null : 1 }), isPaused ? "Resume" : "Pause"),
  ];
}

const yesNo = (is) => (is ? "yes" : "no");
const hex = (code) => `0x${code.toString(16).padStart(4, "0")}`;

/** A key's ending gives its unit. */
function evidence([key, value]) {
  const [, name, unit] = key.match(/^(.*?)(?:_(ns|bps))?$/);
  const plain = Math.abs(value) >= 100 || Number.isInteger(value) ? count : ratio;
  const share = key.endsWith("_share") ? (part) => `${(100 * part).toLocaleString("en-US", { maximumSignificantDigits: 3 })}%` : null;
  const format = share ?? { ns: time, bps: rate }[unit] ?? { coverage: percent, against_own_past: yesNo, never_replied: yesNo, ecn_capable: yesNo, usual_ecn_capable: yesNo, status: hex }[key] ?? plain;
  return [words(name).replace(/\b(fet|ecn|rnr|nak|cnp|qp|dscp|mtu|ack)(?=s?\b)/g, (term) => term.toUpperCase()).replace(/^ios$/, "I/Os"), format(value)];
}

/** The pair, or else the host at fault, or else the hosts affected. */
function affectedHosts(found) {
  if (found.src && found.dst) return hosts({ ...found, vni: null });
  const named = found.hosts.slice(0, NAMED_HOSTS).map((address, index) => [index > 0 && ", ", host(address)]);
  return [named, found.hosts.length > NAMED_HOSTS && ` and ${found.hosts.length - NAMED_HOSTS} more`];
}

function finding(found, view, isOpen) {
  const { src, dst, point, start_ns, end_ns } = found;
  const link = (changes, ...text) => el("button.action", goes({ point, ...changes }), text);
  const toQp = ({ src, dst, vni, qpn }) => link({ src, dst, vni, qpn }, hosts({ src, dst, vni }), qpn != null && ` QP ${qpName(qpn)}`);
  const one = src ?? dst;
  const links = found.qps.length > 0 ? found.qps.map(toQp)
    : src && dst ? toQp({ src, dst, vni: null, qpn: null })
    : one && link({ host: one, offset: null }, { "data-scroll": "pairs-card" }, "Pairs of ", host(one));
  return el("details.finding", { "data-key": `${point} ${found.id}`, open: isOpen ? "" : null },
    el("summary",
      el(".line", tag(found.severity, found.severity), el("strong", kindName(found.kind)), el("span", affectedHosts(found), found.ongoing && tag("ongoing", "ongoing")),
        el("span.when", view.points.length > 1 && `${point} · `, clock(start_ns), end_ns > start_ns && ` for ${duration(end_ns - start_ns)}`)),
      el("p", found.summary)),
    el("p", el("strong", "What to do: "), found.advice),
    facts(Object.entries(found.evidence).map(evidence)),
    el(".links", links));
}

function findings(list, view, { when, all }, omitted = 0) {
  if (list.length === 0) {
    if (when) return empty("No findings were recorded in this period.");
    if (view.point.totals.roce_packets === 0) return empty("No RoCE traffic has been seen, so there is nothing to judge.");
    if (view.verdict === "incomplete") return empty("No all-clear: not all traffic could be measured, so a fault may have gone unseen. The warnings say why.");
    return el("p.empty.fine", "No faults found.");
  }
  // With nothing else to read, a lone finding starts open.
  const shown = list.slice(0, all ? FINDINGS_AT_MOST : FINDINGS_AT_FIRST);
  return [
    shown.map((found) => finding(found, view, list.length === 1)),
    all && list.length > shown.length && note(`The worst ${count(shown.length)} of ${count(list.length + omitted)}.`),
    list.length > FINDINGS_AT_FIRST && el("button.more", goes({ all: all ? null : 1 }), all ? "Show fewer" : `Show ${count(Math.min(list.length, FINDINGS_AT_MOST) - shown.length)} more`),
  ];
}

/** Each is a sentence on why the numbers may be incomplete. */
function cautions({ appliance, warnings, point, points, present_ns }) {
  const found = warnings.map((warning) => (points.length > 1 && warning.point ? `${warning.point}: ` : "") + warning.message);
  for (const port of appliance?.ports ?? []) {
    if (!port.link_up && !appliance.input_ended) found.push(`${port.name}: the link is down`);
    if (port.pool_empty > 0) found.push(`${port.name}: ran out of buffers ${plural(port.pool_empty, "time")}`);
  }
  appliance?.workers.forEach((worker, index) => {
    if (!worker.alive) found.push(`worker ${index} has stopped`);
  });
  for (const { kind, dropped } of appliance?.records ?? []) {
    if (dropped > 0) found.push(`${plural(dropped, "record")} of ${kind} could not be written`);
  }
  const { coverage } = point.totals;
  if (coverage != null && coverage < 0.999) found.push(`the capture holds ${percent(coverage)} of the packets: the rest were dropped on their way to rocetap`);
  if (present_ns && point.end_ns != null && present_ns - point.end_ns > 30e9) found.push(`no frame for ${duration(present_ns - point.end_ns)}`);
  return found;
}

const portDrops = (port) => port.missed_packets + port.error_packets;

function health(view) {
  const { appliance, point } = view;
  const { totals } = point;
  const found = cautions(view);
  const ports = appliance?.ports ?? [];
  const drops = sum(ports.map(portDrops));
  const watched = appliance?.points.find(({ name }) => name === point.name)?.watched_ratio;
  const hidesPauses = ports.some((port) => port.point === point.name && port.sees_pause_frames === false);
  const verdict = found.length > 0 ? tag("warning", plural(found.length, "warning")) : totals.frames > 0 ? tag("good", "Healthy") : tag("plain", "Waiting for traffic");
  return [
    head(appliance ? "Appliance" : "Capture", verdict),
    found.length > 0 && el("ul.cautions", found.map((text) => el("li", text))),
    facts([
      ["Frames", count(totals.frames)],
      ["RoCE packets", count(totals.roce_packets)],
      ["Coverage", percent(totals.coverage)],
      appliance && ["Dropped by the NIC", count(drops), drops > 0],
      ["Untracked", count(totals.untracked_packets), totals.untracked_packets > 0],
      ["Malformed", count(totals.malformed_packets), totals.malformed_packets > 0],
      ["Duplicates", count(totals.duplicate_packets)],
      ["Pause frames", totals.pause_frames ? count(totals.pause_frames) : hidesPauses ? "not visible on this port" : "none seen"],
      appliance && ["Links up", `${ports.filter((port) => port.link_up).length} of ${ports.length}`],
      appliance && ["Busiest worker", `${Math.round(100 * Math.max(0, ...appliance.workers.map((worker) => worker.load)))}%`],
      appliance && ["Timestamps", [...new Set(ports.map((port) => port.timestamp_source))].join(", ") || ABSENT],
      watched < 1 && ["Time measured", percent(watched)],
      appliance && ["Version", appliance.build.version],
    ]),
  ];
}
