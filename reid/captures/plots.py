"""The capture matrix of each season, and the accumulation curve."""

import warnings
from collections import Counter
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reid.captures.effort import DAY, Interval, Occasions, Season
from reid.captures.history import Capture, CaptureHistory
from reid.captures.labels import create_labels
from reid.captures.settings import ExportSettings
from synth.io.atomic import open_atomic

FIGURE_WIDTH_INCHES = 9
ROW_HEIGHT_INCHES, EFFORT_HEIGHT_INCHES, MARGIN_HEIGHT_INCHES = 0.2, 1.0, 1.2
MIN_ROW_COUNT, MAX_LABELLED_ROW_COUNT = 5, 150
MAX_NAME_LENGTH = 24
FIRST_CAPTURE_COLOUR, RECAPTURE_COLOUR, EFFORT_COLOUR = "#d95f02", "#1f4e79", "#9aa5ad"


def write_plots(history: CaptureHistory, settings: ExportSettings, directory: Path) -> None:
    """Write capture-matrix-SEASON.png for each season, and accumulation.png."""
    labels = create_labels(season.name for season in history.seasons)
    for season in history.seasons:
        occasions = Occasions.from_season(season, settings)
        figure = _draw_capture_matrix(season, history.list_season_captures(season), occasions)
        _save_figure(figure, directory / f"capture-matrix-{labels[season.name]}.png")
    _save_figure(_draw_accumulation_curves(history), directory / "accumulation.png")


def compute_accumulation_curve(season: Season, captures: list[Capture]) -> list[tuple[float, int]]:
    """Return the effort and the number of individuals at the start, each first capture and the end.

    The effort is in trap days, or in elapsed days if the season has no stations.
    """
    first_times = [capture.start for capture in _get_first_captures(captures).values()]
    points = []
    for index, time in enumerate([season.period.start, *first_times, season.period.stop]):
        period = Interval(season.period.start, time)
        effort = (
            season.compute_effort_days(period) if season.stations else (time - period.start) / DAY
        )
        points.append((effort, min(index, len(first_times))))
    return points


def _get_first_captures(captures: list[Capture]) -> dict[str, Capture]:
    first_captures: dict[str, Capture] = {}
    for capture in captures:
        first_captures.setdefault(capture.individual.name, capture)
    return first_captures


def _draw_capture_matrix(season: Season, captures: list[Capture], occasions: Occasions) -> Figure:
    """Return a plot of individuals against occasions, above the effort of each occasion."""
    first_captures = _get_first_captures(captures)
    row_count = min(max(len(first_captures), MIN_ROW_COUNT), MAX_LABELLED_ROW_COUNT)
    heights = [row_count * ROW_HEIGHT_INCHES, *([EFFORT_HEIGHT_INCHES] if season.stations else [])]
    size = (FIGURE_WIDTH_INCHES, sum(heights) + MARGIN_HEIGHT_INCHES)
    figure = Figure(figsize=size, layout="constrained")
    all_axes = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[
        :, 0
    ]
    _draw_capture_cells(all_axes[0], captures, first_captures, occasions)
    title = f"Season {season.name}: {len(captures)} captures of {len(first_captures)} individuals"
    all_axes[0].set_title(title, loc="left", parse_math=False)
    if season.stations:
        efforts = [season.compute_effort_days(interval) for interval in occasions.list_intervals()]
        edges = [index + 0.5 for index in range(occasions.count + 1)]
        all_axes[1].stairs(efforts, edges, fill=True, color=EFFORT_COLOUR)
        all_axes[1].set_ylabel("trap days")
    day_count = occasions.duration.days
    all_axes[-1].set_xlabel(
        f"occasion ({day_count} {'day' if day_count == 1 else 'days'} each, "
        f"from {occasions.start:%Y-%m-%d %H:%M})"
    )
    all_axes[-1].set_xlim(0.5, occasions.count + 0.5)
    all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _draw_capture_cells(
    axes: Axes, captures: list[Capture], first_captures: dict[str, Capture], occasions: Occasions
) -> None:
    row_indices = {name: index for index, name in enumerate(first_captures)}

    def locate_cell(capture: Capture) -> tuple[int, int]:
        return occasions.get_number(capture.start), row_indices[capture.individual.name]

    first_cells = set(map(locate_cell, first_captures.values()))
    for label, colour, cells in (
        ("first capture", FIRST_CAPTURE_COLOUR, sorted(first_cells)),
        ("recapture", RECAPTURE_COLOUR, sorted(set(map(locate_cell, captures)) - first_cells)),
    ):
        x, y = [x for x, _ in cells], [y for _, y in cells]
        axes.scatter(x, y, marker="s", color=colour, label=label, clip_on=False, zorder=3)
    if len(row_indices) <= MAX_LABELLED_ROW_COUNT:
        counts = Counter(capture.individual.name for capture in captures)
        labels = [f"{name[:MAX_NAME_LENGTH]} ({counts[name]})" for name in row_indices]
        axes.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    axes.set_ylim(max(len(row_indices), 1) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)


def _draw_accumulation_curves(history: CaptureHistory) -> Figure:
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 4.5), layout="constrained")
    axes = figure.subplots()
    for season in history.seasons:
        points = compute_accumulation_curve(season, history.list_season_captures(season))
        axes.step(
            *zip(*points), where="post", label=f"season {season.name}", linewidth=2, alpha=0.8
        )
    has_effort = any(season.stations for season in history.seasons)
    axes.set(xlabel="trap days" if has_effort else "days", ylabel="individuals")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.set_title("Individuals captured at least once", loc="left")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    for text in axes.legend(loc="lower right").get_texts():
        text.set_parse_math(False)
    return figure


def _save_figure(figure: Figure, path: Path) -> None:
    with open_atomic(path) as file, warnings.catch_warnings():
        # The bundled font lacks some scripts. It draws boxes, and the tables have the names.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="png", dpi=120)
