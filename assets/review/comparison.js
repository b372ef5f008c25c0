// Two crops side by side, with corresponding stripes, synchronised zoom, brightness and contrast.

import { getJson } from "./api.js";
import { createCommandButtons } from "./commands.js";
import { showDialog } from "./dialogs.js";
import { createElement, createText, setChildren } from "./dom.js";
import { formatCount, formatSide, formatTime, joinFacts } from "./format.js";
import { mapPoint, paintStripes } from "./stripes.js";

const MAX_ZOOM = 10;
const ZOOM_STEP = 1.5;
const WHEEL_PIXELS_PER_DOUBLING = 300;
const PAN_STEP = 0.2; // of the visible part of the crop
const PAN_DIRECTIONS = {
  arrowleft: [-1, 0],
  arrowright: [1, 0],
  arrowup: [0, -1],
  arrowdown: [0, 1],
};
const FILTER_SLIDER = { type: "range", min: 0.4, max: 3, step: 0.2 };

// These persist from one event to the next.
const display = { brightness: 1, contrast: 1, isGrey: false, showsStripes: true };

const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

/** One crop in a viewport. Points are [x, y] fractions of the crop. */
class Pane {
  cursor = createElement("div", { class: "linked-cursor", hidden: true });
  stage = createElement("div", { class: "stage" });
  element = createElement("div", { class: "pane" });
  image = null;

  setContent(record, image, placeholder) {
    this.image = image;
    setChildren(this.stage, image, this.cursor);
    const caption =
      record &&
      joinFacts(formatSide(record.side), record.camera, formatTime(record.time), record.note);
    setChildren(
      this.element,
      image ? this.stage : createText("placeholder", placeholder, "p"),
      caption && createElement("span", { class: "caption", title: record.path }, caption),
    );
  }

  /** Show the crop at `zoom` times its fitted size, with `point` at the viewport's `anchor`. */
  layOut(zoom, point, anchor) {
    if (!this.image) return;
    const viewport = [this.element.clientWidth, this.element.clientHeight];
    const natural = [this.image.naturalWidth, this.image.naturalHeight];
    const scale = zoom * Math.min(viewport[0] / natural[0], viewport[1] / natural[1]);
    const size = natural.map((length) => length * scale);
    const [left, top] = size.map((length, axis) => {
      const margin = viewport[axis] - length;
      const position = anchor[axis] * viewport[axis] - point[axis] * length;
      return margin >= 0 ? margin / 2 : clamp(position, margin, 0);
    });
    const rectangle = { left, top, width: size[0], height: size[1] };
    for (const [name, value] of Object.entries(rectangle)) this.stage.style[name] = `${value}px`;
  }

  /** Return the point of the crop, and the anchor in the viewport, at a window position. */
  locate({ clientX, clientY }) {
    const [point, anchor] = [this.stage, this.element].map((element) => {
      const { left, top, width, height } = element.getBoundingClientRect();
      return [(clientX - left) / width, (clientY - top) / height];
    });
    return { point, anchor };
  }

  locateCentre() {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return this.locate({ clientX: left + width / 2, clientY: top + height / 2 });
  }

  showCursor(point) {
    this.cursor.hidden = !point;
    if (!point) return;
    Object.assign(this.cursor.style, { left: `${100 * point[0]}%`, top: `${100 * point[1]}%` });
  }
}

export class Comparison {
  #panes = [new Pane(), new Pane()];
  #records = [];
  #correspondences = [];
  #view = { zoom: 1, paneIndex: 0, point: [0.5, 0.5], anchor: [0.5, 0.5] };
  #request = new AbortController();
  #sliders = {};
  #stripeStatus = createText("stripe-status muted");

  constructor() {
    this.#panes.forEach((pane, paneIndex) => this.#addPointerListeners(pane, paneIndex));
    this.element = createElement(
      "div",
      { class: "comparison" },
      this.#panes.map((pane) => pane.element),
    );
    this.commands = this.#createCommands();
    this.toolbar = createElement(
      "div",
      { class: "toolbar commands" },
      createCommandButtons(this.commands),
      this.#createSlider("brightness", "Brightness", "B"),
      this.#createSlider("contrast", "Contrast", "C"),
      this.#stripeStatus,
    );
    new ResizeObserver(() => this.#setView()).observe(this.element);
    this.#setDisplay();
  }

  /** Show two image records; `placeholder` replaces a missing second one. Resolves when shown. */
  async showImages(first, second, placeholder = "") {
    this.#request.abort();
    const { signal } = (this.#request = new AbortController());
    const records = [first, second];
    const images = await Promise.all(records.map(loadCrop));
    if (signal.aborted) return;
    this.#records = records;
    this.#correspondences = [];
    this.#panes.forEach((pane, index) => {
      const text = records[index] ? "This crop cannot be loaded." : placeholder;
      pane.setContent(records[index], images[index], text);
    });
    this.#setView();
    this.#stripeStatus.textContent = "";
    if (images.every(Boolean)) this.#showStripes(signal);
  }

  async #showStripes(signal) {
    const [first, second] = this.#records;
    if (first.side && second.side && first.side !== second.side) {
      this.#stripeStatus.textContent = "Opposite flanks have different stripes";
      return;
    }
    this.#stripeStatus.textContent = "Comparing stripes…";
    try {
      const parameters = { first: first.image_id, second: second.image_id };
      const { points, marker_indices } = await getJson("stripes", parameters, signal);
      if (signal.aborted) return;
      this.#correspondences = points;
      this.#panes.forEach(({ image }, paneIndex) =>
        image.after(
          paintStripes(
            image,
            marker_indices.map((index) => points[index][paneIndex]),
          ),
        ),
      );
      this.#stripeStatus.textContent = formatCount(points.length, "corresponding point");
      this.#setView();
      performance.mark("stripes shown");
    } catch (error) {
      if (!signal.aborted) this.#stripeStatus.textContent = `No highlights: ${error.message}`;
    }
  }

  /** Lay out both panes so that the same skin is at the same position in each. */
  #setView(changes = {}) {
    const view = Object.assign(this.#view, changes);
    view.zoom = clamp(view.zoom, 1, MAX_ZOOM);
    const otherPoint = mapPoint(view.point, view.paneIndex, this.#correspondences);
    this.#panes[view.paneIndex].layOut(view.zoom, view.point, view.anchor);
    this.#panes[1 - view.paneIndex].layOut(view.zoom, otherPoint, view.anchor);
  }

  #moveCentre(zoomFactor, direction = [0, 0]) {
    if (!this.#panes[0].image) return;
    const { point, anchor } = this.#panes[0].locateCentre();
    const zoom = this.#view.zoom * zoomFactor;
    const moved = point.map((value, axis) => value + (PAN_STEP * direction[axis]) / zoom);
    this.#setView({ zoom, paneIndex: 0, point: moved, anchor });
  }

  #setDisplay(changes = {}) {
    Object.assign(display, changes);
    for (const [name, slider] of Object.entries(this.#sliders)) {
      slider.value = display[name];
      display[name] = slider.valueAsNumber; // clamped to the slider's range
    }
    const { brightness, contrast, isGrey, showsStripes } = display;
    const filter = `brightness(${brightness}) contrast(${contrast}) grayscale(${+isGrey})`;
    // Even a neutral filter slows down drawing on a computer with no GPU.
    const isNeutral = brightness === 1 && contrast === 1 && !isGrey;
    document.body.style.setProperty("--image-filter", isNeutral ? "none" : filter);
    this.element.classList.toggle("hides-stripes", !showsStripes);
  }

  #addPointerListeners(pane, paneIndex) {
    const otherPane = this.#panes[1 - paneIndex];
    const addListener = (type, listener) =>
      pane.element.addEventListener(type, (event) => pane.image && listener(event));
    const zoomAt = (event, zoom) => this.#setView({ ...pane.locate(event), paneIndex, zoom });
    addListener("wheel", (event) => {
      event.preventDefault();
      zoomAt(event, this.#view.zoom * 2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING));
    });
    addListener("dblclick", (event) => zoomAt(event, this.#view.zoom > 1 ? 1 : ZOOM_STEP ** 2));
    addListener("pointerdown", (event) => {
      pane.element.setPointerCapture(event.pointerId);
      Object.assign(this.#view, pane.locate(event), { paneIndex });
    });
    addListener("pointermove", (event) => {
      const { point, anchor } = pane.locate(event);
      if (pane.element.hasPointerCapture(event.pointerId)) this.#setView({ anchor });
      const isLinked = this.#correspondences.length > 0;
      otherPane.showCursor(isLinked && mapPoint(point, paneIndex, this.#correspondences));
    });
    addListener("pointerleave", () => otherPane.showCursor(null));
  }

  #createSlider(name, label, key) {
    const slider = createElement("input", {
      ...FILTER_SLIDER,
      input: () => this.#setDisplay({ [name]: slider.valueAsNumber }),
      pointerup: () => slider.blur(),
    });
    this.#sliders[name] = slider;
    return createElement("label", {}, createElement("kbd", {}, key), label, slider);
  }

  #createCommands() {
    const createFilterCommand = (name, key) => ({
      keys: [key, `shift+${key}`],
      label: `More or less ${name}`,
      isHidden: true,
      run: (index) =>
        this.#setDisplay({ [name]: display[name] + FILTER_SLIDER.step * (index ? -1 : 1) }),
    });
    const toggle = (name) => () => this.#setDisplay({ [name]: !display[name] });
    const reset = () => {
      this.#setDisplay({ brightness: 1, contrast: 1, isGrey: false });
      this.#setView({ zoom: 1 });
    };
    return [
      { keys: ["h"], label: "Highlights", run: toggle("showsStripes") },
      { keys: ["+", "="], hint: "+", label: "Zoom in", run: () => this.#moveCentre(ZOOM_STEP) },
      { keys: ["-"], label: "Zoom out", run: () => this.#moveCentre(1 / ZOOM_STEP) },
      { keys: ["0"], label: "Reset", run: reset },
      { keys: ["g"], label: "Grey", run: toggle("isGrey") },
      {
        keys: ["f"],
        label: "Whole frame",
        run: () => this.#records[0] && showFrame(this.#records[0]),
      },
      createFilterCommand("brightness", "b"),
      createFilterCommand("contrast", "c"),
      {
        keys: Object.keys(PAN_DIRECTIONS).map((key) => `shift+${key}`),
        hint: "Shift+arrows",
        label: "Pan both crops",
        isHidden: true,
        run: (index) => this.#moveCentre(1, Object.values(PAN_DIRECTIONS)[index]),
      },
    ];
  }
}

/** Show the original frame of the image `record`, with the animal's box. */
export function showFrame(record) {
  const box = record.box && createElement("div", { class: "box" });
  record.box?.forEach((value, index) => {
    box.style[["left", "top", "width", "height"][index]] = `${100 * value}%`;
  });
  const problem = "The original file cannot be read. Is its card or disk connected?";
  const image = createElement("img", {
    src: `frames/${record.image_id}`,
    alt: "Whole frame",
    error: () => setChildren(frame, createText("error", problem, "p")),
  });
  const frame = createElement("div", { class: "frame" }, image, box);
  return showDialog("Whole frame", [frame, createText("muted path", record.path, "p")], (close) => [
    { keys: ["f"], label: "Close", isHidden: true, run: () => close() },
  ]);
}

/** Resolve to the decoded crop of `record`, or to null if there is none. */
async function loadCrop(record) {
  if (!record) return null;
  const source = `crops/${record.image_id}`;
  const image = createElement("img", {
    src: source,
    alt: formatSide(record.side),
    draggable: "false",
  });
  return image.decode().then(
    () => image,
    () => null,
  );
}
