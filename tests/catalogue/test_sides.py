from dataclasses import replace

import pytest

import tigersynth
from reid.catalogue.database import open_catalogue
from reid.catalogue.index import read_flank_features
from reid.catalogue.sides import apply_assigned_side, find_side_conflict

CONFLICT_REASON = 'flank is "right", but the model is confident that it is "left"'


@pytest.fixture
def write_side_csv(tmp_path):
    def write_side_csv(image_path, identity, side):
        csv_path = tmp_path / "sides.csv"
        csv_path.write_text(f"path,identity,flank\n{image_path},{identity},{side}\n")
        return csv_path

    return write_side_csv


@pytest.mark.parametrize("initial_side", [None, "", "left"])
def test_enroll_reports_contradicted_side_and_image_still_matches(
    catalogue_copy, get_views, get_verdicts, get_side_counts, write_side_csv, initial_side
):
    image_path = get_views(8)[0]
    if initial_side is not None:
        tigersynth.enroll(catalogue_copy, write_side_csv(image_path, "Bheem", initial_side))
    report = tigersynth.enroll(catalogue_copy, write_side_csv(image_path, "Bheem", "right"))
    (conflict,) = report["conflicts"]
    assert (conflict["photo"], conflict["reason"]) == (str(image_path), CONFLICT_REASON)
    assert get_side_counts(catalogue_copy)["Bheem"] == (0, 1)
    assert get_verdicts(catalogue_copy, image_path) == [("match", "Bheem")]

    report = tigersynth.enroll(catalogue_copy, write_side_csv(image_path, "Bheem", "left"))
    assert (report["updated"], report["conflicts"]) == (1, [])
    assert get_side_counts(catalogue_copy)["Bheem"] == (1, 0)


def test_identify_and_describe_report_contradicted_side(
    catalogue, get_views, write_side_csv, caplog
):
    csv_path = write_side_csv(get_views(2)[0], "", "right")
    (result,) = tigersynth.identify(catalogue, csv_path)["results"]
    assert (result["verdict"], result["reason"]) == ("uncertain", CONFLICT_REASON)
    assert result["matches"][0]["identity"] == "007"
    assert tigersynth.describe(csv_path)["descriptions"][0]["side"] == "right"
    assert CONFLICT_REASON in caplog.text


@pytest.mark.parametrize(
    "metrics",
    [{"side_logit": -2.9}, {"side_logit": -99.0}, {"side_logit": -9.0, "coat_confidence": 0.1}],
    ids=["unconfident side", "assigned side stored by release 0.2", "no tiger detected"],
)
def test_assigned_side_overrides_unreliable_prediction_without_conflict(catalogue, metrics):
    with open_catalogue(catalogue) as opened_catalogue:
        (features,) = read_flank_features(opened_catalogue, [opened_catalogue.get_image(1)])
    features = replace(features, metrics=replace(features.metrics, **metrics))
    assert find_side_conflict(features, "right") is None
    assert apply_assigned_side(features, "right").known_side == "right"
