// A grid of tiles with a keyboard cursor and, optionally, a selection.

import { createElement } from "./dom.js";

const ARROW_KEYS = ["arrowleft", "arrowright", "arrowup", "arrowdown"];

export class Grid {
  #items;
  #tiles;
  #cursorIndex = 0;
  #onChange;

  /**
   * Show `createContent(item)` for each of `items`. With `isSelected(item)`, which gives the
   * initial state, tiles can be selected. Otherwise a click calls `onOpen(item)`.
   */
  constructor(items, createContent, { isSelected, onOpen, onChange, className = "" } = {}) {
    const isSelectable = isSelected !== undefined;
    this.#items = items;
    this.#onChange = onChange;
    this.#tiles = items.map((item, index) =>
      createElement(
        "div",
        {
          class: "tile",
          role: "option",
          "aria-selected": isSelectable && String(isSelected(item)),
          click: () => {
            this.#moveCursor(index);
            if (isSelectable) this.#toggleTile();
            else onOpen(item);
          },
        },
        createContent(item),
      ),
    );
    const attributes = { role: "listbox", "aria-multiselectable": String(isSelectable) };
    this.element = createElement("div", { class: `grid ${className}`, ...attributes }, this.#tiles);
    this.#tiles[0]?.classList.add("cursor");
    const toggleAll = () => this.#select(this.#tiles, this.selectedItems.length < items.length);
    this.commands = [
      { keys: ARROW_KEYS, label: "Move", isHidden: true, run: (index) => this.#stepCursor(index) },
      ...(isSelectable
        ? [
            { keys: [" "], label: "Tick or untick", run: () => this.#toggleTile() },
            { keys: ["t"], label: "All or none", run: toggleAll },
          ]
        : []),
    ];
  }

  get currentItem() {
    return this.#items[this.#cursorIndex];
  }

  get selectedItems() {
    return this.#items.filter((_, index) => this.#tiles[index].ariaSelected === "true");
  }

  #toggleTile() {
    const tile = this.#tiles[this.#cursorIndex];
    this.#select([tile], tile.ariaSelected !== "true");
  }

  #select(tiles, isSelected) {
    for (const tile of tiles) tile.ariaSelected = String(isSelected);
    this.#onChange?.();
  }

  #stepCursor(arrowIndex) {
    const columnCount = this.#tiles.filter(
      (tile) => tile.offsetTop === this.#tiles[0].offsetTop,
    ).length;
    const index = this.#cursorIndex + [-1, 1, -columnCount, columnCount][arrowIndex];
    if (index in this.#tiles) this.#moveCursor(index);
  }

  #moveCursor(index) {
    this.#tiles[this.#cursorIndex].classList.remove("cursor");
    this.#cursorIndex = index;
    this.#tiles[index].classList.add("cursor");
    this.#tiles[index].scrollIntoView({ block: "nearest" });
  }
}

/** Return the commands that call `showIndex` with the previous or next of `count` indices. */
export function createPagingCommands(noun, index, count, showIndex) {
  if (count < 2) return [];
  return [
    { keys: [","], label: `Previous ${noun}`, run: () => showIndex((index + count - 1) % count) },
    { keys: ["."], label: `Next ${noun}`, run: () => showIndex((index + 1) % count) },
  ];
}
