"""Selecting the confirmed, independent captures of a catalogue."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from reid.captures.effort import (
    DEFAULT_SEASON_NAME,
    SECOND,
    Interval,
    Season,
    Station,
    build_seasons,
)
from reid.captures.flanks import find_flank_problem, select_counted_side
from reid.captures.history import Capture, CaptureHistory, Exclusion
from reid.captures.settings import SelectionSettings
from reid.catalogue.database import Catalogue, ImageRecord
from synth.common.errors import TigersynthError

NO_STATION_REASON, NO_TIME_REASON = "no station", "no time"


def select_captures(catalogue: Catalogue, settings: SelectionSettings) -> CaptureHistory:
    """Return the capture history of `catalogue`.

    Each confirmed sighting ends up in a capture or in an exclusion.
    """
    images = catalogue.list_images()
    confirmed_images = [image for image in images if image.state == "confirmed"]
    all_seasons = build_seasons(catalogue.list_deployments(), settings.require_all_cameras)
    all_seasons = all_seasons or _infer_seasons(confirmed_images)
    seasons = _select_seasons(all_seasons, settings.season)

    locator = _SightingLocator(catalogue, all_seasons)
    located = [locator.locate_sighting(group) for group in _group_sightings(confirmed_images)]
    exclusions = [result for result in located if isinstance(result, Exclusion)]
    unidentifiable_images = (image for image in images if image.state == "unidentifiable")
    exclusions += [
        Exclusion("unidentifiable", group) for group in _group_sightings(unidentifiable_images)
    ]

    candidates = []
    sightings = (result for result in located if isinstance(result, Capture))
    for capture in _merge_dependent_captures(sightings, settings.independence_minutes):
        if capture.season not in seasons:
            exclusions.append(Exclusion("in another season", capture.images))
        elif settings.exclude_cubs and capture.individual.age_class == "cub":
            exclusions.append(Exclusion("cub", capture.images))
        else:
            candidates.append(capture)

    counted_side = select_counted_side(candidates, settings)
    captures, unlinked_captures = [], []
    for capture in candidates:
        if problem := find_flank_problem(capture, counted_side, settings):
            exclusions.append(Exclusion(problem, capture.images))
            unlinked_captures.append(capture)
        else:
            captures.append(capture)

    pending_event_ids = [image.event_id for image in images if image.state == "pending"]
    return CaptureHistory(
        seasons=seasons,
        captures=captures,
        unlinked_captures=unlinked_captures,
        exclusions=exclusions,
        counted_side=counted_side,
        pending_event_count=len(set(pending_event_ids) - {None}),
        pending_photo_count=pending_event_ids.count(None),
    )


def _infer_seasons(images: list[ImageRecord]) -> list[Season]:
    """Return one season without stations that spans `images`, or none if they have no time."""
    times = [image.capture_time for image in images if image.capture_time]
    if not times:
        return []
    return [Season(DEFAULT_SEASON_NAME, Interval(min(times), max(times) + SECOND), ())]


def _select_seasons(seasons: list[Season], name: str | None) -> list[Season]:
    if name is None:
        return seasons
    if selected := [season for season in seasons if season.name.casefold() == name.casefold()]:
        return selected
    names = ", ".join(season.name for season in seasons) or "none"
    raise TigersynthError(f'season "{name}" is not in the catalogue, whose seasons are: {names}')


def _group_sightings(images: Iterable[ImageRecord]) -> list[tuple[ImageRecord, ...]]:
    """Group `images` by event and animal. An enrolled image is a group of its own."""
    groups = defaultdict(list)
    for image in images:
        event_key = (image.event_id, image.individual or image.sighting_id)
        groups[(image.image_id,) if image.event_id is None else event_key].append(image)
    return [tuple(group) for group in groups.values()]


class _SightingLocator:
    """Assigns a confirmed sighting to the season in which its station operated."""

    def __init__(self, catalogue: Catalogue, seasons: list[Season]) -> None:
        self._catalogue, self._seasons = catalogue, seasons
        self._individuals = {
            individual.name: individual for individual in catalogue.list_individuals()
        }
        self._stations: dict[str, list[tuple[Season, Station]]] = defaultdict(list)
        for season in seasons:
            for station in season.stations:
                self._stations[station.name.casefold()].append((season, station))
        # Without deployments, the first spelling of a station is kept.
        self._spellings: dict[str, str] = {}

    def locate_sighting(self, images: tuple[ImageRecord, ...]) -> Capture | Exclusion:
        """Return a capture of the valid `images`, or an exclusion if none is valid."""
        results = [self._locate_image(image) for image in images]
        captures = [result for result in results if isinstance(result, Capture)]
        if not captures:
            return Exclusion(str(results[0]), images)
        return _join_captures(captures)

    def _locate_image(self, image: ImageRecord) -> Capture | str:
        """Return a capture of `image` alone, or the reason why it cannot be one."""
        assert image.individual is not None
        individual, time = self._individuals[image.individual], image.capture_time
        if not image.station:
            return NO_STATION_REASON
        if time is None:
            return NO_TIME_REASON
        if image.has_time_problem:
            return str(self._catalogue.get_file(image.file_id).problem)
        station_key = image.station.casefold()
        if not self._stations:
            station_name = self._spellings.setdefault(station_key, image.station)
            return Capture(individual, self._seasons[0], station_name, time, time, (image,))
        if station_key not in self._stations:
            return "no deployment"
        for season, station in self._stations[station_key]:
            if station.is_operating(time):
                return Capture(individual, season, station.name, time, time, (image,))
        return "station not operating"


def _join_captures(captures: list[Capture]) -> Capture:
    """Return one capture with the images of all `captures`, at the earliest one's station."""
    captures = sorted(captures, key=lambda capture: capture.start)
    images = tuple(image for capture in captures for image in capture.images)
    return replace(captures[0], end=max(capture.end for capture in captures), images=images)


def _merge_dependent_captures(
    captures: Iterable[Capture], independence_minutes: float
) -> list[Capture]:
    """Join an individual's captures at a station until a gap of `independence_minutes` occurs."""
    minimum_gap = max(timedelta(minutes=independence_minutes), SECOND)
    groups: list[list[Capture]] = []
    open_groups: dict[tuple[str, str, Season], list[Capture]] = {}
    end_times: dict[tuple[str, str, Season], datetime] = {}
    for capture in sorted(captures, key=lambda item: (item.start, item.individual.name)):
        key = (capture.individual.name, capture.station, capture.season)
        if key not in open_groups or capture.start - end_times[key] >= minimum_gap:
            open_groups[key], end_times[key] = [], capture.end
            groups.append(open_groups[key])
        open_groups[key].append(capture)
        end_times[key] = max(end_times[key], capture.end)
    return [_join_captures(group) for group in groups]
