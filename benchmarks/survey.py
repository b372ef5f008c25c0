"""Score `survey` and the review queue against the truth of composed surveys.

    python benchmarks/survey.py SURVEY... [--frames 500] [--events 5000]

Each SURVEY directory holds card dumps, deployments.csv, and truth.csv with the columns path, event
and animal (empty for a frame with no tiger).

`--frames N` also times the command on N and on 10 N frames of 12 MP, 95% of them empty, and samples
its peak memory. They are enlarged frames of the first SURVEY, so its tigers repeat. They take about
1 MB each in the temporary directory.

`--events N` also times the review queue among N constructed events: from the end of a decision to
the next event's candidates, without the web page.

One decision is one action of a reviewer who is always right:
- accepting a grid of one animal's events, however many it shows, plus one for each tile unticked;
- choosing one of an event's five candidates, or "new" if none is right, or "not a tiger";
- naming the animal of an event that has no candidates;
- merging or dismissing a suspected duplicate, or merging a duplicate that was never suspected.
Naming and the last kind of merge need a search of the catalogue by eye, and are also counted as
`manual_searches`. No reviewer can need fewer decisions than there are animals.
"""

import argparse
import csv
import io
import itertools
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image

import tigersynth
from reid.catalogue import decisions
from reid.catalogue.database import Catalogue, open_catalogue
from reid.review.decisions import DecisionRequest, SightingReference, apply_decision
from reid.survey.reports import EventResult
from reid.survey.review_queue import Candidate, FirmGroup, ReviewQueue

BUILDER_PATH = Path(__file__).parents[1] / "tests/survey/builder.py"
FRAME_SIZE = (4000, 3000)
BURST_LENGTH = 3
EMPTY_BURSTS_PER_TIGER_EVENT = 38  # a tiger event has two bursts, so 95% of frames are empty
PLACEHOLDER_TIME = b"2000:01:01 00:00:00"
EVENTS_PER_ANIMAL = 25
TIMED_DECISION_COUNT = 200


class TruthRow(NamedTuple):
    """The true event of one frame, and its animal or an empty string."""

    event: str
    animal: str


def read_truth(directory: Path) -> dict[str, TruthRow]:
    """Return the truth of each frame of the survey in `directory`, by absolute path."""
    with (directory / "truth.csv").open(encoding="utf-8-sig") as file:
        return {
            str((directory / row["path"]).absolute()): TruthRow(row["event"], row["animal"])
            for row in csv.DictReader(file)
        }


def score_events(events: list[EventResult], truth: dict[str, TruthRow]) -> Counter[str]:
    """Count the found events, the frames in the right event, and the proposed pairs of events.

    A true event is found if it has most of the frames of a reported event. Of several such events,
    the largest is the right one. A pair with a missed event counts against recall.
    """
    animal_by_event = {row.event: row.animal for row in truth.values() if row.animal}
    frame_counts: Counter[str] = Counter()
    names_by_event: dict[str, set[str | None]] = defaultdict(set)
    false_event_count = 0
    for event in events:
        true_event, count = Counter(truth[path].event for path in event["paths"]).most_common(1)[0]
        if true_event not in animal_by_event:
            false_event_count += 1
            continue
        frame_counts[true_event] = max(frame_counts[true_event], count)
        names_by_event[true_event] |= {tiger["individual"] for tiger in event["tigers"]} - {None}
    counts = Counter(
        tiger_events=len(animal_by_event),
        found_events=len(frame_counts),
        false_events=false_event_count,
        tiger_frames=sum(bool(row.animal) for row in truth.values()),
        grouped_frames=frame_counts.total(),
        animals=len(set(animal_by_event.values())),
        proposed_animals=len(set().union(*names_by_event.values())),
    )
    for first, second in itertools.combinations(animal_by_event, 2):
        is_true = animal_by_event[first] == animal_by_event[second]
        is_proposed = bool(names_by_event[first] & names_by_event[second])
        counts.update(
            true_pairs=int(is_true),
            true_pairs_of_found_events=int(is_true and {first, second} <= frame_counts.keys()),
            proposed_pairs=int(is_proposed),
            correct_pairs=int(is_true and is_proposed),
        )
    return counts


def confirm_sightings(catalogue: Catalogue, sighting_ids: list[int], name: str | None) -> None:
    """Confirm `sighting_ids` as the individual `name`, or as a new one, as the application does."""
    sightings = [SightingReference(sighting_id=sighting_id) for sighting_id in sighting_ids]
    decision = "accept" if name else "new"
    apply_decision(
        catalogue, DecisionRequest(decision=decision, sightings=sightings, individual=name)
    )


class SimulatedReviewer:
    """Reviews a catalogue through `ReviewQueue`, and counts its decisions by kind."""

    def __init__(self, catalogue: Catalogue, truth: dict[str, TruthRow]) -> None:
        """Prepare to review `catalogue`, whose frames `truth` labels."""
        self.catalogue, self.truth = catalogue, truth
        self.queue = ReviewQueue()
        self.counts: Counter[str] = Counter()

    def review_catalogue(self) -> Counter[str]:
        """Decide everything, the grids first, and return the counts."""
        self.queue.refresh(self.catalogue)
        while self.queue.pending_count:
            if not any(map(self.decide_group, self.queue.list_groups())):
                self.decide_sighting(self.queue.list_pending(1)[0])
            self.queue.refresh(self.catalogue)
        while duplicates := self.queue.list_duplicates(self.catalogue):
            names = duplicates[0].first, duplicates[0].second
            if len(set(map(self.get_individual_animal, names))) == 1:
                decisions.merge_individuals(self.catalogue, *names)
            else:
                decisions.mark_distinct(self.catalogue, *names)
            self.counts["suspected_duplicate"] += 1
            self.queue.refresh(self.catalogue)
        for name, *others in self.get_names_by_animal().values():
            for other in others:
                decisions.merge_individuals(self.catalogue, other, name)
                self.counts["manual_merge"] += 1
        return self.counts

    def decide_group(self, group: FirmGroup) -> bool:
        """Accept the right tiles of `group` and return True, or return False if it has none."""
        animals = {key: self.get_sighting_animal(key) for key in group.sighting_ids}
        animal = Counter(animals.values()).most_common(1)[0][0]
        if group.is_confirmed:
            animal = self.get_individual_animal(group.name)
        accepted_ids = [key for key in animals if animal and animals[key] == animal]
        if accepted_ids:
            confirm_sightings(
                self.catalogue, accepted_ids, group.name if group.is_confirmed else None
            )
            self.counts.update(grid=1, unticked_tile=len(animals) - len(accepted_ids))
        return bool(accepted_ids)

    def decide_sighting(self, sighting_id: int) -> None:
        """Make the one decision that the screen of `sighting_id` allows."""
        item, animal = self.queue.get_item(sighting_id), self.get_sighting_animal(sighting_id)
        candidates = [
            candidate
            for candidate in item.candidates
            if self.get_candidate_animal(candidate) == animal
        ]
        if not animal:
            decisions.reject_images(self.catalogue, item.sighting.image_ids, "not a tiger")
            kind = "not_a_tiger"
        elif candidates:
            if candidates[0].is_confirmed:
                confirm_sightings(self.catalogue, [sighting_id], candidates[0].name)
            else:  # the application confirms the two sightings that were compared
                confirm_sightings(self.catalogue, [sighting_id, candidates[0].sighting_id], None)
            kind = "candidate"
        elif not item.candidates and (names := self.get_names_by_animal().get(animal)):
            confirm_sightings(self.catalogue, [sighting_id], names[0])
            kind = "manual_name"
        else:
            confirm_sightings(self.catalogue, [sighting_id], None)
            kind = "new"
        self.counts[kind] += 1

    def get_sighting_animal(self, sighting_id: int) -> str:
        """Return the true animal of `sighting_id`, or "" if it is a false detection.

        The truth has one tiger in a frame, which is taken to be the frame's largest box.
        """
        images = self.catalogue.get_images(self.catalogue.get_sighting(sighting_id).image_ids)
        for image in images:
            boxes = [other.box for other in self.catalogue.list_file_images(image.file_id)]
            if image.box != max(boxes, key=lambda box: box[2] * box[3]):
                return ""
        return self.truth[images[0].path].animal

    def get_candidate_animal(self, candidate: Candidate) -> str:
        """Return the true animal of the individual, or of the shown sighting, of `candidate`."""
        if candidate.is_confirmed:
            return self.get_individual_animal(candidate.name)
        return self.get_sighting_animal(candidate.sighting_id)

    def get_individual_animal(self, name: str) -> str:
        """Return the true animal of the individual `name`."""
        return self.truth[self.catalogue.list_individual_images(name)[0].path].animal

    def get_names_by_animal(self) -> dict[str, list[str]]:
        """Return the individuals of each true animal."""
        names = defaultdict(list)
        for name in sorted(self.catalogue.get_individual_names()):
            names[self.get_individual_animal(name)].append(name)
        return names

    def count_true_captures(self) -> int:
        """Return the number of true events that are confirmed only as their animal's individual."""
        names_by_event = defaultdict(set)
        for image in self.catalogue.list_images():
            if image.individual:
                names_by_event[self.truth[image.path]].add(image.individual)
        names_by_animal = self.get_names_by_animal()
        return sum(
            list(names) == names_by_animal.get(row.animal) for row, names in names_by_event.items()
        )


def summarise_counts(counts: Counter[str], decision_counts: Counter[str]) -> dict[str, object]:
    """Return the metrics of the `counts` of one or more surveys."""

    def get_percentage(numerator: str, denominator: str) -> float | None:
        total = counts[denominator]
        return round(100 * counts[numerator] / total, 1) if total else None

    return {
        **counts,
        "events_found_percent": get_percentage("found_events", "tiger_events"),
        "frames_in_right_event_percent": get_percentage("grouped_frames", "tiger_frames"),
        "pair_precision_percent": get_percentage("correct_pairs", "proposed_pairs"),
        "pair_recall_percent": get_percentage("correct_pairs", "true_pairs"),
        "pair_recall_of_found_percent": get_percentage(
            "correct_pairs", "true_pairs_of_found_events"
        ),
        "decisions": decision_counts.total(),
        "decisions_by_kind": dict(+decision_counts),
        "manual_searches": decision_counts["manual_name"] + decision_counts["manual_merge"],
        "decisions_per_found_event": round(
            decision_counts.total() / max(counts["found_events"], 1), 3
        ),
        "true_captures_after_review_percent": get_percentage("true_captures", "tiger_events"),
    }


def measure_accuracy(directories: list[Path], model: str | None, work_directory: Path) -> object:
    """Return the metrics of all `directories` together, after printing those of each to stderr."""
    total_counts: Counter[str] = Counter()
    total_decisions: Counter[str] = Counter()
    for index, directory in enumerate(directories):
        path, truth = work_directory / f"accuracy-{index}.db", read_truth(directory)
        report = tigersynth.survey(
            path, directory, deployments=directory / "deployments.csv", model=model
        )
        counts = score_events(report["events"], truth)
        with open_catalogue(path) as catalogue:
            reviewer = SimulatedReviewer(catalogue, truth)
            decision_counts = reviewer.review_catalogue()
            counts["true_captures"] = reviewer.count_true_captures()
        print(directory, json.dumps(summarise_counts(counts, decision_counts)), file=sys.stderr)
        total_counts.update(counts)
        total_decisions.update(decision_counts)
    return summarise_counts(total_counts, total_decisions)


def enlarge_frame(path: str) -> bytes:
    """Return the frame at `path` as a JPEG of FRAME_SIZE, whose time is PLACEHOLDER_TIME."""
    exif, buffer = Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8769)[36867] = PLACEHOLDER_TIME.decode()
    Image.open(path).resize(FRAME_SIZE).save(buffer, "JPEG", quality=85, exif=exif)
    return buffer.getvalue()


def create_distinct_frame(jpeg: bytes, index: int, capture_time: datetime) -> bytes:
    """Return `jpeg` with `capture_time`, and with pixels that differ for each `index`.

    The base-3 digits of `index` are added to the first quantisation steps, which needs no encoding.
    """
    data = bytearray(jpeg.replace(PLACEHOLDER_TIME, f"{capture_time:%Y:%m:%d %H:%M:%S}".encode()))
    first_step = data.index(b"\xff\xdb\x00") + 6  # after the marker, length, table ID and DC step
    for position in range(13):
        index, digit = divmod(index, 3)
        data[first_step + position] += digit
    return bytes(data)


def write_large_survey(directory: Path, truth: dict[str, TruthRow], frame_count: int) -> None:
    """Write `frame_count` frames to `directory`, repeating the bursts of `truth`."""
    paths_by_event = defaultdict(list)
    for path, row in truth.items():
        paths_by_event[row].append(path)
    tiger_events = itertools.cycle(paths for row, paths in paths_by_event.items() if row.animal)
    empty_events = itertools.cycle(paths for row, paths in paths_by_event.items() if not row.animal)
    jpegs: dict[str, bytes] = {}
    frame_index = 0
    for event_index in itertools.count():
        is_tiger = event_index % (EMPTY_BURSTS_PER_TIGER_EVENT + 1) == 0
        start = datetime(2026, 1, 10) + timedelta(minutes=17 * event_index)
        for position, path in enumerate(next(tiger_events if is_tiger else empty_events)):
            if frame_index == frame_count:
                return
            camera, seconds = divmod(position, BURST_LENGTH)
            card = directory / f"S{event_index % 20:02}/Cam{'AB'[camera % 2]}/DCIM/100EK113"
            card.mkdir(parents=True, exist_ok=True)
            jpegs[path] = jpegs.get(path) or enlarge_frame(path)
            capture_time = start + timedelta(seconds=seconds + 40 * camera)
            frame = create_distinct_frame(jpegs[path], frame_index, capture_time)
            (card / f"IMG_{frame_index:06}.JPG").write_bytes(frame)
            frame_index += 1


def time_survey(directory: Path, model: str | None) -> dict[str, float]:
    """Run the command on `directory`, and return its times and its processes' peak memory."""
    command = [sys.executable, "-m", "tigersynth", "survey", f"{directory}.db", str(directory)]
    command += ["--json", *(["--model", model] if model else [])]
    start, peak_bytes, cpu_seconds = time.perf_counter(), 0, {}
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            try:
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(item.memory_info().rss for item in processes))
                cpu_seconds |= {item.pid: sum(item.cpu_times()[:2]) for item in processes}
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        report = json.load(output)
    return {
        "frames": report["new_files"],
        "events": len(report["events"]),
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(sum(cpu_seconds.values()), 1),
        "peak_megabytes": round(peak_bytes / 1e6),
    }


def measure_scaling(
    truth: dict[str, TruthRow], frame_count: int, model: str | None, work_directory: Path
) -> object:
    """Return the cost of `frame_count` frames and of ten times as many."""
    results = []
    for count in (frame_count, 10 * frame_count):
        write_large_survey(work_directory / f"frames-{count}", truth, count)
        results.append(time_survey(work_directory / f"frames-{count}", model))
    small, large = results
    frame_seconds = (large["seconds"] - small["seconds"]) / (large["frames"] - small["frames"])
    return {
        "runs": results,
        "time_ratio": round(large["seconds"] / small["seconds"], 2),
        "extrapolated_minutes_for_50000": round(
            (large["seconds"] + frame_seconds * (50_000 - large["frames"])) / 60, 1
        ),
    }


def measure_queue(event_count: int, work_directory: Path) -> object:
    """Return the time to load the queue of `event_count` events, and to show each next event."""
    path = work_directory / "queue.db"
    animal_count = max(event_count // EVENTS_PER_ANIMAL, 1)
    runpy.run_path(str(BUILDER_PATH))["build_survey_catalogue"](
        path, [index % animal_count for index in range(event_count)], weak=range(0, event_count, 97)
    )
    queue, durations = ReviewQueue(), []
    with open_catalogue(path) as catalogue:
        for _ in range(min(TIMED_DECISION_COUNT, event_count // 2) + 1):
            start = time.perf_counter()
            queue.refresh(catalogue)
            item = queue.get_item(queue.list_pending(1)[0])
            queue.list_groups()  # the page shows their count
            durations.append(time.perf_counter() - start)
            individual = item.individual if item.is_individual_confirmed else None
            confirm_sightings(catalogue, [item.sighting.sighting_id], individual)
    return {
        "events": event_count,
        "load_seconds": round(durations[0], 2),
        "median_seconds": round(statistics.median(durations[1:]), 3),
        "max_seconds": round(max(durations[1:]), 3),
    }


def main() -> None:
    """Print the metrics as JSON."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("surveys", nargs="+", type=Path, metavar="SURVEY")
    parser.add_argument("--model", help="a dense model directory")
    parser.add_argument("--frames", type=int, help="time this many frames, and ten times as many")
    parser.add_argument("--events", type=int, help="time the review queue among this many events")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        report = {"accuracy": measure_accuracy(arguments.surveys, arguments.model, directory)}
        if arguments.frames:
            truth = read_truth(arguments.surveys[0])
            report["scaling"] = measure_scaling(truth, arguments.frames, arguments.model, directory)
        if arguments.events:
            report["queue"] = measure_queue(arguments.events, directory)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
