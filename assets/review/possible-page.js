// Possible tigers that were not identified, and the sightings that were rejected.

import { createCrop, getJson, toReference } from "./api.js";
import { showFrame } from "./comparison.js";
import { createElement, createEmptyState, createText } from "./dom.js";
import { createEventHash } from "./event-page.js";
import { formatStationAndTime } from "./format.js";
import { Grid, createPagingCommands } from "./grid.js";
import { createHash, navigate, saveEdit } from "./shell.js";

const LIST_LABELS = {
  pending: "Awaiting review",
  "not a tiger": "Not a tiger",
  unidentifiable: "Unidentifiable",
};

export async function loadPossiblePage({ state = "pending", index }) {
  const { status, page } = await getJson("possible", { state, index });
  const states = Object.keys(LIST_LABELS);
  const tabs = states.map((name, tabIndex) =>
    createElement(
      "a",
      { href: createHash("possible", { state: name }), "aria-current": name === state && "page" },
      createElement("kbd", {}, tabIndex + 1),
      LIST_LABELS[name],
    ),
  );
  const heading = createElement(
    "div",
    { class: "title-row" },
    createElement("h1", {}, "Possible tigers"),
    createElement("nav", {}, tabs),
    page && createText("muted", `page ${page.index + 1} of ${page.count}`),
  );
  const listCommand = {
    keys: states.map((_, tabIndex) => String(tabIndex + 1)),
    label: "Awaiting review, not a tiger, or unidentifiable",
    isHidden: true,
    run: (tabIndex) => navigate(createHash("possible", { state: states[tabIndex] })),
  };
  if (!page) {
    const explanation =
      state === "pending"
        ? "Detections that are doubtful, or too poor to match, appear here."
        : `No sighting is marked as ${state}.`;
    return {
      status,
      content: [heading, createEmptyState("This list is empty", explanation)],
      commands: [listCommand],
    };
  }
  const createContent = ({ images, station, start }) => [
    createCrop(images[0]),
    createText("label", formatStationAndTime(station, start), "div"),
  ];
  const grid = new Grid(page.sightings, createContent, { isSelected: () => false });
  const createDecision = (key, label, decision) => ({
    keys: [key],
    label,
    title: "Applies to the ticked tiles or, if there are none, to the outlined one",
    isWrite: true,
    run: () => {
      const sightings = grid.selectedItems.length ? grid.selectedItems : [grid.currentItem];
      saveEdit("decide", { decision, sightings: sightings.map(toReference) });
    },
  });
  const showIndex = (pageIndex) => navigate(createHash("possible", { state, index: pageIndex }));
  const commands = [
    state !== "not a tiger" && createDecision("x", "Not a tiger", "not a tiger"),
    state !== "unidentifiable" && createDecision("u", "Unidentifiable", "unidentifiable"),
    state !== "pending" && createDecision("w", "Withdraw", "withdraw"),
    {
      keys: ["enter"],
      label: "Identify",
      run: () => navigate(createEventHash(grid.currentItem, location.hash)),
    },
    { keys: ["f"], label: "Whole frame", run: () => showFrame(grid.currentItem.images[0]) },
    ...grid.commands,
    ...createPagingCommands("page", page.index, page.count, showIndex),
    listCommand,
  ];
  return { status, content: [heading, grid.element], commands: commands.filter(Boolean) };
}
