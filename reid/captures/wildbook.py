"""Wildbook's bulk import: batches of encounters, each a spreadsheet and its photographs."""

import io
import itertools
import logging
from collections import Counter
from pathlib import Path

from PIL import Image

from reid.captures.coordinates import describe_rounding, list_degrees, round_position
from reid.captures.history import Capture
from reid.captures.reports import FormatReport
from reid.captures.request import ExportRequest
from reid.captures.settings import SPECIES_NAME
from reid.catalogue.database import Catalogue, ImageRecord
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.io.atomic import write_bytes
from synth.io.discovery import hash_bytes
from synth.io.images import read_image
from synth.io.spreadsheets import encode_workbook

logger = logging.getLogger(__name__)

type Row = dict[str, str | float | None]  # by column; the number of columns varies

ENCOUNTERS_PER_BATCH = 200  # the most that Wildbook's manual advises
PHOTO_DIRECTORY_NAME = "photos"
JPEG_QUALITY = 95
LIFE_STAGES = {"cub": "juvenile", "adult": "adult"}  # a server need not define "subadult"
LATITUDE_COLUMN, LONGITUDE_COLUMN = "Encounter.decimalLatitude", "Encounter.decimalLongitude"


def write_wildbook(request: ExportRequest) -> FormatReport:
    """Write batch-N/encounters.xlsx and batch-N/photos, with an encounter for each capture."""
    captures = request.history.list_shared_captures()
    decimal_count = request.settings.coordinate_decimals
    photo_writer, has_coordinates = _PhotoWriter(request.catalogue), False
    batches = itertools.batched(captures, ENCOUNTERS_PER_BATCH, strict=False)
    with create_progress_bar("encounters", len(captures)) as progress_bar:
        for number, batch in enumerate(batches, start=1):
            directory, rows = request.directory / f"batch-{number}", []
            for capture, is_counted in batch:
                row = _create_encounter_row(request.catalogue, capture, is_counted)
                row |= _create_position_cells(capture, decimal_count)
                row |= photo_writer.write_photos(capture, directory / PHOTO_DIRECTORY_NAME)
                has_coordinates |= LATITUDE_COLUMN in row
                rows.append(row)
                progress_bar.update()
            _write_spreadsheet(directory / "encounters.xlsx", rows)
    for reason, image_count in photo_writer.crop_counts.items():
        logger.warning("photographs replaced by their crops because %s: %d", reason, image_count)
    return FormatReport(coordinates=describe_rounding(decimal_count) if has_coordinates else None)


def _create_encounter_row(catalogue: Catalogue, capture: Capture, is_counted: bool) -> Row:
    individual, first_image = capture.individual, capture.images[0]
    genus, specific_epithet = SPECIES_NAME.split()
    # A sighting's ID is shared by the whole server, so it derives from a file's contents.
    first_file_id = first_image.file_id
    if first_image.event_id is not None:
        first_file_id = min(catalogue.get_event(first_image.event_id).file_ids)
    return {
        "MarkedIndividual.individualID" if is_counted else "Encounter.alternateID": individual.name,
        "Encounter.sightingID": f"tigersynth-{catalogue.get_file(first_file_id).file_hash}",
        "Encounter.genus": genus,
        "Encounter.specificEpithet": specific_epithet,
        "Encounter.year": capture.start.year,
        "Encounter.month": capture.start.month,
        "Encounter.day": capture.start.day,
        "Encounter.hour": capture.start.hour,
        "Encounter.minutes": capture.start.minute,
        "Encounter.verbatimLocality": capture.station,
        "Encounter.state": "approved",
        "Encounter.sex": individual.sex,
        "Encounter.lifeStage": LIFE_STAGES.get(individual.age_class or ""),
    }


def _create_position_cells(capture: Capture, decimal_count: int) -> Row:
    for station in capture.season.stations:
        if station.name == capture.station and (points := list_degrees(station.deployments)):
            position = round_position(points, decimal_count)
            return dict(zip((LATITUDE_COLUMN, LONGITUDE_COLUMN), position))
    return {}


class _PhotoWriter:
    """Writes the best image of each flank of a capture, without metadata such as a GPS position.

    Attributes:
        crop_counts: How many times a crop replaced the whole frame, by reason.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.crop_counts: Counter[str] = Counter()

    def write_photos(self, capture: Capture, directory: Path) -> Row:
        """Write the photographs of `capture` to `directory`, and return their cells."""
        ranked_images = sorted(capture.images, key=self._get_rank)
        best_images = [
            image
            for side in ("left", "right")
            if (image := next((image for image in ranked_images if image.side == side), None))
        ]
        cells: Row = {}
        for index, image in enumerate(best_images or ranked_images[:1]):
            # Wildbook removes all characters but letters, digits, full stops and spaces.
            file_name = f"{image.file_hash}n{image.image_id}.jpg"
            write_bytes(directory / file_name, self._encode_photo(image))
            cells[f"Encounter.mediaAsset{index}"] = file_name
            cells[f"Encounter.keyword{index}"] = f"{image.side} flank" if image.side else None
        return cells

    def _get_rank(self, image: ImageRecord) -> int:
        if image.sighting_id is None:
            return 0
        return self._catalogue.get_sighting(image.sighting_id).image_ids.index(image.image_id)

    def _encode_photo(self, image: ImageRecord) -> bytes:
        """Return the frame of `image` as a JPEG file, or its crop if the frame cannot serve."""
        frame_images = self._catalogue.list_file_images(image.file_id)
        if self._catalogue.get_file(image.file_id).is_video:
            reason = "their files are videos"
        elif sum(other.state != "not a tiger" for other in frame_images) > 1:
            reason = "their frames show several tigers"
        elif data := _transcode_frame(image):
            return data
        else:
            reason = "their files have moved or changed"
        self.crop_counts[reason] += 1
        return self._catalogue.read_crop(image.image_id)


def _transcode_frame(image: ImageRecord) -> bytes | None:
    """Return the file of `image` as an upright JPEG, or None if it is unreadable or replaced."""
    path, buffer = Path(image.path), io.BytesIO()
    try:
        data = path.read_bytes()
        if hash_bytes(data) != image.file_hash:
            return None
        Image.fromarray(read_image(path, data=data)).save(buffer, "JPEG", quality=JPEG_QUALITY)
    except OSError, TigersynthError:
        return None
    return buffer.getvalue()


def _write_spreadsheet(path: Path, rows: list[Row]) -> None:
    """Write `rows` without their empty columns, as Wildbook's manual asks."""
    columns = list(
        dict.fromkeys(column for row in rows for column, value in row.items() if value is not None)
    )
    write_bytes(path, encode_workbook([columns, *(map(row.get, columns) for row in rows)]))
