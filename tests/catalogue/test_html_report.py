import shutil

import numpy as np
import pytest
from PIL import Image

import tigersynth


def test_report_draws_pairs_in_browser_without_network_requests(catalogue, get_views, tmp_path):
    if not (chromium_path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    query_path = shutil.copy(get_views(6)[0], tmp_path / "<img src=x onerror=alert(1)>.jpg")
    tigersynth.identify(catalogue, query_path, report=tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page()
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert {url.partition(":")[0] for url in requested_urls} <= {"file", "data"}
        assert "<img src=x onerror" in page.inner_text("h2")
        assert page.inner_text("figcaption b") == "=1+1 <b>"
        best_figure = page.locator("figure").first
        assert best_figure.locator("image").count() == 4
        assert best_figure.locator(".marker").count() >= 8
        assert best_figure.locator(".marker").first.is_visible()
        page.click("text=Show markers")
        assert not best_figure.locator(".marker").first.is_visible()
        best_figure.screenshot(path=tmp_path / "figure.png")
    screenshot = np.asarray(Image.open(tmp_path / "figure.png").convert("L"), float)
    unwrapped_flanks = np.array_split(screenshot[-220:], 2, axis=1)
    assert min(flank.std() for flank in unwrapped_flanks) > 25  # neither is blank


def test_report_escapes_station_and_lists_unusable_files(
    catalogue_copy, enrolled_directory, get_views, tmp_path
):
    tigersynth.enroll(catalogue_copy, enrolled_directory, station="<i>S1")
    (corrupt_path := tmp_path / "<i>corrupt.jpg").write_text("not an image")
    report_path = tmp_path / "report.html"
    tigersynth.identify(catalogue_copy, corrupt_path, get_views(2)[0], report=report_path)
    html = report_path.read_text("utf-8")
    illustrated_html, listed_html = html.split("1 more, without images")
    assert "&lt;i&gt;S1" in illustrated_html
    assert "&lt;i&gt;corrupt.jpg" in listed_html
    assert "<i>" not in html


def test_report_of_text_query_shows_each_candidate_crop(catalogue, tmp_path):
    report_path = tmp_path / "report.html"
    report = tigersynth.identify(catalogue, text="faces left, 4r, c, /, b", report=report_path)
    html = report_path.read_text("utf-8")
    assert (html.count("<img "), html.count("<svg")) == (3, 0)
    assert report["results"][0]["matches"][0]["ace"] in html
