"""Station coordinates: in metres for analysis, and rounded for sharing."""

import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import utm

from reid.captures.effort import Season, Station
from reid.catalogue.database import Deployment
from synth.common.errors import TigersynthError

logger = logging.getLogger(__name__)

type Point = tuple[float, float]

UTM_LATITUDE_RANGE = (-80, 84)
MAX_MERIDIAN_DISTANCE_DEGREES = 6  # UTM overstates distances by up to 0.5% there
MAX_STATION_RADIUS_METRES = 100
METRES_PER_DEGREE = 111_320
GPS_UNCERTAINTY_METRES = 30
NORTHERN_UTM_EPSG_BASE, SOUTHERN_UTM_EPSG_BASE = 32600, 32700
DEPLOYMENTS_REMEDY = "Run: tigersynth survey CATALOGUE --deployments FILE"


@dataclass(frozen=True)
class StationPositions:
    """The position of every station in one projected coordinate system."""

    system: str  # such as "EPSG:32644"
    metres: dict[tuple[Season, str], Point]  # easting and northing, by season and station name


def project_stations(seasons: Sequence[Season]) -> StationPositions:
    """Return each station's mean camera position, in the table's own metres or else in UTM.

    Raises:
        TigersynthError: A station has no coordinates, or one UTM zone cannot hold all stations.
    """
    stations = [(season, station) for season in seasons for station in season.stations]
    systems = {
        deployment.crs
        for _, station in stations
        for deployment in station.deployments
        if deployment.easting is not None
    }
    given_points = [_list_given_metres(station) for _, station in stations]
    if all(given_points) and len(systems) == 1:
        system, points = systems.pop() or "that of the deployments table", given_points
    else:
        system, points = _project_to_utm([require_degrees(station) for _, station in stations])
    metres = {}
    for (season, station), camera_points in zip(stations, points):
        metres[season, station.name] = centre = compute_centre(camera_points)
        radius = max(math.dist(centre, point) for point in camera_points)
        if radius > MAX_STATION_RADIUS_METRES:
            logger.warning(
                'season "%s": the cameras of station "%s" are up to %.0f m from their mean '
                "position, which is exported. Give a moved station a new name",
                *(season.name, station.name, radius),
            )
    return StationPositions(system, metres)


def list_degrees(deployments: Sequence[Deployment]) -> list[Point]:
    """Return the latitude and longitude of each of `deployments` that has them."""
    return [
        (deployment.latitude, deployment.longitude)
        for deployment in deployments
        if deployment.latitude is not None and deployment.longitude is not None
    ]


def require_degrees(station: Station) -> list[Point]:
    """Return the latitude and longitude of the cameras of `station`, or raise if none has any."""
    if points := list_degrees(station.deployments):
        return points
    raise TigersynthError(
        f'station "{station.name}" has no latitude and longitude. Add them to the deployments '
        f"table, or state the --utm-zone of its eastings and northings. {DEPLOYMENTS_REMEDY}"
    )


def has_coordinates(station: Station) -> bool:
    """Return whether any camera of `station` has coordinates, in degrees or in metres."""
    return bool(list_degrees(station.deployments) or _list_given_metres(station))


def compute_centre(points: Sequence[Point]) -> Point:
    """Return the mean of `points`."""
    return statistics.fmean(x for x, _ in points), statistics.fmean(y for _, y in points)


def round_position(points: Sequence[Point], decimal_count: int) -> Point:
    """Return the mean latitude and longitude of `points`, rounded to `decimal_count` decimals."""
    latitude, longitude = compute_centre(points)
    return round(latitude, decimal_count), round(longitude, decimal_count)


def compute_uncertainty_metres(decimal_count: int) -> int:
    """Return an upper bound on the distance between a rounded position and the true one."""
    half_diagonal = METRES_PER_DEGREE * 10**-decimal_count / math.sqrt(2)
    return math.ceil(half_diagonal) + GPS_UNCERTAINTY_METRES


def describe_rounding(decimal_count: int) -> str:
    """Return the report's description of coordinates that are rounded to `decimal_count`."""
    return (
        f"WGS 84 degrees, rounded to {10**-decimal_count:.{decimal_count}f} "
        f"(within {compute_uncertainty_metres(decimal_count)} m)"
    )


def _list_given_metres(station: Station) -> list[Point]:
    return [
        (deployment.easting, deployment.northing)
        for deployment in station.deployments
        if deployment.easting is not None and deployment.northing is not None
    ]


def _project_to_utm(groups: list[list[Point]]) -> tuple[str, list[list[Point]]]:
    """Project groups of latitudes and longitudes to the UTM zone of their median.

    One zone and hemisphere serve all points, because a grid may cross a boundary or the equator.
    """
    latitudes, longitudes = zip(*(point for group in groups for point in group))
    median_latitude, median_longitude = map(statistics.median_low, (latitudes, longitudes))
    zone_number = utm.latlon_to_zone_number(median_latitude, median_longitude)
    meridian = utm.zone_number_to_central_longitude(zone_number)
    is_northern = median_latitude >= 0

    def project_point(latitude: float, longitude: float) -> Point:
        is_near_meridian = abs((longitude - meridian + 180) % 360 - 180) <= (
            MAX_MERIDIAN_DISTANCE_DEGREES
        )
        if not (is_near_meridian and UTM_LATITUDE_RANGE[0] <= latitude <= UTM_LATITUDE_RANGE[1]):
            raise TigersynthError(
                f"the station at latitude {latitude}, longitude {longitude} is too far from UTM "
                f"zone {zone_number}, which holds the others. Correct its coordinates, or export "
                "distant sites separately with --season"
            )
        easting, northing, *_ = utm.from_latlon(
            latitude, longitude, force_zone_number=zone_number, force_northern=is_northern
        )
        return float(easting), float(northing)

    epsg_code = (NORTHERN_UTM_EPSG_BASE if is_northern else SOUTHERN_UTM_EPSG_BASE) + zone_number
    return f"EPSG:{epsg_code}", [[project_point(*point) for point in group] for group in groups]
