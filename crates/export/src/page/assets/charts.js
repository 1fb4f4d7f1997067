// The charts that the server drew, with their legends and read-outs; the heat map; the I/O split.

const HEAT_LEVELS = 6;
const SPLITS_AT_FIRST = 8;

/** `readOuts` has a text for each of the chart's stops. */
function chart(drawn, label, otherwise, readOuts = []) {
  if (!drawn) return empty(otherwise);
  const svg = new DOMParser().parseFromString(drawn.svg, "image/svg+xml").documentElement;
  const tips = drawn.stops.map((stop, index) => [stop, readOuts[index]]);
  return el(".chart", { role: "img", "aria-label": label, "data-tips": JSON.stringify(tips) }, svg);
}

/** What to say about the thing under the pointer. */
function tipAt({ target, clientX }) {
  const drawn = target.closest?.(".chart");
  if (!drawn) return target.closest?.("[data-tip]")?.dataset.tip;
  const svg = drawn.firstChild;
  const x = new DOMPoint(clientX).matrixTransform(svg.getScreenCTM().inverse()).x;
  return JSON.parse(drawn.dataset.tips).sort(([one], [other]) => Math.abs(one - x) - Math.abs(other - x))[0]?.[1];
}

function timelines({ history, timelines, point, present_ns }) {
  const { totals } = point;
  const seconds = (point.end_ns - point.start_ns) / 1e9;
  const whole = {
    goodput_bps: seconds > 0 ? (totals.goodput_bytes * 8) / seconds : null,
    fct_p50_ns: totals.fct.p50_ns,
    fct_p99_ns: totals.fct.p99_ns,
    fet_p50_bps: totals.fet.p50_bps,
    fet_p1_bps: totals.fet.p1_bps,
    fnr: totals.fnr,
  };
  const headline = present_ns ? (history.steps.at(-1) ?? {}) : whole;
  const period = present_ns ? `last ${time(history.step_ns)}` : "whole capture";
  const moment = (step) => (present_ns ? clock(step.start_ns) : `+${time(Math.max(0, step.start_ns - point.start_ns))}`);
  const untimed = totals.roce_packets > 0 ? "No message of more than one packet yet." : "No traffic yet.";
  const cards = [
    ["goodput", "Goodput", "payload, without retransmissions", rate, [["goodput_bps", ""]], "No traffic yet."],
    ["fct", "FCT", "flow completion time", time, [["fct_p50_ns", "median"], ["fct_p99_ns", "p99"]], untimed],
    ["fet", "FET", "flow effective throughput", rate, [["fet_p50_bps", "median"], ["fet_p1_bps", "p1"]], untimed],
    ["fnr", "FNR", "NAKs per message", ratio, [["fnr", ""]], "No messages yet."],
  ];
  return cards.map(([key, title, meaning, format, series, otherwise]) => {
    const values = (step) => series.map(([field, name]) => `${name} ${format(step[field])}`.trim());
    const readOuts = history.steps.map((step) => [moment(step), ...values(step)].join("\n"));
    return el("section.card", { id: key },
      head(title, el("span.note", meaning)),
      el(".figure", el("strong", format(headline[series[0][0]])),
        series[1] ? legend([["main", "median"], ["tail", values(headline)[1]]]) : el("span.note", period)),
      chart(timelines[key], `${title} over time`, present_ns ? otherwise : otherwise.replace(" yet", ""), readOuts));
  });
}

function sizes({ sizes, size_chart }) {
  const readOut = ({ max_bytes, fct }) =>
    `up to ${powerOfTwo(max_bytes)}: ${plural(fct.count, "message")}\nmedian ${time(fct.p50_ns)}\np99 ${time(fct.p99_ns)}`;
  return [
    head("FCT by message size", legend([["main", "median"], ["tail", "p99"]])),
    chart(size_chart, "FCT by message size", "Only messages of more than one packet have an FCT, and none has been seen.", sizes.map(readOut)),
  ];
}

/** Each with its name, its field, its format and its hue. */
const HEAT_MEASURES = {
  goodput: ["Goodput", "goodput_bytes", bytes, "calm"],
  fct: ["FCT p99", "fct_p99_ns", time, "calm"],
  faults: ["NAKs, retries", "faults", count, "alarm"],
  resent: ["Resent", "retransmitted_packets", count, "alarm"],
  ecn: ["ECN", "ecn_marked_packets", count, "alarm"],
};

function heat({ heat: { senders, receivers, cells }, pair_count }, chosen) {
  const key = Object.hasOwn(HEAT_MEASURES, chosen) ? chosen : "goodput";
  const [, field, format, hue] = HEAT_MEASURES[key];
  const measures = Object.entries(HEAT_MEASURES);
  const title = head("Senders by receivers", choices(measures.map(([key, [name]]) => [key, name]), key, (heat) => ({ heat })));
  if (cells.length === 0) return [title, empty("No host pairs.")];

  const most = Math.max(...cells.map((cell) => cell[field] ?? 0));
  const isFlagged = (cell) => hue === "calm" && cell.faults > 0;
  const grid = senders.map(() => receivers.map(() => el("td")));
  for (const cell of cells) {
    const [{ host: src, vni }, { host: dst }] = [senders[cell.row], receivers[cell.column]];
    const level = cell[field] ? Math.ceil((HEAT_LEVELS * cell[field]) / most) : 0;
    const tip = [`${hostName(src)} → ${hostName(dst)}`, ...measures.map(([, [name, field, format]]) => `${name}: ${format(cell[field])}`)];
    grid[cell.row][cell.column] = el(`td.level-${level}.${isFlagged(cell) ? "faulty" : ""}`, toPair({ src, dst, vni }), { "data-tip": tip.join("\n") });
  }
  // Where labels would collide, only every few is shown.
  const label = (ends, index) => index % Math.ceil(ends.length / 32) === 0 && host(ends[index].host);
  const density = senders.length > 32 ? "fine" : senders.length > 20 ? "dense" : senders.length > 6 || receivers.length > 6 ? "" : "few";
  return [
    title,
    el(`table.heat.${hue}.${density}.${receivers.length > 32 ? "narrow" : ""}`,
      el("thead", el("tr", el("th.corner", "from ↓ to →"), receivers.map((_, column) => el("th", label(receivers, column))))),
      el("tbody", grid.map((row, index) => el("tr", el("th", label(senders, index)), row)))),
    el(`.legend.scale.${hue}`, el("span", el("i.unused"), "no traffic"), el("span", el("i.level-0"), "0"),
      most > 0 && el("span", Array.from({ length: HEAT_LEVELS }, (_, level) => el(`i.level-${level + 1}`)), `up to ${format(most)}`),
      cells.some(isFlagged) && el("span", el("i.faulty"), "had NAKs or retries")),
    cells.length < pair_count && note(`Showing ${count(cells.length)} of ${count(pair_count)} pairs: those between the hosts with the most faults and traffic.`),
  ];
}

const PARTS = ["storage", "compute", "network", "transfer"];

function splitBar(parts, longest) {
  const svgElement = (name, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);
    Object.entries(attributes).forEach((attribute) => element.setAttribute(...attribute));
    return element;
  };
  const bar = svgElement("svg", { class: "bar" });
  let before = 0;
  for (const part of PARTS) {
    const [x, width] = [before, parts[part]].map((ns) => `${(100 * ns) / (longest || 1)}%`);
    bar.append(svgElement("rect", { class: part, x, width, height: "100%" }));
    before += parts[part];
  }
  return bar;
}

function split({ io_paths, io_path_count, io_count }, all) {
  const paths = io_paths.filter((path) => path.mean_ns);
  if (paths.length === 0) {
    const why = io_count > 0 ? "The split needs the same I/Os seen at a compute-side and a storage-side point." : "No storage I/O has been seen.";
    return [head("Where I/O time goes"), empty(why)];
  }
  const shown = all ? paths : paths.slice(0, SPLITS_AT_FIRST);
  const row = ({ host: src, target: dst, vni, op, ios, mean_ns, tail }) =>
    el("tr", toPair({ src, dst, vni }), { "data-tip": [`mean of ${plural(ios, "I/O")}`, ...PARTS.map((part) => `${part} ${time(mean_ns[part])}`), `slowest 1%: ${time(total(tail.mean_ns))}, mostly ${tail.dominant}`].join("\n") },
      el("th", hosts({ src, dst, vni })), el("td.note", op), el("td.wide", splitBar(mean_ns, total(paths[0].mean_ns))), el("td", time(total(mean_ns))));
  return [
    head("Where I/O time goes", legend(PARTS.map((part) => [part, part]))),
    el(".scroll", el("table.split", el("tbody", shown.map(row)))),
    el(".foot", el("span.note", `Mean latency, slowest first: ${count(shown.length)} of ${plural(io_path_count, "path")}`),
      paths.length > SPLITS_AT_FIRST && el("button.more", goes({ splits: all ? null : 1 }), all ? "Show fewer" : "Show more")),
  ];
}

const TRACE_KINDS = {
  data: ["main", "data"],
  ack: ["quiet", "ACK"],
  late: ["late", "late"],
  retransmission: ["tail", "retransmission"],
  nak: ["cross", "NAK"],
  timeout: ["triangle", "timeout"],
};

function trace(flow, drawn) {
  const title = head(`PSN against time, QP ${qpName(flow.qpn)}`);
  if (!drawn?.all) {
    const why = flow.has_trace ? "This file holds the plots of the worst QPs only." : "Only a QP that is watched or has had a fault has this plot.";
    return [title, empty(why)];
  }
  const stretch = (caption, { start_ns, entries, chart: drawn }) =>
    el("figure", el("figcaption", el("strong", caption), el("span.note", ` from ${clock(start_ns, { fractionalSecondDigits: 3 })}`)),
      chart(drawn, `PSN against time: ${caption}`),
      legend(entries.filter(([, number]) => number > 0).map(([kind, number]) => [TRACE_KINDS[kind][0], `${TRACE_KINDS[kind][1]} ${count(number)}`])));
  return [title, el(".stretches", stretch("Latest packets", drawn.all), drawn.fault && stretch("Around the latest fault", drawn.fault))];
}
