"""Reading our deployments table, camtrapR's and Camtrap DP's, and merging it with a stored one."""

from dataclasses import replace
from datetime import date, datetime, time

import openpyxl
import pytest

from reid.catalogue.database import Deployment, Outage
from reid.catalogue.timestamps import parse_time_zone
from reid.survey.deployments import TableOptions, read_deployments
from reid.survey.deployments_seasons import merge_deployments, name_seasons
from reid.survey.deployments_values import parse_utm_zone
from synth.common.errors import TigersynthError

START, END = datetime(2026, 1, 10), datetime(2026, 3, 20, 23, 59, 59)
OUTAGE = Outage(datetime(2026, 1, 20), datetime(2026, 1, 25, 23, 59, 59))


@pytest.fixture
def read_table(tmp_path):
    def read_table(*lines, **options):
        (path := tmp_path / "deployments.csv").write_text("\n".join(lines), "utf-8")
        return read_deployments(path, TableOptions(**options)).deployments

    return read_table


@pytest.fixture
def read_row(read_table):
    def read_row(**cells):
        cells = {"station": "S01", "start": "2026-01-10", "end": "2026-03-20", **cells}
        texts = (text.replace('"', '""') for text in cells.values())
        (deployment,) = read_table(",".join(cells), ",".join(f'"{text}"' for text in texts))
        return deployment

    return read_row


def create_deployment(station, start, end, **fields):
    start, end = map(datetime.fromisoformat, (start, end))
    return Deployment(station=station, start=start, end=end, **fields)


def test_every_column_of_our_table_is_read(read_row):
    deployment = read_row(
        camera="CamA",
        season="winter",
        latitude="22.3",
        longitude="80.6",
        outages="2026-02-03 06:00/2026-02-04 18:00; 2026-01-20 to 2026-01-25",
        clock_offset="-40",
        time_zone="Asia/Kolkata",
    )
    assert deployment == Deployment(
        station="S01",
        camera="CamA",
        season="winter",
        latitude=22.3,
        longitude=80.6,
        start=START,
        end=END,
        outages=(OUTAGE, Outage(datetime(2026, 2, 3, 6), datetime(2026, 2, 4, 18))),
        clock_offset_seconds=-40,
        utc_offset_minutes=330,
    )


def test_camtrapr_station_table_is_read(read_table):
    first, second = read_table(
        '"","Station","utm_y","utm_x","Setup_date","Retrieval_date","Problem1_from","Problem1_to"',
        '"1","StationA",604000,526000,"10/01/2026","20/03/2026",NA,NA',
        '"2","StationB",606000,523000,"10/01/2026","20/03/2026","20/01/2026","25/01/2026"',
        utm_zone=parse_utm_zone("50N"),
    )
    assert (first.start, first.end, first.outages, second.outages) == (START, END, (), (OUTAGE,))
    assert (first.easting, first.northing, first.crs) == (526000, 604000, "EPSG:32650")
    assert (first.latitude, first.longitude) == pytest.approx((5.4644, 117.2347), abs=1e-3)


@pytest.mark.parametrize(
    ("start", "time_zone"),
    [("2026-01-10T09:30:00+05:30", None), ("2026-01-10T04:00:00Z", parse_time_zone("+05:30"))],
)
def test_camtrap_dp_times_become_local(read_table, start, time_zone):
    (deployment,) = read_table(
        "deploymentID,locationID,locationName,latitude,longitude,deploymentStart,deploymentEnd,cameraID",
        f"00a2c20d,e254a13c,Ridge,22.3,80.6,{start},2026-03-20T06:30:00Z,320",
        time_zone=time_zone,
    )
    assert (deployment.station, deployment.camera) == ("Ridge", "320")
    assert deployment.utc_offset_minutes == 330
    assert deployment.start == datetime(2026, 1, 10, 9, 30)
    assert deployment.end == datetime(2026, 3, 20, 12)


def test_table_in_utc_without_a_time_zone_warns(read_row, caplog):
    assert read_row(start="2026-01-10T04:00:00Z").utc_offset_minutes == 0
    assert "--time-zone" in caplog.text


def test_workbook_with_typed_cells_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Kanha, winter 2026"])
    workbook.active.append(["Station", "Lat", "Long", "Start", "Start time", "End", "Clock offset"])
    workbook.active.append(
        [7, 22.3, 80.6, START.date(), time(9, 30), date(2026, 3, 20), time(0, 0, 40)]
    )
    workbook.save(path := tmp_path / "deployments.xlsx")
    assert read_deployments(path, TableOptions()).deployments == [
        Deployment(
            station="7",
            latitude=22.3,
            longitude=80.6,
            start=datetime(2026, 1, 10, 9, 30),
            end=END,
            clock_offset_seconds=40,
        )
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("22,3", 22.3),
        ("2.23E+01", 22.3),
        ("22°18'N", 22.3),
        ("S 22° 18′ 36″", -22.31),
        ("−22.3", -22.3),
        ("22.3° N", 22.3),
    ],
)
def test_latitude_spellings_are_read(read_row, text, expected):
    assert read_row(latitude=text, longitude="80.6").latitude == pytest.approx(expected)


@pytest.mark.parametrize(
    ("northing", "zone", "expected_crs", "expected_latitude"),
    [
        ("2,466,000", "44Q", "EPSG:32644", 22.3),
        ("24,66,000.0", "EPSG:32644", "EPSG:32644", 22.3),
        ("9 800 000", "47S", "EPSG:32747", -1.8),
        ("3600000", "43S", "EPSG:32643", 32.5),
    ],
)
def test_utm_zone_gives_the_hemisphere(read_row, northing, zone, expected_crs, expected_latitude):
    deployment = read_row(easting="458,800", northing=northing, utm_zone=zone)
    assert (deployment.easting, deployment.crs) == (458800, expected_crs)
    assert deployment.latitude == pytest.approx(expected_latitude, abs=0.1)


@pytest.mark.parametrize(
    ("cells", "expected_seconds"),
    [
        ({"clock_offset": "+1:00:30"}, 3630),
        ({"clock_offset": "-2d 3 hours 10min"}, -184200),
        ({"clock_offset_hours": "5.5"}, 19800),
        ({"camera_time": "2026-03-20 12:00:40", "true_time": "2026-03-20 12:00"}, -40),
    ],
)
def test_clock_offset_spellings_are_read(read_row, cells, expected_seconds):
    assert read_row(**cells).clock_offset_seconds == expected_seconds


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        ({"start": "10/01/2026", "end": "10/03/2026"}, "ambiguous.*--date-order"),
        ({"start": "26-01-10"}, "ambiguous"),
        ({"end": "2025-03-20"}, "is before start"),
        ({"end": ""}, "end is empty"),
        ({"start": "46032"}, 'start "46032" is not a date'),
        ({"latitude": "2466000", "longitude": "458800"}, "not degrees"),
        ({"latitude": "22.3"}, "both be filled"),
        ({"latitude": "80.6E", "longitude": "22.3N"}, "not degrees"),
        ({"x": "80.612", "y": "22.3"}, "not metres"),
        ({"x": "458800", "y": "2466000", "utm_zone": "44"}, "hemisphere"),
        ({"x": "2466000", "y": "458800", "utm_zone": "44N"}, "easting out of range"),
        ({"clock_offset": "1:30"}, "not a duration"),
        ({"clock_offset": "3.600"}, "not a duration"),
        ({"clock_offset": "nine"}, "not a duration"),
        ({"camera_time": "2000-01-01 00:00"}, "true_time"),
        ({"time_zone": "IST"}, "not a time zone"),
        ({"outages": "2026-01-20"}, "not a list"),
        ({"outages": "2025-01-20 to 2025-01-25"}, "outside the deployment"),
    ],
)
def test_invalid_cell_is_refused_with_its_row(read_row, cells, expected_message):
    with pytest.raises(TigersynthError, match=f"deployments.csv, row 2: .*{expected_message}"):
        read_row(**cells)


def test_date_order_resolves_ambiguous_dates(read_table):
    (deployment,) = read_table("station,start,end", "S01,10/01/26,20/03/26", date_order="dmy")
    assert (deployment.start, deployment.end) == (START, END)


def test_card_change_splits_its_day_but_a_longer_overlap_is_refused(read_table):
    header, first_row = "station,camera,start,end", "S01,CamA,2026-01-10,2026-02-10"
    first, second = read_table(header, first_row, first_row, "s01,cama,2026-02-10 14:00,2026-03-20")
    assert (first.end, second.station, second.camera) == (
        datetime(2026, 2, 10, 13, 59, 59),
        "S01",
        "CamA",
    )
    with pytest.raises(TigersynthError, match=r"row 3: .*but row 2 has it until"):
        read_table(header, first_row, "S01,CamA,2026-02-01,2026-03-20")


def test_seasons_are_split_where_no_camera_runs_for_a_month():
    periods = [("2025-12-01", "2026-01-15"), ("2026-01-20", "2026-03-01")]
    periods += [("2026-05-01", "2026-06-01"), ("2026-11-01", "2026-12-01")]
    deployments = name_seasons([create_deployment("S01", *period) for period in periods])
    assert [row.season for row in deployments] == ["2025", "2025", "2026", "2026-2"]


def test_new_table_replaces_its_own_rows_and_keeps_other_seasons_and_areas():
    stored = [
        create_deployment("S01", "2025-01-10", "2025-03-10", season="2025", deployment_id=1),
        create_deployment("stolen", "2025-01-10", "2025-03-10", season="2025", deployment_id=2),
        create_deployment("S01", "2026-01-10", "2026-03-10", season="2026", deployment_id=3),
        create_deployment("far area", "2026-01-10", "2026-03-10", season="2026", deployment_id=4),
        create_deployment("misspelt", "2026-01-10", "2026-03-10", season="2026", deployment_id=5),
        create_deployment("S02", "2062-01-10", "2062-03-10", season="2062", deployment_id=6),
    ]
    corrected = create_deployment("S01", "2026-01-12", "2026-03-10")
    merged = merge_deployments(stored, [corrected], used_ids={1, 3, 4})
    assert merged == [stored[0], stored[1], stored[3], replace(corrected, season="2026")]
