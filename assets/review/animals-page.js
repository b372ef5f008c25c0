// The list of confirmed animals, and the same list as a printable ID sheet.

import { createFlankCrops, getJson } from "./api.js";
import { createElement, createEmptyState, createText, setChildren } from "./dom.js";
import { formatCount, joinFacts } from "./format.js";
import { Grid } from "./grid.js";
import { createHash, navigate, setPageCommands } from "./shell.js";

export async function loadAnimalsPage() {
  const { status, page: animals } = await getJson("animals");
  if (!animals.length) return { status, content: createNoAnimalsState() };
  const openAnimal = ({ name }) => navigate(createHash("animal", { name }));
  const createContent = (animal) => [
    createFlankCrops(animal.images, "lazy"),
    createElement(
      "div",
      { class: "label" },
      createText("name", animal.name, "b"),
      createText("muted", describeAnimal(animal)),
    ),
  ];
  const list = createElement("div");
  const [search, filterAnimals] = createSearch(animals, (matches) => {
    const grid = new Grid(matches, createContent, { onOpen: openAnimal, className: "pairs" });
    setChildren(
      list,
      matches.length ? grid.element : createEmptyState("No animal matches this search"),
    );
    setPageCommands([
      {
        keys: ["enter"],
        label: "Open",
        isPrimary: true,
        isDisabled: !matches.length,
        run: () => openAnimal(grid.currentItem),
      },
      createSearchCommand(search),
      ...grid.commands,
    ]);
  });
  const heading = createElement(
    "div",
    { class: "title-row" },
    createElement("h1", {}, formatCount(animals.length, "animal")),
    search,
  );
  return { status, content: [heading, list], onMount: filterAnimals };
}

export async function loadSheetPage() {
  const { status, page: animals } = await getJson("animals");
  if (!animals.length) return { status, content: createNoAnimalsState() };
  const sheet = createElement("div", { class: "sheet" });
  const [search, filterAnimals] = createSearch(animals, (matches) => {
    const title = `ID sheet: ${status.catalogue}, ${formatCount(matches.length, "animal")}`;
    setChildren(sheet, createElement("h1", {}, title), matches.map(createSheetEntry));
  });
  // Stations would tell a reader of a lost sheet where each tiger is, so they are off by default.
  const toggleStations = () => sheet.classList.toggle("shows-stations");
  const printSheet = async () => {
    await Promise.allSettled([...sheet.querySelectorAll("img")].map((image) => image.decode()));
    print();
  };
  filterAnimals();
  return {
    status,
    content: [createElement("div", { class: "title-row" }, search), sheet],
    commands: [
      { keys: ["p"], label: "Print", isPrimary: true, run: printSheet },
      { keys: ["s"], label: "Show or hide stations", run: toggleStations },
      createSearchCommand(search),
    ],
  };
}

function describeAnimal({ sex, age_class, sighting_count }) {
  return joinFacts(sex, age_class, formatCount(sighting_count, "sighting"));
}

function createSheetEntry(animal) {
  const dates =
    animal.first_time && `${animal.first_time.slice(0, 10)} to ${animal.last_time.slice(0, 10)}`;
  return createElement(
    "article",
    {},
    createElement(
      "h2",
      {},
      animal.name,
      createText("facts", joinFacts(describeAnimal(animal), dates)),
    ),
    createFlankCrops(animal.images),
    createElement(
      "div",
      { class: "flanks side-names" },
      ["left flank", "right flank"].map((text) => createText("", text)),
    ),
    animal.stations.length > 0 &&
      createText("stations", `Stations: ${animal.stations.join(", ")}`, "p"),
    animal.notes && createText("notes", animal.notes, "p"),
  );
}

/** Return a search field, and a function that calls `showMatches` with the animals that match it. */
function createSearch(animals, showMatches) {
  const filterAnimals = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const isMatch = ({ name, sex, age_class, notes, stations }) => {
      const text = ` ${[name, sex, age_class, notes, ...stations].join(" ")}`.toLowerCase();
      return words.every((word) => text.includes(` ${word}`)); // "male" must not match "female"
    };
    showMatches(animals.filter(isMatch));
  };
  const search = createElement("input", {
    "aria-label": "Search",
    placeholder: "Name, sex, age class, station or note",
    input: filterAnimals,
    keydown: (event) => {
      if (event.key !== "Enter") return;
      event.stopPropagation();
      search.blur();
    },
  });
  return [search, filterAnimals];
}

function createSearchCommand(search) {
  return { keys: ["/"], label: "Search", run: () => search.focus() };
}

function createNoAnimalsState() {
  return createEmptyState(
    "No animal is confirmed yet",
    "Confirm some on the Firm matches or Events page.",
  );
}
