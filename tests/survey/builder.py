"""A survey catalogue of constructed events and matches, built with no model."""

from collections import defaultdict
from datetime import datetime, timedelta

from reid.catalogue.database import (
    CachedCandidate,
    Deployment,
    MediaFile,
    NewEvent,
    NewImage,
    StoredFeatures,
    open_catalogue,
)
from reid.survey.proposals import write_proposals
from synth.common.rng import create_rng

START = datetime(2026, 1, 10)
MODEL_VERSION = "constructed"
CAMERA_BY_SIDE = {"left": "CamA", "right": "CamB"}
STATION_COUNT = 4
SCORE_AND_PROBABILITY = {"firm": (50.0, 0.999), "weak": (12.0, 0.3), "impostor": (3.0, 0.005)}


def insert_sighting_image(catalogue, edit_id, station, time, side, **blobs):
    """Insert a file with one image of `side`, and return the IDs of both."""
    name = f"{station}/{CAMERA_BY_SIDE[side]}/{time:%Y%m%d%H%M%S}.JPG"
    file = MediaFile(
        path=f"/cards/{name}",
        status="tiger",
        mtime_ns=1,
        file_hash=name,
        station=station,
        camera=CAMERA_BY_SIDE[side],
        camera_time=time,
        capture_time=time,
    )
    file_id = catalogue.insert_file(edit_id, file)
    image = NewImage(file_id=file_id, box=(0.2, 0.3, 0.5, 0.4), crop_jpeg=blobs.get("crop", b""))
    image_id = catalogue.insert_image(edit_id, image)
    features = StoredFeatures(side, "", blobs.get("features") or b"")
    catalogue.write_features(MODEL_VERSION, image_id, features)
    return file_id, image_id


def build_survey_catalogue(
    path, animals, *, crop_jpeg=b"", feature_blob=None, weak=(), sides=None, visits=None
):
    """Create a catalogue with an event for each of `animals`, and return the sighting IDs.

    Args:
        path: The new catalogue file.
        animals: A number for each event. Equal numbers match firmly, and None is unusable.
        crop_jpeg: The crop of every image.
        feature_blob: The stored features of every image.
        weak: The indices of the events that match their animal only weakly.
        sides: The flanks of an event by its index; both by default.
        visits: The station and time of an event by its index; 6 hours apart by default.
    """
    rng = create_rng(0, "survey builder")
    deployments = [
        Deployment(
            station=f"S{index + 1:02}",
            latitude=22.3 + 0.02 * (index // 2),
            longitude=80.6 + 0.02 * (index % 2),
            start=START,
            end=START + timedelta(days=1 + len(animals) / 4),
            season="2026",
        )
        for index in range(STATION_COUNT)
    ]
    earlier_images = defaultdict(list)  # (event index, image ID) by side, and by side and animal
    sighting_ids = []
    with open_catalogue(path, create=True) as catalogue:
        catalogue.activate_model(MODEL_VERSION, "shipped")
        with catalogue.open_edit("survey", "surveyed cards") as edit_id:
            catalogue.replace_deployments(edit_id, deployments)
            for index, animal in enumerate(animals):
                visit = (
                    deployments[index % STATION_COUNT].station,
                    START + timedelta(hours=6 * index),
                )
                station, time = (visits or {}).get(index, visit)
                file_ids, image_ids, candidates = [], [], []
                for side in (sides or {}).get(index, CAMERA_BY_SIDE):
                    file_id, image_id = insert_sighting_image(
                        catalogue,
                        edit_id,
                        station,
                        time,
                        side,
                        crop=crop_jpeg,
                        features=feature_blob,
                    )
                    file_ids.append(file_id)
                    image_ids.append(image_id)
                    if animal is None:
                        continue
                    others = [
                        *_sample(earlier_images[side, animal], 8, rng),
                        *_sample(earlier_images[side], 4, rng),
                    ]
                    for other_index, other_id in dict(others).items():
                        kind = "weak" if index in weak or other_index in weak else "firm"
                        kind = kind if animals[other_index] == animal else "impostor"
                        candidates.append(
                            CachedCandidate(other_id, image_id, *SCORE_AND_PROBABILITY[kind])
                        )
                    for key in (side, (side, animal)):
                        earlier_images[key].append((index, image_id))
                event = NewEvent(
                    station=station,
                    start=time,
                    end=time,
                    file_ids=file_ids,
                    image_groups=[image_ids],
                )
                catalogue.write_events([event])
                sighting_ids.append(catalogue.get_image(image_ids[0]).sighting_id)
                verdict = "unusable" if animal is None else "new"
                candidates.sort(key=lambda candidate: -candidate.score)
                catalogue.write_proposal(sighting_ids[-1], None, verdict, None, None, candidates)
        write_proposals(catalogue)
    return sighting_ids


def _sample(items, count, rng):
    return [items[index] for index in rng.choice(len(items), min(count, len(items)), replace=False)]
