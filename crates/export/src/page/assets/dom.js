// Building elements, and bringing the page up to date without disturbing its reader.

const byId = (id) => document.getElementById(id);

/** `el("td.number", {title}, children)`. Strings among the children become text, never markup. */
const el = (selector, ...content) => build("http://www.w3.org/1999/xhtml", selector, content);
const svg = (selector, ...content) => build("http://www.w3.org/2000/svg", selector, content);

function build(namespace, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const item of content.flat(Infinity)) {
    if (item == null || item === false) continue;
    if (item instanceof Node || typeof item !== "object") element.append(item);
    else for (const [name, value] of Object.entries(item)) if (value != null) element.setAttribute(name, value);
  }
  return element;
}

/** The attribute that makes a click on an element change the page's state. */
const goes = (changes) => ({ "data-go": JSON.stringify(changes) });
const pairState = ({ src, dst, vni, vlan }) => ({ src, dst, vni: vni ?? null, vlan: vlan ?? null, qpn: null });
const toPair = (row) => goes(pairState(row));
const pairKey = ({ src, dst, vni, vlan }) => [src, dst, vni, vlan].join(" ");
const action = (changes, ...text) => el("button.action", { type: "button" }, goes(changes), text);

const head = (title, ...rest) => el(".head", el("h2", title), rest);
const note = (...text) => el("p.note", text);
const empty = (text) => el("p.empty", text);
const tag = (kind, text) => el(`span.tag.${kind}`, text);
const legend = (entries) => el(".legend", entries.map(([look, text]) => el("span", el(`i.${look}`), text)));
/** `then` is a finding's names, by address. */
const host = (address, then) => el("span.host", { title: hostDetails(address, then?.[address]) }, nameThen(address, then?.[address]));
const facts = (entries) =>
  el("dl.facts", entries.filter(Boolean).map(([name, value, isBad]) => el("", el("dt", name), el(isBad ? "dd.bad" : "dd", value))));

const hosts = ({ src, dst, vni, vlan }, then) =>
  [host(src, then), el("span.arrow", " → "), host(dst, then), vni != null ? tag("plain", `VNI ${vni}`) : vlan != null && tag("plain", `VLAN ${vlan}`)];

const choices = (entries, chosen, change) =>
  el(".choices", entries.map(([value, text]) => el("button", goes(change(value)), { "aria-pressed": value === chosen }, text)));

/** Changes only what differs, so that scrolling, focus, and open details all stay. */
function show(target, ...content) {
  const focused = target.contains(document.activeElement) && document.activeElement;
  const list = focused && focused.closest(".scroll");
  patchChildren(target, el("", content));
  // A row loses the focus when it moves. If it has left its table, the table takes it.
  if (focused && focused !== document.activeElement) (focused.isConnected ? focused : list)?.focus({ preventScroll: true });
}

function patchChildren(old, fresh) {
  const keyOf = (node) => node.dataset?.key;
  const keyed = new Map([...old.children].filter(keyOf).map((child) => [keyOf(child), child]));
  let place = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const fits = place?.nodeName === node.nodeName && !keyOf(place);
    const match = keyOf(node) ? keyed.get(keyOf(node)) : fits && place;
    keyed.delete(keyOf(node));
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match || node, place);
    if (match) patch(match, node);
  }
  while (place) {
    const spare = place;
    place = place.nextSibling;
    spare.remove();
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  // Whether details are open is the reader's choice, unless the state says.
  if (!fresh.hasAttribute("data-fixed")) fresh.toggleAttribute("open", old.hasAttribute("open"));
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh);
}
