"""renderer.json, which records the renderer version that traced each of a run's files."""

import logging
import re
from typing import NotRequired, TypedDict

from synth.common.errors import TigersynthError
from synth.io.json_files import read_json, write_json, write_json_once
from synth.runs.directory import RunDirectory

logger = logging.getLogger(__name__)


class EarlierRenderer(TypedDict):
    """A superseded renderer version, and the files that it traced."""

    version: str
    files: list[str]  # relative to the run: bakes and, with `--exact`, label files


class RendererRecord(TypedDict):
    """The contents of renderer.json. `version` traced every file that `earlier` does not list."""

    version: str
    earlier: NotRequired[list[EarlierRenderer]]


def record_renderer(run: RunDirectory, version: str) -> None:
    """Record that a renderer of `version` is about to trace the missing files of `run`.

    Versions that differ only in their patch number count as the same. A later version may finish
    the run, and supersedes the recorded one.

    Raises:
        TigersynthError: `version` is earlier than the recorded version.
    """
    path, release = run.renderer_path, _parse_release(version)
    record: RendererRecord = write_json_once(path, RendererRecord(version=version))
    if _parse_release(record["version"]) == release and not record.get("earlier"):
        return
    # List the files before reading the record again. If another shard has begun to trace with
    # `version`, it has already updated the record, so its files are never attributed wrongly.
    traced_files = _list_traced_files(run)
    record = read_json(path)
    recorded_release = _parse_release(record["version"])
    if release < recorded_release:
        raise TigersynthError(
            f"{run.root} was traced by renderer version {record['version']}, and this host has "
            f"the earlier version {version}. Upgrade the renderer to finish the run"
        )
    # A listed file that has been deleted will be traced again, by `version`.
    earlier = [
        EarlierRenderer(version=entry["version"], files=sorted(traced_files & set(entry["files"])))
        for entry in record.get("earlier", [])
    ]
    updated = RendererRecord(version=record["version"])
    if release > recorded_release:
        unlisted_files = traced_files.difference(*(entry["files"] for entry in earlier))
        earlier.append(EarlierRenderer(version=record["version"], files=sorted(unlisted_files)))
        updated["version"] = version
        logger.warning(
            "%s was started with renderer version %s and continues with %s. "
            "renderer.json lists the files that the earlier version traced",
            run.root,
            record["version"],
            version,
        )
    if earlier := [entry for entry in earlier if entry["files"]]:
        updated["earlier"] = earlier
    if updated != record:
        write_json(path, updated)


def _parse_release(version: str) -> tuple[int, ...]:
    """Return the major and minor numbers of a `version` such as "4.5.3 LTS"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def _list_traced_files(run: RunDirectory) -> set[str]:
    patterns = ["bakes/*.npz", "labels/*.json"] if run.render_settings.exact else ["bakes/*.npz"]
    paths = (path for pattern in patterns for path in run.root.glob(pattern))
    return {path.relative_to(run.root).as_posix() for path in paths}
