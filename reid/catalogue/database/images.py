"""Images, their crops, and the features that the active model computed from them."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import cast

from reid.catalogue.database.history import HistoryStore
from reid.catalogue.database.records import ImageChanges, ImageRecord, NewImage, StoredFeatures
from reid.catalogue.database.schema import (
    SqlValue,
    format_box,
    format_ids,
    format_time,
    parse_box,
    parse_time,
)
from synth.common.errors import TigersynthError

MODEL_VERSION_KEY = "model"
MODEL_NAME_KEY = "model directory"
MAX_TRAVEL_TIME = timedelta(days=1)  # no two stations of one survey are further apart

IMAGE_STATE = "COALESCE(rejection, IIF(individual ISNULL, 'pending', 'confirmed'))"
IS_LIVE = "NOT images.is_removed AND NOT files.is_removed"
FROM_IMAGES = "FROM images JOIN files ON files.id = file_id"
JOIN_FEATURES = f"""LEFT JOIN features ON image_id = images.id
    AND model = (SELECT value FROM settings WHERE name = '{MODEL_VERSION_KEY}')"""
SELECT_IMAGES = f"""SELECT images.id, file_id, path, file_hash, box, frame_seconds, station, camera,
    capture_time, deployment_id, event_id, sighting_id, {IMAGE_STATE}, individual, proposal,
    assigned_side, COALESCE(assigned_side, side), is_doubtful, is_box_given, NOT ({IS_LIVE}),
    is_compared, problem NOTNULL, is_declared_new {FROM_IMAGES} {JOIN_FEATURES}"""


class ImageStore(HistoryStore):
    """The tables `images`, `crops` and `features`."""

    # The active model

    def get_model_version(self) -> str | None:
        """Return the hash of the active model's weights, or None for a new catalogue."""
        return self.get_setting(MODEL_VERSION_KEY)

    def get_model_name(self) -> str | None:
        """Return the active model's directory or bundled name, or None for a new catalogue."""
        return self.get_setting(MODEL_NAME_KEY)

    def check_model_version(self, expected_version: str | None) -> None:
        """Raise TigersynthError if the active model is no longer `expected_version`."""
        if (version := self.get_model_version()) != expected_version:
            raise TigersynthError(
                f"another command has changed the model of {self.path} from {expected_version} "
                f"to {version}. Repeat this command"
            )

    def activate_model(self, version: str, name: str) -> None:
        """Record the model `name` with weights `version`, and discard other models' results."""
        with self.open_transaction():
            if self.get_model_version() != version:
                self.execute("DELETE FROM features WHERE model != ?", [version])
                self.execute("UPDATE sightings SET is_compared = 0")
            self.set_setting(MODEL_VERSION_KEY, version)
            self.set_setting(MODEL_NAME_KEY, name)

    # Images

    def list_images(self) -> list[ImageRecord]:
        """Return every image that is not removed, in order of insertion."""
        return self._select_images(IS_LIVE)

    def list_file_images(self, file_id: int, include_removed: bool = False) -> list[ImageRecord]:
        """Return the images of the file `file_id`."""
        return self._select_images(f"file_id = ? AND (? OR {IS_LIVE})", file_id, include_removed)

    def list_individual_images(self, name: str) -> list[ImageRecord]:
        """Return the images that are confirmed as the individual `name`."""
        return self._select_images(f"individual = ? AND {IS_LIVE}", name)

    def list_nearby_images(
        self, name: str, images: Sequence[ImageRecord], include_proposed: bool = False
    ) -> list[ImageRecord]:
        """Return the images of the individual `name` that could conflict with one of `images`.

        They are in the same file, or within MAX_TRAVEL_TIME of the period that `images` span.
        """
        times = sorted(image.capture_time for image in images if image.capture_time)
        return self._select_images(
            f"""(individual = ? OR proposal = ?) AND {IS_LIVE} AND (capture_time BETWEEN ? AND ?
            OR file_hash IN (SELECT value FROM json_each(?)))""",
            name,
            name if include_proposed else None,
            format_time(times[0] - MAX_TRAVEL_TIME if times else None),
            format_time(times[-1] + MAX_TRAVEL_TIME if times else None),
            json.dumps([image.file_hash for image in images]),
        )

    def list_proposed_images(self, name: str) -> list[ImageRecord]:
        """Return the images for which the individual or group `name` is proposed."""
        return self._select_images(f"proposal = ? AND {IS_LIVE}", name)

    def get_image(self, image_id: int) -> ImageRecord:
        """Return the image `image_id`, which may be removed; raise TigersynthError if none."""
        images = self.get_images([image_id])
        if not images:
            raise TigersynthError(f"{self.path} has no image {image_id}")
        return images[0]

    def get_images(self, image_ids: Iterable[int]) -> list[ImageRecord]:
        """Return those of `image_ids` that exist, removed or not, in the given order."""
        image_ids = list(image_ids)
        condition = "images.id IN (SELECT value FROM json_each(?))"
        images = self._select_images(condition, format_ids(image_ids))
        image_by_id = {image.image_id: image for image in images}
        return [image_by_id[image_id] for image_id in image_ids if image_id in image_by_id]

    def insert_image(self, edit_id: int, image: NewImage) -> int:
        """Insert `image` and its crop as part of `edit_id`, and return its ID."""
        values: dict[str, SqlValue] = {
            "file_id": image.file_id,
            "frame_seconds": image.frame_seconds,
            "box": format_box(image.box),
            "is_box_given": image.is_box_given,
            "is_doubtful": bool(image.is_doubtful),
        }
        with self.open_transaction():
            image_id = self.insert_versioned_row(edit_id, "images", values)
            self.execute("INSERT INTO crops VALUES (?, ?)", (image_id, image.crop_jpeg))
        return image_id

    def update_image(self, edit_id: int, image_id: int, changes: ImageChanges) -> bool:
        """Apply `changes` to `image_id` as part of `edit_id`. Return whether any value changed."""
        values = cast(Mapping[str, SqlValue], changes)
        return self.update_versioned_row(edit_id, "images", image_id, values)

    def read_crop(self, image_id: int) -> bytes:
        """Return the JPEG crop of the image `image_id`, or no bytes if it is missing."""
        row = self.execute(
            "SELECT CAST(jpeg AS BLOB) FROM crops WHERE image_id = ?", [image_id]
        ).fetchone()
        return row[0] if row else b""

    def mark_compared(self, image_ids: Iterable[int]) -> None:
        """Record that clustering has compared each of `image_ids` with the other images."""
        with self.open_transaction():
            self.execute(
                "UPDATE images SET is_compared = 1 WHERE id IN (SELECT value FROM json_each(?))",
                [format_ids(image_ids)],
            )

    # Features

    def read_features(self, model_version: str | None, image_id: int) -> StoredFeatures | None:
        """Return the features of `image_id` from `model_version`, or None if there are none."""
        row = self.execute(
            "SELECT side, ace, data FROM features WHERE model = ? AND image_id = ?",
            (model_version, image_id),
        ).fetchone()
        return StoredFeatures(*row) if row else None

    def write_features(self, model_version: str, image_id: int, features: StoredFeatures) -> None:
        """Insert or replace the `features` of `image_id` from `model_version`."""
        with self.open_transaction():
            self.execute(
                "REPLACE INTO features VALUES (?, ?, ?, ?, ?)",
                (model_version, image_id, *vars(features).values()),
            )

    def list_unindexed_image_ids(self, model_version: str) -> list[int]:
        """Return the IDs of the images, removed or not, with no features from `model_version`."""
        rows = self.execute(
            "SELECT id FROM images WHERE id NOT IN (SELECT image_id FROM features WHERE model = ?)",
            [model_version],
        )
        return [row["id"] for row in rows]

    def _select_images(self, condition: str, *parameters: SqlValue) -> list[ImageRecord]:
        rows = self.execute(f"{SELECT_IMAGES} WHERE {condition} ORDER BY images.id", parameters)
        return [_to_image_record(row) for row in rows]


def _to_image_record(row: sqlite3.Row) -> ImageRecord:
    """Return the record of a row of SELECT_IMAGES. Access by index is faster than by name."""
    return ImageRecord(
        image_id=row[0],
        file_id=row[1],
        path=row[2],
        file_hash=row[3],
        box=parse_box(row[4]),
        frame_seconds=row[5],
        station=row[6],
        camera=row[7],
        capture_time=parse_time(row[8]),
        deployment_id=row[9],
        event_id=row[10],
        sighting_id=row[11],
        state=row[12],
        individual=row[13],
        proposal=row[14],
        assigned_side=row[15],
        side=row[16],
        is_doubtful=bool(row[17]),
        is_box_given=bool(row[18]),
        is_removed=bool(row[19]),
        is_compared=bool(row[20]),
        has_time_problem=bool(row[21]),
        is_declared_new=bool(row[22]),
    )
