// Pairs of confirmed animals that may be one.

import { getJson } from "./api.js";
import { Comparison } from "./comparison.js";
import { createElement, createEmptyState, createText } from "./dom.js";
import { formatCount, formatProbability, joinFacts } from "./format.js";
import { createPagingCommands } from "./grid.js";
import { createHash, navigate, saveEdit } from "./shell.js";

export async function loadDuplicatesPage({ index }) {
  const { status, page } = await getJson("duplicates", { index });
  if (!page) {
    const explanation =
      "No two confirmed animals have matching stripes, or opposite flanks in one event.";
    return { status, content: createEmptyState("No suspected duplicates", explanation) };
  }
  const [first, second] = page.animals;
  const comparison = new Comparison();
  const evidence =
    page.kind === "stripes" ? "Their stripes match" : "One event shows these opposite flanks";
  const heading = createElement(
    "div",
    { class: "title-row" },
    createElement("h1", {}, "Are these one animal?"),
    page.kind === "stripes" && createText("badge", `${formatProbability(page.probability)} likely`),
    createText("muted", `${evidence} · pair ${page.index + 1} of ${page.count}`),
  );
  const createMerge = (key, source, target) => ({
    keys: [key],
    label: `Same: keep ${target.name}`,
    isWrite: true,
    run: () => saveEdit("merge", { name: source.name, other: target.name }),
  });
  const distinguish = () => saveEdit("distinguish", { name: first.name, other: second.name });
  return {
    status,
    content: [
      heading,
      createElement("div", { class: "columns" }, page.animals.map(createAnimalHeading)),
      comparison.element,
      comparison.toolbar,
    ],
    commands: [
      createMerge("m", second, first),
      createMerge("k", first, second),
      { keys: ["d"], label: "Different animals", isWrite: true, run: distinguish },
      ...createPagingCommands("pair", page.index, page.count, (next) =>
        navigate(createHash("duplicates", { index: next })),
      ),
      ...comparison.commands.map((command) => ({ ...command, isHidden: true })),
    ],
    onMount: () => comparison.showImages(...page.images),
  };
}

function createAnimalHeading({ name, sex, age_class, stations, sighting_count }) {
  return createElement(
    "div",
    { class: "heading" },
    createElement(
      "h1",
      {},
      createElement("a", { class: "name", href: createHash("animal", { name }) }, name),
    ),
    createText(
      "muted",
      joinFacts(sex, age_class, formatCount(sighting_count, "sighting"), stations.join(", ")),
      "p",
    ),
  );
}
