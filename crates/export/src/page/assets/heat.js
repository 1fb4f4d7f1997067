// Senders by receivers.

const HEAT_LEVELS = 24;
const HEAT_WIDTH = 520;
const HEAT_LABELS = 104;

/** Each with its name, its field, its format and its hue. */
const HEAT_MEASURES = {
  goodput: ["Goodput", "goodput_bytes", bytes, "main"],
  fct: ["Mean FCT", "fct_mean_ns", time, "main"],
  faults: ["NAKs, retries", "faults", count, "bad"],
  resent: ["Resent", "retransmitted_packets", count, "bad"],
  ecn: ["ECN", "ecn_marked_packets", count, "bad"],
};

/** What a row can be: its title, and its plural. */
const HEAT_UNITS = { address: ["Addresses", "addresses"], server: ["Servers", "servers"], rail: ["Rails", "rails"] };

/** The map that is drawn, and the row and column of its cursor. */
const heatMap = { cursor: null, size: [0, 0] };

function heat({ heat: { by, offered, groups, cells, unkept } }, chosen) {
  const key = Object.hasOwn(HEAT_MEASURES, chosen) ? chosen : unkept.includes("goodput_bytes") ? "faults" : "goodput";
  const [name, field, format, hue] = HEAT_MEASURES[key];
  const measures = Object.entries(HEAT_MEASURES);
  const title = head("Senders by receivers", choices(measures.map(([key, [name]]) => [key, name]), key, (heat) => ({ heat })),
    offered.length > 1 && choices(offered.map((by) => [by, HEAT_UNITS[by][0]]), by, (heatby) => ({ heatby })));
  if (cells.length === 0) return [title, empty("No host pairs.")];
  if (unkept.includes(field)) return [title, empty(`Only the worst and busiest pairs of this period were kept. A map of “${name}” would show which those were, and not the fabric.`)];

  // Where pairs were left out, an empty cell could be one of them, so all look alike.
  const isWhole = !unkept.includes("goodput_bytes");
  const [rows, columns] = ["row", "column"].map((end) => (isWhole ? [...new Set(cells.map((cell) => cell[end]))].sort((a, b) => a - b) : [...groups.keys()]));
  const isGrouped = groups.some(([, , members]) => members > 1);
  const room = ({ row, column }) => Math.max(1, groups[row][2] * (groups[column][2] - (row === column)));
  const level = (cell) => (cell[field] ?? 0) / (isGrouped && key !== "fct" ? room(cell) : 1);
  const most = Math.max(...cells.map(level));
  const side = Math.min(44, (HEAT_WIDTH - HEAT_LABELS) / Math.max(rows.length, columns.length));
  const [left, gap] = [HEAT_LABELS + (HEAT_WIDTH - HEAT_LABELS - side * columns.length) / 3, side > 9 ? 1 : 0];
  const groupName = ([first, last, members]) => (members > 1 ? `${shortName(first)} to ${shortName(last)}` : shortName(first));
  const labels = (ends, make) => ends.map((group, index) => index % Math.ceil(12 / side) === 0 && make(shortName(groups[group][0]), (index + 0.5) * side));
  const longest = Math.max(...columns.map((group) => shortName(groups[group][0]).length));
  const [top, fit] = [Math.min(HEAT_LABELS, 10 + 6.2 * longest), (text) => (text.length > 16 ? { textLength: HEAT_LABELS - 8, lengthAdjust: "spacingAndGlyphs" } : {})];
  const corner = (cell) => [left + columns.indexOf(cell.column) * side, top + rows.indexOf(cell.row) * side];
  const square = (cell) => `M${corner(cell).map((at) => at.toFixed(2))}h${(side - gap).toFixed(2)}v${(side - gap).toFixed(2)}h${(gap - side).toFixed(2)}z`;
  const byLevel = Map.groupBy(cells.filter((cell) => isWhole || cell[field] > 0), (cell) => (level(cell) > 0 ? Math.max(3, Math.round((HEAT_LEVELS * level(cell)) / most)) : 0));
  const flagged = hue === "main" && !unkept.includes("faults") ? cells.filter((cell) => cell.faults > 0) : [];

  const cellAt = ([row, column]) => cells.find((cell) => cell.row === rows[row] && cell.column === columns[column]);
  Object.assign(heatMap, { left, top, side, cellAt, size: [rows.length, columns.length] });
  heatMap.readOut = ([row, column]) => {
    const [cell, ends] = [cellAt([row, column]), `${groupName(groups[rows[row]])} → ${groupName(groups[columns[column]])}`];
    const known = measures.filter(([, [, field]]) => !unkept.includes(field));
    return `${ends}: ${cell ? known.map(([, [name, field, format]]) => `${name} ${format(cell[field])}`).join(" · ") : isWhole ? "no traffic" : "none"}`;
  };
  const shades = [0.2, 0.4, 0.6, 0.8, 1].map((opacity, index) => svg(`rect.${hue}`, { x: 12 * index, width: 11, height: 10, "fill-opacity": opacity }));
  return [
    title,
    el(".heat", { tabindex: 0, role: "group", "aria-label": "Senders by receivers. The arrow keys read it out, and Enter opens a pair." },
      svg("svg", { viewBox: `0 0 ${HEAT_WIDTH} ${top + side * rows.length + 2}`, "aria-hidden": true },
        svg("text.y", { x: left - 6, y: top - 6 }, "from ↓ to →"),
        labels(rows, (text, at) => svg("text.y.host", { x: left - 6, y: top + at + 3.5 }, fit(text), text)),
        labels(columns, (text, at) => svg("text.host", { transform: `translate(${left + at + 3.5} ${top - 6}) rotate(-90)` }, fit(text), text)),
        svg("rect.frame", { x: left - 1, y: top - 1, width: side * columns.length + 2 - gap, height: side * rows.length + 2 - gap }),
        [...byLevel].map(([level, own]) => svg(`path.cells.${level ? hue : "zero"}`, { d: own.map(square).join(""), "fill-opacity": level ? level / HEAT_LEVELS : null, "shape-rendering": gap ? null : "crispEdges" })),
        ["halo", "bad"].map((look, index) => svg(`path.flags.${look}`, {
          d: flagged.map((cell) => `M${corner(cell).map((at) => (at + (side - gap) / 2).toFixed(1))}h0`).join(""),
          "stroke-width": Math.min(9, side * 0.8) * (index ? 0.7 : 1),
        })),
        svg("rect.outline", { width: 0, height: side })),
      el("p.read-out", { "aria-live": "polite" })),
    el(".legend.scale",
      el("span", el("i.unused"), isWhole ? "no traffic" : "none"), isWhole && el("span", el("i.zero"), "0"),
      most > 0 && el("span", svg("svg.shades", { viewBox: "0 0 59 10" }, shades), `up to ${(most < 10 && format === count ? ratio : format)(most)}${isGrouped && key !== "fct" ? " a pair" : ""}`),
      flagged.length > 0 && el("span", el("i.bad"), "had NAKs or retries")),
    (isGrouped || by !== "address") && note(`Each row and column is ${isGrouped ? `${groups[0][2]} neighbouring ${HEAT_UNITS[by][1]}` : `a ${by}`}, and every pair counts. A cell opens its worst pair.`),
  ];
}

function showHeatCursor() {
  const { cursor, size, left, top, side, readOut } = heatMap;
  const [outline, text] = [".heat .outline", ".heat .read-out"].map((selector) => document.querySelector(selector));
  if (!outline) return;
  const isShown = cursor?.every((at, axis) => at >= 0 && at < size[axis]);
  Object.entries(isShown ? { x: left + cursor[1] * side, y: top + cursor[0] * side, width: side } : { width: 0 }).forEach((entry) => outline.setAttribute(...entry));
  text.textContent = isShown ? readOut(cursor) : "";
}
