"""A corrupted file either raises TigersynthError or reads as it did before."""

import contextlib
import json
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import tigersynth
from reid.storage.weights import read_tensors
from synth.baking.bake import Bake
from synth.common.errors import TigersynthError
from synth.io.npz import read_npz

CORRUPTION_COUNT = 60
SQLITE_PAGE_BYTES = 4096
# The keys that `search` requires, as "key" or "key.nested_key". It works without any other.
REQUIRED_KEYS = {
    "run/run.json": {
        "format",
        "generate",
        "generate.inputs",
        "generate.settings",
        "generate.tools",
        "render",
        "render.inputs",
        "render.scene_key",
        "render.settings",
        "render.stretch",
        "render.tools",
    },
    "retrieval/model.json": {
        "classes",
        "data",
        "format",
        "method",
        "processes",
        "seen",
        "seen.coats",
        "seen.names",
        "seen.photos",
        "settings",
        "settings.channels",
        "steps",
        "validation",
    },
}


def generate_corruptions(original):
    """Yield copies that are truncated, partly zeroed or have a flipped bit, mostly near an end."""
    rng = np.random.default_rng(0)
    for index in range(CORRUPTION_COUNT):
        offset = int(rng.beta(0.2, 0.2) * (len(original) - 1))
        suffixes = (
            b"",
            bytes(512) + original[offset + 512 :],
            bytes([original[offset] ^ 4]) + original[offset + 1 :],
        )
        yield original[:offset] + suffixes[index % len(suffixes)]


def collect_error_messages(path, read_file):
    """Corrupt `path` repeatedly, and assert that each successful read returns the original."""
    expected, messages = read_file(), set()
    for corrupted in generate_corruptions(path.read_bytes()):
        path.write_bytes(corrupted)
        try:
            np.testing.assert_equal(read_file(), expected)
        except TigersynthError as error:
            messages.add(str(error))
    return messages


def test_corrupted_bake_is_rejected_or_unchanged():
    path = min(Path("run/bakes").iterdir())
    messages = collect_error_messages(path, lambda: vars(read_npz(path, Bake)))
    assert messages == {f"{path} is damaged. Delete it and repeat the command"}


def test_corrupted_weights_are_rejected_or_unchanged():
    tigersynth.train_retrieval("run", output="unfinished")
    path = Path("unfinished/model.safetensors")

    def read_weights():
        tensors, header = read_tensors(path)
        return {name: tensor.numpy() for name, tensor in tensors.items()}, header

    messages = collect_error_messages(path, read_weights)
    assert messages == {f"{path} is damaged. Delete it and train again"}


def test_training_rejects_truncated_checkpoint_and_restarts_once_it_is_deleted():
    path = Path("unfinished/checkpoint.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(TigersynthError, match=r"checkpoint\.safetensors is damaged"):
        tigersynth.train_retrieval("run", output="unfinished")
    path.unlink()
    assert tigersynth.train_retrieval("run", output="unfinished")["steps"] == 4


@pytest.mark.parametrize("is_migrated", [False, True])
def test_catalogue_rejects_every_truncation_and_never_misreads_a_zeroed_page(is_migrated):
    path = Path("tigers.db")

    def query_catalogue():
        return tigersynth.identify(path, text="4r, c, /, b"), tigersynth.individuals(path)

    original = path.read_bytes()
    expected = query_catalogue()
    if is_migrated:
        original = path.read_bytes()
    rejected_page_count = 0
    for offset in range(0, len(original), SQLITE_PAGE_BYTES):
        path.write_bytes(original[:offset])
        with pytest.raises(TigersynthError, match=r"damaged|not a catalogue"):
            query_catalogue()
        remainder = original[offset + SQLITE_PAGE_BYTES :]
        path.write_bytes(original[:offset] + bytes(SQLITE_PAGE_BYTES) + remainder)
        try:
            assert query_catalogue() == expected
        except TigersynthError as error:
            assert "damaged" in str(error) or "not a catalogue" in str(error)
            rejected_page_count += 1
    assert rejected_page_count > 0


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM features WHERE image_id = 3",
        "UPDATE features SET data = substr(data, 1, 900)",
        "UPDATE crops SET jpeg = substr(jpeg, 1, 900)",
        "DELETE FROM crops",
    ],
)
def test_identify_rejects_catalogue_with_missing_or_truncated_blob(statement):
    tigersynth.identify("tigers.db", "query.jpg")  # migrates it, and re-indexes it if necessary
    with contextlib.closing(sqlite3.connect("tigers.db")) as connection:
        connection.executescript(statement)
    with pytest.raises(TigersynthError, match=r"tigers\.db is damaged"):
        tigersynth.identify("tigers.db", "query.jpg", report="page.html")


@pytest.mark.parametrize("file_name", REQUIRED_KEYS)
def test_search_rejects_exactly_the_records_that_lack_a_required_key(file_name):
    path = Path(file_name)
    record = json.loads(path.read_text())
    sections = {"": record} | {f"{k}.": v for k, v in record.items() if isinstance(v, dict)}
    rejected_keys = set()
    for prefix, section in sections.items():
        for key in list(section):
            value = section.pop(key)
            path.write_text(json.dumps(record))
            section[key] = value
            try:
                assert tigersynth.search("4r, c", "run", model="retrieval")["matches"]
            except TigersynthError:
                rejected_keys.add(prefix + key)
    assert rejected_keys == REQUIRED_KEYS[file_name]


def test_export_rejects_modified_metadata_and_render_rebuilds_it():
    path = Path("run/metadata.csv")
    original = path.read_text()
    without_last_row = original[: original.rindex("\n11,") + 1]
    for modified in (original[:-9], without_last_row, original.replace(",", ";")):
        path.write_text(modified)
        with pytest.raises(TigersynthError, match="has been changed"):
            tigersynth.export("run", format="coco", output="out")
    path.unlink()
    tigersynth.render("run")
    assert path.read_text() == original
