"""The JSON data of the pages about confirmed animals."""

import math
from dataclasses import dataclass

from reid.catalogue.conflicts import EARTH_RADIUS_METRES, locate_stations
from reid.catalogue.database import Catalogue, ImageRecord, Individual
from reid.catalogue.database.schema import format_time
from reid.catalogue.decisions import resolve_name
from reid.catalogue.index import read_flank_features
from reid.dense.quality import compute_quality
from reid.review.views import ImageView, build_image_views
from reid.survey.review_queue import ReviewQueue

BEST_IMAGE_CANDIDATE_COUNT = 8  # an animal's best image of a flank is chosen from so many sightings


@dataclass(frozen=True)
class HistoryEntry:
    """A confirmed sighting, or an enrolled image that belongs to no event."""

    sighting_id: int | None
    station: str | None
    start: str | None
    images: list[ImageView]  # best first


@dataclass(frozen=True)
class AnimalView:
    """The summary of one individual."""

    name: str
    sex: str | None
    age_class: str | None
    notes: str | None
    sighting_count: int
    stations: list[str]
    first_time: str | None
    last_time: str | None
    images: list[ImageView]  # the best of each side


@dataclass(frozen=True)
class StationView:
    """A station's position on a plane."""

    name: str
    east_metres: float
    north_metres: float


@dataclass(frozen=True)
class AnimalPage:
    """One individual, its history from the latest entry, and every station with coordinates."""

    animal: AnimalView
    history: list[HistoryEntry]
    stations: list[StationView]


@dataclass(frozen=True)
class DuplicatePage:
    """The suspected duplicate at `index` of `count`."""

    index: int
    count: int
    kind: str
    probability: float
    animals: list[AnimalView]
    images: list[ImageView]


def list_animals(catalogue: Catalogue) -> list[AnimalView]:
    """Return every confirmed individual, by name."""
    return [
        _build_animal_view(catalogue, individual)[0] for individual in catalogue.list_individuals()
    ]


def build_animal_page(catalogue: Catalogue, name: str) -> AnimalPage:
    """Return the page of the individual `name`; raise TigersynthError if there is none."""
    individual = catalogue.get_individual(resolve_name(catalogue, name))
    return AnimalPage(*_build_animal_view(catalogue, individual), project_stations(catalogue))


def build_duplicate_page(
    catalogue: Catalogue, queue: ReviewQueue, index: int
) -> DuplicatePage | None:
    """Return the suspected duplicate at `index`, which wraps around, or None if there is none."""
    if not (pairs := queue.list_duplicates(catalogue)):
        return None
    index %= len(pairs)
    pair = pairs[index]
    individuals = map(catalogue.get_individual, (pair.first, pair.second))
    animals = [_build_animal_view(catalogue, individual)[0] for individual in individuals]
    images = build_image_views(catalogue, pair.image_ids)
    return DuplicatePage(index, len(pairs), pair.kind, pair.probability, animals, images)


def project_stations(catalogue: Catalogue) -> list[StationView]:
    """Return the stations in an equirectangular projection, or else in their own projection."""
    deployments = locate_stations(catalogue.list_deployments())
    angles = {
        name: (math.radians(deployment.longitude), math.radians(deployment.latitude))
        for name, deployment in deployments.items()
        if deployment.longitude is not None and deployment.latitude is not None
    }
    if angles:
        parallel = sum(latitude for _, latitude in angles.values()) / len(angles)
        east_scale = EARTH_RADIUS_METRES * math.cos(parallel)
        return [
            StationView(name, east_scale * longitude, EARTH_RADIUS_METRES * latitude)
            for name, (longitude, latitude) in angles.items()
        ]
    return [
        StationView(name, deployment.easting, deployment.northing)
        for name, deployment in deployments.items()
        if deployment.easting is not None and deployment.northing is not None
    ]


def _build_animal_view(
    catalogue: Catalogue, individual: Individual
) -> tuple[AnimalView, list[HistoryEntry]]:
    image_by_id = {
        image.image_id: image for image in catalogue.list_individual_images(individual.name)
    }
    history = _build_history(catalogue, image_by_id)
    times = [entry.start for entry in history if entry.start]
    animal = AnimalView(
        name=individual.name,
        sex=individual.sex,
        age_class=individual.age_class,
        notes=individual.notes,
        sighting_count=len(history),
        stations=sorted({entry.station for entry in history if entry.station}),
        first_time=min(times, default=None),
        last_time=max(times, default=None),
        images=_select_best_images(catalogue, history, image_by_id),
    )
    return animal, history


def _build_history(catalogue: Catalogue, image_by_id: dict[int, ImageRecord]) -> list[HistoryEntry]:
    images = image_by_id.values()
    history = [
        HistoryEntry(
            None, image.station, format_time(image.capture_time), [ImageView.from_record(image)]
        )
        for image in images
        if image.sighting_id is None
    ]
    for sighting_id in {image.sighting_id for image in images if image.sighting_id}:
        sighting = catalogue.get_sighting(sighting_id)
        views = [
            ImageView.from_record(image_by_id[image_id])
            for image_id in sighting.image_ids
            if image_id in image_by_id
        ]
        history.append(
            HistoryEntry(sighting_id, sighting.station, format_time(sighting.start), views)
        )
    return sorted(history, key=lambda entry: entry.start or "", reverse=True)


def _select_best_images(
    catalogue: Catalogue, history: list[HistoryEntry], image_by_id: dict[int, ImageRecord]
) -> list[ImageView]:
    """Return the best recent image of each side that `history` shows."""
    selected_views = []
    for side in ("left", "right", None):
        best_views = (
            next((view for view in entry.images if view.side == side), None) for entry in history
        )
        if views := list(filter(None, best_views))[:BEST_IMAGE_CANDIDATE_COUNT]:
            images = [image_by_id[view.image_id] for view in views]
            qualities = list(map(compute_quality, read_flank_features(catalogue, images)))
            selected_views.append(views[qualities.index(max(qualities))])
    return selected_views
