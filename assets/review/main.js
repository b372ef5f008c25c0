// Entry point: the table of pages.

import { loadAnimalPage } from "./animal-page.js";
import { loadAnimalsPage, loadSheetPage } from "./animals-page.js";
import { loadDuplicatesPage } from "./duplicates-page.js";
import { loadEventPage } from "./event-page.js";
import { loadMatchesPage } from "./matches-page.js";
import { loadPossiblePage } from "./possible-page.js";
import { startShell } from "./shell.js";

startShell([
  { name: "event", label: "Events", key: "e", loadPage: loadEventPage, countKey: "pending_count" },
  { name: "matches", label: "Firm matches", key: "m", loadPage: loadMatchesPage },
  {
    name: "possible",
    label: "Possible tigers",
    key: "t",
    loadPage: loadPossiblePage,
    countKey: "possible_count",
  },
  { name: "duplicates", label: "Duplicates", key: "d", loadPage: loadDuplicatesPage },
  { name: "animals", label: "Animals", key: "l", loadPage: loadAnimalsPage },
  { name: "sheet", label: "ID sheet", key: "i", loadPage: loadSheetPage },
  { name: "animal", loadPage: loadAnimalPage },
]);
