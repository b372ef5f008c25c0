// Firm matches: one decision accepts the ticked sightings of one animal.

import { createCrop, createFlankCrops, getJson, toReference } from "./api.js";
import { createElement, createEmptyState, createText } from "./dom.js";
import { createEventHash } from "./event-page.js";
import { formatCount, formatSide, formatStationAndTime } from "./format.js";
import { Grid, createPagingCommands } from "./grid.js";
import { createHash, navigate, saveEdit, setPageCommands } from "./shell.js";

const untickedIds = new Set(); // kept while the user compares a tile closely

export async function loadMatchesPage({ index }) {
  const { status, page } = await getJson("matches", { index });
  if (!page) {
    const advice = "More can appear here as you confirm animals on the Events page.";
    const run = () => navigate(createHash("event"));
    const commands = [{ keys: ["enter"], label: "Review the events", isPrimary: true, run }];
    return { status, content: createEmptyState("No firm matches await review", advice), commands };
  }
  const showCommands = () => {
    for (const sighting of page.sightings) {
      untickedIds[grid.selectedItems.includes(sighting) ? "delete" : "add"](sighting.sighting_id);
    }
    setPageCommands(createCommands(page, grid));
  };
  const grid = new Grid(page.sightings, createSightingTile, {
    isSelected: ({ sighting_id }) => !untickedIds.has(sighting_id),
    onChange: showCommands,
    className: "pairs",
  });
  const heading = createElement(
    "div",
    { class: "heading" },
    createElement(
      "h1",
      {},
      createText(
        "name",
        page.is_confirmed ? `Are these ${page.name}?` : "Are these one new animal?",
      ),
      createText("facts muted", `animal ${page.index + 1} of ${page.count}`),
    ),
    createText(
      "muted",
      `${page.sightings.length} of ${formatCount(page.sighting_count, "sighting")} shown. ` +
        "Untick any that you doubt: they go to the end of the event queue.",
      "p",
    ),
  );
  const references = page.references.map((image) =>
    createElement(
      "figure",
      {},
      createCrop(image),
      createText("muted", formatSide(image.side), "figcaption"),
    ),
  );
  const sidebar = createElement(
    "aside",
    {},
    createText("", page.is_confirmed ? "Confirmed" : "Most certain", "h2"),
    references,
  );
  const body = createElement("div", { class: "with-references" }, sidebar, grid.element);
  return { status, content: [heading, body], onMount: showCommands };
}

export function createSightingTile({ images, station, start }) {
  return [
    createFlankCrops(images),
    createText("label", formatStationAndTime(station, start), "div"),
  ];
}

function createCommands(page, grid) {
  const selected = grid.selectedItems;
  const accept = () =>
    saveEdit("decide", {
      decision: page.is_confirmed ? "accept" : "new",
      individual: page.is_confirmed ? page.name : null,
      sightings: selected.map(toReference),
      skipped: page.sightings.filter((sighting) => !selected.includes(sighting)).map(toReference),
    });
  return [
    {
      keys: ["a"],
      label: `Accept ${selected.length} as ${page.is_confirmed ? page.name : "a new animal"}`,
      isPrimary: true,
      isWrite: true,
      isDisabled: !selected.length,
      run: accept,
    },
    ...grid.commands,
    {
      keys: ["enter"],
      label: "Compare closely",
      run: () =>
        navigate(createEventHash(grid.currentItem, createHash("matches", { index: page.index }))),
    },
    ...createPagingCommands("animal", page.index, page.count, (index) =>
      navigate(createHash("matches", { index })),
    ),
  ];
}
