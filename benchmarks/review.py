"""Time the review application in Chromium, from a decision key to the next event on screen.

    python benchmarks/review.py [--events 5000] [--decisions 60]

The catalogue holds constructed events of two images, 25 for each animal, and takes about 0.4 MB for
each event in the temporary directory. A time includes the durable write, the re-ranking, decoding
both crops and the next rendered frame. The highlights follow later, and are timed separately.
"""

import argparse
import itertools
import json
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from synth.common.rng import create_rng

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
EVENTS_PER_ANIMAL = 25
KEYS = "aaaanaxsaz"
TIMEOUT_MILLISECONDS = 120_000
# Records, for each mark of the application, the time from the last key to the next rendered frame.
INSTRUMENTATION = """
    window.delays = {};
    addEventListener("keydown", (event) => {
        window.delays = {};
        window.keyTime = event.timeStamp;
    }, true);
    new PerformanceObserver((list) => requestAnimationFrame(() => {
        for (const {name} of list.getEntries()) delays[name] = performance.now() - window.keyTime;
    })).observe({type: "mark"});
"""


def build_catalogue(path: Path, event_count: int) -> None:
    """Create a catalogue of `event_count` pending events at `path`."""
    crop_jpeg, feature_blob = runpy.run_path(TESTS_DIRECTORY / "review/flank.py")["create_flank"]()
    animal_count = max(event_count // EVENTS_PER_ANIMAL, 1)
    animals = create_rng(0, "review benchmark").integers(animal_count, size=event_count).tolist()
    build = runpy.run_path(TESTS_DIRECTORY / "survey/builder.py")["build_survey_catalogue"]
    build(path, animals, crop_jpeg=crop_jpeg, feature_blob=feature_blob)


def wait_for_event(page: Page) -> dict[str, float]:
    """Wait until the page accepts a key, and return the milliseconds that each mark took."""
    page.wait_for_function(
        "() => 'stripes shown' in delays && document.body.dataset.ready === 'true'",
        timeout=TIMEOUT_MILLISECONDS,
    )
    return page.evaluate("delays")


def summarise_seconds(milliseconds: list[float]) -> dict[str, float]:
    """Return the median, the 95th percentile and the maximum of `milliseconds`, in seconds."""
    seconds = np.percentile(milliseconds, [50, 95, 100]) / 1000
    return dict(zip(("median", "p95", "max"), seconds.round(3).tolist()))


def time_decisions(catalogue_path: Path, decision_count: int) -> dict[str, object]:
    """Serve `catalogue_path`, press `decision_count` keys, and return the times."""
    command = [sys.executable, "-m", "tigersynth", "review", catalogue_path, "--no-browser"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 660})
        page.add_init_script(INSTRUMENTATION)
        start_time = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                page.goto(re.search(r"http://\S+", server.stderr.readline())[0])
                page.wait_for_selector(".stage img", timeout=TIMEOUT_MILLISECONDS)
                startup_seconds = time.perf_counter() - start_time
                wait_for_event(page)
                delays = []
                for key in itertools.islice(itertools.cycle(KEYS), decision_count):
                    page.keyboard.press(key)
                    delays.append(wait_for_event(page))
                    assert page.inner_text("#message").startswith("Saved")
            finally:
                server.kill()
    return {
        "startup_seconds": round(startup_seconds, 1),
        "next_event_seconds": summarise_seconds([delay["page shown"] for delay in delays]),
        "highlights_seconds": summarise_seconds([delay["stripes shown"] for delay in delays]),
    }


def main() -> None:
    """Print the times as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5000)
    parser.add_argument("--decisions", type=int, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        catalogue_path = Path(directory, "tigers.db")
        build_catalogue(catalogue_path, arguments.events)
        print(json.dumps(vars(arguments) | time_decisions(catalogue_path, arguments.decisions)))


if __name__ == "__main__":
    main()
