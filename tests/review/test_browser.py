"""The application in Chromium, used by keyboard on a laptop's screen."""

import shutil
from dataclasses import replace
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright

import tigersynth
from reid.catalogue.database import StoredFeatures, open_catalogue
from reid.review.server import start_server
from reid.review.session import ReviewSession

MARKUP = "<img src=x onerror=alert(1)>"
TIMEOUT_MILLISECONDS = 60_000  # the first comparison of stripes imports torch


@pytest.fixture(scope="module")
def browser():
    if not (chromium_path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture(scope="module")
def shared_page(browser):
    """One tab for all tests, since each new one starts a process."""
    return browser.new_page(viewport={"width": 1366, "height": 660})


@pytest.fixture
def page(guard, shared_page):
    """A page that must raise no error, violate no policy and contact only our servers."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "Policy" in message.text and problems.append(message.text),
        "request": lambda item: item.url.startswith("http://127.0.0.1:") or problems.append(item),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    assert problems == []


def wait_until_ready(page):
    page.wait_for_selector("body[data-ready=true]", timeout=TIMEOUT_MILLISECONDS)


def open_page(page, url):
    page.goto(url)
    wait_until_ready(page)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_ready(page)


def get_shown_sighting(page):
    return int(page.get_attribute("[data-sighting]", "data-sighting"))


def get_stage_boxes(page):
    return [stage.bounding_box() for stage in page.locator(".stage").all()]


def test_single_keys_decide_and_undo_returns_to_the_event(page, guard, read_decisions):
    open_page(page, guard.launch_url)
    assert page.evaluate("() => page.scrollHeight <= page.clientHeight")
    first_id = get_shown_sighting(page)
    press_keys(page, "a")  # the candidate is a proposed animal, so both sightings are named
    assert list(read_decisions().values()) == ["tiger-1"] * 2
    assert first_id in read_decisions()
    for key, expected in [("x", "not a tiger"), ("u", "unidentifiable"), ("n", "tiger-2")]:
        sighting_id = get_shown_sighting(page)
        press_keys(page, key)
        assert read_decisions()[sighting_id] == expected
    press_keys(page, "z")
    assert get_shown_sighting(page) == sighting_id
    assert sighting_id not in read_decisions()
    press_keys(page, "s")
    assert get_shown_sighting(page) != sighting_id
    expect(page.locator("#progress-text")).to_have_text("4 of 9 decided")


def test_other_candidate_is_chosen_by_digit_or_by_name(page, guard, catalogue_path, read_decisions):
    tigersynth.decide(catalogue_path, [1, 3, 4], "new", individual="Raja")
    tigersynth.decide(catalogue_path, [5, 6, 7], "new", individual="Rani")
    open_page(page, f"{guard.url}#event?sighting=2")
    expect(page.locator("main")).to_contain_text(
        "Last seen S01 · 2026-01-10 00:00 · 6 hours earlier · 2.1 km away"
    )
    press_keys(page, "e", "2", "a", "o")
    page.keyboard.type("Raja")  # "a" and "r" are also decision keys
    press_keys(page, "Enter")
    assert (read_decisions()[2], read_decisions()[8]) == ("Rani", "Raja")


def test_repeated_and_stale_keys_decide_no_other_event(page, guard, catalogue_path, read_decisions):
    open_page(page, guard.url)
    first_id = get_shown_sighting(page)
    # The key is pressed again during the request, and again as soon as the next event appears.
    page.evaluate("""() => {
        const press = () => document.body.dispatchEvent(
            new KeyboardEvent("keydown", {key: "x", bubbles: true}));
        const observer = new PerformanceObserver((list) => {
            if (list.getEntriesByName("page shown").length) { observer.disconnect(); press(); }
        });
        observer.observe({type: "mark"});
        press(); press();
    }""")
    wait_until_ready(page)
    assert read_decisions() == {first_id: "not a tiger"}

    held_id = get_shown_sighting(page)
    for _ in range(2):  # the second is the auto-repeat of a held key
        page.keyboard.down("u")
        wait_until_ready(page)
    page.keyboard.up("u")
    stale_id = get_shown_sighting(page)
    tigersynth.decide(catalogue_path, stale_id, "new")
    press_keys(page, "x")
    expect(page.locator("#message")).to_contain_text("has changed since it was displayed")
    assert read_decisions() == {
        first_id: "not a tiger",
        held_id: "unidentifiable",
        stale_id: "tiger-1",
    }


def test_zoom_follows_corresponding_stripes(page, guard, catalogue_path, create_flank):
    shift_pixels = 96  # an eighth of the crop
    with open_catalogue(catalogue_path) as catalogue:
        for image in catalogue.get_images(catalogue.get_sighting(6).image_ids):
            stored = StoredFeatures(image.side, "", create_flank(shift_pixels)[1])
            catalogue.write_features(catalogue.get_model_version(), image.image_id, stored)
    open_page(page, f"{guard.url}#event?sighting=5")
    expect(page.locator(".stage canvas")).to_have_count(2)
    count_painted = """canvas => canvas.getContext("2d")
        .getImageData(0, 0, canvas.width, canvas.height).data.filter(Boolean).length"""
    assert page.locator("canvas").last.evaluate(count_painted) > 1000
    fitted_width = get_stage_boxes(page)[0]["width"]
    press_keys(page, "+", "+", "+", "Shift+ArrowLeft", "b", "Shift+C", "h")
    first, second = get_stage_boxes(page)
    assert first["width"] == second["width"] == pytest.approx(1.5**3 * fitted_width, abs=1)
    first_pane, second_pane = (pane.bounding_box() for pane in page.locator(".pane").all())
    offset = (first["x"] - first_pane["x"]) - (second["x"] - second_pane["x"])
    assert offset / first["width"] == pytest.approx(1 / 8, abs=0.005)
    for image in page.locator(".stage img").all():
        expect(image).to_have_css("filter", "brightness(1.2) contrast(0.8) grayscale(0)")
    expect(page.locator("canvas").first).to_be_hidden()


def test_whole_frame_and_split(page, guard, catalogue_path, create_flank, tmp_path):
    (frame_path := tmp_path / "frame.jpg").write_bytes(create_flank()[0])
    with open_catalogue(catalogue_path) as catalogue, catalogue.open_edit("survey", "") as edit_id:
        file = catalogue.get_file(
            catalogue.get_image(catalogue.get_sighting(8).image_ids[0]).file_id
        )
        catalogue.update_file(edit_id, replace(file, path=str(frame_path)))
    open_page(page, f"{guard.url}#event?sighting=8")
    press_keys(page, "f")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 768)
    press_keys(page, "x", "Escape", "v", "f")  # a dialog blocks the decision keys
    expect(page.locator("dialog")).to_contain_text("Is its card or disk connected?")
    press_keys(page, "Escape", "p", "Space", "Enter")
    expect(page.locator("[data-sighting]")).to_contain_text("2 tigers in this event")
    assert tigersynth.pending(catalogue_path)["pending"] == 10


def test_grids_decide_only_ticked_tiles(page, guard, catalogue_path, read_decisions):
    open_page(page, f"{guard.url}#matches")
    press_keys(page, "ArrowRight", "Space", "Enter")
    unticked_id = get_shown_sighting(page)
    press_keys(page, "Escape", "a")
    expected = dict.fromkeys({1, 2, 3, 4} - {unticked_id}, "tiger-1")
    assert read_decisions() == expected
    assert tigersynth.pending(catalogue_path)["sightings"][-1]["sighting"] == unticked_id
    press_keys(page, "Shift+T", "t", "x")
    expect(page.locator("main")).to_contain_text("This list is empty")
    press_keys(page, "2", "w")
    assert read_decisions() == expected | {9: "not a tiger"}


def test_animal_page_and_sheet_show_markup_as_text(page, guard, catalogue_path):
    tigersynth.decide(catalogue_path, [1, 2, 3], "new", individual=MARKUP)
    open_page(page, f"{guard.url}#animals")
    press_keys(page, "Enter")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".map .station")).to_have_count(4)
    expect(page.locator(".map .visited")).to_have_count(3)
    expect(page.locator(".tile")).to_have_count(3)
    press_keys(page, "s", "f", "Escape", "g", "a", "Escape", "n")
    page.keyboard.insert_text(MARKUP)
    press_keys(page, "Escape", "Shift+I")
    page.emulate_media(media="print")
    assert not page.is_visible("header")
    text = page.inner_text(".sheet article")
    page.emulate_media(media="screen")
    assert text.count(MARKUP) == 2
    assert "female · adult · 3 sightings" in text
    assert "S01" not in text
    assert page.locator(".sheet img").count() == 2


def test_duplicates_are_merged_or_dismissed(page, guard, catalogue_path, read_decisions):
    for sighting_id in (1, 2):
        tigersynth.decide(catalogue_path, sighting_id, "new")
    open_page(page, f"{guard.url}#duplicates")
    press_keys(page, "d")
    expect(page.locator("main")).to_contain_text("No suspected duplicates")
    press_keys(page, "z", "m")
    assert read_decisions() == {1: "tiger-1", 2: "tiger-1"}


def test_conflict_needs_confirmation_and_stopped_server_is_reported(
    page, build_catalogue, read_decisions, tmp_path
):
    path, time = tmp_path / "fast.db", datetime(2026, 1, 10, 6)
    build_catalogue(path, [0, 0], visits={0: ("S01", time), 1: ("S04", time)})
    with start_server(ReviewSession(path)) as guard:
        open_page(page, guard.url)
        page.keyboard.press("a")
        expect(page.locator("dialog")).to_contain_text("cannot be one tiger")
        assert read_decisions(path) == {}
        press_keys(page, "w")
        expect(page.locator("main")).to_contain_text("Every event is decided")
    press_keys(page, "z")
    expect(page.locator("main")).to_contain_text("The server does not respond")
    assert read_decisions(path) == {1: "tiger-1", 2: "tiger-1"}
