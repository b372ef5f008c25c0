// Element construction. Strings always become text nodes, so no name or note is parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Return an HTML element. An attribute that is a function is a listener for that event type. */
export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/** Return an SVG element, as `createElement` does. */
export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Replace the children of `element`. Arrays are flattened, and empty values are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

/** Return a `<span>` or, with `tag`, another element that has one class list. */
export function createText(className, text, tag = "span") {
  return createElement(tag, { class: className }, text);
}

/** Return the centred message of a page that has no content. */
export function createEmptyState(heading, ...paragraphs) {
  return createElement(
    "div",
    { class: "empty-state" },
    createElement("h1", {}, heading),
    paragraphs.map((paragraph) => createElement("p", {}, paragraph)),
  );
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}
