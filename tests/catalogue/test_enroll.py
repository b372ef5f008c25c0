import json
import shutil
import sqlite3

import pytest
from PIL import ExifTags, Image

import tigersynth
from reid.catalogue import clustering
from reid.catalogue.database import open_catalogue
from synth.common.errors import TigersynthError


def list_images(path):
    with open_catalogue(path) as catalogue:
        return catalogue.list_images()


def copy_with_time(source_path, path, time):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:03:01 {time}"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(source_path).save(path, exif=exif, quality=95)


def test_subdirectory_may_contain_both_flanks(catalogue, get_side_counts):
    expected = {"Raja": (2, 2), "007": (2, 0), "Rani": (0, 2), "=1+1 <b>": (2, 0)}
    assert get_side_counts(catalogue) == expected


def test_copy_is_duplicate_and_copy_with_another_name_is_conflict(
    catalogue_copy, enrolled_directory, get_side_counts, tmp_path
):
    initial_counts = get_side_counts(catalogue_copy)
    original_path = min((enrolled_directory / "Rani").iterdir())
    (tmp_path / "edited.jpg").write_bytes(original_path.read_bytes() + b"trailing bytes")
    report = tigersynth.enroll(catalogue_copy, enrolled_directory, tmp_path / "edited.jpg")
    assert (report["enrolled"], report["duplicates"], report["conflicts"]) == (0, 11, [])
    report = tigersynth.enroll(catalogue_copy, original_path, name="Raja")
    assert report["conflicts"][0]["reason"] == 'it is enrolled as "Rani", not "Raja"'
    assert get_side_counts(catalogue_copy) == initial_counts


def test_named_image_that_matches_another_individual_is_conflict(catalogue_copy, get_views):
    (conflict,) = tigersynth.enroll(catalogue_copy, get_views(5)[0], name="Machli")["conflicts"]
    assert 'enrolled as "Machli", and matches "Rani"' in conflict["reason"]


def test_name_that_differs_only_in_case_is_rejected(catalogue_copy, get_views):
    with pytest.raises(TigersynthError, match="differ only in case"):
        tigersynth.enroll(catalogue_copy, get_views(9)[0], name="raja")


def test_proposals_are_unconfirmed_until_decided(
    catalogue_copy, get_views, get_side_counts, read_csv_rows, write_decisions, tmp_path
):
    initial_counts = get_side_counts(catalogue_copy)
    paths = [*get_views(8)[:2], *get_views(11)[:2], get_views(2)[0]]
    assert tigersynth.enroll(catalogue_copy, *paths)["proposed_groups"] == 3
    assert get_side_counts(catalogue_copy) == initial_counts
    assert tigersynth.identify(catalogue_copy, get_views(8)[0])["results"][0]["verdict"] != "match"

    csv_path = tmp_path / "groups.csv"
    tigersynth.proposals(catalogue_copy, output=csv_path)
    identities = [row["identity"] for row in read_csv_rows(csv_path)]
    assert identities == ["007", "group-1", "group-1", "group-2", "group-2"]
    with pytest.raises(TigersynthError, match="no decisions"):
        tigersynth.enroll(catalogue_copy, csv_path)

    write_decisions(csv_path, ["Yes", "Bheem", "new: Bheem", "yes", ""])
    tigersynth.enroll(catalogue_copy, csv_path)
    expected = initial_counts | {"007": (3, 0), "Bheem": (2, 0), "group-2": (0, 1)}
    assert get_side_counts(catalogue_copy) == expected
    assert tigersynth.individuals(catalogue_copy)["proposed_photos"] == 1


def test_decisions_in_results_csv_are_applied_idempotently(
    catalogue_copy, get_views, get_side_counts, write_decisions, tmp_path
):
    initial_counts = get_side_counts(catalogue_copy)
    csv_path = tmp_path / "results.csv"
    paths = [get_views(2)[0], *get_views(8)[:2], get_views(5)[0], get_views(0)[0]]
    tigersynth.identify(catalogue_copy, *paths, output=csv_path)
    write_decisions(csv_path, ["yes", "new", "NEW", "no", ""])
    for _ in range(2):
        tigersynth.enroll(catalogue_copy, csv_path)
        expected = initial_counts | {"007": (3, 0), "tiger-1": (2, 0)}
        assert get_side_counts(catalogue_copy) == expected


def test_later_decision_replaces_earlier_one(
    catalogue_copy, get_views, get_side_counts, write_decisions, tmp_path
):
    original_path, csv_path = tmp_path / "original.csv", tmp_path / "results.csv"
    tigersynth.identify(catalogue_copy, get_views(2)[0], output=original_path)
    for decision, expected in (
        ("yes", ("confirmed", "007")),
        ("no", ("pending", None)),
        ("yes", ("confirmed", "007")),
        ("new", ("confirmed", "tiger-1")),
        ("Not a tiger", ("not a tiger", None)),
        ("unsure", ("not a tiger", None)),
        ("new: Bheem", ("confirmed", "Bheem")),
        ("new: Bheem", ("confirmed", "Bheem")),
    ):
        write_decisions(shutil.copy(original_path, csv_path), [decision])
        tigersynth.enroll(catalogue_copy, csv_path)
        (image,) = list_images(catalogue_copy)[10:]
        assert (image.state, image.individual) == expected, decision
    assert get_side_counts(catalogue_copy)["007"] == (2, 0)


@pytest.mark.parametrize("decision", ["correct", "x", "1", "Rajah", "new: Raja", "new: unknown"])
def test_decision_that_would_create_or_join_a_false_tiger_is_refused_with_its_row(
    catalogue_copy, get_views, tmp_path, decision
):
    csv_path = tmp_path / "results.csv"
    csv_path.write_text(f"query,identity,decision\n{get_views(2)[0]},007,{decision}\n")
    original_bytes = catalogue_copy.read_bytes()
    with pytest.raises(TigersynthError, match=r"results\.csv, row 2: "):
        tigersynth.enroll(catalogue_copy, csv_path)
    assert catalogue_copy.read_bytes() == original_bytes


def test_new_bursts_become_one_tiger_each_and_keep_their_station_and_camera(
    catalogue_copy, get_views, write_decisions, tmp_path
):
    for station, identities, hour in (("S01", (8, 9), 10), ("S02", (12, 13), 14)):
        for camera, identity in zip(("CamA", "CamB"), identities):
            for index, view_path in enumerate(get_views(identity)[:3]):
                path = tmp_path / "survey" / station / camera / f"DCIM/100EK113/{index}.jpg"
                copy_with_time(view_path, path, f"{hour}:00:0{index}")
    csv_path = tmp_path / "results.csv"
    tigersynth.identify(catalogue_copy, tmp_path / "survey", output=csv_path)
    write_decisions(csv_path, ["new"] * 12)
    tigersynth.enroll(catalogue_copy, csv_path)
    assert {(i.individual, i.station, i.camera) for i in list_images(catalogue_copy)[10:]} == {
        (name, station, camera)
        for name, station in (("tiger-1", "S01"), ("tiger-2", "S02"))
        for camera in ("CamA", "CamB")
    }


def test_new_image_that_cannot_be_compared_creates_no_second_tiger(
    catalogue_copy, get_views, trap_frame, tmp_path
):
    csv_path = tmp_path / "results.csv"
    csv_path.write_text(f"query,decision\nempty.jpg,new\n{get_views(8)[0]},new\n")
    report = tigersynth.enroll(catalogue_copy, csv_path)
    assert "it stays pending" in report["conflicts"][-1]["reason"]
    assert [image.individual for image in list_images(catalogue_copy)[10:]] == [None, "tiger-1"]


def test_name_overrules_model_that_finds_no_tiger(catalogue_copy, trap_frame):
    empty_path = trap_frame.with_name("empty.jpg")
    assert tigersynth.enroll(catalogue_copy, empty_path)["enrolled"] == 0
    assert tigersynth.enroll(catalogue_copy, empty_path, name="Raja")["enrolled"] == 1
    assert list_images(catalogue_copy)[-1].individual == "Raja"


def test_table_sets_attributes_unifies_stations_and_reports_impossible_journey(
    catalogue_copy, get_views, tmp_path, caplog
):
    first, second, third = get_views(8)[:3]
    (csv_path := tmp_path / "ids.csv").write_text(
        "id,path,name,Trap,datetime,sex,age,notes,observer\n"
        f"1,{first},Bheem,S01,2026-03-01 10:00:00,M,adult,torn ear,AB\n"
        f"2,{second},Bheem,s01,2026-03-02 10:00:00,NA,,,AB\n"
        f"3,{third},Bheem,S02,2026-03-02 10:00:00,,,,AB\n"
    )
    (conflict,) = tigersynth.enroll(catalogue_copy, csv_path)["conflicts"]
    assert 'one is at station "S02" at 2026-03-02 10:00:00' in conflict["reason"]
    assert "ignored columns: 'id', 'observer'" in caplog.text
    assert [(image.individual, image.station) for image in list_images(catalogue_copy)[10:]] == [
        ("Bheem", "S01"),
        ("Bheem", "S01"),
        (None, "S02"),
    ]
    assert tigersynth.enroll(catalogue_copy, csv_path, force=True)["conflicts"] == []
    with open_catalogue(catalogue_copy) as catalogue:
        bheem = catalogue.get_individual("Bheem")
    assert (bheem.sex, bheem.age_class, bheem.notes) == ("male", "adult", "torn ear")


def test_frame_with_two_tigers_is_enrolled_by_box_and_never_under_one_name(
    catalogue_copy, two_tiger_frame, get_side_counts, write_decisions, tmp_path
):
    report = tigersynth.enroll(catalogue_copy, two_tiger_frame, name="007")
    assert report["enrolled"] == 0
    assert sorted(problem["box"][0] > 0.5 for problem in report["skipped"]) == [False, True]
    assert tigersynth.enroll(catalogue_copy, two_tiger_frame)["enrolled"] == 2
    assert tigersynth.enroll(catalogue_copy, two_tiger_frame, name="007")["updated"] == 0
    assert {image.proposal for image in list_images(catalogue_copy)[10:]} == {"007", "Rani"}

    tigersynth.identify(catalogue_copy, two_tiger_frame, output=tmp_path / "results.csv")
    write_decisions(tmp_path / "results.csv", ["yes", "yes"])
    assert tigersynth.enroll(catalogue_copy, tmp_path / "results.csv")["updated"] == 2
    counts = get_side_counts(catalogue_copy)
    assert (counts["007"], counts["Rani"]) == ((3, 0), (0, 3))
    with pytest.raises(TigersynthError, match="two tigers in one frame"):
        tigersynth.merge(catalogue_copy, "007", "Rani", force=True)


def test_interrupted_enroll_repeats_no_comparison_and_is_undone_as_a_whole(
    catalogue_copy, get_views, monkeypatch
):
    paths = [*get_views(8)[:2], *get_views(11)[:2]]
    search_and_add, image_ids = clustering.IncrementalSearch.search_and_add, []

    def interrupt_third_search(search, image, features):
        image_ids.append(image.image_id)
        if len(image_ids) == 3:
            raise KeyboardInterrupt
        return search_and_add(search, image, features)

    monkeypatch.setattr(clustering, "COMPARISON_BATCH_SIZE", 2)
    monkeypatch.setattr(clustering.IncrementalSearch, "search_and_add", interrupt_third_search)
    initial_images = list_images(catalogue_copy)
    with pytest.raises(KeyboardInterrupt):
        tigersynth.enroll(catalogue_copy, *paths)
    assert tigersynth.enroll(catalogue_copy, *paths)["proposed_groups"] == 2
    assert image_ids == [11, 12, 13, 13, 14]
    assert tigersynth.undo(catalogue_copy) == {"undone": "enrolled 4 photographs"}
    assert list_images(catalogue_copy) == initial_images


def test_identity_without_its_leading_zeros_is_rejected(
    catalogue_copy, get_views, write_decisions, tmp_path
):
    csv_path = tmp_path / "results.csv"
    tigersynth.identify(catalogue_copy, get_views(2)[0], output=csv_path)
    csv_path.write_text(csv_path.read_text("utf-8").replace(",007,", ",7,"), "utf-8")
    write_decisions(csv_path, ["yes"])
    with pytest.raises(TigersynthError, match='the catalogue has "007"'):
        tigersynth.enroll(catalogue_copy, csv_path)


def test_killed_and_concurrent_writers_enroll_each_image_once(
    start_cli, image_set, wait_until, tmp_path
):
    path = tmp_path / "tigers.db"
    # Seven individuals, with 42 images.
    directory = shutil.copytree(
        image_set, tmp_path / "subset", ignore=shutil.ignore_patterns("0[23]?")
    )
    killed_process = start_cli("enroll", path, directory)
    wait_until(lambda: path.exists() and path.stat().st_size > 400_000)
    killed_process.kill()
    killed_process.communicate()

    processes = [start_cli("enroll", path, directory, "--json") for _ in range(2)]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    individuals = tigersynth.individuals(path)["individuals"]
    image_count = sum(row["left"] + row["right"] + row["unsure"] for row in individuals)
    assert image_count == 42 - len(reports[0]["skipped"]) > 38
    assert sqlite3.connect(path).execute("PRAGMA integrity_check").fetchone() == ("ok",)
