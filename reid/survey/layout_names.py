"""Names of stations and cameras: when two are the same, and what a directory's name suggests."""

import functools
import re
import unicodedata
from collections.abc import Iterable

type NameKey = tuple[str, ...]

NAME_TOKEN_PATTERN = re.compile(r"\d+|[^\d\s_.#-]+")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR = r"(?:19|20)\d\d"
_PERIOD = r"(?:season|session|year|phase|survey|winter|spring|summer|autumn|fall|monsoon|dry|wet)"

# The patterns below match whole names, in any letter case.
# A camera creates these, and everything below them.
CARD_ROOT_PATTERN = re.compile(r"dcim|avchd|mp_root|private", re.IGNORECASE)
CARD_DIRECTORY_PATTERN = re.compile(r"[1-9]\d\d(?!\d{5})\w{5}", re.IGNORECASE)  # as in 100EK113
SEASON_PATTERN = re.compile(
    rf"(?:{_PERIOD}[ _-]*)?{_YEAR}(?:[ _-]+(?:(?:20)?\d\d|{_PERIOD}))?|{_PERIOD}(?:[ _-]*\d+)?",
    re.IGNORECASE,
)
# Directories that sort one camera's files by visit, date or content.
GROUPING_PATTERN = re.compile(
    r"(?:sd[ _-]*)?(?:sd|cards?|check|visit|download|dump|batch|round|week|copy|backup)[ _-]*\d*"
    rf"|{_YEAR}[ _.-]?\d\d[ _.-]?\d\d.*|\d\d?[ _.-]\d\d?[ _.-](?:20)?\d\d"
    rf"|(?:\d\d?[ _-]*)?{_MONTH}[ _-]*\d+"
    r"|(?:raw[ _-]*)?(?:photos?|images?|pictures?|videos?|movies?|media|data)"
    r"|raw|tigers?|blanks?|empty|others?|no name|untitled",
    re.IGNORECASE,
)
CAMERA_PATTERN = re.compile(
    r"(?:cam|camera|side)[ _#-]*(?:[a-z]|\d+[a-z]?|left|right)|[ablr]|left|right", re.IGNORECASE
)
STATION_PATTERN = re.compile(
    r"(?:station|stn|site|grid|trap|loc|location|point|cell|st|ct|s|g|p)[ _#-]*[a-z]?\d+"
    r"|(?:station|stn|site|grid|trap|location|point)[ _-]*\w+",
    re.IGNORECASE,
)
STATION_CAMERA_PATTERN = re.compile(  # as in S01_CamA
    r"(.*\d|.+?(?=[ _-]))[ _-]*(cam(?:era)?[ _-]*(?:[a-z]|\d+)|left|right)", re.IGNORECASE
)
# As in S01A, which is either a camera of S01 or a station beside S01B.
LETTER_SUFFIX_PATTERN = re.compile(r"(.*\d)[ _-]*([a-z])", re.IGNORECASE)
LAST_SEPARATOR_PATTERN = re.compile(r"(.*[^ _-])[ _-]+(.+)")


@functools.cache
def get_name_key(name: str) -> NameKey:
    """Return a key that ignores letter case, separators and leading zeros: S01 equals s-1."""
    tokens = NAME_TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", name).casefold())
    return tuple(token.lstrip("0") or "0" for token in tokens) or (name,)


def get_camera_key(name: str) -> NameKey:
    """Return the key of a camera's `name`, for which CamA, Camera A and A are equal."""
    return get_name_key(re.sub(r"^cam(?:era)?(?=.)", "", name, flags=re.IGNORECASE))


def split_station_camera(name: str) -> tuple[str, str] | None:
    """Return the station and the camera that `name` joins, or None if it has only one part."""
    for pattern in (STATION_CAMERA_PATTERN, LETTER_SUFFIX_PATTERN, LAST_SEPARATOR_PATTERN):
        if name_match := pattern.fullmatch(name):
            return name_match[1], name_match[2]
    return None


class NameRegistry:
    """Gives each station, and each camera of a station, the first spelling that was registered."""

    def __init__(self, names: Iterable[tuple[str, str | None]] = ()) -> None:
        """Register the (station, camera) pairs `names`, in order of preference."""
        self._stations: dict[NameKey, str] = {}
        self._cameras: dict[tuple[str, NameKey], str] = {}
        for station, camera in names:
            self.register(station, camera)

    def register(self, station: str, camera: str | None) -> tuple[str, str | None]:
        """Return the preferred spellings of `station` and `camera`, adding them if they are new."""
        station = self._stations.setdefault(get_name_key(station), station)
        if camera is None:
            return station, None
        return station, self._cameras.setdefault((station, get_camera_key(camera)), camera)

    def find_station(self, name: str) -> str | None:
        """Return the registered station that `name` spells, if any."""
        return self._stations.get(get_name_key(name))

    def find_camera(self, station: str, name: str) -> str | None:
        """Return the registered camera of `station` that `name` spells, if any."""
        return self._cameras.get((station, get_camera_key(name)))
