// Commands: one table drives the key handler, the buttons with key hints, and the help dialog.
//
// A command is {keys, label, run, isWrite, isHidden, isDisabled, isPrimary, hint, title}. `keys` are
// lower-case `KeyboardEvent.key` values, optionally prefixed with "shift+". `run` receives the
// index of the pressed key. A command with `isWrite` changes the catalogue, and passes `writeGate`.

import { createElement } from "./dom.js";

// Longer than the interval of a double press, and shorter than any comparison of two flanks.
const MIN_DISPLAY_MILLISECONDS = 400;
const KEY_LABELS = {
  arrowleft: "←",
  arrowright: "→",
  arrowup: "↑",
  arrowdown: "↓",
  " ": "Space",
  escape: "Esc",
  pageup: "PgUp",
  pagedown: "PgDn",
};

/** Rejects input that was not a response to what is on screen now. */
export const writeGate = {
  openTime: Infinity,
  timer: 0,
  onReject() {},

  close() {
    this.openTime = Infinity;
    clearTimeout(this.timer);
    document.body.dataset.ready = false;
  },

  /** Accept input events that occur after the current content has been displayed long enough. */
  open() {
    this.close();
    this.openTime = performance.now() + MIN_DISPLAY_MILLISECONDS;
    const markReady = () => (document.body.dataset.ready = true);
    this.timer = setTimeout(markReady, MIN_DISPLAY_MILLISECONDS + 1);
  },

  /** `timeStamp` is when the key was pressed, so a press that was queued is also rejected. */
  accepts(event) {
    if (event.repeat) return false;
    if (event.timeStamp >= this.openTime && !(event.detail > 1)) return true;
    this.onReject();
    return false;
  },
};

/** Run the first of `commands` that has the key of the keydown `event`. */
export function dispatchKey(event, commands) {
  // Choosing a suggestion of a text field sends a keydown event that has no key.
  if (!event.key || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = getKeyName(event);
  const isText = event.target.matches("input:not([type=range]), textarea, select");
  const isActivation = ["enter", " "].includes(key) && event.target.matches("button, a");
  const isSliding = key.startsWith("arrow") && event.target.matches("[type=range]");
  if (isText && key === "escape") event.target.blur();
  if (isActivation && event.repeat) event.preventDefault();
  if (isText || isActivation || isSliding) return;
  const command = commands.find(({ keys, isDisabled }) => keys.includes(key) && !isDisabled);
  if (!command) return;
  event.preventDefault();
  runCommand(command, event, command.keys.indexOf(key));
}

/** Return a button for each command that is not hidden. */
export function createCommandButtons(commands) {
  return commands
    .filter(({ isHidden }) => !isHidden)
    .map((command) =>
      createElement(
        "button",
        {
          type: "button",
          class: command.isPrimary && "primary",
          disabled: command.isDisabled ?? false,
          title: command.title,
          mousedown: (event) => event.preventDefault(), // Space and Enter must not repeat a click
          click: (event) => runCommand(command, event, 0),
        },
        createKeyHint(command),
        createElement("span", {}, command.label),
      ),
    );
}

export function createKeyHint({ keys, hint }) {
  const formatKey = (key) =>
    key
      .split(/\+(?=.)/)
      .map((part) => KEY_LABELS[part] ?? capitalise(part))
      .join("+");
  return createElement("kbd", {}, hint ?? keys.map(formatKey).join(" "));
}

function runCommand(command, event, keyIndex) {
  if (!command.isWrite || writeGate.accepts(event)) command.run(keyIndex);
}

function getKeyName(event) {
  const key = event.key.toLowerCase();
  // Digits and symbols require Shift on some keyboard layouts.
  return event.shiftKey && /^[a-z]/.test(key) ? `shift+${key}` : key;
}

function capitalise(text) {
  return text[0].toUpperCase() + text.slice(1);
}
