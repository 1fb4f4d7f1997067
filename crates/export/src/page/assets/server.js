// The numbers of a running appliance, and whether it still answers.

const PULSE_MS = 700;
const PULSE_PATIENCE_MS = 2500;
const STALL_MS = 3000;
const QP_LIST = 512;

const query = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));

/** Asked for once the appliance refuses to be read, and kept until the tab is closed. */
const readToken = {
  KEY: `rocetap read token ${location.pathname}`,
  typed: null,

  get() {
    // A browser may forbid storage.
    try { return readToken.typed ?? sessionStorage.getItem(readToken.KEY); } catch { return null; }
  },

  set(token) {
    readToken.typed = token;
    try { sessionStorage.setItem(readToken.KEY, token); } catch {}
  },

  /** A header takes bytes. */
  headers: (token) => (token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {}),

  ask(wasWrong) {
    if (!byId("sign-in")) {
      const field = el("input", { name: "read-token", type: "password", placeholder: "Read token", "aria-label": "Read token", autocomplete: "current-password", required: "" });
      // Password managers file a password under a user.
      const user = el("input", { name: "user", value: "read token", autocomplete: "username", hidden: "" });
      const form = el("form", user, field, el("button.action", "Show"));
      const content = el("", head("This appliance needs its read token"), form, el("p.note", { role: "status" }));
      const dialog = el("dialog", { id: "sign-in", "aria-label": "Read token" }, content);
      form.addEventListener("submit", () => (readToken.set(field.value.trim()), form.reset()));
      // The rest of the page is dimmed meanwhile.
      [dialog.style.width, content.style.opacity] = ["fit-content", 1];
      document.body.append(dialog);
    }
    const said = wasWrong ? { className: "bad", textContent: "That token is wrong." } : { className: "note", textContent: "It is in the appliance's read_token_file." };
    Object.assign(byId("sign-in").querySelector("[role=status]"), said);
    if (!byId("sign-in").open) byId("sign-in").showModal();
  },
};

function saveFile(file) {
  const href = URL.createObjectURL(file);
  el("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// A link cannot send the token, so its file is fetched.
addEventListener("click", async (event) => {
  const link = event.target.closest?.("a[download][href^='api/']");
  if (!link || !readToken.get()) return;
  event.preventDefault();
  const [path, parameters] = link.getAttribute("href").split("?");
  const file = await server.send(path, Object.fromEntries(new URLSearchParams(parameters))).catch((error) => alert(`${capital(error.message)}.`));
  if (file) saveFile(file);
});

const server = {
  /** Ends the requests that wait for an appliance which has gone. */
  requests: new AbortController(),

  async send(path, parameters, options) {
    const unanswered = () => Promise.reject(Object.assign(new Error("the appliance does not answer"), { isUnanswered: true }));
    const token = readToken.get();
    const response = await fetch(`${path}?${query(parameters)}`, { signal: server.requests.signal, cache: "no-store", headers: readToken.headers(token), ...options }).catch(unanswered);
    const name = response.headers.get("content-disposition")?.split('"')[1];
    const answer = await (name ? response.blob().then((blob) => new File([blob], name)) : response.json()).catch(unanswered);
    const isLocked = !options?.headers && (response.status === 401 || (response.status === 403 && token));
    // An answer to an earlier token says nothing of this one.
    if (isLocked && token === readToken.get()) readToken.ask(Boolean(token));
    if (isLocked) throw Object.assign(new Error("the appliance needs its read token"), { isRefusal: true, isLocked });
    if (response.ok && !options?.headers) byId("sign-in")?.remove();
    if (!response.ok) throw Object.assign(new Error(answer.error), { isRefusal: true });
    learnNames(answer);
    return answer;
  },

  scope: ({ point, since, until, search, finding }) => ({ point, since, until, search, finding }),
  view: (state) => server.send("page/view", { ...server.scope(state), compare: state.compare, heatby: state.heatby }),
  pairs: (state, list) => server.send("api/v1/pairs", { ...server.scope(state), ...list }),
  flows: (state, list) => server.send("api/v1/flows", { ...server.scope(state), ...list, limit: QP_LIST }),
  pair: (state, { src, dst, qpn }) => server.send("page/pair", { ...server.scope(state), src, dst, qpn }),

  /** Tells `onChange` what is wrong with the appliance, or `null` once nothing is. */
  async watchPulse(onChange) {
    let [known, present, movedAt] = [null, null, performance.now()];
    for (;;) {
      const pulse = await server.send("page/pulse", {}, { signal: AbortSignal.timeout(PULSE_PATIENCE_MS) }).catch((error) => (error.isLocked ? { fault: error.message } : null));
      if (!pulse?.present_ns || pulse.is_final || pulse.present_ns !== present) [present, movedAt] = [pulse?.present_ns, performance.now()];
      const hasStalled = performance.now() - movedAt > STALL_MS;
      const trouble = !pulse ? "the appliance does not answer" : (pulse.fault ?? (hasStalled ? "the appliance has stopped measuring" : null));
      if (trouble !== known) {
        server.requests.abort();
        server.requests = new AbortController();
        onChange((known = trouble));
      }
      await new Promise((wake) => setTimeout(wake, PULSE_MS));
    }
  },
};
