// One tiger of one event, beside its candidates.

import { createCrop, getJson, toReference } from "./api.js";
import { Comparison } from "./comparison.js";
import { askName, showDialog } from "./dialogs.js";
import { createElement, createEmptyState, createText, setChildren } from "./dom.js";
import {
  formatCount,
  formatDistance,
  formatInterval,
  formatProbability,
  formatStationAndTime,
  joinFacts,
} from "./format.js";
import { Grid } from "./grid.js";
import { createHash, navigate, saveEdit, setPageCommands, showMessage } from "./shell.js";

const VERDICT_LABELS = { match: "firm match", new: "probably new", unusable: "poor image" };

export async function loadEventPage({ sighting, after, back }) {
  const { status, page } = await getJson("event", { sighting, after, back });
  if (!page) return { status, ...createFinishedPage(status) };
  const view = new EventView(page, back);
  return { status, content: view.content, onMount: () => view.selectCandidate(0) };
}

/** Return the address of a sighting. A decision on it returns to the address `back`, if given. */
export function createEventHash({ sighting_id }, back = null) {
  return createHash("event", { sighting: sighting_id, back });
}

class EventView {
  #event;
  #backHash;
  #comparison = new Comparison();
  #candidateHeading = createElement("div", { class: "heading" });
  #frameStrip = createElement("div", { class: "strip frames", "aria-label": "Frames" });
  #candidateStrip = createElement("div", { class: "strip candidates", "aria-label": "Candidates" });
  #candidate;
  #frame;
  #reference;

  constructor({ sighting, candidates, ...details }, backHash) {
    this.#backHash = backHash?.startsWith("#") ? backHash : null;
    const flatten = ({ report, ...candidate }) => ({
      ...report,
      ...candidate,
      name: report.individual,
    });
    this.#event = { ...sighting, ...details, candidates: candidates.map(flatten) };
    this.content = [
      createElement(
        "div",
        { class: "columns" },
        this.#createEventHeading(),
        this.#candidateHeading,
      ),
      this.#comparison.element,
      this.#comparison.toolbar,
      createElement("div", { class: "columns" }, this.#frameStrip, this.#candidateStrip),
    ];
  }

  selectCandidate(index) {
    const { candidates, images } = this.#event;
    this.#candidate = candidates[index];
    const pairedId = this.#candidate?.query_image_ids[0];
    return this.#selectFrame(images.find(({ image_id }) => image_id === pairedId) ?? images[0]);
  }

  #selectFrame(frame) {
    const references = this.#candidate?.images ?? []; // the best-matching ones are first
    this.#frame = frame;
    return this.#selectReference(
      references.find(({ side }) => side === frame.side) ?? references[0],
    );
  }

  async #selectReference(reference) {
    this.#reference = reference;
    this.#renderCandidateHeading();
    setPageCommands([...this.#createDecisionCommands(), ...this.#createViewCommands()]);
    const placeholder = "No animal in the catalogue resembles this one.";
    const isUnverified = reference && this.#candidate.confirmed && !reference.is_confirmed;
    const shownReference = isUnverified
      ? { ...reference, note: "this image is not confirmed" }
      : reference;
    await this.#comparison.showImages(this.#frame, shownReference, placeholder);
    // Loading the thumbnails any earlier would delay the two crops.
    requestAnimationFrame(() => setTimeout(() => this.#renderStrips()));
  }

  /** Show the candidate's next image of the displayed flank, from any of its sightings. */
  async #selectNextReference() {
    const candidate = this.#candidate;
    if (candidate.confirmed && !candidate.hasHistory) {
      const { page } = await getJson("animal", { name: candidate.name });
      const images = [...candidate.images, ...page.history.flatMap((entry) => entry.images)];
      candidate.images = [...new Map(images.map((image) => [image.image_id, image])).values()];
      candidate.hasHistory = true;
    }
    if (candidate !== this.#candidate || !this.#frameStrip.isConnected) return;
    const images = candidate.images.filter(({ side }) => side === this.#reference.side);
    const index = images.findIndex(({ image_id }) => image_id === this.#reference.image_id);
    this.#selectReference(images[(index + 1) % images.length]);
  }

  #createEventHeading() {
    const { station, start, state, verdict, individual, images, companions, is_skipped } =
      this.#event;
    const stateLabel = state === "confirmed" ? `confirmed as ${individual}` : state;
    const links = companions.map((companion) =>
      createElement(
        "a",
        { href: createEventHash(companion) },
        companion.individual ?? companion.state,
      ),
    );
    return createElement(
      "div",
      { class: "heading", "data-sighting": this.#event.sighting_id },
      createElement(
        "h1",
        {},
        createText("name", formatStationAndTime(station, start)),
        state === "pending"
          ? createText(`badge ${verdict}`, VERDICT_LABELS[verdict] ?? verdict)
          : createText("badge decided", stateLabel),
        is_skipped && createText("badge", "skipped"),
      ),
      createElement(
        "p",
        { class: "muted" },
        formatCount(images.length, "frame"),
        links.length > 0 && [` · ${links.length + 1} tigers in this event; see also `, links],
        this.#event.time_problem &&
          createText("error", ` · Check the time: ${this.#event.time_problem}`),
      ),
    );
  }

  #renderCandidateHeading() {
    const candidate = this.#candidate;
    if (!candidate)
      return setChildren(this.#candidateHeading, createElement("h1", {}, "No candidate"));
    const { name, confirmed, firm, probability, conflict } = candidate;
    const href = createHash("animal", { name });
    const facts = [
      candidate.sex,
      candidate.age_class,
      formatCount(candidate.sighting_count, "sighting"),
    ];
    const detail = conflict ? `Conflict: ${conflict}` : this.#describeLastSighting(candidate);
    setChildren(
      this.#candidateHeading,
      createElement(
        "h1",
        {},
        confirmed ? createElement("a", { class: "name", href }, name) : createText("name", name),
        createText(`badge ${firm ? "match" : ""}`, `${formatProbability(probability)} likely`),
        createText("facts muted", joinFacts(!confirmed && "not confirmed yet", ...facts)),
      ),
      createElement("p", { class: conflict ? "error" : "muted", title: detail }, detail),
    );
  }

  #describeLastSighting({ last_station, last_time, distance_metres }) {
    const { station, start } = this.#event;
    if (!last_station && !last_time) return "No station or time is recorded for this animal";
    const distance = distance_metres === null ? null : `${formatDistance(distance_metres)} away`;
    return joinFacts(
      `${last_time > start ? "Next" : "Last"} seen ${formatStationAndTime(last_station, last_time)}`,
      last_time && start && formatInterval(last_time, start),
      last_station && last_station === station ? "same station" : distance,
    );
  }

  #renderStrips() {
    const createButton = (isCurrent, run, ...children) => {
      const mousedown = (event) => event.preventDefault();
      const attributes = {
        type: "button",
        "aria-pressed": String(isCurrent),
        mousedown,
        click: run,
      };
      return createElement("button", attributes, children);
    };
    const frameButtons = this.#event.images.map((image) =>
      createButton(
        image === this.#frame,
        () => this.#selectFrame(image),
        createCrop(image, "lazy"),
        createText("label", image.side ?? "unclear", "div"),
      ),
    );
    const candidateButtons = this.#event.candidates.map((candidate, index) =>
      createButton(
        candidate === this.#candidate,
        () => this.selectCandidate(index),
        createCrop(candidate.images[0], "lazy"),
        createElement("kbd", {}, index + 1),
        createElement(
          "div",
          { class: candidate.conflict ? "label error" : "label", title: candidate.name },
          createText("name", candidate.name),
          createText("muted", formatProbability(candidate.probability)),
        ),
      ),
    );
    setChildren(this.#frameStrip, frameButtons);
    setChildren(this.#candidateStrip, candidateButtons);
    this.#frameStrip.querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest" });
  }

  /** Save `decision`, and show the next event unless `staysOnEvent`. */
  #decide(decision, fields = {}, staysOnEvent = false) {
    const undoHash = createEventHash(this.#event, this.#backHash);
    const after = decision === "skip" ? this.#event.sighting_id : null;
    const nextHash = staysOnEvent ? undoHash : (this.#backHash ?? createHash("event", { after }));
    const body = { decision, sightings: [toReference(this.#event)], ...fields };
    return saveEdit("decide", body, { nextHash, undoHash });
  }

  async #decideWithName(decision, ...question) {
    const individual = await askName(...question);
    if (individual) this.#decide(decision, { individual });
  }

  async #splitFrames() {
    const createContent = (image) => [
      createCrop(image),
      createText("label", image.side ?? "unclear", "div"),
    ];
    const grid = new Grid(this.#event.images, createContent, { isSelected: () => false });
    const explanation = createText("muted", "They become a separate sighting in this event.", "p");
    const images = await showDialog(
      "Tick the frames of another tiger",
      [explanation, grid.element],
      (close) => [
        { keys: ["enter"], label: "Split", isPrimary: true, run: () => close(grid.selectedItems) },
        ...grid.commands,
      ],
    );
    if (images) this.#decide("split", { images: images.map(({ image_id }) => image_id) }, true);
  }

  #createDecisionCommands() {
    const candidate = this.#candidate;
    const { state, images, individual } = this.#event;
    const isPending = state === "pending";
    const accept = () => {
      const { name, confirmed, sighting, version } = candidate;
      const same_as = { sighting_id: sighting, version };
      this.#decide("accept", confirmed ? { individual: name } : { same_as });
    };
    const setSide = (index) => {
      const fields = { images: [this.#frame.image_id] };
      this.#decide(["left", "right"][index], fields, true);
    };
    const otherQuestion = [
      "Another known animal",
      "Type the name of a confirmed animal.",
      { isExisting: true },
    ];
    const nameQuestion = ["New animal", "Type a name that no other animal has."];
    return [
      {
        keys: ["a"],
        label: candidate?.confirmed ? `Accept ${candidate.name}` : "Accept as one animal",
        isPrimary: true,
        isDisabled: !candidate || (!isPending && candidate.name === individual),
        run: accept,
      },
      {
        keys: ["o"],
        label: "Other…",
        title: "Type the name of a confirmed animal",
        run: () => this.#decideWithName("accept", ...otherQuestion),
      },
      { keys: ["n"], label: "New", run: () => this.#decide("new") },
      {
        keys: ["shift+n"],
        label: "New animal, with a name…",
        isHidden: true,
        run: () => this.#decideWithName("new", ...nameQuestion),
      },
      { keys: ["x"], label: "Not a tiger", run: () => this.#decide("not a tiger") },
      { keys: ["u"], label: "Unidentifiable", run: () => this.#decide("unidentifiable") },
      isPending
        ? { keys: ["s"], label: "Skip", run: () => this.#decide("skip") }
        : { keys: ["w"], label: "Withdraw", run: () => this.#decide("withdraw", {}, true) },
      {
        keys: ["p"],
        label: "Split…",
        isDisabled: images.length < 2,
        run: () => this.#splitFrames(),
      },
      {
        keys: ["l", "r"],
        label: "This frame shows the left or right flank",
        isHidden: true,
        run: setSide,
      },
    ].map((command) => ({ ...command, isWrite: true }));
  }

  #createViewCommands() {
    const { images, candidates } = this.#event;
    const stepIndex = (items, current, keyIndex) =>
      (items.indexOf(current) + (keyIndex ? items.length - 1 : 1)) % items.length;
    const otherFlank = images.find(({ side }) => side && side !== this.#frame.side);
    const pairedIds = this.#candidate?.query_image_ids ?? [];
    const pairedFlank = images.find(
      (image) => image.side === otherFlank?.side && pairedIds.includes(image.image_id),
    );
    return [
      {
        keys: ["v"],
        label: "Other flank",
        isDisabled: !otherFlank,
        run: () => this.#selectFrame(pairedFlank ?? otherFlank),
      },
      {
        keys: ["arrowright", "arrowleft"],
        hint: "← →",
        label: "Frame",
        run: (index) => this.#selectFrame(images[stepIndex(images, this.#frame, index)]),
      },
      {
        keys: ["arrowdown", "arrowup"],
        hint: "↑ ↓",
        label: "Candidate",
        isDisabled: candidates.length < 2,
        run: (index) => this.selectCandidate(stepIndex(candidates, this.#candidate, index)),
      },
      {
        keys: candidates.map((_, index) => String(index + 1)),
        hint: "1 to 5",
        label: "Show that candidate",
        isHidden: true,
        run: (index) => this.selectCandidate(index),
      },
      {
        keys: ["e"],
        label: "Another image of the candidate",
        isHidden: true,
        isDisabled: !this.#reference,
        run: () =>
          this.#selectNextReference().catch((error) => showMessage(error.message, "error")),
      },
      {
        keys: ["escape"],
        label: "Back",
        isHidden: !this.#backHash,
        isDisabled: !this.#backHash,
        run: () => navigate(this.#backHash),
      },
      ...this.#comparison.commands.map((command) => ({ ...command, isHidden: true })),
    ];
  }
}

function createFinishedPage({ sighting_count }) {
  const createCode = (text) => createElement("code", {}, text);
  if (!sighting_count) {
    const advice = [
      "Read the cards with ",
      createCode("tigersynth survey"),
      ", and reload this page.",
    ];
    return { content: createEmptyState("This catalogue has no events", advice) };
  }
  const advice = ["Check for duplicates, and export with ", createCode("tigersynth captures"), "."];
  const run = () => navigate(createHash("duplicates"));
  return {
    content: createEmptyState("Every event is decided", advice),
    commands: [{ keys: ["enter"], label: "Check for duplicates", isPrimary: true, run }],
  };
}
