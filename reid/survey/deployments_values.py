"""Parsing the coordinates and the clock offsets in the cells of a deployments table."""

import re
import unicodedata
from typing import Literal, NamedTuple

import utm

from synth.common.errors import TigersynthError
from synth.io.csv_files import CsvRow

NUMBER = r"\d+(?:[.,]\d+)?"
DEGREES_PATTERN = re.compile(
    rf"([NSEW+-]?) *({NUMBER}) *(?:[°º:d ] *(?:({NUMBER}) *(?:['′’: ] *"
    rf"(?:({NUMBER}) *[\"”'′]*)?)?)?)? *([NSEW]?)",
    re.IGNORECASE,
)
# As in 458,800 or 24,66,000.5. An easting is at least 100 km, whereas 80.612 is a longitude.
GROUPED_METRES_PATTERN = re.compile(
    r"(?P<whole>\d{3}[.,]\d{3}|\d{1,3}(?P<mark>[.,])\d{2,3}(?P=mark)\d{3})(?P<fraction>[.,]\d\d?)?"
)
DEGREE_LIMITS = {"latitude": 90, "longitude": 180}
HEMISPHERE_LETTERS = {"latitude": "NS", "longitude": "EW"}
UTM_ZONE_PATTERN = re.compile(r"(?:UTM)? *(?:ZONE)? *(\d\d?) *([C-HJ-NP-X]|NORTH|SOUTH)")
EPSG_PATTERN = re.compile(r"(?:EPSG:?)? *32([67])(\d\d)")
UTM_ZONE_NUMBERS = range(1, 61)
# The letter S is both the southern hemisphere and the band from 32° to 40° north. In the south,
# these northings lie beyond 50°.
BAND_S_NORTHINGS_METRES = (3_540_000, 4_440_000)
SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
DURATION_TERM = (
    rf"({NUMBER}) *(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(?![a-z]),? *"
)
DURATION_PATTERN = re.compile(
    rf"(?P<sign>[+-]?) *(?P<terms>(?:{DURATION_TERM})*)(?P<clock>\d+:[0-5]\d:[0-5]\d)?"
)
MAX_CLOCK_OFFSET_SECONDS = 100 * 366 * 86_400


class Coordinates(NamedTuple):
    """The position of a camera, under the field names of `Deployment`."""

    latitude: float | None = None
    longitude: float | None = None
    easting: float | None = None  # metres
    northing: float | None = None
    crs: str | None = None


class UtmZone(NamedTuple):
    """A zone's number, and its hemisphere or band as written."""

    number: int
    letter: str

    def is_northern(self, northing: float) -> bool:
        """Return whether a point of this zone at `northing` metres is north of the equator."""
        if self.letter == "S":
            return BAND_S_NORTHINGS_METRES[0] <= northing <= BAND_S_NORTHINGS_METRES[1]
        return self.letter != "SOUTH" and self.letter >= "N"


def parse_utm_zone(text: str) -> UtmZone:
    """Return the zone that `text` names, as 44N, 44Q or EPSG:32644 do."""
    zone = None
    if zone_match := UTM_ZONE_PATTERN.fullmatch(text.strip().upper()):
        zone = UtmZone(int(zone_match[1]), zone_match[2])
    elif epsg_match := EPSG_PATTERN.fullmatch(text.strip().upper()):
        zone = UtmZone(int(epsg_match[2]), "NORTH" if epsg_match[1] == "6" else "SOUTH")
    if not zone or zone.number not in UTM_ZONE_NUMBERS:
        raise TigersynthError(
            f'"{text}" is not a UTM zone with a hemisphere. Write it as 44N, 47S or EPSG:32644'
        )
    return zone


def parse_coordinates(row: CsvRow, default_zone: UtmZone | None) -> Coordinates:
    """Return the coordinates of `row`, with degrees computed from UTM if it has only those."""
    for first, second in (("latitude", "longitude"), ("easting", "northing")):
        if bool(row[first]) != bool(row[second]):
            raise row.create_error(f"{first} and {second} must both be filled in, or both be empty")
    coordinates = Coordinates()
    if row["latitude"]:
        coordinates = Coordinates(_parse_degrees(row, "latitude"), _parse_degrees(row, "longitude"))
    if not row["easting"]:
        return coordinates

    easting, northing = _parse_metres(row, "easting"), _parse_metres(row, "northing")
    if min(abs(easting), abs(northing)) <= DEGREE_LIMITS["latitude"] and (
        easting % 1 or northing % 1
    ):
        raise row.create_error(
            f'easting "{row["easting"]}" and northing "{row["northing"]}" are not metres. For '
            "degrees, name the columns longitude and latitude"
        )
    coordinates = coordinates._replace(easting=easting, northing=northing)
    try:
        zone = parse_utm_zone(row["utmzone"]) if row["utmzone"] else default_zone
        if not zone:
            return coordinates
        is_northern = zone.is_northern(northing)
        latitude, longitude = utm.to_latlon(easting, northing, zone.number, northern=is_northern)
    except (TigersynthError, utm.OutOfRangeError) as error:
        raise row.create_error(
            f"easting {easting:.0f}, northing {northing:.0f}: {error}"
        ) from error
    if coordinates.latitude is None:
        coordinates = coordinates._replace(
            latitude=round(float(latitude), 7), longitude=round(float(longitude), 7)
        )
    return coordinates._replace(crs=f"EPSG:32{6 if is_northern else 7}{zone.number:02}")


def parse_clock_offset(row: CsvRow, column: str, unit: str) -> float:
    """Return the seconds in the cell `column`: "-40", "+1:00:00" or "9497d 3h".

    A bare number is in `unit`, a key of `SECONDS_BY_UNIT`.
    """
    text = _normalise_number(row[column]).casefold()
    # 3.600 and 3,600 are each 3600 in some locales and 3.6 in others.
    if re.fullmatch(rf"[+-]? *{NUMBER}", text) and not re.search(r"[.,]\d{3}$", text):
        text += unit
    duration_match = DURATION_PATTERN.fullmatch(text)
    if duration_match and (duration_match["terms"] or duration_match["clock"]):
        terms = re.findall(DURATION_TERM, duration_match["terms"])
        terms += zip((duration_match["clock"] or "0").split(":"), "hms")
        seconds = sum(_to_float(number) * SECONDS_BY_UNIT[name[0]] for number, name in terms)
        if seconds <= MAX_CLOCK_OFFSET_SECONDS:
            return round(-seconds if duration_match["sign"] == "-" else seconds)
    raise row.create_error(
        f'clock_offset "{row[column]}" is not a duration of at most 100 years. Write seconds '
        "(-40), h:mm:ss (+1:00:00) or units (2d 3h 10m)"
    )


def _normalise_number(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("−", "-").strip()
    if re.fullmatch(rf"[+-]?{NUMBER}[eE][+-]\d\d", text):  # a spreadsheet's scientific format
        return f"{_to_float(text):.7f}"
    return text


def _to_float(number: str) -> float:
    return float(number.replace(",", "."))


def _parse_degrees(row: CsvRow, column: Literal["latitude", "longitude"]) -> float:
    if degrees_match := DEGREES_PATTERN.fullmatch(_normalise_number(row[column]).upper()):
        prefix, *fields, suffix = degrees_match.groups("")
        degrees, minutes, seconds = (_to_float(field or "0") for field in fields)
        value, sign = degrees + minutes / 60 + seconds / 3600, prefix + suffix
        is_valid_sign = sign in ("", "+", "-", *HEMISPHERE_LETTERS[column])
        if is_valid_sign and max(minutes, seconds) < 60 and value <= DEGREE_LIMITS[column]:
            return -value if sign in ("-", "S", "W") else value
    limit = DEGREE_LIMITS[column]
    raise row.create_error(
        f'{column} "{row[column]}" is not degrees from -{limit} to {limit}, such as 22.3 or '
        f"22°18'{HEMISPHERE_LETTERS[column][0]}. For metres, name the columns easting and northing"
    )


def _parse_metres(row: CsvRow, column: str) -> float:
    text = re.sub(r"[ '’]|m$", "", _normalise_number(row[column]))
    if grouped_match := GROUPED_METRES_PATTERN.fullmatch(text):
        text = re.sub("[.,]", "", grouped_match["whole"]) + (grouped_match["fraction"] or "")
    if not re.fullmatch(rf"[+-]?{NUMBER}", text):
        raise row.create_error(
            f'{column} "{row[column]}" is not a number of metres, such as 458800'
        )
    return _to_float(text)
