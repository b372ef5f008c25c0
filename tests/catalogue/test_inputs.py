from datetime import datetime

import pytest

from reid.catalogue.names import validate_name
from reid.catalogue.sources import collect_inputs
from reid.catalogue.timestamps import parse_capture_times
from synth.common.errors import TigersynthError
from synth.io.csv_files import CsvRow


def test_name_has_normalised_whitespace_and_accents():
    spellings = ("Zoé Jr", " Zoe\u0301\u00a0Jr", "Zoé \tJr\n")
    assert {validate_name(spelling) for spelling in spellings} == {"Zoé Jr"}


def test_decision_keyword_with_full_stop_is_not_a_name(tmp_path):
    (tmp_path / "a.jpg").touch()
    rows = "".join(f"a.jpg,Raja,{decision}\n" for decision in ("Yes.", "ｎｏ", "NEW.", "Dr. No."))
    (tmp_path / "results.csv").write_text(f"query,identity,decision\n{rows}", "utf-8")
    inputs = collect_inputs([tmp_path / "results.csv"], use_identities=True)
    assert [(source.decision, source.identity) for source in inputs] == [
        ("yes", "Raja"),
        ("no", None),
        ("new", None),
        ("named", "Dr. No."),
    ]


@pytest.mark.parametrize(
    "column",
    [
        ["2026-03-04T21:15:00+05:30"],
        ["2026:03:04 21:15:00"],
        ["2026/3/4 9:15 pm"],
        ["4 Mar 2026 21:15"],
        ["04.03.2026 21:15", "25.03.2026 10:00"],
        ["3/4/26 21:15", "3/25/26 10:00"],
    ],
)
def test_capture_time_uses_date_order_of_its_column(tmp_path, column):
    rows = [CsvRow(tmp_path, 2, {"datetime": text}) for text in column]
    assert parse_capture_times(rows)[0].replace(tzinfo=None) == datetime(2026, 3, 4, 21, 15)


@pytest.mark.parametrize(
    ("column", "expected_message"),
    [
        (["04/03/2026 21:15"], "ambiguous"),
        (["04/03/2026 21:15", "25/03/2026 10:00", "03/25/2026 10:00"], "ambiguous"),
        (["2026-03-04"], "not a date with a time"),
        (["2026-13-04 21:15"], "not a date with a time"),
        (["21:15"], "not a date with a time"),
    ],
)
def test_ambiguous_or_incomplete_capture_time_is_rejected(tmp_path, column, expected_message):
    rows = [CsvRow(tmp_path, 2, {"datetime": text}) for text in column]
    with pytest.raises(TigersynthError, match=f"row 2: .*{expected_message}"):
        parse_capture_times(rows)


def collect_table(directory, text):
    for name in ("a1.jpg", "b2.jpg"):
        (directory / name).touch()
    (directory / "ids.csv").write_text(text, "utf-8")
    return collect_inputs([directory / "ids.csv"], use_identities=True)


def collect_tree(directory, *relative_paths):
    for path in map(directory.joinpath, relative_paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return collect_inputs([directory], use_identities=True)


@pytest.mark.parametrize("text", ["NA", "n/a", "Unknown", "unknown tiger 3", "?", "-", "#N/A"])
def test_placeholder_is_neither_identity_nor_decision(tmp_path, text):
    (source,) = collect_table(tmp_path, f"path,identity,station\na1.jpg,{text},{text}\n")
    assert (source.identity, source.station) == (None, None)
    (source,) = collect_table(tmp_path, f"path,identity,decision\na1.jpg,Raja,{text}\n")
    assert (source.identity, source.decision) == (None, "undecided")


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("id,path,name\n1,a1.jpg,Raja\n2,b2.jpg,Raja", ["Raja", "Raja"]),
        ("path,Name\na1.jpg,Raja\nb2.jpg,Nana", ["Raja", "Nana"]),
        ("path,id\na1.jpg,7\nb2.jpg,7", ["7", "7"]),
        ("path,id,name\na1.jpg,T1,a1.jpg\nb2.jpg,T2,b2.jpg", ["T1", "T2"]),
        ("id,path,tiger,name\n1,a1.jpg,T1,Raja", ["T1"]),
    ],
)
def test_identity_column_is_never_row_numbers_or_file_names(tmp_path, text, expected_names):
    assert [source.identity for source in collect_table(tmp_path, text)] == expected_names


@pytest.mark.parametrize("text", ["id,path\n1,a1.jpg\n2,b2.jpg", "id,path,name\nT1,a1.jpg,Raja"])
def test_ambiguous_identity_column_is_refused(tmp_path, text):
    with pytest.raises(TigersynthError, match='Rename the column of names "identity"'):
        collect_table(tmp_path, text)


@pytest.mark.parametrize(
    ("path", "expected_remedy"),
    [
        ("DCIM/100MEDIA/a.jpg", "tigersynth survey"),
        ("100EK113/a.jpg", "tigersynth survey"),
        ("S01/CamA/a.jpg", "tigersynth survey"),
        ("Waterhole/Camera 2/a.jpg", "tigersynth survey"),
        ("Kanha/T1/a.jpg", "tigersynth enroll CATALOGUE .*Kanha"),
        ("left/a.jpg", "--name"),
    ],
)
def test_directory_that_is_not_a_tiger_is_refused(tmp_path, path, expected_remedy):
    with pytest.raises(TigersynthError, match=expected_remedy):
        collect_tree(tmp_path, path)


def test_subdirectories_give_names_and_flanks(tmp_path):
    inputs = collect_tree(tmp_path, "Camel/a.jpg", "T-12/Left flank/a.jpg", "unknown/a.jpg")
    assert [(source.identity, source.side) for source in inputs] == [
        ("Camel", None),
        ("T-12", "left"),
        (None, None),
    ]
