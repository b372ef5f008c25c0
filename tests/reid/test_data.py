"""Dataset readers, splits and batch sampling."""

import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reid.data.loader import BatchLoader
from reid.data.samples import hash_text
from reid.data.selection import select_samples
from reid.data.sources import open_dataset
from reid.settings import TrainingSettings
from synth.common.errors import TigersynthError
from synth.io.csv_files import encode_csv, read_csv
from synth.io.discovery import hash_files

CANONICAL_CSV = 'path,identity,caption\na/1.jpg,007,"2r, b"\na/2.jpg,7,c\na/1.jpg,007,e\n'


@pytest.fixture
def data_directory(tmp_path):
    """A directory with the images a/1.jpg to a/3.jpg."""
    (tmp_path / "a").mkdir()
    for number in (1, 2, 3):
        Image.new("RGB", (40, 30), (number * 60, 0, 0)).save(tmp_path / f"a/{number}.jpg")
    return tmp_path


@pytest.mark.parametrize(
    "csv_text",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        "Path;Identity;Caption\na\\1.jpg;007;2r, b\n;;\na\\2.jpg;7;c\na\\1.jpg;007;e",
        "Survey of 2026\n\n File name \tTiger ID\tcaption\na/1.jpg\t007 \t2r, b\na/2.jpg\t7\tc\n"
        "a/1.jpg\t007\te\n\n",
        'id,caption,identity,path\n1,"2r, b",007,a/1.jpg\n2,c,7,a/2.jpg\n3,e,007,a/1.jpg',
    ],
)
def test_csv_dialects_give_the_same_samples(data_directory, csv_text):
    (data_directory / "ids.csv").write_bytes(csv_text.encode())
    samples = open_dataset(data_directory / "ids.csv").samples
    assert [(sample.path.name, sample.identity, sample.captions) for sample in samples] == [
        ("1.jpg", "007", ("2r, b", "e")),
        ("2.jpg", "7", ("c",)),
    ]


@pytest.mark.parametrize(
    ("csv_bytes", "expected_message"),
    [
        (b"path,identity\n\na/9.jpg,x", r'row 3: path "a/9.jpg" does not exist'),
        (b"path,identity\na/1.jpg,", "row 2: the identity is empty"),
        (b"path,identity\na/1.jpg,x\na/1.jpg,y", 'identity "y" here and "x" in an earlier row'),
        (b"path,identity,caption\na/1.jpg,x,2r, b", "more cells than the header"),
        (b"path,identity,split\na/1.jpg,x,train\na/2.jpg,x,Test", "train split and the test split"),
        (b"path,identity,split\na/1.jpg,x,trian", 'split is "trian"'),
        (b"path,colour\na/1.jpg,x", "no header row that names path and identity"),
        (b"path,identity\n", "no rows"),
    ],
)
def test_invalid_csv_is_rejected_with_its_cause(data_directory, csv_bytes, expected_message):
    (data_directory / "ids.csv").write_bytes(csv_bytes)
    with pytest.raises(TigersynthError, match=expected_message):
        open_dataset(data_directory / "ids.csv")


@given(st.text("'=+-@a,\"é", min_size=1))
def test_written_csv_cell_is_never_a_formula_and_round_trips(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cell.csv"
    path.write_bytes(encode_csv([("name", "n"), (text, -1)]))
    assert list(csv.reader(path.read_text("utf-8").splitlines()))[1][0][0] not in "=+-@"
    assert read_csv(path, {"name": (), "n": ()}, ["name"])[0].cells == {"name": text, "n": "-1"}


def test_rstpreid_json_is_read_as_irra_reads_it(data_directory):
    (data_directory / "a").rename(data_directory / "imgs")
    records = [
        {"id": number * 5, "img_path": f"{number}.jpg", "captions": ["one", "two"], "split": split}
        for number, split in enumerate(("train", "test", "dev"), 1)
    ]
    (data_directory / "data_captions.json").write_text(json.dumps(records))
    for path in (data_directory, data_directory / "data_captions.json"):
        for split, expected_identity in (("train", "5"), ("test", "10"), ("val", "15")):
            (sample,) = open_dataset(path).get_split(split)
            assert (sample.identity, sample.captions) == (expected_identity, ("one", "two"))


def test_unknown_rstpreid_split_is_read_as_val_with_a_warning(tmp_path, caplog):
    record = {"id": 1.0, "img_path": "a.jpg", "captions": ["r"], "split": "Train."}
    (tmp_path / "data.json").write_text(json.dumps([record, record | {"id": 2, "split": "tarin"}]))
    samples = open_dataset(tmp_path / "data.json").samples
    assert [(sample.identity, sample.split) for sample in samples] == [("1", "train"), ("2", "val")]
    assert '"tarin" is read as val' in caplog.text


def test_equal_identities_in_two_datasets_are_distinct_individuals(image_set, tmp_path):
    image_set_copy = shutil.copytree(image_set, tmp_path / "copy")
    samples = open_dataset(image_set).samples + open_dataset(image_set_copy).samples
    assert {"001", "007"} < {sample.identity for sample in samples}
    assert len(BatchLoader(samples, TrainingSettings()).class_indices) == 24


def test_validation_individuals_are_removed_from_the_training_split(image_set):
    training_identities, validation_identities = (
        {sample.identity for sample in open_dataset(image_set).get_split(split, 0.25)}
        for split in ("train", "val")
    )
    assert (len(training_identities), len(validation_identities)) == (9, 3)
    assert training_identities.isdisjoint(validation_identities)


def test_dataset_summary_keeps_its_stored_keys_and_hash(data_directory):
    (data_directory / "ids.csv").write_text("path,id,side,caption\na/1.jpg,x,L,r\na/2.jpg,y,,")
    selection = select_samples(
        [open_dataset(data_directory / "ids.csv")], TrainingSettings(), requires_captions=False
    )
    first_hash, second_hash = (hash_files([data_directory / f"a/{n}.jpg"]) for n in (1, 2))
    labels = f"[('{first_hash}', 'x', ('r',), 'left'), ('{second_hash}', 'y', (), None)]"
    assert list(selection.dataset_summaries[0].items()) == [
        ("kind", "csv"),
        ("individuals", 2),
        ("pictures", 2),
        ("with_heading", 1),
        ("hash", hash_text(labels)),
    ]


def test_batch_has_groups_of_one_individual_and_the_requested_real_fraction(
    image_set, rendered_run
):
    samples = open_dataset(image_set).samples + open_dataset(rendered_run).samples
    loader = BatchLoader(samples, TrainingSettings(batch=16, real_share=0.25))
    for batch_index in range(5):
        groups = np.reshape(loader.select_samples(batch_index, 4), (4, 4))
        assert all(len({sample.individual for sample in group}) == 1 for group in groups)
        assert all(len({sample.path for sample in group}) == 4 for group in groups)
        assert [group[0].is_synthetic for group in groups] == [False, True, True, True]


def test_epoch_contains_each_image_once(image_set):
    samples = open_dataset(image_set).samples
    loader = BatchLoader(samples, TrainingSettings(batch=8))
    epoch_paths = [sample.path for index in range(9) for sample in loader.select_samples(index, 1)]
    assert sorted(epoch_paths) == [sample.path for sample in samples]


def test_atrw_archives_may_be_unpacked_separately_or_together(shared_directory, tmp_path):
    atrw_directory = shared_directory / "atrw"
    for split in ("train", "test"):
        (tmp_path / f"atrw_reid_{split}").mkdir()
        (tmp_path / f"atrw_reid_{split}/{split}").symlink_to(atrw_directory / split)
        (tmp_path / f"atrw_anno_reid_{split}").mkdir()
        for name in (f"reid_list_{split}.csv", f"reid_keypoints_{split}.json"):
            shutil.copy(atrw_directory / name, tmp_path / f"atrw_anno_reid_{split}")
    separate, merged = open_dataset(tmp_path), open_dataset(atrw_directory)
    assert [len(merged.get_split(split)) for split in ("train", "test")] == [1887, 1764]
    assert [s.path.name for s in separate.samples] == [s.path.name for s in merged.samples]
    assert not any(sample.identity for sample in separate.get_split("test"))
    # Without train_heading.csv, the sides are inferred from the keypoints.
    inferred_sides, listed_sides = (
        {sample.identity: sample.side for sample in dataset.get_split("train")}
        for dataset in (separate, merged)
    )
    assert np.mean([inferred_sides[name] == side for name, side in listed_sides.items()]) > 0.97


@pytest.mark.parametrize(
    "list_text",
    [
        "7,01.jpg\n8,02.jpg",
        "Tigers;\n\n7.0;01.JPG;\n 8E0;02.jpg;\n ",
        "sep=\t\n７\t01.jpg\n8\t02.jpg",
    ],
)
def test_atrw_list_saved_by_a_spreadsheet_gives_the_same_samples(tmp_path, list_text):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/01.jpg").touch()
    (tmp_path / "reid_list_train.csv").write_text(list_text, "utf-8")
    (tmp_path / "train_heading.csv").write_text(
        "identity,heading\n7.0,Left.\n8,ｒｉｇｈｔ", "utf-8"
    )
    samples = open_dataset(tmp_path).samples
    assert [(sample.identity, sample.path.name, sample.side) for sample in samples] == [
        ("7", "01.jpg", "left"),
        ("8", "02.jpg", "right"),
    ]
    (tmp_path / "reid_list_train.csv").write_text("n/a,01.jpg")
    with pytest.raises(TigersynthError, match='row 1: identity must be an integer, got "n/a"'):
        open_dataset(tmp_path)
