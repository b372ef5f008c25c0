"""The queries with which a survey's run plans its input, without loading every file."""

from reid.catalogue.database.connection import Database


def list_station_cameras(database: Database) -> list[tuple[str, str | None]]:
    """Return each distinct station and camera of the files, in order of first use."""
    rows = database.execute(
        """SELECT station, camera FROM files WHERE station NOTNULL AND NOT is_removed
        GROUP BY station, camera ORDER BY min(id)"""
    )
    return [(row["station"], row["camera"]) for row in rows]


def get_used_deployment_ids(database: Database) -> set[int]:
    """Return the IDs of the deployments that have files."""
    rows = database.execute(
        "SELECT DISTINCT deployment_id FROM files WHERE deployment_id NOTNULL AND NOT is_removed"
    )
    return {row["deployment_id"] for row in rows}
