from datetime import date, datetime, time

import openpyxl
import pytest

from synth.common.errors import TigersynthError
from synth.io.csv_files import encode_csv, encode_table, read_csv

COLUMNS = {"path": (), "name": ()}


def read_names(path):
    return [row["name"] for row in read_csv(path, COLUMNS, ["path"])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Zoé", "Zoë’s Œil", "Raja", "ÅÄÖ ß ñ"])
@pytest.mark.parametrize("padding", ["", " "])
def test_text_saved_by_excel_keeps_its_names(tmp_path, encoding, name, padding):
    path = tmp_path / "ids.csv"
    path.write_bytes(f"path\tname\r\na.jpg\t{name}{padding}\r\n".encode(encoding))
    assert read_names(path) == [name]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_written_table_keeps_every_name(tmp_path, suffix):
    names = ["Rāṇī", "बाघिन", "007", "=1+1", "3-14", 'a "b", c']
    path = tmp_path / f"ids{suffix}"
    path.write_bytes(encode_table(path, [("path", "name"), *(("a.jpg", name) for name in names)]))
    assert read_names(path) == names


def test_byte_order_mark_is_optional():
    assert encode_csv([["é"]]) == b"\xef\xbb\xbf" + encode_csv([["é"]], with_bom=False)


def test_workbook_cells_are_read_as_they_are_shown(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this survey"])
    sheet = workbook.create_sheet("Images")
    values = [7.0, 7, 2.5, datetime(2026, 3, 4), date(2026, 3, 4), time(18, 5)]
    for row in (["Title"], [], ["Path", "Name"], *(["a.jpg", value] for value in values)):
        sheet.append(row)
    sheet["B5"].number_format = "000"
    workbook.save(path := tmp_path / "ids.xlsx")
    assert read_names(path) == ["7", "007", "2.5", "2026-03-04 00:00:00", "2026-03-04", "18:05:00"]
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(TigersynthError, match='"Images" and "Images Copy"'):
        read_names(path)


def test_damaged_workbook_is_refused(tmp_path):
    path = tmp_path / "ids.xlsx"
    path.write_bytes(encode_table(path, [["path"], ["a.jpg"]])[:-40])
    with pytest.raises(TigersynthError, match=r"is not an \.xlsx workbook"):
        read_names(path)
