import numpy as np
from PIL import Image

import tigersynth
from synth.runs.directory import RunDirectory


def test_code_prose_and_minutiae_agree(enrolled_directory, tmp_path):
    image_path = min((enrolled_directory / "007").iterdir())
    (description,) = tigersynth.describe(image_path, draw=tmp_path)["descriptions"]
    sequence = tigersynth.parse(description["prose"])
    assert (tigersynth.to_code(sequence), sequence.facing) == (description["ace"], "left")
    assert len(description["minutiae"]) == len(sequence.minutia_indices) > 12
    assert Image.open(description["picture"]).width >= 1000


def test_detected_minutiae_are_near_ground_truth(rendered_run, get_views):
    image_id_by_path = {
        str(rendered_run / row["path"]): int(row["image_id"])
        for row in RunDirectory(rendered_run).read_metadata()
    }
    report = tigersynth.describe(*(get_views(identity)[0] for identity in range(8)))
    errors_pixels = []
    for description in report["descriptions"]:
        labels = tigersynth.labels(rendered_run, image_id_by_path[description["photo"]])
        assert description["side"] == labels["orientation"]
        fractions = np.array([minutia["place"] for minutia in description["minutiae"]])
        detected_points = fractions * labels["mask"].shape[::-1]
        errors_pixels += [
            np.linalg.norm(detected_points - minutia["place"], axis=1).min()
            for minutia in labels["minutiae"]
        ]
    assert np.median(errors_pixels) < 8  # stripes are about 12 pixels apart
