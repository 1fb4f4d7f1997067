// NCCL's jobs: hosts against time, who waits for whom, and where the connections' time went.

const JOB_KINDS = ["late_rank", "collective_hang"];
/** Each with its look and its words. A host that is waited on is not blamed. */
const MARKS = { hung: ["critical", "hung"], late: ["critical", "late"], awaited: ["plain", "waited on"] };
const JOB_BUTTONS = 12;
const NARROW_PIXELS = 700;
const TIME_PARTS = [["sender_wait_ns", "tail", "waiting for the sender"], ["receiver_wait_ns", "late", "waiting for the receiver"], ["transfer_ns", "main", "transfer"]];

const jobOfFinding = (found, { jobs }) =>
  JOB_KINDS.includes(found?.kind) ? jobs.find((job) => job.findings.includes(found.id) || (found.job && job.name === found.job)) : undefined;

function chosenJob(view, state) {
  const worst = ["critical", "warning"].map((severity) => view.jobs.find((job) => job.severity === severity)).find(Boolean);
  return view.jobs.find(({ key }) => key === state.job) ?? jobOfFinding(view.finding, view) ?? worst ?? view.jobs[0];
}

/** The latest answer, which stays as long as its view does. */
let jobShown;

async function askJob(view, state) {
  const key = chosenJob(view, state)?.key;
  if (key == null) return null;
  if (jobShown?.view !== view || jobShown.key !== key) {
    const job = isFile ? source.job(key) : (await server.send("page/job", { key })).job;
    if (job) learnNames(job);
    jobShown = { view, key, job };
  }
  return jobShown.job;
}

const jobHostName = ({ server, address }) => el("span.host", { title: server ?? address }, shortName(server ?? address));
const markTag = ({ mark }) => mark && tag(...MARKS[mark]);
const isBlamed = ({ mark }) => mark === "hung" || mark === "late";

function jobChoices({ jobs }, chosen, state) {
  const sorted = jobs.toSorted((one, other) => (other === chosen) - (one === chosen) || Boolean(other.severity) - Boolean(one.severity));
  const listed = state.jobs ? jobs : jobs.filter((job) => sorted.indexOf(job) < JOB_BUTTONS);
  const label = (job) => [el(`span.host.${job.severity ? "bad" : ""}`, job.name ?? `with ${shortName(job.key)}`), ` · ${plural(job.host_count, "host")}`];
  return el(".links",
    choices(listed.map((job) => [job.key, label(job)]), chosen.key, (job) => ({ job })),
    jobs.length > JOB_BUTTONS && el("button.more", goes({ jobs: state.jobs ? null : 1 }), state.jobs ? "Show fewer" : `Show ${count(jobs.length - JOB_BUTTONS)} more`));
}

function jobFigures(job) {
  const bus = job.bus_bandwidth_bps;
  return facts([
    ["Pattern", capital(job.pattern)],
    ["Hosts", [count(job.host_count), job.nic_count > job.host_count && el("span.note", ` with ${plural(job.nic_count, "NIC")}`)]],
    ["Step", time(job.step_ns)],
    ["Communicating, with waits", share(job.communicating_share)],
    ["Waiting for the last host", share(job.waiting_share)],
    ["Bus bandwidth", bus == null ? [ABSENT, el("span.note", job.pattern === "ring" ? " needs a whole ring, and 1 ms of data a step" : " only for rings")] : [`${bytes(bus / 8)}/s`, el("span.note", ` ${rate(bus)}`)]],
  ]);
}

function laneName({ first, last, host_count }) {
  if (last) return [jobHostName(first), el("span.note", `and ${count(host_count - 1)} more`)];
  return [jobHostName(first), first.ranks && el("span.note", { title: first.ranks }, first.ranks), markTag(first)];
}

function jobTimeline({ timeline, close_up, latecomers, host_count, chains }, state) {
  if (!timeline.lanes.some((lane) => lane.waits.length > 0)) return [el("h3", "Hosts against time"), empty("No wait or transfer of its latest steps was seen.")];
  // A fault shows in the steps. Without one they are only ticks.
  const span = close_up ? (state.jobspan ?? (chains ? "steps" : "collective")) : "steps";
  const { start_ns, length_ns, beyond_ns, cells, lanes } = span === "collective" ? close_up : timeline;
  const [hasLateness, isShared] = [lanes.some((lane) => lane.lateness_ns != null), lanes.some((lane) => lane.last)];
  // A transfer can be a millionth of its step, and must still be seen.
  const runs = (look, all, least = 1) =>
    all.length > 0 && svg(`path.runs.${look}`, { d: all.map(([at, length]) => `M${Math.min(at, cells - least)} 0h${Math.max(least, length)}v1h-${Math.max(least, length)}z`).join("") });
  const lane = (it) => el(`.lane.${!it.last && isBlamed(it.first) ? "blamed" : ""}`,
    el(".who", laneName(it)),
    svg("svg", { viewBox: `0 0 ${cells} 1`, preserveAspectRatio: "none", "aria-hidden": true }, runs("holds-up", it.holds_up), runs("tail", it.waits), runs("main", it.transfers, 3)),
    el(`span.lateness.${!it.last && it.first.mark === "late" ? "bad" : ""}`, hasLateness && [it.last && it.lateness_ns > 0 && "≤ ", time(it.lateness_ns)]));
  const offsets = multiples(roundStep(Math.max(1, length_ns / (innerWidth < NARROW_PIXELS ? 2 : 6))), 0, 0.94 * length_ns);
  const mark = (offset) => svg("svg", { x: `${(100 * offset) / length_ns}%` }, svg("path.grid", { d: "M0.5 0v15" }), svg("text", { x: 4, y: 13 }, tick(SCALES.time)(offset)));
  const looks = [["tail", "waits for data"], ["main", "transfer"], lanes.some((it) => it.holds_up.length > 0) && ["holds-up", "keeps others waiting"], ["idle", "computes, or is out of view"]];
  return [
    el(".head", el("h3", "Hosts against time"), legend(looks.filter(Boolean)),
      close_up && choices([["steps", "Latest steps"], ["collective", "Longest collective"]], span, (jobspan) => ({ jobspan }))),
    el(".lanes", lanes.map(lane), el(".axis", el("span"), svg("svg", offsets.map(mark)), el("span.lateness", hasLateness && "lateness"))),
    note(`From ${instant(start_ns, EXACT)}. `,
      beyond_ns > 0 && `The waits at the right edge go on for another ${time(beyond_ns)}. `,
      isShared && "A shared row shows what any of its hosts does. ",
      hasLateness && "Lateness is how long after the median host one arrives, on average."),
    latecomers.length > 0 && [
      el("button.more", goes({ lateness: state.lateness ? null : 1 }),
        state.lateness ? "Hide the list" : latecomers.length < host_count ? `List the ${count(latecomers.length)} latest hosts` : "List each host's lateness"),
      state.lateness && el("ol.chain.latecomers", latecomers.map((host) => el("li", hostBox(host, lateBy(host.lateness_ns))))),
    ],
  ];
}

/** `figure` stands under its name. */
const hostBox = (host, figure) =>
  el(`.box.${isBlamed(host) ? "blamed" : ""}`, el("", jobHostName(host), markTag(host)), el(".note", [host.ranks, figure].filter(Boolean).join(" · ")));
const lateBy = (ns) => ns != null && (ns > 0 ? `+${time(ns)}` : "on time");

function branches({ roots, others }, figure, rest) {
  const level = (children, others, words) => (children.length > 0 || others > 0) &&
    el("ul", children.map((it) => el("li", hostBox(it.host, figure(it)), level(it.children, it.others, "more"))), others > 0 && el("li", el(".box.several", `${count(others)} ${words}`)));
  return el(".scroll", { tabindex: -1 }, el(".branches", level(roots, others, rest)));
}

function whoWaits(job) {
  const { chains, tree, timeline: { lanes } } = job;
  const titled = (words, drawn) => [el(".head", el("h3", "Who waits for whom"), el("span.note", words)), drawn];
  if (chains) {
    const isOutOfView = !chains.roots.some(({ host }) => isBlamed(host));
    const words = `Each host waits for the one that it points to.${isOutOfView ? " The chains leave the view here: a host that is waited on may be waiting for another." : ""}`;
    return titled(words, branches(chains, ({ host, wait_ns }) => (wait_ns == null ? host.mark === "late" && lateBy(host.lateness_ns) : `waits ${time(wait_ns)}`), "more, on other chains"));
  }
  if (tree) return titled("Each host points to a parent, which waits for its data. A host in both of NCCL's trees is drawn once.", branches(tree, ({ host }) => lateBy(host.lateness_ns), "more"));
  const box = (lane) => (lane.last ? el(".box.several", plural(lane.host_count, "host")) : hostBox(lane.first, lateBy(lane.lateness_ns)));
  if (job.is_in_order) {
    const back = job.is_closed && el("li", el(".box.several", "back to ", jobHostName(lanes[0].first)));
    return titled("Data follows the arrows, so each host waits for the one before it.", el("ol.chain.ordered", lanes.map((lane) => el("li", box(lane))), back));
  }
  const [alone, shared] = [lanes.filter((lane) => !lane.last).sort((one, other) => other.lateness_ns - one.lateness_ns), sum(lanes.map((lane) => (lane.last ? lane.host_count : 0)))];
  const words = job.pattern === "all-to-all" ? "Each host waits for all others." : "The wire shows no single order of its hosts.";
  return titled(`${words}${alone[0]?.lateness_ns ? " The latest come first." : ""}`,
    el("ol.chain", alone.map((lane) => el("li", box(lane))), shared > 0 && el("li", el(".box.several", plural(shared, "more host")))));
}

function jobConnections({ connections, connection_count, point }, state) {
  const parts = (row) => TIME_PARTS.map(([key]) => row[key] + (key === "sender_wait_ns" ? (row.open_ns ?? 0) : 0));
  const longest = Math.max(1, ...connections.map((row) => sum(parts(row))));
  const bar = (row) => svg("svg.bar", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true },
    parts(row).map((ns, index, all) => svg(`rect.${TIME_PARTS[index][1]}`, { x: (100 * sum(all.slice(0, index))) / longest, width: (100 * ns) / longest, height: 1 })));
  const columns = [
    column("Its time", (row) => row, bar),
    connections.some((row) => row.open > 0) && column("Open for", (row) => row.open_ns, time, { help: "How long its open clear-to-sends have had no data" }),
    column("For sender", (row) => row.sender_wait_ns, time, { help: "In all: the receiver had announced a buffer, and no data was under way" }),
    column("For receiver", (row) => row.receiver_wait_ns, time, { help: "In all: no buffer was announced, in the middle of a collective" }),
    column("Transfer", (row) => row.transfer_ns, time),
    column("Longest wait", (row) => row.longest_wait_ns, time, { help: "From a clear-to-send to its own data" }),
    column("Transfers", (row) => row.transfers, count),
    column("Data", (row) => row.bytes, bytes),
  ].filter(Boolean);
  const first = (row) => [hosts(row), el("span.note", row.rank != null && ` from rank ${row.rank},`, ` QP ${qpName(row.qpn)}`)];
  const attributes = (row) => [{ "data-key": `${pairKey(row)} ${row.qpn}` }, goes({ ...pairState(row), point })];
  return [
    el(".head", el("h3", "Time of each connection, since it was first seen"), legend(TIME_PARTS.map(([, ...entry]) => entry))),
    folded(connections, connection_count, state, "connections", (rows) => table({ title: "Sender → receiver", first, attributes, columns, rows })),
  ];
}

/** A finding outlives its job, and the card then says so. */
const hasJobCard = (view) => view.jobs.length > 0 || JOB_KINDS.includes(view.finding?.kind);

function jobCard(view, state, job) {
  const chosen = chosenJob(view, state);
  const title = head("NCCL jobs", chosen && jobChoices(view, chosen, state));
  const isOfFinding = chosen && jobOfFinding(view.finding, view) === chosen;
  const isGone = JOB_KINDS.includes(view.finding?.kind) && !jobOfFinding(view.finding, view) && !state.job;
  if (!job || isGone) return [title, empty("Jobs hold only their latest steps, and those of this job are not at hand.")];
  const isPast = Boolean(state.until) && view.point.name === job.point && +state.until < job.timeline.start_ns;
  if (isPast && !isOfFinding) {
    return [title, el("p.empty", "Jobs hold only their latest steps, and this period is before them. ", action({ since: null, until: null, finding: null, paused: null }, "Show the latest"))];
  }
  const cautions = [
    !job.is_whole && "Only a part of this job is in view, so hosts and waits may be missing. Figures that need all of it are absent.",
    isOfFinding && !chosen.current_findings.includes(view.finding.id) && "The open finding is over. Jobs hold only their latest steps, so these came after it.",
  ].filter(Boolean);
  const basis = job.steps > 0 ? `Over its latest ${plural(job.steps, "step")}, whatever the period and the filter` : "No steps were seen";
  return [
    title,
    cautions.length > 0 && el("ul.cautions", cautions.map((text) => el("li", text))),
    el(".figures", jobFigures(job), note(`${basis}. Last active ${instant(job.end_ns)}`, view.points.length > 1 && [", at ", el("span.host", job.point)], ".")),
    el("section.against-time", jobTimeline(job, state)),
    el("section.who-waits", whoWaits(job)),
    el("section.connections", jobConnections(job, state)),
  ];
}
