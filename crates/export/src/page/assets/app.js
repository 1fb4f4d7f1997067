// The page's state is the address's fragment, so that Back, a bookmark and a pasted link all work.

const REFRESH_MS = 2000;
const HOUR_MS = 3600e3;

const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function go(changes) {
  const state = { ...readState(), ...("src" in changes && { qpoffset: null }), ...changes };
  const fragment = new URLSearchParams(Object.entries(state).filter(([, value]) => value != null && value !== ""));
  // Unlike a change of `location.hash`, this never scrolls.
  history.pushState(null, "", `#${fragment}`);
  navigate();
}

/** The latest view. */
let view;
/** Answers that arrive after the state has changed again are dropped. */
let generation = 0;
let timer;
let heatShown;

/** A refusal is shown in the place of what was asked for. */
async function fill(id, build) {
  const asked = generation;
  const content = await build().catch((error) => (error.isRefusal ? empty(error.message) : Promise.reject(error)));
  if (asked === generation) show(byId(id), content);
}

async function findingsOf(state) {
  if (!state.when || !source.findings) return findings(view.findings, view, state);
  const ns = (ms) => (Number.isFinite(ms) ? `${Math.max(0, Math.round(ms))}000000` : null);
  const now = view.present_ns ? view.present_ns / 1e6 : Date.now();
  const period = state.when === "between"
    ? { since: ns(Date.parse(state.since)) ?? 0, until: ns(Date.parse(state.until)) }
    : { since: ns(now - state.when * HOUR_MS) };
  const [past] = await Promise.all([source.findings(period), source.learnAllNames()]);
  return findings(past.findings, view, state, past.omitted);
}

async function pairsOf(state) {
  const typed = state.host?.trim();
  const named = () => [...names].find(([, name]) => name.host?.toLowerCase() === typed.toLowerCase())?.[0];
  if (typed && !prefixBits(typed) && !named()) await source.learnAllNames?.();
  const host = !typed ? null : prefixBits(typed) ? typed : named();
  if (typed && !host) return empty("Give a host's whole name, its address, or a prefix such as 10.0.0.0/24.");
  const listed = async (sort) => {
    const query = { point: view.point.name, sort, host, only: state.only, offset: state.offset, limit: PAGE_ROWS };
    return pairs(await source.pairs(query), view, { ...state, sort });
  };
  // A very large fabric cannot be sorted by a quantile. The table stays, so that another order can be chosen.
  return listed(state.sort).catch(async (error) => {
    if (!error.isRefusal) throw error;
    return [el("p.banner", `Shown worst first, because ${error.message}.`), await listed(undefined)];
  });
}

async function pairOf(state) {
  const { src, dst, vni } = state;
  const query = { point: view.point.name, src, dst, vni };
  const [found, list, chosen] = await Promise.all([
    source.pairs({ ...query, limit: PAGE_ROWS }),
    source.flows({ ...query, sort: state.qpsort, offset: state.qpoffset, limit: QP_ROWS }),
    state.qpn && source.flows({ ...query, qpn: state.qpn, limit: 1 }),
  ]);
  const pair = found.pairs.find((row) => String(row.vni ?? undefined) === String(vni)) ?? found.pairs[0];
  const flow = (chosen || list).flows[0];
  return pairPanel(state, { pair, list, flow, drawn: flow?.has_trace && (await source.trace(query.point, flow)) });
}

function showView(state) {
  document.title = `rocetap: ${source.title ?? view.point.name}`;
  show(byId("top"), header(view, state.paused));
  show(byId("health"), health(view));
  show(byId("timelines"), timelines(view));
  // Its thousands of cells would slow down every click.
  if (heatShown?.view !== view || heatShown.measure !== state.heat) show(byId("heat"), heat(view, state.heat));
  heatShown = { view, measure: state.heat };
  show(byId("sizes"), sizes(view));
  show(byId("split"), split(view, state.splits));
  show(byId("ios"), ios(view, state.ios));
  byId("ios").hidden = view.io_count === 0;
  document.querySelector("main").hidden = false;
}

async function update(mustAsk) {
  const [state, asked, started] = [readState(), ++generation, performance.now()];
  clearTimeout(timer);
  try {
    if (mustAsk || !view || view.point.name !== (state.point ?? view.points[0])) {
      const answer = await source.view(state.point);
      if (asked !== generation) return;
      view = answer;
    }
    showView(state);
    const isOpen = Boolean(state.src && state.dst);
    await Promise.all([
      isOpen && fill("pair", () => pairOf(state)),
      fill("findings", () => findingsOf(state)),
      fill("pairs", () => pairsOf(state)),
    ]);
    if (asked !== generation) return;
    if (!isOpen) byId("pair").close();
    else if (!byId("pair").open) {
      byId("pair").showModal();
      byId("pair").focus();
    }
    show(byId("trouble"));
  } catch (error) {
    // Anything but a failed request is a fault of this script, and belongs in the console.
    if (!error.isUnanswered && !error.isRefusal) reportError(error);
    show(byId("trouble"), el("p.banner", `Not up to date: ${error.message}. Trying again.`));
  }
  if (asked === generation && source === server && !state.paused) {
    // A large fabric is asked less often.
    timer = setTimeout(refresh, Math.max(REFRESH_MS, 4 * (performance.now() - started)));
  }
}

function refresh() {
  if (document.hidden) timer = setTimeout(refresh, REFRESH_MS / 4);
  else update(true);
}

function navigate() {
  const state = readState();
  for (const field of [...byId("period"), ...byId("filter")]) {
    if (field.type === "checkbox") field.checked = state[field.name] === field.value;
    else if (field.value !== (state[field.name] ?? "")) field.value = state[field.name] ?? "";
    if (field.type === "datetime-local") field.parentNode.hidden = state.when !== "between";
  }
  byId("period").hidden = !source.findings;
  byId("tip").hidden = true;
  // A selection would hold back the change that was just asked for.
  if (!document.activeElement.matches("input")) getSelection().removeAllRanges();
  update(false);
}

addEventListener("popstate", navigate);
addEventListener("submit", (event) => event.preventDefault());
addEventListener("change", ({ target }) => {
  go({ [target.name]: target.type === "checkbox" && !target.checked ? null : target.value, offset: null });
});
addEventListener("search", ({ target }) => target.value || go({ host: null }));
addEventListener("click", ({ target, clientX, clientY }) => {
  const link = target.closest("[data-go]");
  const isSelecting = !getSelection().isCollapsed && link?.contains(getSelection().anchorNode);
  if (link && !isSelecting) go(JSON.parse(link.dataset.go));
  if (link?.dataset.scroll) byId(link.dataset.scroll).scrollIntoView();
  const box = byId("pair").getBoundingClientRect();
  if (target === byId("pair") && (clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom)) go(NO_PAIR);
});
byId("pair").addEventListener("cancel", () => go(NO_PAIR));
addEventListener("pointermove", (event) => {
  const [tip, text] = [byId("tip"), tipAt(event)];
  tip.hidden = !text;
  tip.textContent = text ?? "";
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tip.style.left = beside(event.clientX, tip.offsetWidth, document.documentElement.clientWidth);
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
});
navigate();
