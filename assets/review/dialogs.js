// Modal dialogs. While one is open, only its own commands receive keys.

import { getJson } from "./api.js";
import { createCommandButtons, createKeyHint, dispatchKey } from "./commands.js";
import { createElement, createText } from "./dom.js";

/** Show a dialog. `createCommands` receives `close(result)`. Resolves to the result, or to null. */
export function showDialog(heading, content, createCommands = () => []) {
  const { promise, resolve } = Promise.withResolvers();
  const close = (result = null) => {
    dialog.close();
    dialog.remove();
    resolve(result);
  };
  const commands = [
    ...createCommands(close),
    { keys: ["escape"], label: "Close", run: () => close() },
  ];
  const dialog = createElement(
    "dialog",
    {
      "aria-label": heading,
      close: () => close(),
      keydown: (event) => {
        event.stopPropagation();
        const isSubmit = ["Enter", "Escape"].includes(event.key) && event.target.matches("input");
        if (isSubmit && !event.isComposing) dispatchKey(toDialogEvent(event, dialog), commands);
        else if (!(event.repeat && event.key === "Enter")) dispatchKey(event, commands);
      },
    },
    createElement("h2", { tabindex: -1, autofocus: true }, heading),
    content,
    createElement("div", { class: "commands" }, createCommandButtons(commands)),
  );
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.focus();
  return promise;
}

/** Resolve to true if the user confirms `text` with the key `key`. */
export function askConfirmation(heading, text, label, key) {
  return showDialog(heading, createElement("p", {}, text), (close) => [
    { keys: [key], label, run: () => close(true), isPrimary: true },
  ]);
}

/** Resolve to a typed name, or to null. With `isExisting`, confirmed names are suggested. */
export async function askName(heading, explanation, { isExisting = false, value = "" } = {}) {
  const input = createElement("input", { list: "names", "aria-label": "Name", value });
  const names = createElement("datalist", { id: "names" });
  if (isExisting) {
    const addOptions = (page) => names.append(...page.map((name) => new Option(name, name)));
    getJson("names").then(
      ({ page }) => addOptions(page),
      () => {},
    ); // suggestions are optional
  }
  const content = [createText("muted", explanation, "p"), input, names];
  const result = showDialog(heading, content, (close) => [
    {
      keys: ["enter"],
      label: "Save",
      run: () => close(input.value.trim() || null),
      isPrimary: true,
    },
  ]);
  input.select();
  return result;
}

export function showHelp(commands) {
  const rows = commands.map((command) =>
    createElement("div", {}, createKeyHint(command), createElement("span", {}, command.label)),
  );
  return showDialog("Keys on this page", createElement("div", { class: "help" }, rows));
}

/** Return the fields of the keydown `event` as if `dialog` had the focus, and not a text field. */
function toDialogEvent(event, dialog) {
  return { key: event.key, target: dialog, preventDefault: () => event.preventDefault() };
}
