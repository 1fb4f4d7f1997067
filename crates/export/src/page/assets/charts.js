// The charts over time, FCT by size, the I/O split, and a QP's PSNs.

const PARTS = ["storage", "compute", "network", "transfer"];
const NO_TIMES = "No message of more than one packet.";

const countAxis = (values) => linearAxis(Math.max(...values), (at) => at.toLocaleString("en-US", { notation: "compact" }), 1);
const rateAxis = (values) => linearAxis(Math.max(1e3, ...values), tick(SCALES.rate));
const timesAxis = (values) => decadeAxis(values, tick(SCALES.time));

/** `series` is for a whole point. `single` is for some hosts, which have it in each direction. */
const CHARTS = [
  { id: "goodput", title: "Goodput", meaning: "mean payload rate", format: rate, axis: rateAxis, isArea: true, single: "goodput_bps" },
  { id: "faults", title: "NAKs and retries", isCount: true, series: [["naks", "NAKs", "bad"], ["retries", "retries without a NAK", "tail"]], single: (step) => (step.naks == null ? null : step.naks + step.retries), look: "bad" },
  { id: "fct", title: "FCT", meaning: "flow completion time", format: time, axis: timesAxis, series: [["fct_p50_ns", "median", "main"], ["fct_p99_ns", "p99", "tail"]], single: "fct_mean_ns", otherwise: NO_TIMES },
  { id: "fet", title: "FET", meaning: "flow effective throughput", format: rate, axis: rateAxis, series: [["fet_p50_bps", "median", "main"], ["fet_p1_bps", "p1", "tail"]], single: "fet_mean_bps", otherwise: NO_TIMES },
  { id: "ecn", title: "ECN marks", isCount: true, single: "ecn_marked_packets" },
  { id: "cnps", title: "CNPs", isCount: true, single: "cnps" },
  { id: "pauses", title: "Pause frames", isCount: true, single: "pause_frames", isOfPoint: true },
  { id: "iol", title: "I/O latency", meaning: "command to response", format: time, axis: timesAxis, series: [["iol_p50_ns", "median", "main"], ["iol_p99_ns", "p99", "tail"]], single: "iol_mean_ns", otherwise: "No storage I/O." },
];

/** Each with its name, its look, and a value for each step. */
function linesOf({ series, single, look = "main", isOfPoint }, { of, steps, reverse_steps }) {
  const values = (list, field) => list.map((step) => (typeof field === "string" ? step[field] : field(step)) ?? null);
  if (of === "point" || isOfPoint) return (series ?? [[single, "", look]]).map(([field, name, look]) => ({ name, look, steps, values: values(steps, field) }));
  const [forth, back] = of === "pair" ? ["this way", "back"] : ["sent", "received"];
  return [{ name: forth, look, steps, values: values(steps, single) }, { name: back, look: "late", steps: reverse_steps, values: values(reverse_steps, single) }];
}

/** Each step is as wide as its time, so an area is the bytes carried. */
function staircase(steps, values, { px, py, box }, isArea) {
  const floor = (at) => (isArea ? `V${box.bottom}${at}` : "");
  return values.map((value, index) => {
    if (value == null) return "";
    const [left, right, y] = [px(steps[index].start_ns), px(steps[index].end_ns), py(value)];
    const start = values[index - 1] != null ? `V${y}` : isArea ? `M${left} ${box.bottom}V${y}` : `M${left} ${y}`;
    return `${start}H${right}${values[index + 1] == null ? floor("Z") : ""}`;
  }).join("");
}

/** The stretches of the steps that `is` picks. */
function stretches(steps, is) {
  const found = [];
  for (const { start_ns, end_ns } of steps.filter(is)) {
    if (found.at(-1)?.[1] === start_ns) found.at(-1)[1] = end_ns;
    else found.push([start_ns, end_ns]);
  }
  return found;
}

const isUnmeasured = (step) => step.measured_share < 0.99;
const isUnkept = (step) => step.measured_share > 0 && step.goodput_bytes == null;

/** Over all the steps. */
function headline(spec, { steps, values }, view) {
  const known = values.filter((value) => value != null);
  if (known.length === 0) return ABSENT;
  if (spec.isCount) return spec.isOfPoint && sum(known) === 0 ? "none seen" : count(sum(known));
  // A file's first and last steps reach past its frames.
  const { since_ns, until_ns } = view.whole ?? { since_ns: 0, until_ns: Infinity };
  const timed = steps.filter((_, index) => values[index] != null);
  const measured_ns = sum(timed.map((step) => step.measured_share * (Math.min(until_ns, step.end_ns) - Math.max(since_ns, step.start_ns))));
  if (spec.isArea) return rate(sum(timed.map((step) => step.goodput_bytes)) * 8e9 / (measured_ns > 0 ? measured_ns : Infinity));
  const ends = [Math.min(...known), Math.max(...known)].map(spec.format);
  return [...new Set(ends)].join(" to ");
}

function timeChart(spec, charts, view, prefix) {
  const { steps, step_ns } = charts;
  const { isCount, format = count, axis = countAxis } = spec;
  const lines = linesOf(spec, charts);
  const known = lines.flatMap((line) => line.values).filter((value) => value != null);
  const origin = view.present_ns ? steps[0]?.start_ns : ((view.whole ?? view).point.start_ns ?? steps[0]?.start_ns);
  const moment = ({ start_ns }) => (step_ns < 1e9 ? `+${time(Math.max(0, start_ns - origin))}` : `${step_ns >= 600e9 ? `${day(start_ns)} ` : ""}${clock(start_ns)}`);
  const readOut = (step, index) => () => {
    const values = lines.map(({ name, values }) => `${name} ${format(values[index])}`.trim()).join(", ");
    const doubt = step.measured_share === 0 ? ", not measured" : isUnmeasured(step) ? `, ${percent(step.measured_share)} measured` : isUnkept(step) ? ", not kept" : "";
    return `${moment(step)}: ${values}${spec.id === "faults" && step.fnr != null ? `, FNR ${ratio(step.fnr)}` : ""}${doubt}`;
  };
  const draw = (canvas) => [
    stretches(steps, (step) => isUnmeasured(step) || isUnkept(step)).map((ends) => canvas.band("unmeasured", ...ends)),
    view.finding && view.finding.end_ns >= steps[0].start_ns && view.finding.start_ns <= steps.at(-1).end_ns && canvas.band("marked", view.finding.start_ns, view.finding.end_ns),
    lines.toReversed().map(({ look, values }) => [
      (isCount || spec.isArea) && svg(`path.area.${look}`, { d: staircase(steps, values, canvas, true) }),
      svg(`path.line.${look}`, { d: staircase(steps, isCount ? values.map((value) => value || null) : values, canvas) }),
    ]),
  ];
  const meaning = isCount ? `in each ${duration(step_ns || 1e9)}` : charts.of !== "point" && !spec.isArea ? `${spec.meaning}, mean` : spec.meaning;
  const otherwise = steps.some((step) => step.measured_share > 0 && !isUnkept(step)) ? spec.otherwise : steps.some(isUnkept) ? "Not kept for this period." : "Nothing was measured.";
  return el("section.card.chart", { id: prefix + spec.id, "data-key": spec.id },
    head(spec.title, el("span.note", meaning)),
    known.length > 0 && legend(lines.filter((line) => line.values.some((value) => value != null)).map((line) => [line.look, [line.name && `${line.name} `, el("strong", headline(spec, line, view))]])),
    known.length === 0 ? empty(otherwise ?? "None.") : plot({
      id: prefix + spec.id, label: `${spec.title} over time`, axis: `${prefix}time`, isOfTime: true, draw,
      x: timeAxis(steps[0].start_ns, steps.at(-1).end_ns, origin), y: axis(known),
      stops: steps.map((step, index) => ({ from: step.start_ns, to: step.end_ns, text: readOut(step, index) })),
    }));
}

function timelines(charts, view, { prefix = "", ids = CHARTS.map((spec) => spec.id), whose }) {
  const [{ of, steps }, { hosts = [], job, qpn }] = [charts, view.selection ?? {}];
  const isNarrowed = hosts.length > 0 || job != null || qpn != null;
  const marks = [
    view.finding && ["marked", "the open finding"],
    steps.some(isUnmeasured) && ["unmeasured", "not measured"],
    steps.some(isUnkept) && ["unmeasured", "not kept: this pair was not among the worst or busiest"],
  ];
  return [
    el(".legend.caption", el("span", of !== "point" ? whose : isNarrowed ? "The selected traffic" : "All traffic at this point"), legend(marks.filter(Boolean))),
    CHARTS.filter((spec) => ids.includes(spec.id)).map((spec) => timeChart(spec, charts, view, prefix)),
  ];
}

function sizes({ sizes, isSummed }) {
  const lines = isSummed
    ? [["main", "mean", (fct) => mean(fct)], ["tail", "maximum", (fct) => fct.max_ns]]
    : [["main", "median", (fct) => fct.p50_ns], ["tail", "p99", (fct) => fct.p99_ns]];
  const title = head("FCT by message size", legend(lines));
  if (sizes.length === 0) return [title, empty(NO_TIMES)];
  const powers = sizes.map((row) => Math.log2(row.max_bytes));
  const [low, high] = [Math.min(...powers), Math.max(...powers)];
  const readOut = ({ max_bytes, fct }) => () =>
    `up to ${powerOfTwo(max_bytes)}: ${plural(fct.count, "message")}, ${lines.map(([, name, of]) => `${name} ${time(of(fct))}`).join(", ")}`;
  const draw = ({ px, py }) => lines.toReversed().map(([look, , of]) => {
    const spots = sizes.map((row, index) => `${px(powers[index])} ${py(of(row.fct))}`);
    return [svg(`path.line.${look}`, { d: `M${spots.join("L")}` }), svg(`path.dots.large.${look}`, { d: spots.map((spot) => `M${spot}h0`).join("") })];
  });
  return [title, plot({
    id: "sizes", label: "FCT by message size", axis: "size", size: [480, 170], draw,
    x: { from: low - 0.5, to: high + 0.5, ticks: multiples(Math.ceil((high - low + 1) / 7), low, high, low).map((power) => [power, powerOfTwo(2 ** power)]) },
    y: timesAxis(sizes.flatMap((row) => lines.map(([, , of]) => of(row.fct)))),
    stops: sizes.map((row, index) => ({ from: powers[index] - 0.5, to: powers[index] + 0.5, text: readOut(row) })),
  })];
}

function splitBar(parts, longest) {
  let before = 0;
  return svg("svg.bar", PARTS.map((part) => {
    const [x, width] = [before, parts[part]].map((ns) => `${(100 * ns) / (longest || 1)}%`);
    before += parts[part];
    return svg(`rect.${part}`, { x, width, height: "100%" });
  }));
}

function split({ io_paths, io_path_count, io_count }, state) {
  const paths = io_paths.filter((path) => path.mean_ns);
  if (paths.length === 0) {
    const why = io_count > 0 ? "The split needs the same I/Os seen at a compute-side and a storage-side point." : state.search || state.finding ? "No storage I/O matches." : "No storage I/O has been seen.";
    return [head("Where I/O time goes"), empty(why)];
  }
  const columns = [
    column("Mean", (row) => total(row.mean_ns), time),
    column("", (row) => row.mean_ns, (parts) => splitBar(parts, total(paths[0].mean_ns))),
    ...PARTS.map((part) => column(capital(part), (row) => row.mean_ns[part], time)),
    column("Slowest 1%", (row) => row.tail, (tail) => (tail ? `${time(total(tail.mean_ns))}, ${tail.dominant}` : ABSENT)),
  ];
  const first = (row) => [hosts(ioEnds(row)), el("span.note", ` ${row.protocol} ${row.op}`)];
  const attributes = (row) => [{ "data-key": `${pairKey(ioEnds(row))} ${row.protocol} ${row.op}` }, toPair(ioEnds(row))];
  return [
    head("Where I/O time goes", legend(PARTS.map((part) => [part, part]))),
    folded(paths, io_path_count, state, "splits", (rows) => table({ title: "Host → target", first, attributes, columns, rows })),
  ];
}

/** Later ones are drawn on top. Each has its look, its name and its shape. */
const TRACE_KINDS = {
  ack: ["dots.quiet", "ACK", "h0"],
  data: ["dots.main", "data", "h0"],
  late: ["dots.large.late", "late", "h0"],
  retransmission: ["dots.large.tail", "retransmission", "h0"],
  timeout: ["triangle", "timeout", "m0 -5l5 9h-10z"],
  nak: ["cross", "NAK", "m-4 -4l8 8m0 -8l-8 8"],
};

function tracePlot(id, caption, start_ns, dots) {
  const [times, psns] = [0, 1].map((at) => dots.map((dot) => dot[at]));
  const padded = (values, least) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return [low, high].map((end, index) => end + (index ? 1 : -1) * Math.max(least, 0.03 * (high - low)));
  };
  const [[from, to], [low, high], first] = [padded(times, 600), padded(psns, 1), start_ns + times[0]];
  const psnName = (psn) => String(((psn % 2 ** 24) + 2 ** 24) % 2 ** 24);
  const kinds = Object.entries(TRACE_KINDS).map(([kind, look]) => [look, dots.filter((dot) => dot[2] === kind)]).filter(([, own]) => own.length > 0);
  const draw = ({ px, py }) => kinds.map(([[look, , shape], own]) => svg(`path.${look}`, { d: own.map(([ns, psn]) => `M${px(start_ns + ns)} ${py(psn)}${shape}`).join("") }));
  return el("figure",
    el("figcaption", el("strong", caption), el("span.note", ` from ${clock(first, EXACT)}`)),
    plot({
      id, label: `PSN against time: ${caption}`, axis: id, isOfTime: true, size: [440, 200], draw,
      x: timeAxis(start_ns + from, start_ns + to, first, 5),
      y: { from: low, to: high, ticks: multiples(roundStep(Math.max(1, (high - low) / 5)), low, high).map((psn) => [psn, psnName(psn)]) },
      stops: dots.map(([ns, psn, kind]) => ({ from: start_ns + ns, to: start_ns + ns, text: () => `+${time(ns - times[0])}: ${TRACE_KINDS[kind][1]}, PSN ${psnName(psn)}` })),
    }),
    legend(kinds.map(([[look, name], own]) => [look.split(".").at(-1), `${name} ${count(own.length)}`])));
}

function trace(id, qpn, drawn, { since, until }) {
  const isWithin = ([ns]) => drawn.start_ns + ns >= (+since || 0) - 300 && drawn.start_ns + ns <= (+until || Infinity) + 300;
  const [all, near] = [drawn?.dots ?? [], drawn?.fault ? drawn.dots.slice(drawn.fault.start, drawn.fault.end) : []].map((dots) => dots.filter(isWithin));
  const title = head(`PSN against time, QP ${qpName(qpn)}`);
  if (all.length === 0) return [title, empty(`No packets of this QP were kept in this period. They are kept around faults${isFile ? ", for the worst QPs" : ", and while it is watched"}.`)];
  return el(".trace", title, el(".stretches",
    tracePlot(`${id}-all`, "The packets that were kept", drawn.start_ns, all),
    near.length > 0 && near.length < all.length && tracePlot(`${id}-near`, "Around the latest fault", drawn.start_ns, near)));
}
