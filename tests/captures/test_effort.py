from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from reid.captures.effort import Occasions, build_seasons
from reid.captures.settings import ExportSettings
from reid.catalogue.database import Deployment, Outage

ORIGIN, HOUR, SECOND = datetime(2026, 1, 1), timedelta(hours=1), timedelta(seconds=1)
hour_ranges = st.builds(
    lambda start, length: range(start, start + length), st.integers(0, 100), st.integers(1, 80)
)
cameras = st.lists(
    st.tuples(hour_ranges, st.lists(hour_ranges, max_size=3)), min_size=1, max_size=3
)


def convert_hours(hours):
    return ORIGIN + hours.start * HOUR, ORIGIN + hours.stop * HOUR - SECOND


@hypothesis_settings(max_examples=60)
@given(cameras, st.booleans(), st.integers(1, 3), st.integers(0, 23))
def test_usage_equals_the_hours_in_which_the_station_operated(
    cameras, require_all_cameras, occasion_days, start_hour
):
    deployments, expected_hours, outage_hours = [], set(), set()
    for deployed, outages in cameras:
        start, end = convert_hours(deployed)
        stored_outages = tuple(Outage(*convert_hours(outage)) for outage in outages)
        deployments.append(Deployment(station="S", start=start, end=end, outages=stored_outages))
        expected_hours |= set(deployed).difference(*outages)
        outage_hours.update(*outages)
    if require_all_cameras:
        expected_hours -= outage_hours

    seasons = build_seasons(deployments, require_all_cameras)
    assert len(seasons) == bool(expected_hours)
    for season in seasons:
        settings = ExportSettings(occasion_days=occasion_days, occasion_start_hour=start_hour)
        occasions, (station,) = Occasions.from_season(season, settings), season.stations
        numbers = [occasions.get_number(ORIGIN + hour * HOUR) for hour in expected_hours]
        assert (min(numbers), max(numbers), occasions.start.hour) == (
            1,
            occasions.count,
            start_hour,
        )
        assert [station.compute_effort_days(item) for item in occasions.list_intervals()] == (
            pytest.approx([numbers.count(index + 1) / 24 for index in range(occasions.count)])
        )
        operating_hours = {
            hour for hour in range(200) if station.is_operating(ORIGIN + hour * HOUR)
        }
        assert operating_hours == expected_hours
