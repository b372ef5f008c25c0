"""The stations and cameras of the inputs of `enroll` and `identify`, from their directories."""

import logging
from dataclasses import replace
from pathlib import Path

from reid.catalogue.database import Catalogue
from reid.catalogue.inputs import ImageInput
from reid.survey.layout import Location, infer_layout
from reid.survey.layout_names import STATION_PATTERN
from synth.common.errors import TigersynthError

logger = logging.getLogger(__name__)


def add_locations(catalogue: Catalogue, inputs: list[ImageInput]) -> list[ImageInput]:
    """Return `inputs` with the station and camera that `survey` would infer, where they have none.

    These commands also read directories that are not a survey's, so a directory is a station only
    if the catalogue knows it, it is named like one, or its subdirectory is named like a camera.
    """
    roots = {
        source.path.absolute().parent: source.root.absolute()
        for source in inputs
        if source.root and not source.station
    }
    deployments = catalogue.list_deployments()
    known_stations = catalogue.get_station_names()
    locations: dict[Path, Location] = {}
    try:
        locations = infer_layout(roots, deployments)
    except TigersynthError:
        if any(STATION_PATTERN.fullmatch(directory.name) for directory in roots):
            logger.warning("the directories' layout is ambiguous, so no station is read from it")
    locations = {
        directory: location
        for directory, location in locations.items()
        if location.station in known_stations
        or STATION_PATTERN.fullmatch(location.station)
        or (location.camera or "").casefold().startswith("cam")
    }
    if patterns := sorted({location.pattern for location in locations.values()}):
        logger.info("stations and cameras are read from the directories: %s", ", ".join(patterns))
    return [
        replace(source, station=location.station, camera=location.camera)
        if source.root
        and not source.station
        and (location := locations.get(source.path.absolute().parent))
        else source
        for source in inputs
    ]
