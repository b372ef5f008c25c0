// Display formats. Times are the survey's local time, and are never converted to the browser's zone.

const DURATION_UNITS_SECONDS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatTime(isoTime) {
  return isoTime?.slice(0, 16) ?? "no time";
}

export function formatStationAndTime(station, isoTime) {
  return `${station ?? "no station"} · ${formatTime(isoTime)}`;
}

export function formatSide(side) {
  return side ? `${side} flank` : "flank unclear";
}

/** Return a percentage that is never 0 or 100, since the model is never certain. */
export function formatProbability(probability) {
  if (probability < 0.01) return "<1%";
  return probability > 0.99 ? ">99%" : `${Math.round(100 * probability)}%`;
}

export function formatDistance(metres) {
  return metres < 1000 ? `${Math.round(metres)} m` : `${+(metres / 1000).toFixed(1)} km`;
}

/** Return how long before or after `referenceTime` `isoTime` is, such as "3 days earlier". */
export function formatInterval(isoTime, referenceTime) {
  const parseSeconds = (time) => Date.parse(`${time.replace(" ", "T")}Z`) / 1000;
  const seconds = parseSeconds(isoTime) - parseSeconds(referenceTime);
  const unit = DURATION_UNITS_SECONDS.find(([, length]) => Math.abs(seconds) >= 2 * length);
  if (!unit) return "at the same time";
  const count = Math.round(Math.abs(seconds) / unit[1]);
  return `${formatCount(count, unit[0])} ${seconds < 0 ? "earlier" : "later"}`;
}

/** Return the values that are not empty, separated by dots. */
export function joinFacts(...facts) {
  return facts.filter(Boolean).join(" · ");
}
