"""The standard's schemas are online only, so `FIELDS_BY_TABLE` restates their constraints."""

import json

import frictionless
import pytest

import tigersynth

pytestmark = pytest.mark.usefixtures("without_plots")

TIME = {"type": "datetime", "format": "%Y-%m-%dT%H:%M:%S%z", "constraints": {"required": True}}
REQUIRED = {"constraints": {"required": True}}
FRACTION = {"type": "number", "constraints": {"minimum": 0, "maximum": 1}}


def create_enum(values, required=False):
    return {"constraints": {"enum": values.split(), "required": required}}


FIELDS_BY_TABLE = {
    "deployments": {
        "latitude": {"type": "number", **REQUIRED},
        "longitude": {"type": "number", **REQUIRED},
        "coordinateUncertainty": {"type": "integer", "constraints": {"minimum": 1}},
        "deploymentStart": TIME,
        "deploymentEnd": TIME,
    },
    "media": {
        "deploymentID": REQUIRED,
        "captureMethod": create_enum("activityDetection timeLapse"),
        "timestamp": TIME,
        "filePath": {"constraints": {"required": True, "pattern": r"(?![./~]|.*\.\.).*"}},
        "filePublic": {"type": "boolean", **REQUIRED},
        "fileMediatype": {"constraints": {"required": True, "pattern": "(image|video|audio)/.*"}},
    },
    "observations": {
        "deploymentID": REQUIRED,
        "eventStart": TIME,
        "eventEnd": TIME,
        "observationLevel": create_enum("media event", required=True),
        "observationType": create_enum("animal human vehicle blank unknown", required=True),
        "count": {"type": "integer", "constraints": {"minimum": 1}},
        "lifeStage": create_enum("adult subadult juvenile"),
        "sex": create_enum("female male"),
        **dict.fromkeys(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), FRACTION),
        "classificationMethod": create_enum("human machine"),
    },
}
COLUMN_COUNTS = {"deployments": 24, "media": 11, "observations": 28}
TABLES_BY_KEY = {"deploymentID": "deployments", "mediaID": "media"}


def validate_package(directory):
    """Return frictionless's errors for the package, with local schemas instead of its URLs."""
    descriptor = json.loads((directory / "datapackage.json").read_text())
    del descriptor["profile"]
    for resource in descriptor["resources"]:
        name = resource["name"]
        assert resource["schema"].endswith(f"/1.0.2/{name}-table-schema.json")
        columns = (directory / resource["path"]).read_text("utf-8").partition("\n")[0].split(",")
        assert len(columns) == COLUMN_COUNTS[name] and FIELDS_BY_TABLE[name].keys() < set(columns)
        resource["schema"] = {
            "fields": [
                {"name": column, "type": "string"} | FIELDS_BY_TABLE[name].get(column, {})
                for column in columns
            ],
            "primaryKey": columns[0],
            "foreignKeys": [
                {"fields": key, "reference": {"resource": table, "fields": key}}
                for key, table in TABLES_BY_KEY.items()
                if key in columns[1:]
            ],
        }
    report = frictionless.Package.from_descriptor(descriptor, basepath=str(directory)).validate()
    assert len(report.tasks) == 3
    return report.flatten(["type", "message"])


def test_package_is_valid_and_counts_each_capture_once(
    survey_catalogue, build_catalogue, tmp_path, read_table
):
    with build_catalogue() as builder:
        builder.add_event("Rani", "S01", "2027-01-02", ["left"], file_name="a...MTS", is_video=True)
    directory = tmp_path / "package"
    report = tigersynth.captures(survey_catalogue, format="camtrap-dp", output=directory)
    assert validate_package(directory) == []

    observations = read_table(directory / "observations.csv")
    events = [row for row in observations if row["observationLevel"] == "event"]
    names = [row["individualID"] for row in events]
    assert names == ["Raja", "Raja", "Cub", "Rani", "", "Raja", "Rani"]
    assert report["captures"] == len(names) - 1
    assert events[4]["observationTags"] == "flank:right | catalogueName:Stranger"
    assert (events[0]["eventStart"], events[0]["eventEnd"]) == (
        "2026-01-10T01:00:00+05:30",
        "2026-01-10T01:20:01+05:30",
    )
    box = [observations[1][f"bbox{name}"] for name in ("X", "Y", "Width", "Height")]
    assert list(map(float, box)) == [0, 0.5, 0.5, 0.5]

    deployments = {row["deploymentID"]: row for row in read_table(directory / "deployments.csv")}
    assert [
        (row["deploymentStart"][:10], row["deploymentEnd"][:10])
        for row in deployments.values()
        if row["cameraID"] == "CamA"
    ] == [("2026-01-10", "2026-01-11"), ("2026-01-15", "2026-01-19")]
    for row in read_table(directory / "media.csv"):
        deployment = deployments[row["deploymentID"]]
        assert deployment["deploymentStart"] <= row["timestamp"] <= deployment["deploymentEnd"]
        camera_directory = f"media/{deployment['locationID']}/{deployment['cameraID']}"
        assert row["filePath"].lower().startswith(camera_directory.lower())


def test_coordinates_are_rounded_unless_requested(survey_catalogue, tmp_path, read_table):
    directory = tmp_path / "package"
    tigersynth.captures(survey_catalogue, format="camtrap-dp", output=directory)
    assert not any(b"22.31" in path.read_bytes() for path in directory.iterdir())
    row = read_table(directory / "deployments.csv")[0]
    assert (row["latitude"], row["longitude"], row["coordinateUncertainty"]) == (
        "22.3",
        "80.6",
        "7902",
    )
    descriptor = json.loads((directory / "datapackage.json").read_text())
    assert descriptor["coordinatePrecision"] == 0.1
    assert descriptor["spatial"]["bbox"] == [80.55, 22.25, 80.65, 22.35]

    tigersynth.captures(
        survey_catalogue, format="camtrap-dp", output=directory, coordinate_decimals=6
    )
    assert read_table(directory / "deployments.csv")[0]["latitude"] == "22.31234"


def test_time_zone_is_never_guessed(build_catalogue, catalogue_path, tmp_path, read_table):
    with build_catalogue() as builder:
        builder.add_deployment("S01")
        builder.add_event("Raja", "S01", "2026-01-10 05:00")
    options = {"format": "camtrap-dp", "output": tmp_path / "package"}
    with pytest.raises(tigersynth.TigersynthError, match="--time-zone"):
        tigersynth.captures(catalogue_path, **options)
    tigersynth.captures(catalogue_path, time_zone="Asia/Kathmandu", **options)
    assert read_table(tmp_path / "package/media.csv")[0]["timestamp"] == "2026-01-10T05:00:00+05:45"
