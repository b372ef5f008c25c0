// One confirmed animal: both flanks, its attributes, its history and a map.

import { createFlankCrops, getJson } from "./api.js";
import { askName } from "./dialogs.js";
import { createElement, createText } from "./dom.js";
import { createEventHash } from "./event-page.js";
import { formatCount, formatStationAndTime, formatTime, joinFacts } from "./format.js";
import { Grid } from "./grid.js";
import { createHash, navigate, postEdit, saveEdit, showMessage, showStatus } from "./shell.js";
import { createStationMap } from "./station-map.js";

const CHOICES = { sex: ["female", "male"], age_class: ["cub", "subadult", "adult"] };
const MAX_NOTES_LENGTH = 10_000;
const AUTOSAVE_DELAY_MILLISECONDS = 1500;

export async function loadAnimalPage({ name }) {
  const { status, page } = await getJson("animal", { name });
  const { animal, history, stations } = page;
  const { form, saveChanges } = createAttributeForm(animal);
  const openSighting = (entry) =>
    entry.sighting_id === null
      ? showMessage("This image was enrolled, and belongs to no event.")
      : navigate(createEventHash(entry, location.hash));
  const createContent = ({ images, station, start }) => [
    createFlankCrops(images, "lazy"),
    createText("label", formatStationAndTime(station, start), "div"),
  ];
  const grid = new Grid(history, createContent, { onOpen: openSighting, className: "pairs small" });
  const period =
    animal.first_time && `${formatTime(animal.first_time)} to ${formatTime(animal.last_time)}`;
  const createNameCommand = (key, path, label, ...question) => ({
    keys: [key],
    label,
    isWrite: true,
    run: async () => {
      const other = await askName(...question);
      if (other)
        saveEdit(path, { name, other }, { nextHash: createHash("animal", { name: other }) });
    },
  });
  const createFocusCommand = (key, label, field) => ({
    keys: [key],
    label,
    run: () => form.elements[field].focus(),
  });
  return {
    status,
    content: [
      createElement(
        "section",
        {},
        createElement(
          "div",
          { class: "title-row" },
          createElement("h1", {}, createText("name", animal.name)),
          createText("muted", joinFacts(formatCount(animal.sighting_count, "sighting"), period)),
        ),
        createFlankCrops(animal.images),
        createElement("h2", {}, "History, latest first"),
        grid.element,
      ),
      createElement("aside", {}, form, createStationMap(stations, history)),
    ],
    commands: [
      { keys: ["enter"], label: "Open sighting", run: () => openSighting(grid.currentItem) },
      createFocusCommand("s", "Sex", "sex"),
      createFocusCommand("g", "Age class", "age_class"),
      createFocusCommand("n", "Notes", "notes"),
      createNameCommand(
        "r",
        "rename",
        "Rename…",
        `Rename ${name}`,
        "Type a name that no other animal has.",
        { value: name },
      ),
      createNameCommand(
        "m",
        "merge",
        "Merge into…",
        `Merge ${name}`,
        "Type the name of the animal to keep.",
        { isExisting: true },
      ),
      { keys: ["escape"], label: "All animals", run: () => navigate(createHash("animals")) },
      ...grid.commands,
    ],
    beforeLeave: saveChanges,
  };
}

/** Return the form, and a function that saves its changed fields and resolves once they are saved. */
function createAttributeForm(animal) {
  let lastSave = Promise.resolve();
  let timer;
  const postChanges = async () => {
    const changes = [...new FormData(form)].filter(
      ([field, value]) => value !== savedValues[field],
    );
    if (!changes.length) return;
    if (!(await postEdit("annotate", { name: animal.name, ...Object.fromEntries(changes) })))
      return;
    Object.assign(savedValues, Object.fromEntries(changes));
    await getJson("names").then(
      ({ status }) => showStatus(status),
      () => {},
    ); // updates Undo
  };
  const saveChanges = () => {
    clearTimeout(timer);
    return (lastSave = lastSave.then(postChanges));
  };
  const createSelect = (field) => {
    const options = CHOICES[field].map(
      (value) => new Option(value, value, false, value === animal[field]),
    );
    return createElement("select", { name: field }, new Option("unknown", ""), options);
  };
  const scheduleSave = () => {
    clearTimeout(timer);
    timer = setTimeout(saveChanges, AUTOSAVE_DELAY_MILLISECONDS);
  };
  const form = createElement(
    "form",
    { change: saveChanges, input: scheduleSave },
    createElement("label", {}, "Sex", createSelect("sex")),
    createElement("label", {}, "Age class", createSelect("age_class")),
    createElement(
      "label",
      { class: "wide" },
      "Notes",
      createElement(
        "textarea",
        { name: "notes", rows: 3, maxlength: MAX_NOTES_LENGTH },
        animal.notes,
      ),
    ),
  );
  const savedValues = Object.fromEntries(new FormData(form));
  return { form, saveChanges };
}
