"""The queries with which `reid.survey` regroups events and follows another process's decisions."""

from collections.abc import Iterable

from reid.catalogue.database.catalogue import Catalogue
from reid.catalogue.database.events import IN_IDS
from reid.catalogue.database.schema import format_ids


def get_active_decision_ids(catalogue: Catalogue) -> set[int]:
    """Return the IDs of the edits of kind "decision" that are in effect."""
    rows = catalogue.execute("SELECT id FROM edits WHERE kind = 'decision' AND undo_order ISNULL")
    return {edit_id for (edit_id,) in rows}


def get_command_states(catalogue: Catalogue) -> set[tuple[int, bool]]:
    """Return the ID of each other edit that is in effect, and whether its command has finished."""
    rows = catalogue.execute(
        "SELECT id, job_key ISNULL FROM edits WHERE kind != 'decision' AND undo_order ISNULL"
    )
    return {(edit_id, bool(is_finished)) for edit_id, is_finished in rows}


def find_changed_rows(catalogue: Catalogue, edit_ids: set[int], table: str) -> set[int] | None:
    """Return the IDs of the rows of `table` that `edit_ids` changed; None if an edit is deleted."""
    encoded_ids = [format_ids(edit_ids)]
    cursor = catalogue.execute(f"SELECT count(*) FROM edits WHERE id {IN_IDS}", encoded_ids)
    if cursor.fetchone()[0] < len(edit_ids):
        return None
    rows = catalogue.execute(
        f"SELECT row_id FROM changes WHERE edit_id {IN_IDS} AND table_name = ?",
        [*encoded_ids, table],
    )
    return {row_id for (row_id,) in rows}


def detach_files(catalogue: Catalogue, file_ids: Iterable[int]) -> None:
    """Remove `file_ids` from their events."""
    with catalogue.open_transaction():
        catalogue.execute(
            f"UPDATE files SET event_id = NULL WHERE id {IN_IDS}", [format_ids(file_ids)]
        )


def invalidate_comparisons(catalogue: Catalogue, sighting_ids: Iterable[int]) -> None:
    """Make the next `survey` compare `sighting_ids` again."""
    with catalogue.open_transaction():
        catalogue.execute(
            f"UPDATE sightings SET is_compared = 0 WHERE id {IN_IDS}", [format_ids(sighting_ids)]
        )
