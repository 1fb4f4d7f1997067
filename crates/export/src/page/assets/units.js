// Numbers, times and hosts as a person reads them.

const ABSENT = "–";

const orAbsent = (format) => (value) => (value == null ? ABSENT : format(value));

/** `SCALES` comes from the server's own tables, so that the page and the text report agree. */
const rangeOf = (scale, value) => scale.findLast(({ from }) => from <= value) ?? scale[0];
const threeDigits = (scale) =>
  orAbsent((value) => {
    const { divisor, decimals, unit } = rangeOf(scale, value);
    return `${(value / divisor).toFixed(decimals)} ${unit}`;
  });

const [time, bytes, rate] = [SCALES.time, SCALES.bytes, SCALES.rate].map(threeDigits);
const count = orAbsent((value) => Math.round(value).toLocaleString("en-US"));
/** Two digits, however small: a rare NAK must not read as none. */
const ratio = orAbsent((value) => value.toLocaleString("en-US", { maximumSignificantDigits: 2 }));
/** Rounded down, so that only all of it reads as 100%. */
const percent = orAbsent((share) => `${Math.floor(share * 1e4) / 100}%`);
const share = orAbsent((part) => `${(100 * part).toLocaleString("en-US", { maximumSignificantDigits: 3 })}%`);
const qpName = (qpn) => `0x${qpn.toString(16).padStart(6, "0")}`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const total = (byKind) => sum(Object.values(byKind));
const mean = (times) => (times?.count ? times.sum_ns / times.count : null);

/** By the units of `EVIDENCE` and `MEASURES`. */
const FORMATS = {
  time, rate, ratio, share,
  count: (value) => (value < 10 && !Number.isInteger(value) ? ratio : count)(value),
  bytes: (value) => (value < 1e4 ? `${count(value)} B` : bytes(value)),
  number: String,
  flag: (is) => (is ? "yes" : "no"),
  code: (code) => `0x${code.toString(16).padStart(4, "0")}`,
  times: (factor) => `${factor} times`,
};

/** As short as a chart's tick allows. */
const tick = (scale) => (value) => {
  const { divisor, unit } = rangeOf(scale, Math.abs(value));
  return value === 0 ? "0" : `${+(value / divisor).toPrecision(7)} ${unit}`;
};

function powerOfTwo(size) {
  const { divisor, unit } = rangeOf(SCALES.binaryBytes, size);
  return `${size / divisor} ${unit}`;
}

function duration(ns) {
  const [seconds, unit] = [[2 * 86400, "days"], [7200, "h"], [120, "min"]].find(([least]) => ns >= least * 1e9) ?? [];
  return unit ? `${+((2 * ns) / seconds / 1e9).toFixed(1)} ${unit}` : tick(SCALES.time)(+ns.toPrecision(3));
}

/** In the reader's time zone. */
const day = (ns) => new Date(ns / 1e6).toLocaleDateString("sv-SE");
const clock = (ns, extra = {}) =>
  new Date(ns / 1e6).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", ...extra });
const instant = (ns, extra = {}) => `${day(ns)} ${clock(ns, { timeZoneName: "short", ...extra })}`;
const EXACT = { fractionalSecondDigits: 3 };

function period(since, until) {
  const extra = until - since < 10e9 && (since % 1e9 || until % 1e9) ? EXACT : {};
  const end = day(since) === day(until) ? clock(until, { timeZoneName: "short", ...extra }) : instant(until, extra);
  return `${day(since)} ${clock(since, extra)} to ${end} (${duration(until - since)})`;
}

/** Instants go into links and requests as nanoseconds since 1970, which mean the same everywhere. */
const digits = (ns) => BigInt(Math.max(0, Math.round(ns))).toString();

/** By address, from every answer so far. */
const names = new Map();
const hostName = (address) => names.get(address)?.label ?? address;

const LONG_NAME = 22;
const PIECES = /\d+|[^\d.:_\s-]+|[.:_\s-]+/g;
/** For long names of each number of pieces: the first one's pieces, with `null` where another's differ. */
const sharedPieces = new Map();

function learnNames(answer) {
  answer.infiniband_ports?.forEach((port) => aliases.set(port.host, [...port.lids, ...port.gids, ...port.addresses]));
  const listed = (answer.point?.hosts ?? []).map((row) => row.host);
  // The names file can lose an address.
  listed.forEach((address) => names.delete(address));
  Object.entries(answer.names ?? {}).forEach((entry) => names.set(...entry));
  const addresses = [...Object.keys(answer.names ?? {}), ...listed, ...Object.values(answer.names ?? {}).flatMap((name) => name.host ?? [])];
  for (const pieces of addresses.map(hostName).filter((name) => name.length > LONG_NAME).map((name) => name.match(PIECES))) {
    const shared = sharedPieces.get(pieces.length) ?? pieces;
    sharedPieces.set(pieces.length, shared.map((piece, index) => (piece === pieces[index] ? piece : null)));
  }
}

/** Leaves out what a long name shares with all of its like, but for the word before each piece that differs. */
function shortName(address) {
  const name = hostName(address);
  const pieces = name.length > LONG_NAME ? name.match(PIECES) : [];
  const shared = sharedPieces.get(pieces.length);
  if (!shared?.includes(null)) return name;
  const differs = (index) => index < pieces.length && shared[index] !== pieces[index];
  const isKept = (index) => differs(index) || differs(index + 1) || (differs(index + 2) && /^[.:_\s-]/.test(pieces[index + 1]));
  const kept = pieces.map((piece, index) => (isKept(index) || (index > 0 && isKept(index - 1) && isKept(index + 1)) ? piece : "\0"));
  return kept.join("").replace(/\0+/g, "…");
}

/** `then` is what the address was called at some time. */
function nameThen(address, then) {
  const now = names.get(address);
  const hasChanged = then?.host && (then.host !== now?.host || then.nic != now.nic);
  return hasChanged ? [then.host, then.nic].filter(Boolean).join("/") : shortName(address);
}

function hostDetails(address, name = names.get(address) ?? {}) {
  const parts = ["rail", "switch", "port", "rack", "job"].map((part) => name[part] && `${part} ${name[part]}`);
  return [name.host, name.nic, ...aliasesOf(address), ...parts].filter(Boolean).join(", ");
}

/** By host, the LIDs, GIDs and addresses of its InfiniBand port. */
const aliases = new Map();
const aliasesOf = (address) => [...new Set([address, ...(aliases.get(address) ?? [])])];
const isInfiniBand = ({ totals }) => totals.infiniband_frames > 0 && totals.infiniband_frames === totals.frames;
