// The numbers of a running appliance, and whether it still answers.

const PULSE_MS = 700;
const PULSE_PATIENCE_MS = 2500;
const STALL_MS = 3000;
const QP_LIST = 512;

const query = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));

const server = {
  /** Ends the requests that wait for an appliance which has gone. */
  requests: new AbortController(),

  async send(path, parameters, options) {
    const unanswered = () => Promise.reject(Object.assign(new Error("the appliance does not answer"), { isUnanswered: true }));
    const response = await fetch(`${path}?${query(parameters)}`, { signal: server.requests.signal, cache: "no-store", ...options }).catch(unanswered);
    const answer = await (response.headers.has("content-disposition") ? response.blob() : response.json()).catch(unanswered);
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
      const pulse = await server.send("page/pulse", {}, { signal: AbortSignal.timeout(PULSE_PATIENCE_MS) }).catch(() => null);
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
