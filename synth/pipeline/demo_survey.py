"""A small camera-trap survey, composed from the renders of a run, with its ground truth."""

import csv
import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFilter
from pydantic import TypeAdapter

from synth.ace.sequence import Side
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.compositing.backgrounds import generate_background
from synth.io.atomic import write_bytes
from synth.io.csv_files import encode_csv
from synth.io.images import read_generated_image
from synth.io.output_checks import check_output_directory
from synth.runs.directory import RunDirectory
from synth.runs.records import MetadataRow

SIDES: tuple[Side, Side] = ("left", "right")
CAMERAS = ("CamA", "CamB")  # a facing pair
CLOCK_ERROR_SECONDS = {"CamA": 0, "CamB": 40}
BURST_LENGTH = 3
FIRST_YEAR = 2025
SEASON_DAYS = 30
OUTAGE_DAYS = range(12, 17)  # of each season, for the second camera of the first station
DAY_HOURS, NIGHT_HOURS = (7, 8, 16, 17), (1, 3, 4, 20, 21, 22)
GRID_ORIGIN_DEGREES = (22.30, 80.60)  # latitude and longitude of the first station
GRID_SPACING_DEGREES = 0.02
ANIMAL_WIDTH_FRACTIONS = (0.38, 0.5)  # of the frame's width
STEP_WIDTH_FRACTION = 0.14  # the animal's displacement between the frames of a burst
VIEWS_PER_FLANK = 4
MAX_EVENTS_PER_SEASON = 200  # each needs an hour of its own, by day and by night in turn
JPEG_QUALITY = 88
DEPLOYMENT_COLUMNS = ("station", "camera", "latitude", "longitude", "start", "end", "outages")


@dataclass(frozen=True)
class DemoSurveySettings:
    """The size of a demo survey, and the seed of its sampling."""

    animal_count: int = 4
    station_count: int = 4
    season_count: int = 2
    tiger_events_per_season: int = 6
    empty_events_per_season: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        """Raise TigersynthError if a season cannot hold its events."""
        event_count = self.tiger_events_per_season + self.empty_events_per_season
        if event_count > MAX_EVENTS_PER_SEASON:
            raise TigersynthError(
                f"a season holds at most {MAX_EVENTS_PER_SEASON} events, got {event_count}. "
                "Increase season_count instead"
            )


class TruthRow(NamedTuple):
    """A row of truth.csv. The box is in fractions of the frame, and None in an empty frame."""

    path: str  # relative to the directory of truth.csv
    event: str
    station: str
    camera: str
    time: str  # without the camera's clock error
    animal: str  # "" in an empty frame, as is `flank`
    flank: str
    infrared: int
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None


@dataclass(frozen=True)
class DemoSurvey:
    """The files of a demo survey, and the ground truth of each frame in time order."""

    cards_directory: Path
    deployments_path: Path
    truth_path: Path
    frames: list[TruthRow]


@dataclass(frozen=True)
class _Event:
    name: str
    station_index: int
    time: datetime
    animal_index: int | None  # None is a false trigger
    cameras: tuple[str, ...]

    @property
    def is_infrared(self) -> bool:
        return self.time.hour in NIGHT_HOURS


def write_demo_survey(
    run: RunDirectory, output_directory: Path, settings: DemoSurveySettings | None = None
) -> DemoSurvey:
    """Write the card dumps, deployments.csv and truth.csv of a survey of the animals of `run`.

    Args:
        run: A rendered run with at least `settings.animal_count` animals.
        output_directory: A new or empty directory, or an earlier output with the same settings.
        settings: None selects the defaults.
    """
    settings = settings or DemoSurveySettings()
    survey = _locate_files(output_directory)
    run.check_finished("render")
    check_output_directory(survey.deployments_path, "a demo survey")
    composer = _FrameComposer(run, output_directory, settings)
    write_bytes(survey.deployments_path, encode_csv(_list_deployment_rows(settings)))
    for season_index in range(settings.season_count):
        for event in _sample_events(settings, season_index):
            survey.frames.extend(composer.write_event(event))
    write_bytes(survey.truth_path, encode_csv([TruthRow._fields, *survey.frames]))
    return survey


def read_demo_survey(directory: Path) -> DemoSurvey:
    """Return the survey that `write_demo_survey` wrote to `directory`."""
    survey = _locate_files(directory)
    _, *rows = csv.reader(survey.truth_path.read_text("utf-8-sig").splitlines())
    parse_row = TypeAdapter(TruthRow).validate_python
    box_index = TruthRow._fields.index("x")
    survey.frames.extend(parse_row(row if row[box_index] else row[:box_index]) for row in rows)
    return survey


def _locate_files(directory: Path) -> DemoSurvey:
    return DemoSurvey(
        directory / "cards", directory / "deployments.csv", directory / "truth.csv", []
    )


def _get_season_start(season_index: int) -> datetime:
    return datetime(FIRST_YEAR + season_index, 1, 10)


def _format_station(station_index: int) -> str:
    return f"S{station_index + 1:02}"


def _list_deployment_rows(settings: DemoSurveySettings) -> list[tuple[object, ...]]:
    """Return the header and a row for each season, station and camera, on a square grid."""
    rows: list[tuple[object, ...]] = [DEPLOYMENT_COLUMNS]
    column_count = int(np.ceil(np.sqrt(settings.station_count)))
    for season_index, station_index, camera in itertools.product(
        range(settings.season_count), range(settings.station_count), CAMERAS
    ):
        grid_position = np.array(divmod(station_index, column_count))
        coordinates = (GRID_ORIGIN_DEGREES + GRID_SPACING_DEGREES * grid_position).round(4)
        first_day, last_day, *outage_days = (
            (_get_season_start(season_index) + timedelta(days=day)).date()
            for day in (0, SEASON_DAYS - 1, OUTAGE_DAYS[0], OUTAGE_DAYS[-1])
        )
        has_outage = (station_index, camera) == (0, CAMERAS[1])
        outage = "/".join(map(str, outage_days)) if has_outage else ""
        station = _format_station(station_index)
        rows.append((station, camera, *coordinates.tolist(), first_day, last_day, outage))
    return rows


def _sample_events(settings: DemoSurveySettings, season_index: int) -> list[_Event]:
    """Return the events of one season in time order. Its last tiger event is in the outage."""
    rng = create_rng(settings.seed, "demo survey events", season_index)
    is_last_season = season_index == settings.season_count - 1
    present_count = settings.animal_count if is_last_season else max(settings.animal_count - 1, 1)
    tiger_event_count = settings.tiger_events_per_season
    animal_indices = [(-1 - index) % present_count for index in range(tiger_event_count)]
    visitors: list[int | None] = [*animal_indices, *[None] * settings.empty_events_per_season]
    # Events have distinct hours, so that no two of them overlap.
    hours = [24 * day + hour for day in range(SEASON_DAYS) for hour in (*DAY_HOURS, *NIGHT_HOURS)]
    unused_hours = rng.permutation(hours).tolist()
    events = []
    for index, animal_index in enumerate(visitors):
        is_one_sided = index == tiger_event_count - 1
        allowed_hours = DAY_HOURS if index % 2 == 0 else NIGHT_HOURS
        hour = next(
            hour
            for hour in unused_hours
            if hour % 24 in allowed_hours and (hour // 24 in OUTAGE_DAYS) == is_one_sided
        )
        unused_hours.remove(hour)
        start = _get_season_start(season_index)
        time = start + timedelta(hours=hour, seconds=int(rng.integers(1200)))
        station_index = 0 if is_one_sided else int(rng.integers(settings.station_count))
        cameras = CAMERAS[:1] if is_one_sided or animal_index is None else CAMERAS
        events.append(_Event(f"{start.year}-{index}", station_index, time, animal_index, cameras))
    return sorted(events, key=lambda event: event.time)


class _FrameComposer:
    """Pastes the run's animals into each camera's view, and numbers the files as a camera does."""

    def __init__(self, run: RunDirectory, directory: Path, settings: DemoSurveySettings) -> None:
        self._run, self._directory, self._seed = run, directory, settings.seed
        self._views = _select_views(run, settings.animal_count)
        self._view_use_counts: Counter[str] = Counter()
        self._frame_counts: Counter[str] = Counter()
        self._backgrounds: dict[int, Image.Image] = {}

    def write_event(self, event: _Event) -> Iterator[TruthRow]:
        """Write a burst from each camera of `event`, and yield the truth of each frame."""
        rng = create_rng(self._seed, "demo survey frames", event.name)
        sides = SIDES if rng.random() < 0.5 else SIDES[::-1]
        station = _format_station(event.station_index)
        for camera_index, (camera, side) in enumerate(zip(event.cameras, sides)):
            background = self._get_background(len(CAMERAS) * event.station_index + camera_index)
            animal = self._load_animal(event, side, background.width, rng)
            for frame_index in range(BURST_LENGTH):
                frame = _light_background(background, event.is_infrared)
                # An animal that shows its left flank walks to the left.
                step_count = (frame_index - BURST_LENGTH // 2) * (-1 if side == "left" else 1)
                box = _paste_animal(frame, animal, step_count) if animal else ()
                card_directory = f"cards/{event.time.year}/{station}/{camera}"
                self._frame_counts[card_directory] += 1
                file_name = f"IMG_{self._frame_counts[card_directory]:04}.JPG"
                path = f"{card_directory}/DCIM/100EK113/{file_name}"
                time = event.time + timedelta(seconds=frame_index)
                clock_time = time + timedelta(seconds=CLOCK_ERROR_SECONDS[camera])
                data = _encode_frame(frame, clock_time, event.is_infrared, rng)
                write_bytes(self._directory / path, data)
                name, flank = (
                    ("", "") if event.animal_index is None else (f"T{event.animal_index + 1}", side)
                )
                is_infrared = int(event.is_infrared)
                yield TruthRow(
                    path, event.name, station, camera, str(time), name, flank, is_infrared, *box
                )

    def _get_background(self, index: int) -> Image.Image:
        if index not in self._backgrounds:
            self._backgrounds[index] = Image.fromarray(generate_background(self._seed, index).image)
        return self._backgrounds[index]

    def _load_animal(
        self, event: _Event, side: Side, frame_width: int, rng: np.random.Generator
    ) -> Image.Image | None:
        """Return the least used view of a flank as RGBA, or None for a false trigger."""
        if event.animal_index is None:
            return None
        view = min(
            self._views[event.animal_index][side],
            key=lambda row: (
                self._view_use_counts[row["path"]],
                row["light"] == "infrared" and not event.is_infrared,
            ),
        )
        self._view_use_counts[view["path"]] += 1
        animal = Image.fromarray(read_generated_image(self._run.root / view["path"]))
        mask = Image.fromarray(read_generated_image(self._run.root / view["mask"], grey=True))
        animal.putalpha(mask.filter(ImageFilter.GaussianBlur(0.7)))
        animal = animal.crop(mask.getbbox())
        width = frame_width * rng.uniform(*ANIMAL_WIDTH_FRACTIONS)
        scale = width / max(animal.width, 1.5 * animal.height)
        size = (round(scale * animal.width), round(scale * animal.height))
        return animal.resize(size, Image.Resampling.LANCZOS)


def _select_views(run: RunDirectory, animal_count: int) -> list[dict[str, list[MetadataRow]]]:
    """Return, for each animal and side, the images that show the most stripes, best first."""
    views: dict[str, dict[str, list[MetadataRow]]] = defaultdict(lambda: defaultdict(list))
    for row in run.read_metadata():
        views[row["animal"]][row["orientation"]].append(row)
    animals = [flanks for flanks in views.values() if len(flanks) == len(SIDES)]
    if len(animals) < animal_count:
        raise TigersynthError(
            f"{run.root} has {len(animals)} animals with both flanks, but animal_count is "
            f"{animal_count}. Generate a run of at least {2 * animal_count} individuals"
        )
    return [
        {side: sorted(rows, key=_rank_view)[:VIEWS_PER_FLANK] for side, rows in flanks.items()}
        for flanks in animals[:animal_count]
    ]


def _rank_view(row: MetadataRow) -> int:
    """Return a sort key that is lower for an ACE code with more visible tokens and fewer gaps."""
    return 3 * row["ace"].count("?") - row["ace"].count(",")


def _light_background(background: Image.Image, is_infrared: bool) -> Image.Image:
    """Return a copy of `background`. At night it is lit by a flash that reaches the foreground."""
    if not is_infrared:
        return background.copy()
    gain = np.linspace(0.15, 0.85, background.height, dtype=np.float32)[:, None, None]
    return Image.fromarray((np.asarray(background) * gain).astype(np.uint8))


def _paste_animal(frame: Image.Image, animal: Image.Image, step_count: int) -> tuple[float, ...]:
    """Paste `animal`, `step_count` steps right of the centre, and return its fractional box."""
    left = round(frame.width * (0.5 + step_count * STEP_WIDTH_FRACTION) - animal.width / 2)
    top = round(0.88 * frame.height) - animal.height
    frame.paste(animal, (left, top), animal)
    return tuple(np.divide((left, top, *animal.size), 2 * frame.size).round(4).tolist())


def _encode_frame(
    frame: Image.Image, clock_time: datetime, is_infrared: bool, rng: np.random.Generator
) -> bytes:
    """Return `frame` as a JPEG file with sensor noise and a camera trap's EXIF tags."""
    if is_infrared:
        frame = frame.convert("L", (0.8, 0.2, 0, 0)).convert("RGB")  # orange fur is bright
    noise_amplitude = 6 if is_infrared else 2
    shape = (frame.height, frame.width, 1)
    noise = rng.integers(-noise_amplitude, noise_amplitude + 1, shape, np.int16)
    pixels = (np.asarray(frame) + noise).clip(0, 255).astype(np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Model] = "tigersynth", "demo"
    exif_time = clock_time.strftime("%Y:%m:%d %H:%M:%S")
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = exif_time
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY, exif=exif)
    return buffer.getvalue()
