"""Checking a survey's directories, layout and deployments table before any file is read."""

import json
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo
from pathlib import Path

from reid.catalogue.database import Catalogue, Deployment
from reid.catalogue.database.ingest import get_used_deployment_ids, list_station_cameras
from reid.catalogue.timestamps import DATE_ORDERS, DateOrder, parse_time_zone
from reid.survey.deployments import TableOptions, get_period, read_deployments
from reid.survey.deployments_seasons import merge_deployments
from reid.survey.deployments_values import parse_utm_zone
from reid.survey.layout import Location, apply_layout, infer_layout
from reid.survey.layout_names import NameKey, NameRegistry
from synth.common.errors import TigersynthError, check_choice
from synth.common.parallel import resolve_worker_count
from synth.io.images import list_media

logger = logging.getLogger(__name__)

TIME_ZONE_SETTING = "time zone"
LAYOUTS_SETTING = "layouts"  # JSON: the stated pattern of each DIRECTORY
MAX_QUOTED_NAME_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    """The options of `survey` that concern its input. See docs/survey-inputs.md."""

    deployments: Path | None = None
    layout: str | None = None
    time_zone: str | None = None
    utm_zone: str | None = None
    date_order: DateOrder | None = None
    use_file_times: bool = False
    workers: int | None = None
    gpu: bool = False


@dataclass(frozen=True, kw_only=True)
class IngestPlan:
    """The validated input of one run."""

    options: IngestOptions
    paths: list[str]  # absolute, of every media file
    locations: dict[str, Location]  # by directory
    deployments: list[Deployment]  # the whole table that the catalogue is to have
    registry: NameRegistry  # the spelling of every station and camera
    settings: dict[str, str]  # to store in the catalogue
    worker_count: int


def plan_ingest(
    catalogue: Catalogue | None, directories: Sequence[Path], options: IngestOptions
) -> IngestPlan:
    """List the media below `directories`, and read the table. Nothing is written.

    Args:
        catalogue: The catalogue, or None if it does not exist yet.
        directories: The card dumps. May be empty, to apply `options` to the stored files.
        options: The table, and whatever the table and the layout leave unstated.

    Raises:
        TigersynthError: If an option or the table is invalid, or the layout is ambiguous.
    """
    worker_count = resolve_worker_count(options.workers)
    if options.layout and not directories:
        raise TigersynthError(f'layout "{options.layout}" needs a DIRECTORY to apply to')
    deployments, aliases = _plan_deployments(catalogue, options)
    paths, roots = _list_paths(directories)
    stated_layouts = json.loads((catalogue and catalogue.get_setting(LAYOUTS_SETTING)) or "{}")
    locations = {}
    for directory, root in roots.items():
        if pattern := options.layout or stated_layouts.get(str(root)):
            locations[directory] = apply_layout(pattern, root, directory)
    unstated_roots = {path: root for path, root in roots.items() if path not in locations}
    locations |= infer_layout(unstated_roots, deployments, aliases)

    registry = NameRegistry((row.station, row.camera) for row in deployments)
    _check_table_names(locations, deployments, registry)
    for station, camera in list_station_cameras(catalogue) if catalogue else ():
        registry.register(station, camera)
    locations = _unify_spellings(locations, registry)
    _log_layout(locations)

    settings = {TIME_ZONE_SETTING: options.time_zone} if options.time_zone else {}
    # A constant describes one card, and the next card may be mounted at the same path.
    if options.layout and "=" not in options.layout:
        stated_layouts |= dict.fromkeys(map(str, roots.values()), options.layout)
        settings[LAYOUTS_SETTING] = json.dumps(stated_layouts)
    return IngestPlan(
        options=options,
        paths=paths,
        locations={str(directory): location for directory, location in locations.items()},
        deployments=deployments,
        registry=registry,
        settings=settings,
        worker_count=worker_count,
    )


def _plan_deployments(
    catalogue: Catalogue | None, options: IngestOptions
) -> tuple[list[Deployment], dict[NameKey, Deployment]]:
    """Return the table that the catalogue is to have, and the aliases of its new rows."""
    check_choice("date_order", options.date_order, (None, *DATE_ORDERS))
    stored = catalogue.list_deployments() if catalogue else []
    zone_text = options.time_zone or (catalogue and catalogue.get_setting(TIME_ZONE_SETTING))
    zone = parse_time_zone(zone_text) if zone_text else None
    if not options.deployments:
        if options.utm_zone or options.date_order:
            raise TigersynthError(
                "--utm-zone and --date-order describe a table. Give --deployments"
            )
        if zone and options.time_zone:
            stored = [_add_time_zone(deployment, zone) for deployment in stored]
        return stored, {}
    utm_zone = parse_utm_zone(options.utm_zone) if options.utm_zone else None
    table = read_deployments(options.deployments, TableOptions(zone, utm_zone, options.date_order))
    used_ids = get_used_deployment_ids(catalogue) if catalogue else set()
    return merge_deployments(stored, table.deployments, used_ids), table.aliases


def _add_time_zone(deployment: Deployment, zone: tzinfo) -> Deployment:
    offset = zone.utcoffset(get_period(deployment)[0]) or timedelta()
    minutes = offset // timedelta(minutes=1)
    if deployment.utc_offset_minutes not in (None, minutes):
        raise TigersynthError(
            f"station {deployment.station} is stored with a UTC offset of "
            f"{deployment.utc_offset_minutes} minutes, not the {minutes} of --time-zone. To change "
            "it, give --deployments as well"
        )
    return replace(deployment, utc_offset_minutes=minutes)


def _list_paths(directories: Sequence[Path]) -> tuple[list[str], dict[Path, Path]]:
    """Return the paths of the media files, and the root of each directory that holds any."""
    paths: dict[str, None] = {}
    roots: dict[Path, Path] = {}
    for directory in directories:
        if directory.is_file():
            raise TigersynthError(
                f"{directory} is a file. DIRECTORY is a directory of card dumps, and a table "
                "follows --deployments"
            )
        # `resolve` would replace a link's name, which may be the station's, with its target's.
        root = Path(os.path.abspath(directory))  # noqa: PTH100
        for path in list_media(root):
            paths[str(path)] = None
            roots.setdefault(path.parent, root)
    return list(paths), roots


def _check_table_names(
    locations: Mapping[Path, Location], deployments: Sequence[Deployment], registry: NameRegistry
) -> None:
    """Raise if the table has none of the stations, and warn of the cameras that it lacks."""
    if not (deployments and locations):
        return
    stations = {location.station for location in locations.values()}
    if not any(map(registry.find_station, stations)):
        raise TigersynthError(
            f"no station of the directories ({_quote_names(stations)}) is in the deployments table "
            f"({_quote_names({row.station for row in deployments})}). Give a table that has them "
            "with --deployments, or state the station's level with --layout"
        )
    stations_with_cameras = {row.station for row in deployments if row.camera}
    if unlisted_cameras := {
        f"{station}/{location.camera}"
        for location in locations.values()
        if (station := registry.find_station(location.station)) in stations_with_cameras
        and location.camera
        and not registry.find_camera(station, location.camera)
    }:
        logger.warning(
            "The deployments table lacks these cameras, so their stations' other rows apply: %s",
            _quote_names(unlisted_cameras),
        )


def _unify_spellings(
    locations: Mapping[Path, Location], registry: NameRegistry
) -> dict[Path, Location]:
    unified, respellings = {}, set()
    for directory, (station, camera, pattern) in sorted(locations.items()):
        station, camera = _replace_surrogates(station), camera and _replace_surrogates(camera)
        unified[directory] = Location(*registry.register(station, camera), pattern)
        if unified[directory].station != station:
            respellings.add(f"{station} as {unified[directory].station}")
    if respellings:
        logger.info("Reading the station %s", _quote_names(respellings))
    return unified


def _replace_surrogates(name: str) -> str:
    """Return a directory's `name` with an escape for each byte that could not be decoded."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _log_layout(locations: Mapping[Path, Location]) -> None:
    examples = {location.pattern: path for path, location in sorted(locations.items())[::-1]}
    station_counts = Counter(
        pattern for pattern, _ in {(v.pattern, v.station) for v in locations.values()}
    )
    for pattern, directory in examples.items():
        station, camera, _ = locations[directory]
        logger.info(
            "Layout: %s (stations: %d). For example, %s is station %s%s",
            pattern,
            station_counts[pattern],
            directory,
            station,
            f", camera {camera}" if camera else "",
        )


def _quote_names(names: set[str]) -> str:
    text = ", ".join(sorted(names)[:MAX_QUOTED_NAME_COUNT])
    remaining_count = len(names) - MAX_QUOTED_NAME_COUNT
    return f"{text} and {remaining_count} more" if remaining_count > 0 else text
