// What is read first: the header, the findings, and whether the measurement itself can be trusted.

const FINDINGS_AT_FIRST = 5;
const FINDINGS_AT_MOST = 500;

const KINDS = {
  packet_loss: "Packet loss",
  fatal_nak: "Fatal NAK",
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

/** A key's ending gives its unit. */
function evidence([key, value]) {
  const units = { _ns: time, _bps: rate, _bytes: bytes, _share: percent };
  const ending = Object.keys(units).find((ending) => key.endsWith(ending));
  const plain = /port|qpn|psn/.test(key) ? String : Math.abs(value) >= 100 || Number.isInteger(value) ? count : ratio;
  const name = ending && ending !== "_share" ? key.slice(0, -ending.length) : key;
  return [words(name).replace(/\b(fct|fet|fnr|ecn|rnr|nak|cnp|qp|udp|rtt|iol|dal|dpl|pfc|psn|qpn)(?=s?\b)/g, (term) => term.toUpperCase()), (units[ending] ?? plain)(value)];
}

function finding(found, view) {
  const { src, dst, point, start_ns, end_ns } = found;
  const ends = src && dst ? hosts(found) : src ? ["from ", host(src)] : dst && ["to ", host(dst)];
  const look = src && dst
    ? el("button.action", goes({ point, src, dst, vni: found.vni ?? null, qpn: null }), "Open the pair")
    : (src ?? dst) && el("button.action", goes({ point, host: src ?? dst, offset: null }), { "data-scroll": "pairs-card" }, "List its pairs");
  return el(`details.finding.${found.severity}`, { "data-key": found.id },
    el("summary",
      el(".line", tag(found.severity, found.severity), el("strong", kindName(found.kind)), el("span", ends),
        el("span.when", view.points.length > 1 && `${point} · `, clock(start_ns), end_ns > start_ns && ` for ${duration(end_ns - start_ns)}`)),
      el("p", found.summary)),
    facts(Object.entries(found.evidence).map(evidence)),
    el("p", el("strong", "Check next: "), found.advice),
    look);
}

function findings(list, view, { when, all }) {
  if (list.length === 0) {
    if (when) return empty("No findings in this period.");
    if (view.point.totals.roce_packets === 0) return empty("No RoCE traffic has been seen, so there is nothing to judge.");
    return el("p.empty.fine", view.present_ns ? "No faults at present." : "No faults found.");
  }
  const shown = list.slice(0, all ? FINDINGS_AT_MOST : FINDINGS_AT_FIRST);
  return [
    shown.map((found) => finding(found, view)),
    all && list.length > shown.length && note(`The worst ${count(shown.length)} of ${count(list.length)}.`),
    list.length > FINDINGS_AT_FIRST && el("button.more", goes({ all: all ? null : 1 }), all ? "Show fewer" : `Show ${count(list.length - shown.length)} more`),
  ];
}

/** Each is a sentence on why the numbers may be incomplete. */
function doubts({ appliance, warnings, point, points, present_ns }) {
  const found = warnings.map((warning) => (points.length > 1 && warning.point ? `${warning.point}: ` : "") + warning.message);
  for (const port of appliance?.ports ?? []) {
    if (!port.link_up && !appliance.input_ended) found.push(`${port.name}: the link is down`);
    if (portDrops(port) > 0) found.push(`${port.name}: ${plural(portDrops(port), "frame")} dropped here, not in the network`);
    if (port.pool_empty > 0) found.push(`${port.name}: ran out of buffers ${plural(port.pool_empty, "time")}`);
  }
  appliance?.workers.forEach((worker, index) => {
    if (!worker.alive) found.push(`worker ${index} has stopped`);
    else if (worker.load > 0.9 && present_ns) found.push(`worker ${index} is nearly saturated: add workers`);
  });
  for (const { kind, dropped } of appliance?.records ?? []) {
    if (dropped > 0) found.push(`${plural(dropped, "record")} of ${kind} could not be written`);
  }
  const { coverage } = point.totals;
  if (coverage != null && coverage < 0.999) found.push(`the capture holds ${percent(coverage)} of the packets: the mirror drops the rest`);
  if (present_ns && point.end_ns != null && present_ns - point.end_ns > 30e9) found.push(`no frame for ${duration(present_ns - point.end_ns)}`);
  return found;
}

const portDrops = (port) => port.missed_packets + port.error_packets + port.ring_dropped_packets;

function health(view) {
  const { appliance, point } = view;
  const { totals } = point;
  const found = doubts(view);
  const ports = appliance?.ports ?? [];
  const drops = sum(ports.map(portDrops));
  const watched = appliance?.points.find(({ name }) => name === point.name)?.watched_ratio;
  const verdict = found.length > 0 ? tag("warning", plural(found.length, "warning")) : totals.frames > 0 ? tag("good", "Healthy") : tag("plain", "Waiting for traffic");
  return [
    head(appliance ? "Appliance" : "Capture", verdict),
    found.length > 0 && el("ul.doubts", found.map((text) => el("li", text))),
    facts([
      ["Frames", count(totals.frames)],
      ["RoCE packets", count(totals.roce_packets)],
      ["Coverage", percent(totals.coverage)],
      appliance && ["Dropped here", count(drops), drops > 0],
      ["Untracked", count(totals.untracked_packets), totals.untracked_packets > 0],
      ["Malformed", count(totals.malformed_packets), totals.malformed_packets > 0],
      ["Duplicates", count(totals.duplicate_packets)],
      ["Pause frames", totals.pause_frames ? count(totals.pause_frames) : "none seen"],
      appliance && ["Links up", `${ports.filter((port) => port.link_up).length} of ${ports.length}`],
      appliance && ["Busiest worker", `${Math.round(100 * Math.max(0, ...appliance.workers.map((worker) => worker.load)))}%`],
      appliance && ["Timestamps", [...new Set(ports.map((port) => port.timestamp_source))].join(", ") || ABSENT],
      watched < 1 && ["Time watched", percent(watched)],
      appliance && ["Version", appliance.build.version],
    ]),
  ];
}
