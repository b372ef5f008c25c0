"""Adding a survey's files to a catalogue. A run can be killed and repeated at any point."""

import contextlib
import functools
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from reid.catalogue.database import Catalogue, MediaFile
from reid.catalogue.extractor import FeatureExtractor
from reid.catalogue.inputs import format_path
from reid.catalogue.storing import store_animal
from reid.survey.ingest_plan import IngestOptions, IngestPlan, plan_ingest
from reid.survey.ingest_report import IngestReport, UnreadFile, log_warnings, summarise_problems
from reid.survey.ingest_times import TimeResolver, get_directory
from reid.survey.layout import Location
from reid.survey.media import FileScan, ScanResult, ScanWorker, scan_files
from synth.common.parallel import WorkerPool
from synth.common.progress import create_progress_bar
from synth.io.videos import is_video

__all__ = ["IngestOptions", "IngestPlan", "IngestReport", "plan_ingest", "run_ingest"]

logger = logging.getLogger(__name__)

SCAN_BATCH_FILE_COUNT = 32  # per transaction, so a kill loses a few seconds of work
UPDATE_BATCH_FILE_COUNT = 2000
MIN_STILLS_PER_WORKER = 100  # below this, starting a process takes longer than it saves
STILLS_PER_VIDEO = 10  # that take as long to scan


class FileSignature(NamedTuple):
    """What identifies a file without reading it. A reused card repeats only the path."""

    path: str  # valid Unicode, as the catalogue stores it
    size_bytes: int | None
    mtime_ns: int | None


class _Source(NamedTuple):
    path: str
    signature: FileSignature
    location: Location


def run_ingest(
    catalogue: Catalogue, edit_id: int, extractor: FeatureExtractor, plan: IngestPlan
) -> IngestReport:
    """Store the table of `plan`, apply it to the stored files, and add the files that are new.

    Args:
        catalogue: The catalogue, with no open transaction.
        edit_id: The edit that every change is part of.
        extractor: The catalogue's model.
        plan: The result of `plan_ingest`.
    """
    run = _IngestRun(catalogue, edit_id, extractor, plan)
    sources = run.list_sources()
    run.update_stored_files(sources)
    run.add_files(list(sources.values()))
    run.report["flagged"] = summarise_problems(catalogue.iterate_files())
    run.log_notes()
    log_warnings(run.report)
    return run.report


class _IngestRun:
    """The state of one call of `run_ingest`."""

    def __init__(
        self, catalogue: Catalogue, edit_id: int, extractor: FeatureExtractor, plan: IngestPlan
    ) -> None:
        self._catalogue = catalogue
        self._edit_id = edit_id
        self._extractor = extractor
        self._plan = plan
        with catalogue.open_transaction():
            deployments = catalogue.replace_deployments(edit_id, plan.deployments)
            for name, value in plan.settings.items():
                catalogue.set_setting(name, value)
        stored_directories = set(map(get_directory, self._iterate_survey_files()))
        self._resolver = TimeResolver(deployments, stored_directories.union(plan.locations))
        self._file_time_count = 0
        self._misfiled_copies = Counter[tuple[str, str | None]]()
        self.report = IngestReport(
            layout=sorted({location.pattern for location in plan.locations.values()}),
            stations=len({location.station for location in plan.locations.values()}),
            deployments=len(deployments),
            files=len(plan.paths),
            new_files=0,
            known_files=0,
            duplicate_files=0,
            tiger_files=0,
            updated_files=0,
            unread=[],
            flagged=[],
        )

    def list_sources(self) -> dict[FileSignature, _Source]:
        """Return the files of the plan by their signatures."""
        sources = {}
        for path in self._plan.paths:
            location = self._plan.locations[os.path.dirname(path)]  # noqa: PTH120 - 5 times as fast
            signature = _read_signature(path)
            sources[signature] = _Source(path, signature, location)
        return sources

    def update_stored_files(self, sources: dict[FileSignature, _Source]) -> None:
        """Apply the plan to the stored files, and remove the unchanged ones from `sources`."""
        options = self._plan.options
        for files in itertools.batched(
            self._iterate_survey_files(), UPDATE_BATCH_FILE_COUNT, strict=False
        ):
            changes = []
            for stored in files:
                source = sources.pop(_get_signature(stored), None)
                self.report["known_files"] += bool(source)
                station, camera = stored.station, stored.camera
                if source and (options.layout or options.deployments or not station):
                    station, camera, _ = source.location
                elif station:
                    station, camera = self._plan.registry.register(station, camera)
                file = replace(stored, station=station, camera=camera)
                if source or not self._plan.paths:
                    file = self._apply_file_time(file)
                if (file := self._resolver.resolve_file(file)) != stored:
                    changes.append((stored, file))
            if changes:
                with self._catalogue.open_transaction():
                    for stored, file in changes:
                        self._update_file(stored, file)

    def add_files(self, sources: list[_Source]) -> None:
        """Scan `sources`, and commit each batch of results."""
        if not sources:
            return
        batches = list(itertools.batched(sources, SCAN_BATCH_FILE_COUNT, strict=False))
        known_count = self.report["known_files"]
        with (
            create_progress_bar("files", known_count + len(sources), known_count, "file") as bar,
            self._scan_batches(batches) as batch_results,
        ):
            for batch, results in zip(batches, batch_results, strict=True):
                with self._catalogue.open_transaction():
                    self._catalogue.check_model_version(self._extractor.version)
                    for source, result in zip(batch, results, strict=True):
                        self._store_result(source, result)
                bar.update(len(batch))

    def log_notes(self) -> None:
        """Warn of the files whose time is their modification time, and of contradictory copies."""
        if self._file_time_count:
            logger.warning("Files dated by their modification time: %d", self._file_time_count)
        for (directory, station), count in self._misfiled_copies.items():
            logger.warning(
                "Skipped (%d): files in %s are copies of files of station %s. Delete the copies "
                "that are in the wrong station's directory, and repeat this command",
                count,
                directory,
                station,
            )

    def _iterate_survey_files(self) -> Iterator[MediaFile]:
        return (file for file in self._catalogue.iterate_files() if file.mtime_ns is not None)

    @contextlib.contextmanager
    def _scan_batches(
        self, batches: list[tuple[_Source, ...]]
    ) -> Iterator[Iterator[list[ScanResult]]]:
        """Provide the results of `batches` in order, from worker processes if there are many."""
        catalogue, extractor, plan = self._catalogue, self._extractor, self._plan
        tasks = [[source.path for source in batch] for batch in batches]
        load = sum(
            STILLS_PER_VIDEO if is_video(Path(path)) else 1 for task in tasks for path in task
        )
        useful_count = len(tasks) if plan.options.workers else load // MIN_STILLS_PER_WORKER
        if (worker_count := min(plan.worker_count, useful_count)) <= 1:
            yield (scan_files(catalogue, extractor, task) for task in tasks)
            return
        create_worker = functools.partial(
            ScanWorker, catalogue.path, extractor.name, extractor.version, plan.options.gpu
        )
        with WorkerPool(create_worker, worker_count) as pool:
            yield pool.map_tasks("scan_files", tasks)

    def _store_result(self, source: _Source, scan: ScanResult) -> None:
        if isinstance(scan, str):
            reason = scan.encode(errors="replace").decode()
            self.report["unread"].append(UnreadFile(path=source.signature.path, reason=reason))
        elif stored := self._find_stored_file(source, scan):
            self._store_known_file(source, scan, stored)
        elif scan.metadata is None:
            reason = "another command removed it from the catalogue meanwhile. Repeat this command"
            self._store_result(source, reason)
        else:
            file = MediaFile(
                path=source.signature.path,
                status="tiger" if scan.animals else "empty",
                is_video=scan.duration_seconds is not None,
                duration_seconds=scan.duration_seconds,
            )
            file_id = self._catalogue.insert_file(
                self._edit_id, self._apply_scan(file, source, scan)
            )
            for animal, frame_seconds in scan.animals:
                version = self._extractor.version
                store_animal(
                    self._catalogue, self._edit_id, version, file_id, animal, frame_seconds
                )
            self.report["new_files"] += 1
            self.report["tiger_files"] += bool(scan.animals)

    def _find_stored_file(self, source: _Source, scan: FileScan) -> MediaFile | None:
        """Return the stored file with the bytes of `scan`, or one that differs only in its tags."""
        stored = self._catalogue.find_file(scan.file_hash)
        if stored or scan.metadata is None:
            return stored
        # Equal pixels alone prove nothing, because a failed flash gives many equal black frames.
        stored = self._catalogue.find_file_by_path(source.signature.path)
        if stored and stored.pixel_hash == scan.pixel_hash:
            return stored
        stored = self._catalogue.find_file(None, scan.pixel_hash)
        return stored if stored and stored.camera_time == scan.metadata.capture_time else None

    def _store_known_file(self, source: _Source, scan: FileScan, stored: MediaFile) -> None:
        """Record that `stored` has moved to `source`, unless that is a copy of it."""
        is_copy = stored.path != source.signature.path and stored.mtime_ns is not None
        if is_copy and _read_signature(stored.path) == _get_signature(stored):
            self.report["duplicate_files"] += 1
            if stored.station != source.location.station:
                self._misfiled_copies[str(Path(source.path).parent), stored.station] += 1
        else:
            self.report["known_files"] += 1
            self._update_file(stored, self._apply_scan(stored, source, scan))

    def _apply_scan(self, file: MediaFile, source: _Source, scan: FileScan) -> MediaFile:
        """Return `file` with the path and location of `source`, and the metadata of `scan`."""
        file = replace(
            file,
            path=source.signature.path,
            size_bytes=source.signature.size_bytes,
            mtime_ns=source.signature.mtime_ns,
            file_hash=scan.file_hash,
            pixel_hash=scan.pixel_hash or file.pixel_hash,
            station=source.location.station,
            camera=source.location.camera,
            camera_model=(scan.metadata and scan.metadata.camera) or file.camera_model,
            camera_time=(scan.metadata and scan.metadata.capture_time)
            or file.camera_time
            or file.capture_time,  # as the user gave it to `enroll`
        )
        return self._resolver.resolve_file(self._apply_file_time(file))

    def _apply_file_time(self, file: MediaFile) -> MediaFile:
        if file.camera_time or file.mtime_ns is None or not self._plan.options.use_file_times:
            return file
        self._file_time_count += 1
        # A card stores the camera's wall-clock time, which the system reads as its own local time.
        return replace(file, camera_time=datetime.fromtimestamp(file.mtime_ns // 10**9))

    def _update_file(self, stored: MediaFile, file: MediaFile) -> None:
        self._catalogue.update_file(self._edit_id, file)
        old_labels, new_labels = (
            (f.station, f.camera, f.capture_time, f.problem) for f in (stored, file)
        )
        self.report["updated_files"] += old_labels != new_labels


def _get_signature(file: MediaFile) -> FileSignature:
    return FileSignature(file.path, file.size_bytes, file.mtime_ns)


def _read_signature(path: str) -> FileSignature:
    """Return the signature of the file at `path`, with no size or time if it is inaccessible."""
    stored_path = path if path.isascii() else format_path(Path(path))
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return FileSignature(stored_path, None, None)
    return FileSignature(stored_path, status.st_size, status.st_mtime_ns)
