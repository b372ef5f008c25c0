// The frame around the pages: routing, the header and footer, and saving decisions.
//
// A page is an async function of the URL's parameters. It returns {status, content, commands}, and
// optionally `onMount`, which runs once `content` is in the document, and `beforeLeave`.

import { RequestError, postJson } from "./api.js";
import { createCommandButtons, dispatchKey, writeGate } from "./commands.js";
import { askConfirmation, showHelp } from "./dialogs.js";
import { createElement, createEmptyState, createText, setChildren } from "./dom.js";

const getElement = (id) => document.getElementById(id);
const hashByEditId = new Map(); // the page to show after that edit is undone

let routes = [];
let pageCommands = [];
let globalCommands = [];
let loadCount = 0;
let beforeLeave = null;

/** Start the application. A route is {name, label, key, loadPage, countKey}; the first is home. */
export function startShell(pageRoutes) {
  routes = pageRoutes;
  writeGate.onReject = () => showMessage("Key ignored, because the screen had just changed.");
  addEventListener("hashchange", reloadPage);
  addEventListener("keydown", (event) => dispatchKey(event, [...pageCommands, ...globalCommands]));
  document.addEventListener("visibilitychange", () => beforeLeave?.());
  reloadPage();
}

export function createHash(name, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value != null);
  return `#${name}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

export function navigate(hash, { replace = false } = {}) {
  history[replace || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  return reloadPage();
}

export function showMessage(text, className = "") {
  Object.assign(getElement("message"), { textContent: text, title: text, className });
}

export function setPageCommands(commands) {
  pageCommands = commands;
  setChildren(getElement("page-commands"), createCommandButtons(commands));
}

/** Post an edit without changing the page. Resolves to its result, or to null if it failed. */
export async function postEdit(path, body) {
  try {
    const result = await postJson(path, body);
    showMessage(`Saved: ${result.done}`, "success");
    return result;
  } catch (error) {
    const question = ["Save despite this conflict?", error.message, "Save anyway", "w"];
    if (error.canForce && (await askConfirmation(...question))) {
      return postEdit(path, { ...body, force: true });
    }
    // Without a response, the edit may or may not have been committed.
    const prefix = error instanceof RequestError ? "Not saved" : "Possibly not saved";
    showMessage(`${prefix}: ${error.message}`, "error");
    return null;
  }
}

/** Post an edit, and then show `nextHash`. `undoHash` is shown if it fails or is undone. */
export async function saveEdit(path, body, { nextHash, undoHash = location.hash } = {}) {
  const startHash = location.hash;
  writeGate.close();
  await beforeLeave?.();
  const result = await postEdit(path, body);
  if (result && !hashByEditId.has(result.edit_id)) hashByEditId.set(result.edit_id, undoHash);
  if (location.hash !== startHash) return reloadPage(); // the user has navigated meanwhile
  return navigate(result ? (nextHash ?? startHash) : undoHash, { replace: true });
}

export function showStatus(status) {
  const { catalogue, pending_count, sighting_count, undo, redo } = status;
  const currentName = parseHash().route.name;
  document.title = `${catalogue} · tigersynth review`;
  getElement("catalogue-name").textContent = catalogue;
  getElement("progress").value = sighting_count ? 1 - pending_count / sighting_count : 0;
  getElement("progress-text").textContent =
    `${(sighting_count - pending_count).toLocaleString("en")} of ` +
    `${sighting_count.toLocaleString("en")} decided`;
  const links = routes
    .filter(({ label }) => label)
    .map(({ name, label, key, countKey }) =>
      createElement(
        "a",
        {
          href: createHash(name),
          title: `Shift+${key.toUpperCase()}`,
          "aria-current": name.startsWith(currentName) && "page",
          click: (event) => event.currentTarget.blur(),
        },
        label,
        status[countKey] > 0 && createText("count", status[countKey].toLocaleString("en")),
      ),
    );
  setChildren(getElement("navigation"), links);
  setGlobalCommands([
    createHistoryCommand("undo", "Undo", "z", undo),
    createHistoryCommand("redo", "Redo", "y", redo),
  ]);
}

async function reloadPage() {
  const loadIndex = ++loadCount;
  writeGate.close();
  await beforeLeave?.();
  const { route, parameters } = parseHash();
  const page = await route.loadPage(parameters).catch(createErrorPage);
  if (loadIndex !== loadCount) return; // a later navigation has replaced this one
  document.querySelector("dialog")?.close();
  beforeLeave = page.beforeLeave;
  if (page.status) showStatus(page.status);
  else setGlobalCommands([]);
  const main = getElement("page");
  main.className = `${route.name}-page`;
  setChildren(main, page.content);
  main.scrollTop = 0;
  setPageCommands(page.commands ?? []);
  // No decision is accepted until the images that it is about are on screen.
  const images = [...main.querySelectorAll("img:not([loading=lazy])")];
  await Promise.allSettled([page.onMount?.(), ...images.map((image) => image.decode())]);
  if (loadIndex !== loadCount) return;
  performance.mark("page shown");
  writeGate.open();
}

function parseHash() {
  const [name, query] = location.hash.slice(1).split("?");
  return {
    route: routes.find((route) => route.name === name) ?? routes[0],
    parameters: Object.fromEntries(new URLSearchParams(query)),
  };
}

function createErrorPage(error) {
  const home = () => navigate(createHash(routes[0].name));
  return {
    content: createEmptyState("This page cannot be shown", error.message),
    commands: [
      { keys: ["enter"], label: "Try again", run: reloadPage, isPrimary: true },
      { keys: ["escape"], label: "Back to the events", run: home },
    ],
  };
}

function createHistoryCommand(path, label, key, edit) {
  const nextHash = path === "undo" ? hashByEditId.get(edit?.edit_id) : undefined;
  return {
    keys: [key],
    label,
    title: edit && `${label}: ${edit.summary}`,
    isDisabled: !edit,
    isWrite: true,
    run: () => saveEdit(path, { edit_id: edit.edit_id }, { nextHash }),
  };
}

function setGlobalCommands(historyCommands) {
  const navigationCommands = routes
    .filter(({ label }) => label)
    .map(({ name, label, key }) => ({
      keys: [`shift+${key}`],
      label: `Page: ${label}`,
      isHidden: true,
      run: () => navigate(createHash(name)),
    }));
  const runHelp = () => showHelp([...pageCommands, ...globalCommands]);
  globalCommands = [
    ...historyCommands,
    { keys: ["?"], label: "All keys", run: runHelp },
    ...navigationCommands,
  ];
  setChildren(getElement("global-commands"), createCommandButtons(globalCommands));
}
