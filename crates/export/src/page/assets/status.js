// What is read first: whether the page is up to date, which period it shows, and whether the measuring can be trusted.

/** `trouble` is why the page cannot be up to date, and `hold` why it is not meant to be. */
function header(view, state, { trouble, hold }) {
  const { appliance, point, points } = view;
  const isPast = Boolean(state.until) && !isMoving(view, state);
  const [look, word] = !appliance ? ["plain", "Report"]
    : trouble ? ["critical", "Not up to date"]
    : hold ? ["warning", hold]
    : isPast ? ["plain", "Past period"]
    : appliance.input_ended ? ["plain", "Input ended"]
    : ["good", "Live"];
  const only = view.selection && [...view.selection.hosts, view.selection.job, view.selection.qpn != null && `QP ${qpName(view.selection.qpn)}`].filter(Boolean);
  const pinned = { paused: state.since ?? "1", since: digits(view.since_ns), until: digits(view.until_ns) };
  return [
    el("h1", "rocetap"),
    appliance?.simulated && tag("simulated", "Simulated traffic"),
    el(`span.tag.${look}`, { id: "state" }, word),
    view.mode?.mode === "maintenance" && tag("ongoing", "Maintenance mode"),
    el("span.about", [source.title, only?.length > 0 && `only ${only.join(", ")}`, view.until_ns > 0 && period(view.since_ns, view.until_ns)].filter(Boolean).join(" · ")),
    points.length > 1
      ? el(".points", "Point", choices(points.map((name) => [name, name]), point.name, (name) => ({ point: name, offset: null })))
      : appliance && el(".points", `Point ${point.name}`),
    state.paused
      ? action({ paused: null, since: state.paused === "1" ? null : state.paused, until: null }, "Resume")
      : appliance && !appliance.input_ended && !state.until && action(pinned, "Pause"),
  ];
}

function banner(view, { trouble, hold }, isInDialog) {
  const since = view?.present_ns && ` These numbers are from ${instant(view.present_ns)}.`;
  if (trouble) return el("p.banner", `Not up to date: ${trouble}.`, since);
  if (view?.cannotZoom) return el("p.banner.held", "Only the charts are zoomed: this capture has too many pairs. For tables of a period, use analyze --since and --until.");
  return hold && isInDialog && el("p.banner.held", `${hold}.`, since);
}

/** Whether new traffic can still fall into the period. */
const isMoving = (view, state) => !isFile && !state.paused && (!state.until || +state.until > (view.present_ns ?? 0) - 3e9) && !(state.until && view.appliance.input_ended);

/** Moves along the time that the charts show. */
function moves(view, state) {
  const { steps } = view.charts;
  const [since, until] = [+state.since || (steps[0]?.start_ns ?? view.since_ns), +state.until || (steps.at(-1)?.end_ns ?? view.until_ns)];
  const [length, isZoomed] = [until - since, Boolean(state.until || state.finding)];
  const move = (from, to, label, text) =>
    el("button.action", { type: "button", "aria-label": label, title: label }, goes({ since: digits(from), until: digits(to), paused: null }), text);
  if (isFile && !isZoomed) return el("span.note", "Drag on a chart to zoom");
  return [
    move(since - length, since, "Earlier", "←"),
    isZoomed && move(until, until + length, "Later", "→"),
    move(since - length / 2, until + length / 2, "Zoom out", "Zoom out"),
    isZoomed && action({ since: null, until: null, finding: null, paused: null }, view.present_ns ? "Back to now" : "Whole capture"),
  ];
}

/** Each is a sentence on why the numbers may be incomplete. */
function cautions({ appliance, history, warnings, point, points, present_ns, until_ns }) {
  const found = warnings.map((warning) => (points.length > 1 && warning.point ? `${warning.point}: ` : "") + warning.message);
  for (const port of appliance?.ports ?? []) {
    if (!port.link_up && !appliance.input_ended) found.push(`${port.name}: the link is down`);
    if (port.pool_empty > 0) found.push(`${port.name}: ran out of buffers ${plural(port.pool_empty, "time")}`);
  }
  for (const { kind, dropped } of appliance?.records ?? []) {
    if (dropped > 0) found.push(`${plural(dropped, "record")} of ${kind} could not be written`);
  }
  if (history?.is_failing) found.push("the history cannot be written to disk: see the log");
  const { coverage } = point.totals;
  if (coverage != null && coverage < 0.999) found.push(`the capture holds ${percent(coverage)} of the packets: the rest were dropped on their way to rocetap`);
  if (present_ns - until_ns < 3e9 && point.end_ns != null && until_ns - point.end_ns > 30e9) found.push(`no frame for ${duration(until_ns - point.end_ns)}`);
  return found;
}

function health(view, trouble) {
  const { appliance, point } = view;
  const { totals } = point;
  const found = cautions(view);
  const ports = appliance?.ports ?? [];
  const drops = sum(ports.map((port) => port.missed_packets + port.error_packets));
  const watched = appliance?.points.find(({ name }) => name === point.name)?.watched_ratio;
  const hidesPauses = ports.some((port) => port.point === point.name && port.sees_pause_frames === false);
  const ipoib = totals.ipoib_datagram_packets + totals.ipoib_connected_packets;
  const hasFaults = [view.severity, view.ongoing].some((severity) => severity && severity !== "info");
  const verdict = trouble ? tag("critical", "Unknown")
    : found.length > 0 ? tag("warning", plural(found.length, "warning"))
    : totals.frames === 0 ? tag("plain", "Waiting for traffic")
    : hasFaults ? tag("plain", "No warnings")
    : tag("good", "Healthy");
  return [
    head(appliance ? "Measuring" : view.selection ? "The selection" : "The whole capture", verdict),
    isInfiniBand(point) && note("On InfiniBand, ECN marks are FECNs, CNPs are BECNs, and DSCP is the service level. It has no UDP ports or pause frames."),
    found.length > 0 && el("ul.cautions", found.map((text) => el("li", text))),
    facts([
      ["Frames", count(totals.frames)],
      [isInfiniBand(point) ? "RDMA packets" : "RoCE packets", count(totals.roce_packets)],
      totals.management_packets > 0 && ["Management packets", count(totals.management_packets)],
      ipoib > 0 && ["IPoIB packets", count(ipoib)],
      ["Coverage", percent(totals.coverage)],
      ["Untracked", count(totals.untracked_packets), totals.untracked_packets > 0],
      ["Malformed", count(totals.malformed_packets), totals.malformed_packets > 0],
      view.selection?.qpn == null && ["Duplicates", count(totals.duplicate_packets)],
      !isInfiniBand(point) && ["Pause frames", totals.pause_frames ? count(totals.pause_frames) : hidesPauses ? "not visible on this port" : "none seen"],
      appliance && ["NIC drops ever", count(drops), drops > 0],
      appliance && ["Links up now", `${ports.filter((port) => port.link_up).length} of ${ports.length}`],
      appliance && ["Worker load now", `${Math.round(100 * Math.max(0, ...appliance.workers.map((worker) => worker.load)))}%`],
      appliance && ["Timestamps", [...new Set(ports.map((port) => port.timestamp_source))].join(", ") || ABSENT],
      watched < 1 && ["Time measured", percent(watched)],
      appliance && ["History", `${bytes(view.history.bytes)} ${view.history.is_on_disk ? "on disk" : "in memory"}`],
      appliance && ["Version", appliance.build.version],
    ]),
  ];
}
