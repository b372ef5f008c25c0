// Requests to the server. URLs are relative, so each one contains the access token.

import { createElement } from "./dom.js";

/** A request that the server refused. With `canForce`, the user may overrule the conflict that it reports. */
export class RequestError extends Error {
  constructor(message, canForce = false) {
    super(message);
    this.canForce = canForce;
  }
}

export function getJson(path, parameters = {}, signal = undefined) {
  const entries = Object.entries(parameters).filter(([, value]) => value != null);
  return sendRequest(`api/${path}?${new URLSearchParams(entries)}`, { signal });
}

export function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  // With `keepalive`, the request completes even if the tab is closed.
  return sendRequest(`api/${path}`, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
    keepalive: true,
  });
}

/** Return the `<img>` of the crop of `image`, or a placeholder if `image` is undefined. */
export function createCrop(image, loading = "eager") {
  if (!image) return createElement("div", { class: "crop missing" }, "not seen");
  const alt = `${image.side ?? "unclear"} flank`;
  return createElement("img", { class: "crop", loading, alt, src: `crops/${image.image_id}` });
}

/** Return the best left and right crops among `images`, or the best crop if no side is known. */
export function createFlankCrops(images, loading = "eager") {
  const flanks = ["left", "right"].map((side) => images.find((image) => image.side === side));
  const shownImages = flanks.some(Boolean) ? flanks : images.slice(0, 1);
  const crops = shownImages.map((image) => createCrop(image, loading));
  return createElement("div", { class: "flanks" }, crops);
}

/** Return the fields by which the server verifies that a sighting is still as it was displayed. */
export function toReference({ sighting_id, version }) {
  return { sighting_id, version };
}

async function sendRequest(url, options) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = await response.json();
  } catch {
    throw new Error(
      "The server does not respond. Every decision shown as saved is in the catalogue. " +
        "Run tigersynth review again, and open the address that it prints.",
    );
  }
  if (!response.ok) throw new RequestError(body.error, body.can_force);
  return body;
}
