"""Individuals. One exists while an image is confirmed with its name."""

from typing import Literal

from reid.catalogue.database.history import HistoryStore
from reid.catalogue.database.images import FROM_IMAGES, IS_LIVE, JOIN_FEATURES
from reid.catalogue.database.records import AgeClass, Individual, Sex
from reid.catalogue.database.schema import SqlValue
from synth.common.errors import TigersynthError


class IndividualStore(HistoryStore):
    """The names in `images`, and the tables `individuals` and `distinct_pairs`."""

    def list_individuals(self) -> list[Individual]:
        """Return the confirmed individuals, by name."""
        return self._select_individuals("individual NOTNULL")

    def get_individual(self, name: str) -> Individual:
        """Return the individual `name`; raise TigersynthError if there is none."""
        individuals = self._select_individuals("individual = ?", name)
        if not individuals:
            raise TigersynthError(f'{self.path} has no individual "{name}"')
        return individuals[0]

    def has_individual(self, name: str) -> bool:
        """Return whether any image is confirmed as `name`."""
        cursor = self.execute(f"SELECT 1 {FROM_IMAGES} WHERE individual = ? AND {IS_LIVE}", [name])
        return cursor.fetchone() is not None

    def list_similar_names(self, name: str) -> list[str]:
        """Return the names of the confirmed individuals that equal `name` except for case."""
        rows = self.execute("SELECT name FROM individuals WHERE folded_name = ?", [name.casefold()])
        return [row["name"] for row in rows.fetchall() if self.has_individual(row["name"])]

    def get_individual_names(self) -> set[str]:
        """Return the names of the confirmed individuals."""
        return self._get_distinct_names("individual")

    def get_proposal_names(self) -> set[str]:
        """Return the names of the individuals and groups that are proposed for any image."""
        return self._get_distinct_names("proposal")

    def get_used_names(self) -> set[str]:
        """Return every individual or proposal name that an image has, or that undo can restore."""
        rows = self.execute(
            """SELECT individual FROM images UNION SELECT proposal FROM images
            UNION SELECT value FROM edits CROSS JOIN changes ON edit_id = edits.id
            WHERE table_name = 'images' AND column_name IN ('individual', 'proposal')"""
        )
        return {name for (name,) in rows if name}

    def register_name(self, name: str) -> None:
        """Add `name` to the table `individuals`, which has a row for every name ever confirmed."""
        self.execute(
            "INSERT OR IGNORE INTO individuals (name, folded_name) VALUES (?, ?)",
            (name, name.casefold()),
        )

    def write_attributes(
        self,
        edit_id: int,
        name: str,
        sex: Sex | None,
        age_class: AgeClass | None,
        notes: str | None,
    ) -> bool:
        """Set the attributes of `name` as part of `edit_id`. Return whether any of them changed."""
        values = {"sex": sex, "age_class": age_class, "notes": notes}
        with self.open_transaction():
            self.register_name(name)
            row = self.execute("SELECT id FROM individuals WHERE name = ?", [name]).fetchone()
            return self.update_versioned_row(edit_id, "individuals", row["id"], values)

    def list_distinct_pairs(self) -> set[frozenset[str]]:
        """Return the pairs of individuals that a person has marked as different animals."""
        rows = self.execute(
            "SELECT first_name, second_name FROM distinct_pairs WHERE NOT is_removed"
        )
        return {frozenset(row) for row in rows if row[0] != row[1]}

    def insert_distinct_pair(self, edit_id: int, first_name: str, second_name: str) -> None:
        """Record, as part of `edit_id`, that two individuals are different animals."""
        values = {"first_name": first_name, "second_name": second_name}
        self.insert_versioned_row(edit_id, "distinct_pairs", values)

    def reassign_distinct_pairs(self, edit_id: int, old_name: str, new_name: str | None) -> None:
        """Replace `old_name` with `new_name` in the distinct pairs; None removes its pairs."""
        for column in ("first_name", "second_name"):
            values: dict[str, SqlValue] = {column: new_name} if new_name else {"is_removed": True}
            rows = self.execute(f"SELECT id FROM distinct_pairs WHERE {column} = ?", [old_name])
            for row in rows.fetchall():
                self.update_versioned_row(edit_id, "distinct_pairs", row["id"], values)

    def _get_distinct_names(self, column: Literal["individual", "proposal"]) -> set[str]:
        rows = self.execute(
            f"SELECT DISTINCT {column} {FROM_IMAGES} WHERE {IS_LIVE} AND {column} NOTNULL"
        )
        return {row[column] for row in rows}

    def _select_individuals(self, condition: str, *parameters: SqlValue) -> list[Individual]:
        rows = self.execute(
            f"""SELECT individual AS name, sex, age_class, notes,
                sum(COALESCE(assigned_side, side) IS 'left') AS left_count,
                sum(COALESCE(assigned_side, side) IS 'right') AS right_count,
                sum(COALESCE(assigned_side, side) ISNULL) AS unsure_count
            {FROM_IMAGES} {JOIN_FEATURES} LEFT JOIN individuals ON individuals.name = individual
            WHERE {condition} AND {IS_LIVE} GROUP BY individual ORDER BY individual""",
            parameters,
        )
        return [Individual(**row) for row in rows]
