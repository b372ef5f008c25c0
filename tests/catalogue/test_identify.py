import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import tigersynth
from reid.catalogue import identify
from reid.catalogue.extractor import FeatureExtractor
from synth.common.errors import TigersynthError


def test_enrolled_flanks_match_from_another_view(catalogue, get_views, get_verdicts):
    verdicts = get_verdicts(catalogue, *(get_views(identity)[0] for identity in (0, 1, 2, 5)))
    assert verdicts == [("match", name) for name in ("Raja", "Raja", "007", "Rani")]


def test_impostors_do_not_match(catalogue, get_views):
    paths = [get_views(identity)[0] for identity in range(8, 20)]
    assert set(tigersynth.identify(catalogue, *paths)["verdicts"]) <= {"new", "uncertain"}


def test_right_flank_is_not_compared_with_left_flanks(catalogue, get_views, tmp_path):
    ImageOps.mirror(Image.open(get_views(2)[1])).save(tmp_path / "mirrored.png")
    (result,) = tigersynth.identify(catalogue, tmp_path / "mirrored.png")["results"]
    assert "007" not in {candidate["identity"] for candidate in result["matches"]}
    assert {result["side"], *(candidate["side"] for candidate in result["matches"])} == {"right"}


def test_only_high_quality_image_is_new_in_empty_catalogue(
    catalogue_copy, get_views, get_verdicts, tmp_path
):
    for individual in tigersynth.individuals(catalogue_copy)["individuals"]:
        tigersynth.remove(catalogue_copy, individual["identity"])
    image = Image.open(get_views(8)[0])
    image.resize((90, 90 * image.height // image.width)).save(tmp_path / "small.png")
    image.resize((36, 20)).resize(image.size, Image.BICUBIC).save(tmp_path / "blurred.png")
    image.crop((0, 0, image.width * 2 // 5, image.height)).save(tmp_path / "cropped.png")
    assert get_verdicts(catalogue_copy, get_views(8)[0]) == [("new", None)]
    assert "new" not in tigersynth.identify(catalogue_copy, *tmp_path.glob("*.png"))["verdicts"]


def test_animal_in_full_frame_matches_in_every_encoding(catalogue, trap_frame, tmp_path):
    image, exif = Image.open(trap_frame), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(tmp_path / "rotated.JPG", exif=exif)
    image.convert("L").save(tmp_path / "grey é.jpeg")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    pixels_16_bit = np.asarray(image.convert("L")).astype(np.uint16) * 257
    Image.fromarray(pixels_16_bit).save(tmp_path / "16-bit.tif")
    for system_file_name in ("Thumbs.db", "._frame.jpg"):
        (tmp_path / system_file_name).write_bytes(b"\0\5\x16\7")
    (tmp_path / "truncated.jpg").write_bytes(trap_frame.read_bytes()[:50_000])

    report = tigersynth.identify(catalogue, tmp_path)
    verdicts = {
        result["query"].removeprefix(f"{tmp_path}/"): result["verdict"]
        for result in report["results"]
    }
    assert (verdicts.pop("empty.jpg"), verdicts.pop("truncated.jpg")) == ("no tiger", "unusable")
    assert list(verdicts.values()) == ["match"] * 5
    assert (report["ok"], report["unreadable"]) == (False, 1)


def test_each_tiger_of_a_frame_has_a_result_and_a_box(catalogue, two_tiger_frame, tmp_path):
    report = tigersynth.identify(catalogue, two_tiger_frame, report=tmp_path / "report.html")
    results = sorted(report["results"], key=lambda result: result["box"])
    assert [(r["verdict"], r["matches"][0]["identity"], r["box"][0] > 0.5) for r in results] == [
        ("match", "007", False),
        ("match", "Rani", True),
    ]
    descriptions = tigersynth.describe(two_tiger_frame)["descriptions"]
    assert sorted((d["box"], d["side"]) for d in descriptions) == [
        (results[0]["box"], "left"),
        (results[1]["box"], "right"),
    ]


def test_box_of_a_person_is_unusable_at_worst(catalogue, trap_frame):
    (csv_path := trap_frame.with_name("boxes.csv")).write_text("path,box\nempty.jpg,0 0 0.3 0.3\n")
    (result,) = tigersynth.identify(catalogue, csv_path)["results"]
    assert (result["verdict"], result["box"]) == ("unusable", [0, 0, 0.3, 0.3])


@pytest.mark.parametrize("option", ["output", "report"])
def test_unwritable_output_is_found_before_the_model_is_opened(catalogue, get_views, option):
    with pytest.raises(TigersynthError, match="cannot write to"):
        options = {option: catalogue / "results", "model": "no such model"}
        tigersynth.identify(catalogue, get_views(0)[0], **options)


def test_degenerate_image_is_unusable_and_does_not_affect_other_files(
    catalogue_copy, get_views, tmp_path
):
    sizes = [(1920, 1), (1, 1920), (60_000, 1), (60_000, 20), (1, 1), (15, 400)]
    paths = []
    for width, height in sizes:
        for suffix in (".png", ".jpg"):
            paths.append(tmp_path / f"{width}x{height}{suffix}")
            Image.open(get_views(2)[0]).resize((width, height)).save(paths[-1])
    degenerate_count = len(paths)
    paths.append(get_views(2)[0])

    report = tigersynth.identify(catalogue_copy, *paths, report=tmp_path / "report.html")
    assert report["verdicts"] == {"unusable": degenerate_count, "match": 1}
    assert all("too small or too narrow" in result["reason"] for result in report["results"][:-1])
    assert tigersynth.describe(*paths)["unreadable"] == degenerate_count
    report = tigersynth.enroll(catalogue_copy, *paths, name="007")
    assert (len(report["unreadable"]), report["enrolled"]) == (degenerate_count, 1)


def test_real_empty_frames_and_other_species_are_never_match_or_new(catalogue, shared_directory):
    traps_directory = shared_directory / "traps"
    paths = [traps_directory / "field" / name for name in ("ocelot.jpg", "night_infrared.JPG")]
    verdict_counts = tigersynth.identify(catalogue, traps_directory / "empty", *paths)["verdicts"]
    assert not {"match", "new"} & set(verdict_counts)
    assert verdict_counts["no tiger"] >= 20


def test_interrupted_job_resumes_from_journal(catalogue, get_views, tmp_path, monkeypatch):
    paths = [path for identity in range(4) for path in get_views(identity)]
    expected_report = tigersynth.identify(catalogue, *paths)
    find_animals, batch_sizes = FeatureExtractor.find_animals, []

    def interrupt_second_batch(extractor, images):
        batch_sizes.append(len(images))
        if len(batch_sizes) == 2:
            raise KeyboardInterrupt
        return find_animals(extractor, images)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(identify, "MIN_JOURNALED_INPUT_COUNT", 20)
    monkeypatch.setattr(FeatureExtractor, "find_animals", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        tigersynth.identify(catalogue, *paths)
    (journal_path,) = tmp_path.glob("tigersynth/identify-*.jsonl")
    with journal_path.open("a") as file:
        file.write('[16, [[{"query": "truncat')
    assert tigersynth.identify(catalogue, *paths) == expected_report
    assert batch_sizes == [16, 8, 8]
    assert not journal_path.exists()


def test_text_query_matches_despite_shifted_anchor_and_missing_minutia(
    catalogue, enrolled_directory
):
    image_path = min((enrolled_directory / "007").iterdir())
    (description,) = tigersynth.describe(image_path)["descriptions"]
    sequence = tigersynth.parse(description["prose"])
    text = tigersynth.to_prose(sequence.anchored(2).drop_minutiae([7]))
    (result,) = tigersynth.identify(catalogue, text=text)["results"]
    assert result["matches"][0]["identity"] == "007"
    assert {candidate["side"] for candidate in result["matches"]} == {"left"}


def test_text_query_does_not_import_torch(catalogue):
    script = (
        "import sys, tigersynth\n"
        "assert tigersynth.identify(sys.argv[1], text='4r, c, /, b')['results'][0]['matches']\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, catalogue], check=True)


def test_command_prints_json_escapes_formulas_and_exits_1_for_unreadable_file(
    start_cli, catalogue, get_views, read_csv_rows, tmp_path
):
    corrupt_path, csv_path = tmp_path / "corrupt.jpg", tmp_path / "results.csv"
    corrupt_path.write_text("not an image")
    process = start_cli(
        "identify", catalogue, get_views(6)[0], corrupt_path, "--json", "-o", csv_path
    )
    report = json.loads(process.communicate()[0])
    assert [result["verdict"] for result in report["results"]] == ["match", "unusable"]
    assert process.returncode == 1
    row = read_csv_rows(csv_path)[0]
    assert ",".join(row) == (
        "query,verdict,identity,decision,score,second,second_score,seen_side,"
        "reason,station,camera,datetime,box,content,seconds,probability"
    )
    assert (row["identity"], row["decision"]) == ("'=1+1 <b>", "")
    with pytest.raises(TigersynthError, match="already exists"):
        tigersynth.identify(catalogue, get_views(6)[0], output=csv_path)
