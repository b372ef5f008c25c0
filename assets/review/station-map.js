// A map of the stations, drawn from their coordinates alone.

import { createSvgElement, createText } from "./dom.js";
import { formatCount, formatDistance } from "./format.js";

const [WIDTH, HEIGHT, MARGIN] = [360, 290, 42];
const MIN_EXTENT_METRES = 500;
const MAX_LABELLED_STATION_COUNT = 25; // in a larger survey, only visited stations are labelled
const RADIUS_RANGE = [5, 13];

/** Return the map of `stations`, with the sightings of `history` (latest first) and their path. */
export function createStationMap(stations, history) {
  if (!stations.length) {
    const advice = "For a map, give tigersynth survey a deployments table with coordinates.";
    return createText("map muted", advice, "p");
  }
  const [xRange, yRange] = ["east_metres", "north_metres"].map((axis) => {
    const values = stations.map((station) => station[axis]);
    const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
    return {
      centre: (minimum + maximum) / 2,
      extent: Math.max(maximum - minimum, MIN_EXTENT_METRES),
    };
  });
  const scale = Math.min(
    (WIDTH - 2 * MARGIN) / xRange.extent,
    (HEIGHT - 2 * MARGIN) / yRange.extent,
  );
  const positions = new Map(
    stations.map(({ name, east_metres, north_metres }) => [
      name,
      [
        WIDTH / 2 + scale * (east_metres - xRange.centre),
        HEIGHT / 2 - scale * (north_metres - yRange.centre),
      ],
    ]),
  );
  const visits = Map.groupBy(history, ({ station }) => station);
  const maxCount = Math.max(...[...visits.values()].map(({ length }) => length));
  const markers = [...positions].map(([name, [x, y]]) => {
    const count = visits.get(name)?.length ?? 0;
    const [minRadius, maxRadius] = RADIUS_RANGE;
    const radius = count ? minRadius + (maxRadius - minRadius) * Math.sqrt(count / maxCount) : 3;
    return createSvgElement(
      "g",
      { class: count ? "station visited" : "station" },
      createSvgElement("title", {}, `${name}: ${formatCount(count, "sighting")}`),
      createSvgElement("circle", { cx: x, cy: y, r: radius }),
      count > 0 && createSvgElement("text", { class: "visit-count", x, y: y + 4 }, count),
      (count > 0 || stations.length <= MAX_LABELLED_STATION_COUNT) &&
        createSvgElement("text", { x, y: y - radius - 4 }, name),
    );
  });
  const path = history
    .filter(({ start }) => start)
    .map(({ station }) => positions.get(station))
    .filter(Boolean);
  return createSvgElement(
    "svg",
    { class: "map", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Station map" },
    createSvgElement("polyline", { points: path.join(" ") }),
    markers,
    createScaleBar(scale),
    createSvgElement("text", { x: WIDTH - 20, y: HEIGHT - 10 }, "N ↑"),
  );
}

/** Return a bar of 1, 2 or 5 times a power of ten metres, for `scale` pixels per metre. */
function createScaleBar(scale) {
  const maxMetres = WIDTH / 3 / scale;
  const power = 10 ** Math.floor(Math.log10(maxMetres));
  const metres = power * [5, 2, 1].find((factor) => factor * power <= maxMetres);
  return [
    createSvgElement("path", { d: `M12 ${HEIGHT - 17}v5h${metres * scale}v-5` }),
    createSvgElement(
      "text",
      { class: "scale", x: 18 + metres * scale, y: HEIGHT - 10 },
      formatDistance(metres),
    ),
  ];
}
