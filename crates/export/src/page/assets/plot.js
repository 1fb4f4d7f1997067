// Draws a plot as SVG, and reads it out under a cursor that a pointer or the arrow keys move.

/** By id: what a plot needs once it is drawn. */
const plots = new Map();
/** Plots on one axis share their cursor. It is at a value of that axis. */
const cursors = new Map();

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function multiples(step, from, to, origin = 0) {
  const first = Math.ceil((from - origin) / step);
  return Array.from({ length: Math.max(0, Math.min(20, Math.floor((to - origin) / step) - first + 1)) }, (_, index) => origin + (first + index) * step);
}

/** An axis has its ends, its ticks with their labels, and the scale that it is linear in. */
function linearAxis(most, label, leastStep = 0) {
  const step = Math.max(leastStep, roundStep((most || 1) / 4));
  const to = Math.max(1, Math.ceil(most / step)) * step;
  return { from: 0, to, ticks: multiples(step, 0, to * 1.001).map((at) => [at, label(at)]) };
}

function decadeAxis(values, label) {
  const [low, high] = [Math.floor(Math.log10(Math.max(1, Math.min(...values)))), Math.ceil(Math.log10(Math.max(1, ...values)) + 1e-9)];
  const powers = multiples(Math.ceil((high - low) / 4), low, high, low);
  return { from: 10 ** low, to: 10 ** high, scale: (value) => Math.log10(Math.max(1, value)), ticks: powers.map((power) => [10 ** power, label(10 ** power)]) };
}

/** By the clock; or, for a few seconds or less, from `origin`. */
function timeAxis(from, to, origin, most = 4) {
  const least = (to - from) / most;
  if (least < 1e9) {
    const offsets = multiples(roundStep(Math.max(1, least)), from - origin, to - origin);
    return { from, to, ticks: offsets.map((offset) => [origin + offset, `+${tick(SCALES.time)(offset)}`]) };
  }
  const seconds = CLOCK_STEPS.find((step) => step * 1e9 >= least) ?? roundStep(least / 86400e9) * 86400;
  const midnight = new Date(from / 1e6).setHours(0, 0, 0, 0) * 1e6;
  const label = (at) => (seconds >= 86400 ? day(at).slice(5) : clock(at, seconds >= 60 ? { second: undefined } : {}));
  return { from, to, ticks: multiples(seconds * 1e9, from, to, midnight).map((at) => [at, label(at)]) };
}

/**
 * `draw` is given the two axes' functions, and returns SVG elements. Each of `stops` is a stretch of x, with a function
 * that gives its read-out. `axis` names the cursor, and only a plot of time can be dragged.
 */
function plot({ id, label, size: [width, height] = [360, 150], x, y, draw, stops, axis, isOfTime }) {
  const box = { left: Math.max(58, ...y.ticks.map(([, text]) => 10 + 7 * text.length)), right: width - 12, top: 8, bottom: height - 20 };
  const place = ({ from, to, scale = (value) => value }, start, end) => (value) =>
    +(start + ((end - start) * (scale(value) - scale(from))) / (scale(to) - scale(from) || 1)).toFixed(1);
  const across = place(x, box.left, box.right);
  const [px, py] = [(value) => Math.min(box.right, Math.max(box.left, across(value))), place(y, box.bottom, box.top)];
  plots.set(id, { px, stops, axis, isOfTime, valueAt: (at) => x.from + ((at - box.left) / (box.right - box.left)) * (x.to - x.from) });
  const band = (look, from, to) => svg(`rect.${look}`, { x: px(from), width: Math.max(1.5, px(to) - px(from)).toFixed(1), y: box.top, height: box.bottom - box.top });
  const hint = `${label}. The arrow keys read it out${isOfTime ? "; with Shift they select a period, and Enter zooms to it" : ""}.`;
  return el(".plot", { "data-plot": id, tabindex: 0, role: "group", "aria-label": hint },
    svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true },
      y.ticks.map(([at, text]) => [svg("path.grid", { d: `M${box.left} ${py(at)}H${box.right}` }), svg("text.y", { x: box.left - 5, y: py(at) + 3.5 }, text)]),
      x.ticks.map(([at, text]) => [svg("path.grid", { d: `M${px(at)} ${box.bottom}v4` }), svg("text.x", { x: Math.min(px(at), width - 3.5 * text.length), y: height - 4 }, text)]),
      draw({ px, py, band, box }),
      svg("rect.cursor", { x: 0, width: 0, y: box.top, height: box.bottom - box.top })),
    el("p.read-out", { "aria-live": "off" }));
}

/** The nearest. */
function stopIndex({ stops }, value) {
  const distances = stops.map(({ from, to }) => (value >= from && value < to ? -1 : Math.min(Math.abs(from - value), Math.abs(to - value))));
  return distances.indexOf(Math.min(...distances));
}

/** The stretch from a cursor's anchor to itself, and the stop that it is on. */
function selected(drawn) {
  const cursor = cursors.get(drawn.axis);
  if (!cursor || drawn.stops.length === 0) return null;
  const [stop, other] = [cursor.at, cursor.anchor ?? cursor.at].map((value) => drawn.stops[cursor.index ?? stopIndex(drawn, value)]);
  const anchor = cursor.anchor == null ? other : drawn.stops[stopIndex(drawn, cursor.anchor)];
  return { stop, from: Math.min(stop.from, anchor.from), to: Math.max(stop.to, anchor.to), isRange: anchor !== stop };
}

function showCursors() {
  for (const element of document.querySelectorAll("[data-plot]")) {
    const drawn = plots.get(element.dataset.plot);
    const { stop, from, to } = selected(drawn) ?? {};
    const [cursor, readOut] = [element.querySelector(".cursor"), element.querySelector(".read-out")];
    cursor.setAttribute("x", stop ? drawn.px(from) : 0);
    cursor.setAttribute("width", stop ? Math.max(1, drawn.px(to) - drawn.px(from)) : 0);
    readOut.setAttribute("aria-live", element === document.activeElement ? "polite" : "off");
    const text = stop?.text() ?? "";
    if (readOut.textContent !== text) readOut.textContent = text;
  }
}
