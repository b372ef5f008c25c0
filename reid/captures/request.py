"""The input of every export format's writer."""

from dataclasses import dataclass
from pathlib import Path

from reid.captures.coordinates import DEPLOYMENTS_REMEDY
from reid.captures.history import CaptureHistory
from reid.captures.settings import ExportSettings
from reid.catalogue.database import Catalogue
from synth.common.errors import TigersynthError


@dataclass(frozen=True)
class ExportRequest:
    """A capture history with its catalogue, and the empty directory that receives the files."""

    format_name: str
    catalogue: Catalogue
    history: CaptureHistory
    settings: ExportSettings
    directory: Path

    def check_has_deployments(self) -> None:
        """Raise TigersynthError if the catalogue does not state when its stations operated."""
        if not any(season.stations for season in self.history.seasons):
            raise TigersynthError(
                f'format "{self.format_name}" needs the dates and coordinates of the stations, '
                f"but the catalogue has no deployments. {DEPLOYMENTS_REMEDY}"
            )
