// The numbers inside a report file. For a part of the capture, its tables are summed up from slots of time.

const MOST_CHARTED_HOSTS = 16;
const MOST_NICS = 4096;
const FEWEST_STEPS = 8;

/** The same orders as the API's, for pairs and QPs: the larger comes first. A file's rows come worst first. */
const ORDERS = {
  worst: (row) => (row.isSummed ? 1e6 * row.failed_messages + total(row.naks) + row.timeouts + row.other_retries + 1 - 1 / (2 + row.bytes) : 0),
  goodput: (row) => row.goodput_bytes ?? total(row.message_bytes),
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

/** A test of one alias, or `null` unless the text is a LID or a GUID. */
function portTest(text) {
  const [, lid] = text.match(/^lid:\s*(\d+|0x[\da-f]+)$/) ?? [];
  const [, guid] = text.match(/^(?:guid:\s*|(?=0x|.{4}:))(?:0x)?([\da-f]{16}|[\da-f]{4}(?::[\da-f]{4}){3})$/) ?? [];
  const guidBits = guid && BigInt(`0x${guid.replaceAll(":", "")}`).toString(2).padStart(64, "0");
  return lid ? (alias) => alias === `lid:${+lid}` : guid ? (alias) => addressBits(alias)?.endsWith(guidBits) : null;
}

/** As the API's `search`. */
function hostTest(search) {
  const part = (search ?? "").trim().toLowerCase();
  const [prefix, known] = [prefixBits(part), new Map()];
  const [, kind, group] = part.match(/^(server|rail|switch|rack|job)\s*:\s*(.*)$/) ?? [];
  const isAlias = prefix ? (alias) => addressBits(alias)?.startsWith(prefix) : portTest(part);
  const test = (address) =>
    isAlias ? aliasesOf(address).some(isAlias)
    : kind ? names.get(address)?.[GROUP_KINDS[kind][1]]?.toLowerCase() === group
    : [address, ...Object.values(names.get(address) ?? {})].some((text) => text?.toLowerCase().includes(part));
  return (address) => (known.has(address) ? known : known.set(address, test(address))).get(address);
}

const ownHosts = (finding) => (finding?.hosts.length > 0 && finding.hosts.length <= MOST_CHARTED_HOSTS ? finding.hosts : null);

/** As the API's `finding`. */
function holdsPair(finding, ends) {
  if (finding?.src && finding.dst) return ends.includes(finding.src) && ends.includes(finding.dst);
  return ownHosts(finding)?.some((own) => ends.includes(own)) ?? true;
}

const per = (part, whole) => (whole > 0 ? part / whole : null);
const endsOf = ([src, dst, vni, vlan]) => ({ src, dst, vni, vlan });

/** Slots hold sums and maxima, and so give no quantiles. */
const SUMMED = {
  traffic: (sums) => ({
    ...sums,
    isSummed: true,
    faulty: sums.naks + sums.fatal_naks + sums.timeouts + sums.other_retries + sums.failed > 0,
    messages: { complete: sums.complete },
    naks: { retried: sums.naks, fatal: sums.fatal_naks },
    fnr: per(sums.naks, sums.all),
    failed_messages: sums.failed,
    retransmitted_packets: sums.resent,
    fct_mean_ns: per(sums.time_ns, sums.timed),
    fct_max_ns: sums.timed > 0 ? sums.time_max_ns : null,
    fet_bps: per(sums.rate_bps, sums.rated),
    ack_latency_max_ns: sums.acked > 0 ? sums.ack_max_ns : null,
  }),
  activity: (sums, ios) => ({
    goodput_bytes: sums.bytes,
    messages: sums.all,
    naks: sums.naks,
    retries: sums.timeouts + sums.other_retries,
    failures: sums.failed + sums.fatal_naks,
    retransmitted_packets: sums.resent,
    ecn_marked_packets: sums.marks,
    cnps: sums.cnps,
    fct_mean_ns: per(sums.time_ns, sums.timed),
    fet_mean_bps: per(sums.rate_bps, sums.rated),
    timed_messages: sums.rated,
    ios: ios.complete,
    io_errors: ios.failed + ios.abandoned,
    iol_mean_ns: per(ios.time_ns, ios.timed),
  }),
};

/** One point's slots. */
function slotted({ start_ns, slot_ns, columns, rows }) {
  const blank = () => Object.fromEntries(columns.map((name) => [name, 0]));
  const add = (sums, cell) => {
    for (let at = 1; at < cell.length; at += 2) {
      const name = columns[cell[at]];
      sums[name] = name.includes("max") ? Math.max(sums[name], cell[at + 1]) : sums[name] + cell[at + 1];
    }
    return sums;
  };
  const ofKind = (kind) => rows.filter(([row]) => kind in row).map(([row, cells]) => [row[kind], cells]);
  /** The script's instants are a little coarse. */
  const slotsOf = (since, until) => [Math.floor((since + 300 - start_ns) / slot_ns), Math.ceil((until - 300 - start_ns) / slot_ns)];
  return {
    slot_ns,
    blank,
    widened: (since, until) => slotsOf(since, until).map((slot) => start_ns + slot * slot_ns),
    /** Each row of a kind that has anything in that time, with its sums. */
    sums(kind, since, until) {
      const [first, end] = slotsOf(since, until);
      const within = ofKind(kind).map(([key, cells]) => [key, cells.filter(([slot]) => slot >= first && slot < end)]);
      return within.filter(([, cells]) => cells.length > 0).map(([key, cells]) => [key, cells.reduce(add, blank())]);
    },
    /** Of the rows that `isOwn` picks among the traffic of one kind and the I/Os of another. */
    steps(kinds, isOwn, since, until) {
      const [first, end] = slotsOf(since, until);
      const [traffic, ios] = kinds.map((kind) => {
        const all = Array.from({ length: Math.max(0, end - first) }, blank);
        const cells = ofKind(kind).flatMap(([key, cells]) => (isOwn(key) ? cells : []));
        cells.forEach((cell) => all[cell[0] - first] && add(all[cell[0] - first], cell));
        return all;
      });
      return traffic.map((sums, index) => {
        const from = start_ns + (first + index) * slot_ns;
        return { start_ns: from, end_ns: from + slot_ns, measured_share: 1, goodput_bps: (sums.bytes * 8e9) / slot_ns, ...SUMMED.activity(sums, ios[index]) };
      });
    },
  };
}

/** The parts of a view that its slots give. */
function summedView(whole, slots, since, until) {
  const sums = (kind) => slots.sums(kind, since, until);
  const sides = new Map(whole.point.io.map((row) => [`${row.host} ${row.target}`, row.side]));
  const io = sums("io").map(([[[host, target, vni, vlan], namespace, protocol, op], it]) => ({
    host, target, vni, vlan, namespace, protocol, op,
    side: sides.get(`${host} ${target}`),
    ios: it.complete, bytes: it.bytes, errors: it.failed, failovers: it.failovers, abandoned: it.abandoned,
    iol: { count: it.timed, sum_ns: it.time_ns, max_ns: it.timed > 0 ? it.time_max_ns : null },
    dal: { count: it.dals, sum_ns: it.dal_ns },
    dpl: { count: it.dpls, sum_ns: it.dpl_ns },
  }));
  const io_paths = sums("path").map(([[[host, target, vni, vlan], protocol, op], it]) => ({
    host, target, vni, vlan, protocol, op, ios: it.complete, mean_ns: Object.fromEntries(PARTS.map((part) => [part, it[`${part}_ns`] / it.complete])),
  }));
  const [traffic, ios] = ["host", "host_io"].map((kind) => new Map(sums(kind).map(([key, it]) => [String(key), it])));
  const activity = (key) => SUMMED.activity(traffic.get(String(key)) ?? slots.blank(), ios.get(String(key)) ?? slots.blank());
  const addresses = new Set([...traffic.keys(), ...ios.keys()].map((key) => key.split(",")[0]));
  const hosts = [...addresses].map((host) => ({ host, sent: activity([host, false]), received: activity([host, true]) }));
  const weight = ({ sent, received }) => sum([sent, received].map((it) => faultsOf(it) + it.io_errors + 1 - 1 / (2 + it.goodput_bytes)));
  const cells = new Map(whole.heat.cells.map((cell) => [String([cell.row, cell.column]), cell]));
  const heatCell = ([[by, ...key], it]) => {
    const own = SUMMED.activity(it, it);
    return by === whole.heat.by && cells.has(String(key)) ? [{ ...cells.get(String(key)), ...own, faults: faultsOf(own) }] : [];
  };
  return {
    point: {
      ...whole.point,
      hosts: hosts.sort((a, b) => weight(b) - weight(a)),
      io: io.sort((a, b) => b.errors + b.abandoned - a.errors - a.abandoned || b.iol.max_ns - a.iol.max_ns),
    },
    io_paths: io_paths.sort((a, b) => total(b.mean_ns) - total(a.mean_ns)),
    sizes: sums("size").map(([power, it]) => ({ max_bytes: 2 ** power, fct: { count: it.timed, sum_ns: it.time_ns, max_ns: it.time_max_ns } })),
    heat: { ...whole.heat, cells: sums("heat").flatMap(heatCell) },
  };
}

function fileSource({ title, points, jobs, job_views }) {
  points.forEach(({ view }) => learnNames(view));
  const nics = [...names.keys()];
  let zooms;
  const slotsAt = (index) => (zooms ??= JSON.parse(byId("zoom").textContent).map((zoom) => zoom && slotted(zoom)))[index];

  function scope(state) {
    const index = Math.max(0, points.findIndex(({ view }) => view.point.name === state.point));
    const { steps } = points[index].view.charts;
    const [first, last] = [steps[0]?.start_ns ?? 0, steps.at(-1)?.end_ns ?? 0];
    const confined = (text, otherwise) => Math.min(last, Math.max(first, +text || otherwise));
    const asked = [confined(state.since, first), confined(state.until, last)];
    // A period of another point's clock can lie wholly outside this capture.
    const [since, until] = asked[0] < asked[1] ? asked : [first, last];
    const finding = points[index].view.findings.find((found) => found.id === state.finding);
    const picks = hostTest(state.search);
    const isWanted = (src, dst) => (picks(src) || picks(dst)) && holdsPair(finding, [src, dst]);
    const slots = (since > first || until < last) && slotsAt(index);
    const hasOtherClock = (found) => points.some(({ view }) => view.point.name === found.point && (view.since_ns > last || view.until_ns < first));
    const isDuring = (found) => (since === first && until === last) || hasOtherClock(found) || (found.start_ns <= until && found.end_ns >= since);
    return { ...points[index], index, since, until, isDuring, finding, picks, isWanted, slots };
  }

  /** Those of some hosts where the slots have enough to draw, or else the point's. */
  function charts({ view, index, since, until }, of, kinds, isOwn) {
    const slots = of && slotsAt(index);
    const [steps, reverse_steps] = slots ? [false, true].map((isReverse) => slots.steps(kinds, (key) => isOwn(key, isReverse), since, until)) : [[]];
    const own = view.charts.steps.filter((step) => step.start_ns < until - 300 && step.end_ns > since + 300);
    const pauses = (step) => sum(own.filter((it) => it.start_ns >= step.start_ns && it.start_ns < step.end_ns).map((it) => it.pause_frames));
    if (steps.length < Math.min(FEWEST_STEPS, own.length) || steps.length === 0) return { ...view.charts, steps: own };
    return { of, step_ns: slots.slot_ns, steps: steps.map((step) => ({ ...step, pause_frames: pauses(step) })), reverse_steps };
  }
  const pairCharts = (where, ends) =>
    charts(where, where.pairs.some((row) => row.src === ends[0] && row.dst === ends[1]) && "pair", ["pair", "io"], (key, isReverse) => {
      const [src, dst] = Array.isArray(key[0]) ? key[0] : key;
      return src === ends[+isReverse] && dst === ends[+!isReverse];
    });

  const listed = (rows, key, { sort = "worst", src, dst, vni, only, offset = 0, limit = Infinity }) => {
    const matches = (row) => (!src || (row.src === src && row.dst === dst)) && (vni == null || row.vni === +vni) && (!only || row.faulty);
    const score = (row) => (Object.hasOwn(ORDERS, sort) ? ORDERS[sort] : ORDERS.worst)(row) ?? 0;
    const found = rows.filter(matches).sort((one, other) => score(other) - score(one));
    return { total: found.length, offset: +offset, [key]: found.slice(+offset, +offset + limit) };
  };

  return {
    title,
    job: (key) => job_views.find((job) => job.key === key),
    async view(state) {
      const where = scope(state);
      const { heats, since, until, isDuring, finding, picks, isWanted, slots } = where;
      const whole = { ...where.view, heat: heats.find(({ by }) => by === state.heatby) ?? where.view.heat };
      const [since_ns, until_ns] = slots ? slots.widened(since, until) : [whole.since_ns, whole.until_ns];
      const view = { ...whole, ...(slots && summedView(whole, slots, since, until)), since_ns, until_ns, finding, isSummed: Boolean(slots), cannotZoom: slots === null, whole };
      const during = whole.findings.filter(isDuring);
      const [hosts, io] = [view.point.hosts.filter((row) => picks(row.host)), view.point.io.filter((row) => isWanted(row.host, row.target))];
      const io_paths = view.io_paths.filter((path) => isWanted(path.host, path.target));
      const isOwn = ([address, isReceived], isReverse) => isReceived === isReverse && picks(address) && (ownHosts(finding)?.includes(address) ?? true);
      return {
        ...view,
        ...((slots || state.search || finding) && { host_count: hosts.length, io_count: io.length, io_path_count: io_paths.length }),
        point: { ...view.point, hosts, io, ...((slots || state.search) && { groups: groupsOfHosts(hosts) }) },
        io_paths,
        jobs,
        nics: nics.slice(0, MOST_NICS),
        nic_count: nics.length,
        finding_count: during.length,
        earlier_findings: whole.findings.filter((found) => found.severity !== "info" && !isDuring(found) && found.end_ns < since).length,
        findings: during.filter((found) => !state.search || [...found.hosts, ...found.qps.flatMap((qp) => [qp.src, qp.dst])].some(picks)),
        changes: whole.changes?.filter((change) => !change.host || picks(change.host) || (change.target && picks(change.target))),
        charts: finding?.src && finding.dst
          ? pairCharts(where, [finding.src, finding.dst])
          : charts(where, (state.search || ownHosts(finding)) && "hosts", ["host", "host_io"], isOwn),
      };
    },
    async pairs(state, list) {
      const { pairs, slots, since, until, isWanted } = scope(state);
      const summed = ([key, sums]) => ({ ...SUMMED.traffic(sums), ...endsOf(key), goodput_bytes: sums.bytes, ecn_marked_packets: sums.marks });
      return listed((slots ? slots.sums("pair", since, until).map(summed) : pairs).filter((row) => isWanted(row.src, row.dst)), "pairs", list);
    },
    async flows(state, list) {
      const { flows, slots, since, until } = scope(state);
      const wholes = new Map(flows.filter((row) => row.src === list.src && row.dst === list.dst).map((row) => [row.qpn, row]));
      const summed = ([[key, qpn, isPartial], sums]) => ({
        ...wholes.get(qpn), ...SUMMED.traffic(sums), ...endsOf(key), qpn, message_bytes: { complete: sums.bytes }, retransmitted_packets: null, ...(isPartial && { fnr: null }),
      });
      return listed(slots ? slots.sums("qp", since, until).map(summed) : flows, "flows", list);
    },
    async pair(state, { src, dst, qpn }, isTraceEnough) {
      const where = scope(state);
      const trace = where.flows.find((row) => row.src === src && row.dst === dst && row.qpn === +qpn)?.trace;
      return { trace, charts: !isTraceEnough && pairCharts(where, [src, dst]) };
    },
  };
}

const source = byId("data") ? fileSource(JSON.parse(byId("data").textContent)) : server;
const isFile = source !== server;
