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
const qpName = (qpn) => `0x${qpn.toString(16).padStart(6, "0")}`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const total = (byKind) => sum(Object.values(byKind));
const mean = (times) => (times?.count ? times.sum_ns / times.count : null);

function powerOfTwo(size) {
  const { divisor, unit } = rangeOf(SCALES.binaryBytes, size);
  return `${size / divisor} ${unit}`;
}

function duration(ns) {
  if (ns < 120e9) return time(ns);
  return ns < 7200e9 ? `${Math.round(ns / 60e9)} min` : `${(ns / 3600e9).toFixed(1)} h`;
}

/** In the reader's time zone, with the date unless it is today's. */
function clock(ns, extra = {}) {
  const date = new Date(ns / 1e6);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv-SE")} `;
  return day + date.toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", ...extra });
}

/** By address, from every answer so far. */
const names = new Map();
const learnNames = (answer) => Object.entries(answer.names ?? {}).forEach((entry) => names.set(...entry));
const hostName = (address) => names.get(address)?.host ?? address;

function hostDetails(address) {
  const { rack, job } = names.get(address) ?? {};
  return [address, rack && `rack ${rack}`, job && `job ${job}`].filter(Boolean).join(", ");
}
