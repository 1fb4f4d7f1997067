// Where the numbers come from: a running appliance, or the data inside a report file.

const server = {
  async ask(path, parameters) {
    const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
    const unanswered = () => Promise.reject(Object.assign(new Error("the appliance does not answer"), { isUnanswered: true }));
    const response = await fetch(`${path}?${query}`, { signal: AbortSignal.timeout(60_000) }).catch(unanswered);
    const answer = await response.json().catch(unanswered);
    if (!response.ok) throw Object.assign(new Error(answer.error), { isRefusal: true });
    learnNames(answer);
    return answer;
  },
  view: (point) => server.ask("page/view", { point }),
  pairs: (query) => server.ask("api/v1/pairs", query),
  flows: (query) => server.ask("api/v1/flows", query),
  findings: (period) => server.ask("api/v1/findings", period),
  /** A view names only the hosts that it shows. */
  async learnAllNames() {
    if (Date.now() < server.namesFreshUntil) return;
    await server.ask("page/names", {});
    server.namesFreshUntil = Date.now() + 60_000;
  },
  namesFreshUntil: 0,
  trace: (point, { src, dst, vni, qpn }) => server.ask("page/trace", { point, src, dst, vni, qpn }),
};

/** The same orders as the API's, for pairs and QPs: the larger comes first. A file's rows come worst first. */
const ORDERS = {
  worst: () => 0,
  goodput: (row) => row.goodput_bytes ?? total(row.message_bytes),
  peak_goodput: (row) => row.peak_goodput_bps,
  messages: (row) => total(row.messages),
  naks: (row) => total(row.naks),
  fnr: (row) => row.fnr,
  timeouts: (row) => row.timeouts,
  retransmissions: (row) => row.retransmitted_packets,
  ecn_marks: (row) => row.ecn_marked_packets,
  cnps: (row) => row.cnps,
  coverage: (row) => 1 / (row.coverage ?? Infinity),
  fct: (row) => row.fct?.p99_ns ?? row.fct_max_ns,
  fet: (row) => 1 / (row.fet?.p50_bps ?? row.fet_bps ?? Infinity),
  ack_latency: (row) => row.ack_latency?.p99_ns ?? row.ack_latency_max_ns,
};

/** An address as a string of bits, or `null` for any other text. */
function addressBits(text) {
  const bits = (parts, radix, width) => parts.map((part) => parseInt(part, radix).toString(2).padStart(width, "0")).join("");
  if (/^(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3}$/.test(text)) return `4${bits(text.split("."), 10, 8)}`;
  if (!/^[\da-f:]+$/i.test(text) || !URL.canParse(`http://[${text}]`)) return null;
  const [front, back = []] = text.split("::").map((half) => half.split(":").filter(Boolean));
  return `6${bits([...front, ...Array(8 - front.length - back.length).fill("0"), ...back], 16, 16)}`;
}

/** The leading bits that an address or a prefix stands for, or `null`. */
function prefixBits(text) {
  const [, address, length] = text.match(/^([^/]*)(?:\/(\d+))?$/) ?? [];
  const bits = address ? addressBits(address) : null;
  return length == null ? bits : bits && +length < bits.length ? bits.slice(0, +length + 1) : null;
}

function fileSource({ title, points }) {
  points.forEach((point) => [point, point.view].forEach(learnNames));
  const find = (name) => points.find(({ view }) => view.point.name === name) ?? points[0];
  const list = (key) => async ({ point, sort = "worst", host, src, dst, vni, qpn, only, offset = 0, limit }) => {
    const prefix = host && prefixBits(host);
    const isNear = (address) => addressBits(address)?.startsWith(prefix);
    const matches = (row) =>
      (!host || isNear(row.src) || isNear(row.dst)) &&
      (!src || (row.src === src && row.dst === dst)) &&
      (vni == null || row.vni === +vni) &&
      (qpn == null || row.qpn === +qpn) &&
      (!only || row.faulty);
    const score = (row) => (ORDERS[sort] ?? ORDERS.worst)(row) ?? 0;
    const rows = find(point)[key].filter(matches).sort((one, other) => score(other) - score(one));
    return { total: rows.length, offset: +offset, [key]: rows.slice(+offset, +offset + limit) };
  };
  return {
    title,
    view: async (point) => find(point).view,
    pairs: list("pairs"),
    flows: list("flows"),
    trace: async (_, flow) => flow.trace,
  };
}

const source = byId("data") ? fileSource(JSON.parse(byId("data").textContent)) : server;
