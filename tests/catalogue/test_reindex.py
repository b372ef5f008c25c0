import json
import shutil
import sqlite3

import numpy as np
from PIL import Image

import tigersynth
from reid.catalogue.database import open_catalogue
from reid.catalogue.extractor import FeatureExtractor
from reid.catalogue.index import read_flank_features
from reid.catalogue.storing import encode_features
from reid.settings import BUNDLED_MODEL
from synth.io.images import encode_image


def count_features_by_model(catalogue_path):
    query = "SELECT model, count(*) FROM features GROUP BY model"
    return dict(sqlite3.connect(catalogue_path).execute(query))


def test_another_model_reindexes_catalogue_once_and_stays_active(
    catalogue_copy, image_set, get_views, get_verdicts, write_train_config, tmp_path, caplog
):
    for directory in sorted(image_set.iterdir())[-2:]:
        shutil.copytree(directory, tmp_path / "dataset" / directory.name)
    tigersynth.train_reid(
        tmp_path / "dataset",
        output=tmp_path / "model",
        method="dense",
        preset="finetune",
        config=write_train_config(steps=2, batch=4),
    )
    metadata = json.loads((tmp_path / "model/model.json").read_text())
    assert metadata["started_from"]["started_from"]["data"][0]["kind"] == "synthetic"
    assert metadata["thresholds"]["data"] == "the model that it started from"

    ((bundled_version, image_count),) = count_features_by_model(catalogue_copy).items()
    for model in (tmp_path / "model", None):
        assert get_verdicts(catalogue_copy, get_views(2)[0], model=model) == [("match", "007")]
        ((version, feature_count),) = count_features_by_model(catalogue_copy).items()
        assert version != bundled_version
        assert feature_count == image_count
    assert caplog.text.count("was indexed by another model") == 1


def test_reindexing_keeps_own_tiger_when_crop_holds_a_larger_one(get_views, get_verdicts, tmp_path):
    path = tmp_path / "tigers.db"
    own, other = (Image.open(get_views(identity)[0]) for identity in (8, 12))
    other = other.resize((2 * other.width, 2 * other.height))
    crop = Image.new("RGB", (3 * own.width, other.height), "grey")
    crop.paste(other, (round(0.85 * own.width), 0))
    crop.paste(own)
    ((animal,),) = FeatureExtractor(BUNDLED_MODEL).find_animals([np.asarray(own)])
    tigersynth.enroll(path, get_views(8)[0], name="Bheem")
    with open_catalogue(path) as catalogue:
        catalogue.execute("REPLACE INTO crops VALUES (1, ?)", [encode_image(np.asarray(crop))])
        catalogue.write_features("earlier", 1, encode_features(animal.features, animal.sequence))
        catalogue.activate_model("earlier", BUNDLED_MODEL)
    assert get_verdicts(path, get_views(8)[0]) == [("match", "Bheem")]
    with open_catalogue(path) as catalogue:
        (features,) = read_flank_features(catalogue, [catalogue.get_image(1)])
    assert (features.image_points < own.size).all(axis=1).mean() > 0.95
