"""Finding the station and the camera of each directory of a survey from its path."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from reid.catalogue.database import Deployment
from reid.survey.layout_names import (
    CAMERA_PATTERN,
    CARD_DIRECTORY_PATTERN,
    CARD_ROOT_PATTERN,
    GROUPING_PATTERN,
    LETTER_SUFFIX_PATTERN,
    SEASON_PATTERN,
    STATION_CAMERA_PATTERN,
    STATION_PATTERN,
    NameKey,
    NameRegistry,
    get_name_key,
    split_station_camera,
)
from synth.common.errors import TigersynthError

LEVEL_NAMES = ("season", "station", "camera", "station_camera", "*")
PARENT_LEVEL = ".."
MAX_ROOT_LEVEL_COUNT = 3  # the last names of DIRECTORY itself that may be its station and camera
MAX_CAMERAS_PER_STATION = 2  # more sibling directories named like cameras are stations


class Location(NamedTuple):
    """Where the files of one directory were taken."""

    station: str
    camera: str | None
    pattern: str  # the layout that gives this result, in the syntax of `apply_layout`


class _Levels(NamedTuple):
    """The names in an absolute directory path, without those that the camera created."""

    names: tuple[str, ...]
    root_length: int  # the number of names in the path of the DIRECTORY argument

    def list_candidate_indices(self) -> list[int]:
        """Return the levels that may be a station: down from DIRECTORY, and then up from it."""
        length = min(self.root_length, len(self.names))
        in_root = range(max(length - MAX_ROOT_LEVEL_COUNT, 1), length)
        return [*range(length, len(self.names)), *reversed(in_root)]


class _Assignment(NamedTuple):
    """A station and a camera, with the indices of their levels in `_Levels.names`."""

    station: str
    station_index: int
    camera: str | None = None
    camera_index: int | None = None


def apply_layout(pattern: str, root: Path, directory: Path) -> Location:
    """Return the location of `directory`, at or below the absolute `root`, as `pattern` states it.

    `pattern` names the levels below `root`, separated by "/". Each is one of `LEVEL_NAMES`, ".."
    to go up a level, or a constant such as "station=S01". Deeper levels are ignored.
    """
    names, index = directory.parts, len(root.parts)
    values: dict[str, str] = {}
    for role, constant in _parse_pattern(pattern):
        if role == PARENT_LEVEL:
            index = max(index - 1, 0)
        elif constant:
            values[role] = constant
        elif index < len(names) and not CARD_ROOT_PATTERN.fullmatch(names[index]):
            values[role] = names[index]
            index += 1
    if joined_name := values.get("station_camera"):
        values["station"], values["camera"] = split_station_camera(joined_name) or (joined_name, "")
    if "station" not in values:
        raise TigersynthError(
            f'{directory} has files above the station level of layout "{pattern}". Move them into '
            "a station's directory, or correct the layout"
        )
    return Location(values["station"], values.get("camera") or None, pattern)


def infer_layout(
    roots: Mapping[Path, Path],
    deployments: Sequence[Deployment] = (),
    aliases: Mapping[NameKey, Deployment] | None = None,
) -> dict[Path, Location]:
    """Return the location of each directory, from the names in `deployments` or else its own.

    Args:
        roots: For each absolute directory that holds files, the DIRECTORY argument above it.
        deployments: The known stations and cameras.
        aliases: Other directory names that identify one deployment.

    Raises:
        TigersynthError: If a directory has no recognisable station, or several.
    """
    table = _TableIndex(deployments, aliases or {})
    levels = {directory: table.list_levels(root, directory) for directory, root in roots.items()}
    assignments = {
        directory: assignment
        for directory in roots
        if (assignment := table.find_assignment(directory, levels[directory]))
    }
    # A station that the table omits is at the level at which the table's stations are.
    templates = {(roots[path], len(levels[path].names)): a for path, a in assignments.items()}
    siblings = _index_siblings(levels.values())
    guessed = {}
    for directory in sorted(roots.keys() - assignments.keys()):
        names = levels[directory].names
        template = templates.get((roots[directory], len(names)))
        if template and template.station_index != template.camera_index:
            assignments[directory] = _assign_from_station(names, template.station_index)
        elif assignment := table.find_camera_assignment(levels[directory]):
            assignments[directory] = assignment
        else:
            guessed[directory] = _guess_assignment(directory, levels[directory], siblings)
    _check_guessed_stations(guessed, levels)
    assignments |= guessed
    return {
        path: Location(a.station, a.camera, _format_pattern(levels[path], a))
        for path, a in sorted(assignments.items())
    }


def _parse_pattern(pattern: str) -> list[tuple[str, str]]:
    """Return the role and the constant, which may be empty, of each level of `pattern`."""
    levels = []
    for text in filter(None, re.split(r"[/\\]", pattern)):
        role, _, constant = text.partition("=")
        role = role.strip(" {}<>").casefold().replace("-", "_")
        if CARD_ROOT_PATTERN.fullmatch(role):
            break
        if role not in (*LEVEL_NAMES, PARENT_LEVEL):
            raise TigersynthError(
                f'layout "{pattern}" has the unknown level "{text}". The levels are '
                f'{", ".join(LEVEL_NAMES)}, as in "season/station/camera"'
            )
        levels.append((role, constant.strip()))
    roles = [part for role, _ in levels for part in role.split("_")]
    if roles.count("station") != 1 or roles.count("camera") > 1:
        raise TigersynthError(
            f'layout "{pattern}" must have one station level and at most one camera level, as in '
            '"season/station/camera"'
        )
    return levels


class _TableIndex:
    """Recognises the stations and cameras of a deployments table in directory names."""

    def __init__(
        self, deployments: Sequence[Deployment], aliases: Mapping[NameKey, Deployment]
    ) -> None:
        self._registry = NameRegistry((row.station, row.camera) for row in deployments)
        self._aliases = aliases
        self._stations_by_camera = defaultdict[NameKey, set[str]](set)
        for row in deployments:
            if row.camera:
                self._stations_by_camera[get_name_key(row.camera)].add(row.station)

    def list_levels(self, root: Path, directory: Path) -> _Levels:
        """Return the levels of `directory`, which is at or below `root`."""
        names = list(directory.parts)
        # macOS keeps /private at the top of real paths, so the search starts near `root`.
        for index in range(max(len(root.parts) - 2, 2), len(names)):
            if CARD_ROOT_PATTERN.fullmatch(names[index]):
                del names[index:]
                break
        else:
            if CARD_DIRECTORY_PATTERN.fullmatch(names[-1]) and not self._match_name(names[-1], 0):
                names.pop()
        return _Levels(tuple(names), len(root.parts))

    def find_assignment(self, directory: Path, levels: _Levels) -> _Assignment | None:
        """Return the assignment whose station the table names, or None if there is none."""
        names = levels.names
        matches = [
            self._add_camera(names, assignment)
            for index in levels.list_candidate_indices()
            if (assignment := self._match_name(names[index], index))
        ]
        # Stations and cameras may share names such as 1 and 2.
        camera_indices = {m.camera_index for m in matches if m.camera_index != m.station_index}
        matches = [match for match in matches if match.station_index not in camera_indices]
        stations = {match.station for match in matches if match.station_index >= levels.root_length}
        if len(stations) > 1:
            raise _create_layout_error(
                directory, f"its path names the stations {' and '.join(sorted(stations))}"
            )
        return matches[0] if matches else None

    def find_camera_assignment(self, levels: _Levels) -> _Assignment | None:
        """Return the assignment of a directory named for a camera that only one station had."""
        names = levels.names
        for index in levels.list_candidate_indices():
            stations = self._stations_by_camera.get(get_name_key(names[index]), set())
            # With a table of one station, any other station's CamA would match.
            is_below_station = STATION_PATTERN.fullmatch(names[index - 1]) or (
                index > levels.root_length and not _is_grouping(names[index - 1])
            )
            if len(stations) == 1 and not is_below_station:
                return _Assignment(min(stations), index, names[index], index)
        return None

    def _match_name(self, name: str, index: int) -> _Assignment | None:
        if station := self._registry.find_station(name):
            return _Assignment(station, index)
        if deployment := self._aliases.get(get_name_key(name)):
            return _Assignment(deployment.station, index, deployment.camera, index)
        parts = split_station_camera(name)
        if parts and (station := self._registry.find_station(parts[0])):
            camera = self._registry.find_camera(station, name)
            camera = camera or self._registry.find_camera(station, parts[1])
            if camera or CAMERA_PATTERN.fullmatch(parts[1]):
                return _Assignment(station, index, camera or parts[1], index)
        return None

    def _add_camera(self, names: Sequence[str], assignment: _Assignment) -> _Assignment:
        if assignment.camera_index is not None:
            return assignment
        station, station_index = assignment.station, assignment.station_index
        for index in range(station_index + 1, len(names)):
            if camera := self._registry.find_camera(station, names[index]):
                return _Assignment(station, station_index, camera, index)
        return _assign_from_station(names, station_index)._replace(station=station)


def _is_grouping(name: str) -> bool:
    return bool(SEASON_PATTERN.fullmatch(name) or GROUPING_PATTERN.fullmatch(name))


def _assign_from_station(names: Sequence[str], station_index: int) -> _Assignment:
    """Return the assignment whose camera is the first significant level below `station_index`."""
    for index in range(station_index + 1, len(names)):
        if not _is_grouping(names[index]):
            return _Assignment(names[station_index], station_index, names[index], index)
    return _Assignment(names[station_index], station_index)


def _index_siblings(all_levels: Iterable[_Levels]) -> dict[tuple[str, ...], set[str]]:
    """Return the names of the subdirectories of each directory, by the names in its path."""
    siblings = defaultdict[tuple[str, ...], set[str]](set)
    for names, _ in all_levels:
        for index, name in enumerate(names):
            siblings[names[:index]].add(name)
    return siblings


def _guess_assignment(
    directory: Path, levels: _Levels, siblings: Mapping[tuple[str, ...], set[str]]
) -> _Assignment:
    """Return the assignment that the names in `levels` suggest, or raise if they allow several."""
    names, root_length = levels
    indices = [index for index in range(1, len(names)) if not _is_grouping(names[index])]
    if not indices:
        raise _create_layout_error(directory, "no directory in its path is named for a station")
    last, previous = indices[-1], indices[-2] if len(indices) > 1 else 0
    name, sibling_names = names[last], siblings[names[:last]]
    has_station_parent = previous >= root_length - MAX_ROOT_LEVEL_COUNT and bool(
        STATION_PATTERN.fullmatch(names[previous])
    )

    if CAMERA_PATTERN.fullmatch(name):
        camera_count = sum(bool(CAMERA_PATTERN.fullmatch(other)) for other in sibling_names)
        is_pair = camera_count <= MAX_CAMERAS_PER_STATION
        # Cam1 and Cam2 directly in DIRECTORY may be a survey of two stations.
        is_parent_station = previous >= root_length or (
            previous >= max(min(root_length, last) - 1, 1) and not name[-1].isdigit()
        )
        if has_station_parent or (is_pair and is_parent_station):
            return _Assignment(names[previous], previous, name, last)
        if is_pair or previous >= root_length:
            raise _create_layout_error(directory, f'"{name}" could be a station or a camera')
    if joined_match := STATION_CAMERA_PATTERN.fullmatch(name):
        if has_station_parent:
            return _Assignment(names[previous], previous, name, last)
        return _Assignment(joined_match[1], last, joined_match[2], last)
    if has_station_parent and not STATION_PATTERN.fullmatch(name):
        return _Assignment(names[previous], previous, name, last)

    if (stem := _get_stem(name)) and sum(_get_stem(other) == stem for other in sibling_names) > 1:
        raise _create_layout_error(
            directory, f'"{name}" could be a station, or a station and a camera (station_camera)'
        )
    if not STATION_PATTERN.fullmatch(name) and previous >= root_length:
        raise _create_layout_error(
            directory, f'the station could be "{names[previous]}" or "{name}"'
        )
    if not STATION_PATTERN.fullmatch(name) and last < root_length:
        raise _create_layout_error(directory, "no directory in its path is named for a station")
    return _Assignment(name, last)


def _get_stem(name: str) -> NameKey | None:
    name_match = LETTER_SUFFIX_PATTERN.fullmatch(name)
    return get_name_key(name_match[1]) if name_match else None


def _check_guessed_stations(
    assignments: Mapping[Path, _Assignment], levels: Mapping[Path, _Levels]
) -> None:
    """Raise if one station name occurs in two areas, such as Kanha/S01 and Pench/S01."""
    first_areas: dict[tuple[int, NameKey], tuple[list[str], Path]] = {}
    for directory, assignment in assignments.items():
        names, root_length = levels[directory]
        area = [n for n in names[root_length : assignment.station_index] if not _is_grouping(n)]
        # A name with a year in it is a season, in which the same stations recur.
        area = [name for name in area if not re.search(r"20\d\d", name)]
        key = root_length, get_name_key(assignment.station)
        first_area, first_directory = first_areas.setdefault(key, (area, directory))
        if area != first_area:
            raise _create_layout_error(
                directory, f'"{assignment.station}" may not be the station of {first_directory}'
            )


def _format_pattern(levels: _Levels, assignment: _Assignment) -> str:
    roles = ["season" if SEASON_PATTERN.fullmatch(name) else "*" for name in levels.names]
    station_index, camera_index = assignment.station_index, assignment.camera_index
    if camera_index is not None:
        roles[camera_index] = "camera"
    roles[station_index] = "station_camera" if camera_index == station_index else "station"
    start = min(levels.root_length, station_index)
    parents = [PARENT_LEVEL] * (levels.root_length - start)
    return "/".join([*parents, *roles[start : max(station_index, camera_index or 0) + 1]])


def _create_layout_error(directory: Path, problem: str) -> TigersynthError:
    return TigersynthError(
        f"the layout of {directory} is ambiguous: {problem}. Give --deployments, or state the "
        'levels with --layout, as in "station/camera", "*/station" or "station=S01"'
    )
