// The fabric: its points, the hops between them and its parts, with each fault marked where it lies.

const LINKS_AT_FIRST = 6;
const NIC_SIDE = 10;
/** Cells in a line: of servers where rails lie above each other, and otherwise of a group's NICs. */
const LINE_CELLS = { aligned: 128, packed: 32 };
const GRID_KINDS = ["rail", "switch", "rack", "job"];

const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const toFinding = (found, view) => [goes(opening(found, view)), { "data-scroll": "findings" }];
const pointButton = (name, view) => el("button.point", goes({ point: name, offset: null }), { "aria-pressed": name === view.point.name }, name);

function hopLine(from, to, way, view) {
  const hop = view.hops.find((it) => it.from === from && it.to === to);
  const found = view.findings.find((it) => it.hop?.from === from && it.hop.to === to);
  const figure = (value, text, look) => el(`span.${value > 0 ? look : ""}`, text);
  const figures = !hop ? "no packets" : [
    el("span", plural(hop.packets, "packet")),
    figure(hop.lost_packets, `${count(hop.lost_packets)} lost`, "bad"),
    figure(hop.ecn_marks_added, plural(hop.ecn_marks_added, "mark"), "raised"),
    hop.delay_growth.count > 0 && el("span", { title: `The delay's growth over its minimum. Median: ${time(hop.delay_growth.p50_ns)}` }, `p99 +${time(hop.delay_growth.p99_ns)}`),
    hop.mirror_missed_packets > 0 && el("span", `${count(hop.mirror_missed_packets)} missed by the mirror`),
    hop.unverified_packets > 0 && el("span", `${count(hop.unverified_packets)} unverified`),
  ];
  return el(`${found ? "button" : "div"}.hop.${way}.${found?.severity ?? ""}`, { title: `${from} → ${to}` }, found && toFinding(found, view),
    found && el("strong", kindName(found.kind)), figures);
}

/** Each two points that have a hop, with both of its directions. Those with a fault come first. */
function pointLinks(view, state) {
  const endsOfHop = ({ from, to }) => JSON.stringify([from, to].sort((one, other) => view.points.indexOf(one) - view.points.indexOf(other)));
  const lossy = view.hops.filter((hop) => hop.lost_packets > 0);
  const links = [...new Set([...view.findings.flatMap((found) => found.hop ?? []), ...lossy, ...view.hops].map(endsOfHop))].map((ends) => JSON.parse(ends));
  const link = ([one, other]) =>
    el(".link", { "data-key": JSON.stringify([one, other]) }, pointButton(one, view), el("", hopLine(one, other, "there", view), hopLine(other, one, "back", view)), pointButton(other, view));
  const apart = view.points.filter((name) => !links.some((ends) => ends.includes(name)));
  return [
    el(".hops", (state.hops ? links : links.slice(0, LINKS_AT_FIRST)).map(link)),
    links.length > LINKS_AT_FIRST && el("button.more", goes({ hops: state.hops ? null : 1 }), state.hops ? "Show fewer" : `Show ${count(links.length - LINKS_AT_FIRST)} more`),
    apart.length > 0 && el(".links.apart", el("span.note", "No hop was measured at"), apart.map((name) => pointButton(name, view))),
    links.length > 0 && (view.isSummed || state.search) && el("p.note", `Hops count all traffic${view.isSummed ? " of the whole capture" : ""}.`),
  ];
}

/** By address, the worst finding that blames a part which holds it. A job's hosts change, so the finding's own count. */
function blamedNics({ nics, findings }) {
  const members = new Map(["server", "rail", "switch", "rack"].map((kind) => [kind, Map.groupBy(nics, (nic) => names.get(nic)?.[GROUP_KINDS[kind][1]])]));
  const within = ({ kind, name, address }, found) => (address ? [address] : members.has(kind) ? (members.get(kind).get(name) ?? []) : found.hosts);
  return new Map(findings.flatMap((found) => found.parts.flatMap((part) => within(part, found)).map((nic) => [nic, found])).reverse());
}

function partGrid(view, by) {
  const [blamed, serverOf] = [blamedNics(view), (nic) => names.get(nic)?.host ?? nic];
  const nics = view.nics.toSorted((one, other) => inOrder(serverOf(one), serverOf(other)) || inOrder(one, other));
  const groups = [...Map.groupBy(nics, (nic) => names.get(nic)?.[by])].sort(([one], [other]) => (one == null) - (other == null) || inOrder(one, other));
  const columns = new Map([...new Set(nics.map(serverOf))].map((server, index) => [server, index]));
  // A server's NICs lie in one column, unless two of them would share a cell.
  const isAligned = !by || (by === "rail" && groups.every(([, own]) => new Set(own.map(serverOf)).size === own.length));
  const line = LINE_CELLS[isAligned ? "aligned" : "packed"];

  function group([name, own]) {
    const places = own.map((nic, index) => (by && isAligned ? columns.get(serverOf(nic)) : index));
    const cell = (nic, index) => {
      const found = blamed.get(nic);
      const box = { x: (places[index] % line) * NIC_SIDE, y: Math.floor(places[index] / line) * NIC_SIDE, width: NIC_SIDE - 2, height: NIC_SIDE - 2, rx: 1.5 };
      return svg(`rect.nic.${found?.severity ?? ""}`, box, found ? toFinding(found, view) : goes({ search: nic, offset: null }), svg("title", hostDetails(nic), found && `: ${kindName(found.kind)}`));
    };
    const found = view.findings.find(({ parts }) => parts.some((part) => part.kind === by && part.name === name));
    const label = name == null ? el("span.note", by ? `no ${by}` : "NICs")
      : el(`button.host.${found?.severity ?? ""}`, found ? toFinding(found, view) : goes({ search: `${by}:${name}`, offset: null }), { title: `${by} ${name}` }, name);
    return el(".part", label, svg("svg", { viewBox: `0 0 ${line * NIC_SIDE} ${(Math.floor(places.at(-1) / line) + 1) * NIC_SIDE}` }, own.map(cell)));
  }
  const some = view.nic_count > nics.length ? `The first ${count(nics.length)} of ${count(view.nic_count)} NICs` : plural(nics.length, "NIC");
  return [
    el(`.parts.${isAligned ? "aligned" : ""}`, groups.map(group)),
    el("p.note", `${some} with traffic, one to a cell${by && isAligned ? ": a row is a rail, and a column a server" : ""}. Those of a part at fault are coloured.`),
  ];
}

function fabric(view, state) {
  const kinds = GRID_KINDS.filter((kind) => view.nics.some((nic) => names.get(nic)?.[kind]));
  const by = kinds.includes(state.gridby) ? state.gridby : kinds[0];
  const placed = view.findings.filter((found) => found.parts.length > 0).slice(0, FINDINGS_AT_FIRST);
  const fault = (found) => el("button.action", toFinding(found, view), el(`strong.${found.severity}`, kindName(found.kind)), " ", partNames(found));
  return [
    head("Fabric", kinds.length > 1 && choices(kinds.map((kind) => [kind, GROUP_KINDS[kind][0]]), by, (gridby) => ({ gridby }))),
    view.points.length > 1 && pointLinks(view, state),
    view.nics.length > 0 && partGrid(view, by),
    placed.length > 0 && el(".links.faults", placed.map(fault)),
  ];
}
