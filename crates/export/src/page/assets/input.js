// Pointers and keys.

const TYPING_MS = 120;
const DRAG_PIXELS = 6;

/** Where a drag on a plot began, while it lasts. */
let drag = null;
let typing;

const inSvg = (element, { clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(element.querySelector("svg").getScreenCTM().inverse());

function zoomTo(drawn) {
  const { from, to, isRange } = selected(drawn) ?? {};
  cursors.delete(drawn.axis);
  showCursors();
  if (isRange && drawn.isOfTime) go({ since: digits(from), until: digits(to), paused: null, offset: null });
}

function openHeatCell() {
  const worst = heatMap.cursor && heatMap.cellAt(heatMap.cursor)?.worst;
  if (worst) go(pairState(endsOf(worst)));
}

function point(event) {
  const [element, map] = [drag?.element ?? event.target.closest?.("[data-plot]"), event.target.closest?.(".heat")];
  const keepsCursor = document.activeElement.matches("[data-plot], .heat") && !element && !map;
  if (keepsCursor) return;
  cursors.clear();
  heatMap.cursor = null;
  if (element) {
    const drawn = plots.get(element.dataset.plot);
    const isDragged = drag && drawn.isOfTime && Math.abs(event.clientX - drag.clientX) > DRAG_PIXELS;
    cursors.set(drawn.axis, { at: drawn.valueAt(inSvg(element, event).x), anchor: isDragged ? drag.at : null });
  } else if (map) {
    const { x, y } = inSvg(map, event);
    heatMap.cursor = [y - heatMap.top, x - heatMap.left].map((offset) => Math.floor(offset / heatMap.side));
  }
  showCursors();
  showHeatCursor();
}

function keyOnPlot(drawn, { key, shiftKey }) {
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[key];
  if (key === "Enter") zoomTo(drawn);
  if (!step) return key === "Enter";
  const cursor = cursors.get(drawn.axis);
  const from = cursor ? (cursor.index ?? stopIndex(drawn, cursor.at)) : step > 0 ? -1 : drawn.stops.length;
  const index = Math.max(0, Math.min(drawn.stops.length - 1, from + step));
  const at = (drawn.stops[index].from + drawn.stops[index].to) / 2;
  // Packets can share an instant, so their plots go by position. Steps slide along, and go by time.
  const isInstant = drawn.stops[index].from === drawn.stops[index].to;
  cursors.set(drawn.axis, { at, index: isInstant ? index : null, anchor: shiftKey && cursor ? (cursor.anchor ?? cursor.at) : null });
  showCursors();
  return true;
}

function keyOnHeat({ key }) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[key];
  if (key === "Enter") openHeatCell();
  if (!step) return key === "Enter";
  heatMap.cursor = heatMap.cursor?.map((at, axis) => Math.max(0, Math.min(heatMap.size[axis] - 1, at + step[axis]))) ?? [0, 0];
  showHeatCursor();
  return true;
}

function changeField({ name, value, form }) {
  if (name === "last" && value === "between") go({ since: digits(view.since_ns), until: digits(view.until_ns), paused: null });
  else if (name === "last") go({ since: value, until: null, finding: null, paused: null, offset: null });
  else if (name === "compare") go({ compare: value });
  else if (form?.id === "controls" && ["since", "until"].includes(name) && value) go({ [name]: digits(Date.parse(value) * 1e6), paused: null, offset: null });
}

function click(event) {
  const { target, clientX, clientY } = event;
  const link = target.closest("[data-go]");
  const isSelecting = !getSelection().isCollapsed && link?.contains(getSelection().anchorNode);
  if (link?.matches("summary")) event.preventDefault();
  if (link && !isSelecting) go(JSON.parse(link.dataset.go)).then(() => link.dataset.scroll && byId(link.dataset.scroll).scrollIntoView());
  // A finger has no other way to read a cell, so it takes a second tap to open one.
  if (target.closest(".heat svg") && (event.pointerType !== "touch" || String(heatMap.cursor) === heatMap.tapped)) openHeatCell();
  heatMap.tapped = String(heatMap.cursor);

  const { watch, unwatch: entry, capture } = target.closest("button")?.dataset ?? {};
  if (entry) unwatch(entry);
  if (capture) captureHeaders(capture);
  if (watch) {
    byId("watch").elements.host.value = watch;
    go(NO_PAIR).then(() => (byId("mode-card").scrollIntoView(), watchHost(watch)));
  }
  const box = byId("pair").getBoundingClientRect();
  if (target === byId("pair") && (clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom)) go(NO_PAIR);
}

addEventListener("click", click);
addEventListener("change", ({ target }) => changeField(target));
addEventListener("input", ({ target: { type, name, value } }) => {
  if (type !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(() => go({ [name]: value, offset: null, qpoffset: null }, { isTyped: true }), TYPING_MS);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "watch") watchHost(event.target.elements.host.value.trim());
});
addEventListener("keydown", (event) => {
  const { target } = event;
  if (target.dataset.plot ? keyOnPlot(plots.get(target.dataset.plot), event) : target.matches(".heat") && keyOnHeat(event)) event.preventDefault();
});
addEventListener("pointerdown", (event) => {
  const element = event.button === 0 && event.target.closest(".plot svg")?.parentNode;
  if (element) drag = { element, clientX: event.clientX, at: plots.get(element.dataset.plot).valueAt(inSvg(element, event).x) };
  point(event);
});
addEventListener("pointermove", point);
addEventListener("pointerup", () => {
  const drawn = drag && plots.get(drag.element.dataset.plot);
  drag = null;
  if (drawn && selected(drawn)?.isRange) zoomTo(drawn);
});
addEventListener("pointercancel", () => (drag = null));
byId("pair").addEventListener("cancel", () => go(NO_PAIR));

addEventListener("beforeprint", () => document.querySelectorAll(".finding:not([open])").forEach((closed) => Object.assign(closed, { open: true, wasClosed: true })));
addEventListener("afterprint", () => document.querySelectorAll(".finding").forEach((it) => it.wasClosed && Object.assign(it, { open: false, wasClosed: false })));
