// The mode and the watch list, and changing them with the token. The token stays in its field, and is stored nowhere.

const CAPTURE_SECONDS = 5;

const loneAddress = (prefix) => prefix.replace(/^([\d.]+)\/32$|\/128$/, "$1");

function watchEntry(entry, index, isInForce, unknownName) {
  const { job, host: own = job && `job:${job}`, peer, qpn, dscp, vni, expires_ns } = entry;
  const rest = [peer && `with ${loneAddress(peer)}`, qpn != null && `QP ${qpName(qpn)}`, dscp != null && `DSCP ${dscp}`, vni != null && `VNI ${vni}`, expires_ns && `until ${instant(expires_ns)}`];
  return el("li", { "data-key": `${index} ${own}` },
    el("span", own && host(loneAddress(own)), " ", rest.filter(Boolean).join(", "), unknownName && el("span.tag.warning", { title: unknownName }, "matches nothing")),
    el(".links", isInForce && el("button.action", { "data-capture": own ?? peer ?? "0.0.0.0/0" }, "Capture headers"), el("button.action", { "data-unwatch": JSON.stringify(entry) }, "Remove")));
}

function mode({ mode, watch, other_traffic }, unknownNames) {
  const isInForce = mode === "maintenance";
  return [
    head("Mode", tag(isInForce ? "ongoing" : "plain", capital(mode))),
    isInForce && other_traffic === "ignore" && el("p.cautions", "Traffic outside the watch list is not measured."),
    watch.length === 0 ? note("No host is watched. A watched host's QPs are each measured and plotted.") : !isInForce && note("Routine mode does not use this watch list."),
    el("ul.watched", watch.map((entry, index) => watchEntry(entry, index, isInForce, unknownNames[index]))),
  ];
}

/** Says how it went beside the form. `work` is given the options of a request, and returns the words. */
async function withToken(work) {
  const [{ token }, result] = [byId("watch").elements, byId("watch-result")];
  const say = (text, isBad) => Object.assign(result, { textContent: text, className: isBad ? "bad" : "note" });
  if (!token.value.trim()) {
    token.focus();
    return say(`This needs the token${view.appliance.simulated ? " that the demo printed when it started" : " from the appliance's token_file"}.`, true);
  }
  try {
    say(await work({ headers: readToken.headers(token.value.trim()) }, say));
  } catch (error) {
    say(`${capital(error.message)}.`, true);
  }
}

async function changeWatchList(options, change) {
  const before = await server.send("api/v1/mode", {});
  const { mode, watch } = change(before);
  const body = JSON.stringify({ mode: watch.length > 0 ? mode : "routine", watch });
  view.mode = await server.send("api/v1/mode", {}, { ...options, method: "PUT", body });
  view.unknown_names = [];
  showStatus();
}

const watchHost = (typed) => withToken(async (options) => {
  await changeWatchList(options, ({ watch }) => {
    const isListed = watch.some((entry) => Object.keys(entry).length === 1 && loneAddress(entry.host ?? "").toLowerCase() === typed.toLowerCase());
    return { mode: "maintenance", watch: isListed ? watch : [...watch, typed] };
  });
  byId("watch").elements.host.value = "";
  return `Watching ${typed}.`;
});

const unwatch = (json) => withToken(async (options) => {
  await changeWatchList(options, ({ mode, watch }) => ({ mode, watch: watch.filter((entry) => JSON.stringify(entry) !== json) }));
  return "Removed.";
});

const captureHeaders = (host) => withToken(async (options, say) => {
  say(`Capturing for ${CAPTURE_SECONDS} seconds…`);
  saveFile(await server.send("api/v1/capture", { host, seconds: CAPTURE_SECONDS }, { ...options, method: "POST" }));
  return "The headers are downloaded.";
});
