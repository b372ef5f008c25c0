"""The settings of `captures` and `records`, with their limits."""

from dataclasses import dataclass

from synth.common.errors import TigersynthError, check_choice

SPECIES_NAME = "Panthera tigris"
FLANK_RULES = ("auto", "left", "right", "both", "all")
DETECTORS = ("proximity", "count")
MAX_INDEPENDENCE_MINUTES = 365 * 24 * 60


@dataclass(frozen=True, kw_only=True)
class SelectionSettings:
    """Which confirmed images become captures. Field names are keywords of the API."""

    season: str | None = None
    flanks: str = "auto"
    strict_flanks: bool = False
    independence_minutes: float = 30
    require_all_cameras: bool = False
    exclude_cubs: bool = False

    def __post_init__(self) -> None:
        """Raise TigersynthError for a value outside its range."""
        check_choice("flanks", self.flanks, FLANK_RULES)
        if not 0 <= self.independence_minutes <= MAX_INDEPENDENCE_MINUTES:
            raise TigersynthError(
                f"independence_minutes must be from 0 to {MAX_INDEPENDENCE_MINUTES}, "
                f"got {self.independence_minutes}"
            )
        if self.strict_flanks and self.flanks in ("both", "all"):
            raise TigersynthError(
                f'strict_flanks requires flanks to be auto, left or right, got "{self.flanks}"'
            )


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """How captures are written. Field names are keywords of the API."""

    occasion_days: int = 1
    occasion_start_hour: int = 0
    detector: str = "proximity"
    coordinate_decimals: int = 1
    time_zone: str | None = None
    title: str | None = None
    contributor: str | None = None

    def __post_init__(self) -> None:
        """Raise TigersynthError for a value outside its range."""
        check_choice("detector", self.detector, DETECTORS)
        _check_integer("occasion_days", self.occasion_days, 1, 366)
        _check_integer("occasion_start_hour", self.occasion_start_hour, 0, 23)
        _check_integer("coordinate_decimals", self.coordinate_decimals, 0, 6)


def _check_integer(parameter: str, value: int, minimum: int, maximum: int) -> None:
    if not (isinstance(value, int) and minimum <= value <= maximum):
        raise TigersynthError(
            f"{parameter} must be an integer from {minimum} to {maximum}, got {value}"
        )
