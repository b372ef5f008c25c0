"""A Camtrap DP 1.0.2 package: datapackage.json, and its three tables."""

import logging
import mimetypes
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from importlib.metadata import version
from pathlib import Path

from reid.captures import coordinates
from reid.captures.effort import Interval, Season, list_camera_intervals
from reid.captures.history import Capture
from reid.captures.reports import FormatReport
from reid.captures.request import ExportRequest
from reid.captures.settings import SPECIES_NAME
from reid.catalogue.database import Deployment, ImageRecord
from reid.catalogue.timestamps import parse_time_zone
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes
from synth.io.csv_files import encode_csv
from synth.io.json_files import write_json

logger = logging.getLogger(__name__)

type Row = Mapping[str, object]  # by column; the standard defines the columns

STANDARD_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# A table must have every column of its schema, in this order.
COLUMNS_BY_TABLE = {
    "deployments": (
        "deploymentID locationID locationName latitude longitude coordinateUncertainty "
        "deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight "
        "cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse "
        "featureType habitat deploymentGroups deploymentTags deploymentComments"
    ),
    "media": (
        "mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype "
        "exifData favorite mediaComments"
    ),
    "observations": (
        "observationID deploymentID mediaID eventID eventStart eventEnd observationLevel "
        "observationType cameraSetupType scientificName count lifeStage sex behavior individualID "
        "individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY bboxWidth "
        "bboxHeight classificationMethod classifiedBy classificationTimestamp "
        "classificationProbability observationTags observationComments"
    ),
}
LIFE_STAGES = {"cub": "juvenile", "subadult": "subadult", "adult": "adult", None: None}
DEFAULT_TITLE, DEFAULT_CONTRIBUTOR = "Tiger camera-trap survey", "not stated"
BOX_DECIMAL_COUNT = 5
DESCRIPTION = (
    "Confirmed, independent captures of individually identified tigers. Other species, empty "
    "frames and unreviewed events are omitted. A deployment ends at each outage. Cameras that "
    "share a locationID are one detector, and each capture is one event-level observation at one "
    "of them: compute effort by location. A capture that the rule for unlinked flanks excludes "
    "has no individualID. The media files are not included."
)


@dataclass(frozen=True)
class _Segment:
    """A camera's uninterrupted operation, which is one row of deployments.csv."""

    identifier: str
    deployment: Deployment
    season: Season
    interval: Interval
    position: coordinates.Point  # rounded latitude and longitude of the station
    zone: timezone

    def format_time(self, time: datetime) -> str:
        """Return the local `time` in ISO 8601 form, with this camera's offset from UTC."""
        return time.replace(tzinfo=self.zone).isoformat(timespec="seconds")


def write_camtrap_dp(request: ExportRequest) -> FormatReport:
    """Write datapackage.json, deployments.csv, media.csv and observations.csv."""
    request.check_has_deployments()
    decimal_count = request.settings.coordinate_decimals
    segments = list(_iterate_segments(request))
    tables = _TableBuilder(request, segments)
    for capture, is_counted in request.history.list_shared_captures():
        tables.add_capture(capture, is_counted)
    rows_by_table: dict[str, Sequence[Row]] = {
        "deployments": [_create_deployment_row(segment, decimal_count) for segment in segments],
        "media": list(tables.media_rows.values()),
        "observations": tables.observation_rows,
    }
    for name, rows in rows_by_table.items():
        columns = COLUMNS_BY_TABLE[name].split()
        cells = [[row.get(column) for column in columns] for row in rows]
        write_bytes(
            request.directory / f"{name}.csv", encode_csv([columns, *cells], with_bom=False)
        )
    write_json(request.directory / "datapackage.json", _create_descriptor(request, segments), 2)
    if not request.settings.contributor:
        logger.warning("the package names no contributor. Pass --contributor before publishing it")
    return FormatReport(coordinates=coordinates.describe_rounding(decimal_count))


def _iterate_segments(request: ExportRequest) -> Iterator[_Segment]:
    for season in request.history.seasons:
        for station in season.stations:
            position = coordinates.round_position(
                coordinates.require_degrees(station), request.settings.coordinate_decimals
            )
            for deployment in station.deployments:
                for number, interval in enumerate(list_camera_intervals(deployment), start=1):
                    identifier = f"deployment-{deployment.deployment_id}-{number}"
                    zone = _get_fixed_zone(deployment, request.settings.time_zone)
                    yield _Segment(identifier, deployment, season, interval, position, zone)


def _get_fixed_zone(deployment: Deployment, time_zone: str | None) -> timezone:
    """Return the UTC offset at the start of `deployment`. Cameras ignore daylight saving time."""
    if time_zone is not None:
        return timezone(parse_time_zone(time_zone).utcoffset(deployment.start) or timedelta())
    if deployment.utc_offset_minutes is None:
        raise TigersynthError(
            f'Camtrap DP requires a UTC offset, and station "{deployment.station}" has none. '
            "Pass the zone of the cameras' clocks, such as --time-zone Asia/Kolkata"
        )
    return timezone(timedelta(minutes=deployment.utc_offset_minutes))


def _create_deployment_row(segment: _Segment, decimal_count: int) -> Row:
    return {
        "deploymentID": segment.identifier,
        "locationID": segment.deployment.station,
        "locationName": segment.deployment.station,
        "latitude": segment.position[0],
        "longitude": segment.position[1],
        "coordinateUncertainty": coordinates.compute_uncertainty_metres(decimal_count),
        "deploymentStart": segment.format_time(segment.interval.start),
        "deploymentEnd": segment.format_time(segment.interval.last_second),
        "cameraID": segment.deployment.camera,
        "deploymentGroups": _format_tags({"season": segment.season.name}),
    }


class _TableBuilder:
    """Collects the rows of media.csv and observations.csv."""

    def __init__(self, request: ExportRequest, segments: list[_Segment]) -> None:
        self.media_rows: dict[int, Row] = {}  # by file ID
        self.observation_rows: list[Row] = []
        self._catalogue = request.catalogue
        self._segments = defaultdict(list)
        for segment in segments:
            self._segments[segment.deployment.station].append(segment)
        self._media_root = _find_common_directory(
            [
                Path(image.path).parent
                for capture, _ in request.history.list_shared_captures()
                for image in capture.images
            ]
        )

    def add_capture(self, capture: Capture, is_counted: bool) -> None:
        """Add one event-level observation, and a media-level observation for each image."""
        individual, first_image = capture.individual, capture.images[0]
        name_tags = {} if is_counted else {"catalogueName": individual.name}
        common_cells = {
            "eventID": _format_event_id(first_image),
            "observationType": "animal",
            "scientificName": SPECIES_NAME,
            "count": 1,
            "lifeStage": LIFE_STAGES[individual.age_class],
            "sex": individual.sex,
            "individualID": individual.name if is_counted else None,
            "classificationMethod": "human",
        }
        segment = self._find_segment(capture.station, first_image)
        end = min(capture.end, segment.interval.last_second)
        self.observation_rows.append(
            common_cells
            | {
                "observationID": f"capture-{first_image.image_id}",
                "deploymentID": segment.identifier,
                "eventStart": segment.format_time(capture.start),
                "eventEnd": segment.format_time(end),
                "observationLevel": "event",
                "observationTags": _format_tags({"flank": capture.visible_flanks} | name_tags),
            }
        )
        for image in capture.images:
            if image.file_id not in self.media_rows:
                self.media_rows[image.file_id] = self._create_media_row(capture.station, image)
            media_row = self.media_rows[image.file_id]
            self.observation_rows.append(
                common_cells
                | _create_box_cells(image)
                | {
                    "observationID": f"image-{image.image_id}",
                    "deploymentID": media_row["deploymentID"],
                    "mediaID": media_row["mediaID"],
                    "eventStart": media_row["timestamp"],
                    "eventEnd": media_row["timestamp"],
                    "observationLevel": "media",
                    "observationTags": _format_tags({"flank": image.side or "unknown"} | name_tags),
                }
            )

    def _find_segment(self, station: str, image: ImageRecord) -> _Segment:
        """Return the segment of the camera of `image`, or else any that contains its time."""
        time = image.capture_time
        assert time is not None
        return max(
            (segment for segment in self._segments[station] if segment.interval.contains(time)),
            key=lambda segment: (
                segment.deployment.deployment_id == image.deployment_id,
                segment.deployment.camera == image.camera,
            ),
        )

    def _create_media_row(self, station: str, image: ImageRecord) -> Row:
        assert image.capture_time is not None
        segment, path = self._find_segment(station, image), Path(image.path)
        kind = "video" if self._catalogue.get_file(image.file_id).is_video else "image"
        media_type = mimetypes.guess_file_type(path)[0] or ""
        if not media_type.startswith(f"{kind}/"):
            media_type = f"{kind}/x-{path.suffix[1:].lower()}"
        relative_path = path.relative_to(self._media_root or path.anchor).as_posix()
        while ".." in relative_path:  # the standard forbids two dots anywhere in a path
            relative_path = relative_path.replace("..", "._")
        return {
            "mediaID": f"media-{image.file_id}",
            "deploymentID": segment.identifier,
            "captureMethod": "activityDetection",
            "timestamp": segment.format_time(image.capture_time),
            "filePath": f"media/{relative_path}",
            "filePublic": "false",
            "fileName": path.name,
            "fileMediatype": media_type,
        }


def _find_common_directory(directories: list[Path]) -> Path | None:
    """Return the deepest common ancestor, or None if there is none (as on two drives)."""
    try:
        return Path(os.path.commonpath(directories))
    except ValueError:
        return None


def _format_event_id(image: ImageRecord) -> str:
    return f"file-{image.file_id}" if image.event_id is None else f"event-{image.event_id}"


def _format_tags(tags: Mapping[str, str]) -> str:
    return " | ".join(f"{key}:{value.replace('|', '/')}" for key, value in tags.items())


def _create_box_cells(image: ImageRecord) -> dict[str, object]:
    """Return the box of `image` clipped to its frame, or no cells if nothing of it remains."""
    if image.box is None:
        return {}
    x, y, width, height = image.box
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in (x, y, x + width, y + height))
    box = [round(value, BOX_DECIMAL_COUNT) for value in (left, top, right - left, bottom - top)]
    return dict(zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), box)) if all(box[2:]) else {}


def _create_descriptor(request: ExportRequest, segments: list[_Segment]) -> Row:
    settings = request.settings
    precision = 10**-settings.coordinate_decimals
    latitudes, longitudes = zip(*(segment.position for segment in segments))
    # The margin covers the true positions, and keeps the polygon of one position from collapsing.
    south, north, west, east = (
        round(edge, settings.coordinate_decimals + 1)
        for values in (latitudes, longitudes)
        for edge in (min(values) - precision / 2, max(values) + precision / 2)
    )
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {
        "profile": f"{STANDARD_URL}/camtrap-dp-profile.json",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "title": settings.title or DEFAULT_TITLE,
        "description": DESCRIPTION,
        "contributors": [{"title": settings.contributor or DEFAULT_CONTRIBUTOR, "role": "contact"}],
        "sources": [{"title": "tigersynth", "version": version("tigersynth")}],
        "project": {
            "title": settings.title or DEFAULT_TITLE,
            "samplingDesign": "targeted",
            "captureMethod": ["activityDetection"],
            "individualAnimals": True,
            "observationLevel": ["media", "event"],
        },
        "coordinatePrecision": precision,
        "spatial": {"type": "Polygon", "bbox": [west, south, east, north], "coordinates": [ring]},
        "temporal": {
            "start": str(min(segment.interval.start for segment in segments).date()),
            "end": str(max(segment.interval.last_second for segment in segments).date()),
        },
        "taxonomic": [{"scientificName": SPECIES_NAME, "taxonRank": "species"}],
        "resources": [
            {
                "name": name,
                "path": f"{name}.csv",
                "profile": "tabular-data-resource",
                "format": "csv",
                "mediatype": "text/csv",
                "encoding": "utf-8",
                "schema": f"{STANDARD_URL}/{name}-table-schema.json",
            }
            for name in COLUMNS_BY_TABLE
        ],
    }
