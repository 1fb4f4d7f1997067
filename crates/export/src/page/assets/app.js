// The page's state is the address's fragment, so that Back, a bookmark and a pasted link all work.

const REFRESH_MS = 2000;
/** An answer that takes longer leaves the page behind. */
const LATE_MS = 3000;
const TRACED_FINDINGS = 5;

const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The latest view, and the part of the state that it answers. */
let view;
let viewKey;
/** Answers that arrive after the state has changed again are dropped. */
let generation = 0;
let timer;
let heatShown;
/** What the pulse says is wrong, and why the latest request failed. */
const troubles = { appliance: null, request: null };

const keyOf = ({ point, since, until, search, finding, compare, heatby }) => JSON.stringify([point, since, until, search, finding, compare, heatby]);

async function go(changes, { isTyped } = {}) {
  const before = readState();
  const state = { ...before, ...("src" in changes && { qpoffset: null, qpsearch: null }), ...changes };
  // Unlike a change of `location.hash`, this never scrolls.
  history[isTyped && Object.keys(changes)[0] in before ? "replaceState" : "pushState"](null, "", `#${query(state)}`);
  if (!changes.paused) return navigate();
  // What is on the page stays, and later requests ask for its period.
  [viewKey, generation] = [keyOf(readState()), generation + 1];
  showControls(readState());
  showStatus();
}

const isSelecting = () => !getSelection().isCollapsed && !document.activeElement.matches("input");

function showStatus() {
  const state = readState();
  const hold = state.paused ? "Paused" : view && isMoving(view, state) && !view.appliance.input_ended && isSelecting() && "Held while text is selected";
  const status = { trouble: troubles.appliance ?? troubles.request, hold };
  document.body.classList.toggle("stale", Boolean(status.trouble));
  show(byId("trouble"), banner(view, status));
  show(byId("pair-trouble"), banner(view, status, true));
  if (!view) return;
  document.title = `${status.trouble ? "Not up to date: " : ""}rocetap: ${source.title ?? view.point.name}`;
  show(byId("top"), header(view, state, status));
  show(byId("moves"), moves(view, state));
  show(byId("health"), health(view, status.trouble));
  if (view.mode) show(byId("mode"), mode(view.mode, view.unknown_names));
}

function showControls(state) {
  const fields = { ...Object.fromEntries([...byId("controls"), ...byId("qp-filter")].map((field) => [field.name, field])) };
  const local = (ns) => (+ns > 0 ? `${day(+ns)}T${clock(+ns)}` : "");
  const isOffered = [...fields.last.options].some(({ value }) => value === (state.since ?? ""));
  const last = isOffered && !state.until ? (state.since ?? "") : "between";
  const values = { last, since: local(state.since), until: local(state.until), compare: state.compare ?? "", search: state.search ?? "", qpsearch: state.qpsearch ?? "" };
  // A field that is being typed in is ahead of the state.
  for (const [name, value] of Object.entries(values)) if (!fields[name].matches("input:focus") && fields[name].value !== value) fields[name].value = value;
  byId("between").hidden = isFile || last !== "between";
}

async function askPairs(state) {
  const listed = async (sort) => ({ sort, ...(await source.pairs(state, { sort, only: state.only, offset: state.offset, limit: PAGE_ROWS })) });
  // A very large fabric cannot be sorted by a quantile. The table stays, so that another order can be chosen.
  return listed(state.sort).catch(async (error) => (error.isRefusal ? { ...(await listed(undefined)), refusal: error.message } : Promise.reject(error)));
}

/** By id. An appliance is asked only for that of the open finding. */
async function askTraces(state, { finding, findings }) {
  const wanted = [finding, ...(isFile ? findings.slice(0, TRACED_FINDINGS) : [])].filter((found) => found?.qps[0]?.qpn != null && !STORAGE_KINDS.includes(found.kind));
  const ask = async ({ id, point, qps }) => [id, (await source.pair({ ...state, point, search: null }, qps[0], true)).trace];
  return new Map(await Promise.all(wanted.map(ask)));
}

function showView(state, list, traces, job) {
  const own = view.finding;
  const whose = own?.src && own.dst ? hosts(own, own.names) : ["The traffic of ", own && ownHosts(own) ? affectedHosts(own) : `the hosts that match “${state.search}”`];
  show(byId("findings"), findings(view, state, traces));
  byId("jobs").hidden = !hasJobCard(view);
  show(byId("jobs"), !byId("jobs").hidden && jobCard(view, state, job));
  byId("fabric").hidden = view.points.length < 2 && view.nics.length === 0;
  show(byId("fabric"), !byId("fabric").hidden && fabric(view, state));
  show(byId("timelines"), timelines(view.charts, view, { whose }));
  byId("changes").hidden = !view.changes && !view.baseline;
  show(byId("changes"), !byId("changes").hidden && changes(view, state));
  // Its thousands of cells would slow down every click.
  if (heatShown?.heat !== view.heat || heatShown.measure !== state.heat) show(byId("heat"), heat(view, state.heat));
  heatShown = { heat: view.heat, measure: state.heat };
  show(byId("sizes"), sizes(view));
  show(byId("split"), split(view, state));
  show(byId("pairs"), pairs(list, view, state));
  byId("groups").hidden = view.point.groups.length === 0;
  show(byId("groups"), !byId("groups").hidden && groupTable(view, state));
  show(byId("hosts"), hostTable(view, state));
  byId("ios").hidden = view.io_count === 0;
  show(byId("ios"), ios(view, state));
  byId("controls").elements.last.options[0].text = view.present_ns ? "Last minute" : "Whole capture";
  byId("controls").hidden = document.querySelector("main").hidden = false;
}

/** All of it is fetched before any is shown, so the page is never half of one moment and half of another. */
async function update(isRefresh) {
  const [asked, started, wanted] = [++generation, performance.now(), readState()];
  clearTimeout(timer);
  const late = setTimeout(() => asked === generation && ((troubles.request = "the appliance is slow to answer"), showStatus()), LATE_MS);
  try {
    const fresh = isRefresh || viewKey !== keyOf(wanted) ? await source.view(wanted) : view;
    const state = { ...wanted, point: fresh.point.name };
    const [list, traces, job, pair] = await Promise.all([askPairs(state), askTraces(state, fresh), askJob(fresh, state), state.src && state.dst && askPair(state)]);
    if (asked !== generation) return;
    troubles.request = null;
    if (!isRefresh || !view || !(drag || isSelecting())) {
      [view, viewKey] = [fresh, keyOf(wanted)];
      showView(state, list, traces, job);
      if (pair) showPair(state, view, pair);
      else byId("pair").close();
      if (pair && !byId("pair").open) (byId("pair").showModal(), byId("pair").focus());
      showCursors();
      showHeatCursor();
    }
  } catch (error) {
    if (asked !== generation) return;
    // Anything but a failed request is a fault of this script, and belongs in the console.
    if (!error.isUnanswered && !error.isRefusal) reportError(error);
    troubles.request = error.message;
  } finally {
    clearTimeout(late);
  }
  showStatus();
  // A large fabric is asked less often.
  if (!isFile) timer = setTimeout(refresh, troubles.request ? REFRESH_MS / 2 : Math.max(REFRESH_MS, Math.min(30_000, 4 * (performance.now() - started))));
}

function refresh() {
  const state = readState();
  if (document.hidden) timer = setTimeout(refresh, REFRESH_MS / 4);
  else if (!view || isMoving(view, state)) update(true);
  else if (troubles.request) update(false);
}

function navigate() {
  showControls(readState());
  // A selection would hold back what comes next.
  if (!document.activeElement.matches("input")) getSelection().removeAllRanges();
  return update(false);
}

addEventListener("popstate", navigate);
document.addEventListener("selectionchange", () => isFile || showStatus());
document.querySelectorAll(".of-appliance").forEach((element) => (element.hidden = isFile));
navigate();
if (!isFile) {
  server.watchPulse((trouble) => {
    // It stays behind until the first answer after the outage is shown.
    [troubles.request, troubles.appliance] = [trouble ?? troubles.appliance, trouble];
    showStatus();
    if (!trouble) update(!readState().paused);
  });
}
