"""Events and their sightings.

Both are groupings that `survey` derives, and a decision is stored on the images. An event with no
live file, or a sighting with no live image, is not returned.
"""

import itertools
import json
import sqlite3
from collections.abc import Iterable, Sequence

from reid.catalogue.database.history import HistoryStore
from reid.catalogue.database.images import FROM_IMAGES, IMAGE_STATE, IS_LIVE
from reid.catalogue.database.records import CachedCandidate, Event, NewEvent, Sighting, Verdict
from reid.catalogue.database.schema import SqlValue, format_ids, format_time, parse_time
from synth.common.errors import TigersynthError

IN_IDS = "IN (SELECT value FROM json_each(?))"


class EventStore(HistoryStore):
    """The tables `events` and `sightings`."""

    def list_events(self) -> list[Event]:
        """Return every event, by start time."""
        return self._select_events("TRUE")

    def get_event(self, event_id: int) -> Event:
        """Return the event `event_id`; raise TigersynthError if there is none."""
        events = self._select_events("events.id = ?", event_id)
        if not events:
            raise TigersynthError(f"{self.path} has no event {event_id}")
        return events[0]

    def list_sightings(self, state: str | None = None) -> list[Sighting]:
        """Return the sightings in the review state `state`, or all, by start time."""
        sightings = self._select_sightings("TRUE")
        return [sighting for sighting in sightings if state in (None, sighting.state)]

    def list_event_sightings(self, event_id: int) -> list[Sighting]:
        """Return the sightings of the event `event_id`."""
        return self._select_sightings("sightings.event_id = ?", event_id)

    def get_sighting(self, sighting_id: int) -> Sighting:
        """Return the sighting `sighting_id`; raise TigersynthError if there is none."""
        sightings = self._select_sightings("sightings.id = ?", sighting_id)
        if not sightings:
            raise TigersynthError(
                f"{self.path} has no sighting {sighting_id}. Another command may have regrouped it"
            )
        return sightings[0]

    def write_events(self, events: Iterable[NewEvent]) -> list[int]:
        """Store `events`, moving their files and images to them, and return their IDs.

        An event keeps the ID of an earlier event that holds one of its files, and a sighting with
        unchanged images keeps its ID and proposal. A pinned sighting keeps its images.
        """
        events = list(events)
        with self.open_transaction():
            event_ids = [self._write_event(event) for event in events]
            for event_id, event in zip(event_ids, events):
                for image_ids in event.image_groups:
                    self._write_sightings(event_id, image_ids)
        return event_ids

    def write_proposal(
        self,
        sighting_id: int,
        proposal: str | None,
        verdict: Verdict | None,
        score: float | None,
        probability: float | None,
        candidates: Iterable[CachedCandidate],
    ) -> None:
        """Store the model's result for `sighting_id`. Only its pending images get `proposal`."""
        encoded_candidates = json.dumps(
            [
                (int(image_id), int(query_image_id), float(candidate_score), float(chance))
                for image_id, query_image_id, candidate_score, chance in candidates
            ]
        )
        numbers = [None if value is None else float(value) for value in (score, probability)]
        with self.open_transaction():
            self.execute(
                """UPDATE sightings SET verdict = ?, score = ?, probability = ?, candidates = ?,
                is_compared = 1 WHERE id = ?""",
                (verdict, *numbers, encoded_candidates, sighting_id),
            )
            self.execute(
                f"""UPDATE images SET proposal = ?, is_compared = 1
                WHERE sighting_id = ? AND {IMAGE_STATE} = 'pending'""",
                (proposal, sighting_id),
            )

    def update_sighting(self, edit_id: int, sighting_id: int, **flags: bool) -> None:
        """Set `is_pinned`, `is_skipped` or `is_compared` of `sighting_id` as part of `edit_id`."""
        self.update_versioned_row(edit_id, "sightings", sighting_id, flags)

    def split_sighting(self, edit_id: int, sighting: Sighting, image_ids: Sequence[int]) -> int:
        """Move `image_ids` from `sighting` to a new one, pin both, and return the new one's ID."""
        moved = [item for item in sighting.candidates if item.query_image_id in image_ids]
        kept = [item for item in sighting.candidates if item.query_image_id not in image_ids]
        with self.open_transaction():
            new_id = self.insert_row(
                "sightings",
                {"event_id": sighting.event_id, "is_pinned": True, **_summarise_candidates(moved)},
            )
            values: dict[str, SqlValue] = {"is_pinned": True}
            if moved[:1] == list(sighting.candidates[:1]):  # the best evidence has left
                values |= _summarise_candidates(kept) | {"is_compared": False}
            self.update_versioned_row(edit_id, "sightings", sighting.sighting_id, values)
            for image_id in image_ids:
                self.update_versioned_row(edit_id, "images", image_id, {"sighting_id": new_id})
        return new_id

    def _write_event(self, event: NewEvent) -> int:
        file_ids = format_ids(event.file_ids)
        # An earlier event that is being divided gives its ID to the part with its first file.
        row = self.execute(
            f"""SELECT min(event_id) FROM files WHERE id {IN_IDS} AND id = (
                SELECT min(id) FROM files AS other
                WHERE other.event_id = files.event_id AND NOT other.is_removed)""",
            [file_ids],
        ).fetchone()
        (event_id,) = self.execute(
            "REPLACE INTO events VALUES (?, ?, ?, ?) RETURNING id",
            (row[0], event.station, format_time(event.start), format_time(event.end)),
        ).fetchall()[0]
        self.execute(
            f"UPDATE files SET event_id = NULL WHERE event_id = ? AND id NOT {IN_IDS}",
            (event_id, file_ids),
        )
        self.execute(f"UPDATE files SET event_id = ? WHERE id {IN_IDS}", (event_id, file_ids))
        self.execute(
            f"""UPDATE sightings SET event_id = ?
            WHERE id IN (SELECT sighting_id FROM images WHERE file_id {IN_IDS})""",
            (event_id, file_ids),
        )
        return event_id

    def _write_sightings(self, event_id: int, image_ids: Sequence[int]) -> None:
        """Store those of `image_ids` that no pinned sighting holds: one sighting per decision."""
        rows = self.execute(
            """SELECT images.id, sighting_id, key, individual, rejection
            FROM json_each(?) JOIN images ON images.id = value
            LEFT JOIN sightings ON sightings.id = sighting_id
            WHERE is_pinned IS NOT TRUE ORDER BY individual, rejection, key""",
            [format_ids(image_ids)],
        ).fetchall()
        for _, group in itertools.groupby(rows, lambda row: (row["individual"], row["rejection"])):
            members = list(group)
            sighting_id = members[0]["sighting_id"]
            stored = self.execute(
                f"SELECT images.id {FROM_IMAGES} WHERE sighting_id = ? AND {IS_LIVE}", [sighting_id]
            )
            if {row["id"] for row in stored} != {row["id"] for row in members}:
                sighting_id = self.insert_row("sightings", {"event_id": event_id})
            for row in members:
                if row["sighting_id"] != sighting_id:
                    self.execute(
                        "UPDATE sightings SET is_compared = 0 WHERE id = ?", [row["sighting_id"]]
                    )
                self.execute(
                    "UPDATE images SET sighting_id = ?, quality_rank = ? WHERE id = ?",
                    (sighting_id, row["key"], row["id"]),
                )

    def _select_events(self, condition: str, *parameters: SqlValue) -> list[Event]:
        rows = self.execute(
            f"""SELECT events.*, files.id AS file_id FROM events JOIN files ON event_id = events.id
            WHERE {condition} AND NOT is_removed
            ORDER BY start, events.id, capture_time, files.id""",
            parameters,
        )
        return [_to_event(list(group)) for _, group in itertools.groupby(rows, lambda row: row[0])]

    def _select_sightings(self, condition: str, *parameters: SqlValue) -> list[Sighting]:
        with self.open_transaction(read_only=True):
            members = self.execute(
                f"""SELECT sighting_id, images.id, {IMAGE_STATE} AS state, individual, proposal
                {FROM_IMAGES} JOIN sightings ON sightings.id = sighting_id
                WHERE {condition} AND {IS_LIVE} ORDER BY sighting_id, quality_rank, images.id""",
                parameters,
            )
            members_by_id = {
                sighting_id: list(group)
                for sighting_id, group in itertools.groupby(members, lambda row: row[0])
            }
            rows = self.execute(
                f"""SELECT sightings.*, station, start FROM sightings
                JOIN events ON events.id = event_id
                WHERE sightings.id {IN_IDS} ORDER BY start, event_id, sightings.id""",
                [format_ids(members_by_id)],
            ).fetchall()
        return [_to_sighting(row, members_by_id[row["id"]]) for row in rows]


def _summarise_candidates(candidates: list[CachedCandidate]) -> dict[str, SqlValue]:
    """Return the columns of a part of a split sighting, which has not been compared on its own."""
    return {
        "verdict": "uncertain",
        "score": candidates[0].score if candidates else None,
        "probability": candidates[0].probability if candidates else None,
        "candidates": json.dumps(candidates),
    }


def _to_event(rows: list[sqlite3.Row]) -> Event:
    return Event(
        event_id=rows[0]["id"],
        station=rows[0]["station"],
        start=parse_time(rows[0]["start"]),
        end=parse_time(rows[0]["end"]),
        file_ids=tuple(row["file_id"] for row in rows),
    )


def _to_sighting(row: sqlite3.Row, members: list[sqlite3.Row]) -> Sighting:
    # If the images disagree, as after an undo that follows a regrouping, review is needed again.
    labelled = next((member for member in members if member["state"] == "pending"), members[0])
    return Sighting(
        sighting_id=row["id"],
        event_id=row["event_id"],
        station=row["station"],
        start=parse_time(row["start"]),
        image_ids=tuple(member["id"] for member in members),
        state=labelled["state"],
        individual=labelled["individual"],
        proposal=labelled["proposal"],
        verdict=row["verdict"],
        score=row["score"],
        probability=row["probability"],
        candidates=tuple(map(CachedCandidate._make, json.loads(row["candidates"]))),
        is_pinned=bool(row["is_pinned"]),
        is_skipped=bool(row["is_skipped"]),
        is_compared=bool(row["is_compared"]),
    )
