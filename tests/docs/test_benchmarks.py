"""Run each script in results.md on small inputs, and check the labels and values that it prints.

A duration or a throughput must be present, but its value is never compared with a limit, because
it depends on the machine.
"""

import csv
import json
import math
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tigersynth
from synth.pipeline import train_harmoniser

REPOSITORY_ROOT = Path(__file__).parents[2]
RESULTS_TEXT = (REPOSITORY_ROOT / "docs/results.md").read_text("utf-8")
DOCUMENTED_COMMANDS = {
    name: shlex.split(command)
    for command, name in re.findall(r"^    python (benchmarks/(\w+)\.py.*)", RESULTS_TEXT, re.M)
}


@pytest.fixture
def run_benchmark(tmp_path, monkeypatch, capfd):
    """A function that runs a script's documented command in `tmp_path` and returns its stdout.

    `options` is appended to the command, and `placeholders` replace arguments such as RUN.
    """

    def run_benchmark(name, *options, **placeholders):
        script, *arguments = DOCUMENTED_COMMANDS[name]
        arguments = [placeholders.get(argument, argument) for argument in arguments]
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *map(str, [*arguments, *options])])
        monkeypatch.syspath_prepend(REPOSITORY_ROOT / "benchmarks")
        capfd.readouterr()
        runpy.run_path(str(REPOSITORY_ROOT / script), run_name="__main__")
        output = capfd.readouterr().out
        print(output)  # pytest displays it if an assertion fails
        return output

    return run_benchmark


def assert_finite(report, *labels):
    for label in labels:
        assert math.isfinite(float(report[label])), label


def assert_percentages(report, *labels):
    for label in labels:
        assert 0 <= report[label] <= 100, label


def test_every_script_is_documented_and_tested():
    script_names = {path.stem for path in REPOSITORY_ROOT.glob("benchmarks/*.py")}
    assert set(DOCUMENTED_COMMANDS) == script_names
    tested_names = set(re.findall(r'run_benchmark\(\s*"(\w+)"', Path(__file__).read_text("utf-8")))
    assert tested_names == script_names


@pytest.mark.benchmark_script
def test_speed_reports_run_size_memory_and_times(run_benchmark, tiny_config):
    report = json.loads(
        run_benchmark("speed", "--individuals", 2, "--config", tiny_config, "--samples", 2)
    )
    assert report["pictures"] == 4
    assert 1 <= report["scenes"] <= 3
    assert report["cores"] >= 1
    assert len(report["worker_peak_gb_by_tenth"]) == 10
    assert all(0 <= gigabytes < 4 for gigabytes in report["worker_peak_gb_by_tenth"])
    assert 0 <= report["megabytes_of_bakes"] <= 2
    assert 1 <= report["megabytes_of_the_rest"] <= 30
    assert_finite(report, "help_seconds", "generate_seconds", "generate_cpu_ms_per_flank")
    assert_finite(report, "render_seconds", "seconds_per_bake", "core_ms_per_picture")
    assert_finite(report, "exact_seconds_per_picture", "speed_up")


@pytest.mark.benchmark_script
def test_commands_reports_each_step_as_command_and_call(run_benchmark):
    output = run_benchmark("commands", "--sizes", 4, "--only", "generate", "status", "parse")
    rows = list(csv.DictReader(output.splitlines(), delimiter="\t"))
    assert [(row["step"], row["size"], row["mode"]) for row in rows] == [
        (step, "4", mode)
        for mode in ("command", "call")
        for step in ("generate", "status", "parse, to_code, to_prose")
    ]
    for row in rows:
        assert_finite(row, "seconds")
        if row["mode"] == "command":
            assert 5 < float(row["peak MB"]) < 4000


@pytest.mark.benchmark_script
def test_shards_reports_render_times_and_startup_costs(run_benchmark, tiny_config, tmp_path):
    config_path = tmp_path / "six_scenes.toml"
    config_path.write_text(tiny_config.read_text().replace("scenes = 3", "scenes = 6"))
    report = json.loads(run_benchmark("shards", "--individuals", 6, "--config", config_path))
    assert_finite(report, "local", "two shards")
    assert report["ratio"] == pytest.approx(report["two shards"] / report["local"], abs=0.01)
    for individual_count in (2000, 1_000_000):
        seconds, megabytes = report[f"start-up s and MB, {individual_count} individuals"]
        assert math.isfinite(seconds)
        # The limit is high because a child's ru_maxrss includes the peak of this test process.
        assert 20 < megabytes < 16_000


@pytest.mark.benchmark_script
def test_fidelity_reports_psnr_and_grain_for_six_lights(run_benchmark, reference_run):
    report = json.loads(run_benchmark("fidelity", "--samples", 1, RUN=reference_run))
    means = report["means"]
    for label, minimum, maximum in (
        ("psnr_1_samples", 8, 30),
        ("psnr_shaded", 12, 30),
        ("grain", 0.1, 10),
    ):
        assert len(report[label]) == 6
        assert all(minimum < value < maximum for value in report[label]), label
        assert means[label] == pytest.approx(sum(report[label]) / 6, abs=0.02)
    expected_gap = means["psnr_1_samples"] - means["psnr_shaded"]
    assert report["gap_db"] == pytest.approx(expected_gap, abs=0.02)


@pytest.mark.benchmark_script
def test_fit_shading_reports_bounded_parameters_for_day_and_flash(run_benchmark, reference_run):
    output = run_benchmark("fit_shading", "--scenes", 4, "--samples", 1, RUN=reference_run)
    fits = dict(line.split(": ", 1) for line in output.splitlines())
    assert list(fits) == ["by day", "by flash"]
    assert fits["by day"] != fits["by flash"]
    for fit in fits.values():
        assert re.fullmatch(r"ReliefWeights\(.*\) ScatteringParameters\(.*\)", fit)
        values = [float(text) for text in re.findall(r"-?\d+\.\d+", fit)]
        assert len(values) == 22
        assert 0.1 < max(map(abs, values)) < 10


@pytest.mark.benchmark_script
def test_map_size_reports_quality_that_increases_with_resolution(run_benchmark, reference_run):
    report = json.loads(run_benchmark("map_size", RUN60=reference_run))
    assert list(report) == ["64", "128", "256", "512"]
    for label, minimum, maximum in (("sharpness", 0.6, 1.02), ("psnr", 20, 80)):
        values = [scores[label] for scores in report.values()]
        assert values == sorted(values), label
        assert minimum < values[0] < values[-1] < maximum, label


@pytest.mark.benchmark_script
def test_exact_accuracy_reports_metrics_for_both_galleries(run_benchmark, reference_run, tmp_path):
    model_directory = tmp_path / "model"
    tigersynth.train_retrieval(reference_run, steps=1, output=model_directory)
    report = json.loads(
        run_benchmark("exact_accuracy", "--samples", 1, RUN60=reference_run, MODEL=model_directory)
    )
    assert list(report) == ["shaded", "exact"]
    for metrics in report.values():
        assert metrics["individuals"] == metrics["pictures"] == metrics["queries"] == 2
        assert metrics["top1"] in (0, 50, 100)
        # The correct image has rank 1 or 2, which gives an average precision of 100% or 50%.
        assert metrics["mAP"] == 50 + metrics["top1"] / 2


@pytest.mark.benchmark_script
def test_training_speed_reports_both_loops(run_benchmark, atrw_directory, require_hub_model):
    require_hub_model("timm/resnet18.a1_in1k")
    report = json.loads(
        run_benchmark("training_speed", "--batch", 8, "--steps", 1, ATRW=atrw_directory)
    )
    assert "cpu" in report["ours runs on"].lower()
    assert_finite(report, "plain, all layers", "ours, all layers")
    assert_finite(report, "plain, fixed stem", "ours, fixed stem")


@pytest.mark.benchmark_script
def test_atrw_reports_scores_controls_and_open_set_rates(run_benchmark, atrw_directory):
    report = json.loads(run_benchmark("atrw", ATRW=atrw_directory))
    for label in ("scores", "reranked", "animal hidden", "query mirrored"):
        assert_percentages(report[label], "mmAP", "strict_top1")
    assert report["scores"]["mmAP"] > 80
    assert report["reranked"]["mmAP"] > 80
    assert report["animal hidden"]["mmAP"] < 60
    assert_percentages(
        report["open set"],
        "new called new, at 1% of known",
        "new called new, at the model's threshold",
        "known called new, at the model's threshold",
        "known matched rightly",
        "new matched",
    )
    assert report["open set"]["known matched rightly"] > report["open set"]["new matched"]
    assert report["descriptions"]["queries"] == 4
    assert_percentages(report["descriptions"], "top1")
    assert_finite(report, "all against all, seconds")


@pytest.mark.benchmark_script
def test_validation_reports_identity_and_detection_rates(
    run_benchmark, atrw_directory, demo_survey, tmp_path
):
    tiger_path, empty_path = (
        demo_survey.truth_path.parent / frame.path
        for has_animal in (True, False)
        for frame in [f for f in demo_survey.frames if bool(f.animal) == has_animal][:1]
    )
    (tmp_path / "empty").mkdir()
    shutil.copy(empty_path, tmp_path / "empty")
    truth_text = f"path,animal,infrared,width\n{tiger_path},T1,0,400\n{empty_path},,0,0\n"
    (tmp_path / "truth.csv").write_text(truth_text)
    sections = ("--sections", "identity", "survey", "pasted", "empty")
    options = ("--survey", tmp_path, "--empty", "empty", "--pasted", 2, "--stride", 4, *sections)
    report = json.loads(run_benchmark("validation", *options, ATRW=atrw_directory))
    identity = report["identity"]["labels as published"]
    assert_percentages(identity, "top1", "mAP", "firm")
    assert identity["top1"] > 50
    assert (report["survey"]["tigers"]["count"], report["survey"]["tigers"]["found"]) == (1, 100)
    assert report["pasted"]["two apart"]["count"] == 2 * report["pasted"]["40% wide"]["count"] == 4
    for rates in report["pasted"].values():
        assert 0 <= rates["match"] <= rates["top1"] <= rates["found"] <= 100
    assert report["empty"]["as captured"]["usable"] == 0


@pytest.mark.benchmark_script
def test_survey_reports_accuracy_and_queue_times(run_benchmark, demo_survey, tmp_path):
    survey_directory = tmp_path / "survey"
    shutil.copytree(demo_survey.cards_directory / "2026", survey_directory / "cards/2026")
    shutil.copy(demo_survey.deployments_path, survey_directory)
    header, *lines = demo_survey.truth_path.read_text("utf-8").splitlines(keepends=True)
    season_lines = [line for line in lines if line.startswith("cards/2026/")]
    (survey_directory / "truth.csv").write_text("".join([header, *season_lines]), "utf-8")
    # `--frames 0` omits the timing of 12 MP frames, which takes a minute at its smallest size.
    output = run_benchmark("survey", "--frames", 0, "--events", 10, SURVEY=survey_directory)
    accuracy, queue = (json.loads(output)[key] for key in ("accuracy", "queue"))
    assert accuracy["tiger_events"] == 6
    assert_percentages(accuracy, "events_found_percent", "frames_in_right_event_percent")
    assert accuracy["true_captures_after_review_percent"] == accuracy["events_found_percent"] > 50
    assert accuracy["decisions"] >= 3  # one for each animal that was found
    assert queue["events"] == 10
    assert_finite(queue, "load_seconds", "median_seconds", "max_seconds")


@pytest.mark.benchmark_script
def test_review_reports_the_time_to_the_next_event(run_benchmark):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    report = json.loads(run_benchmark("review", "--events", 8, "--decisions", 2))
    assert (report["events"], report["decisions"]) == (8, 2)
    assert_finite(report, "startup_seconds")
    for label in ("next_event_seconds", "highlights_seconds"):
        assert report[label]
        assert_finite(report[label], *report[label])


@pytest.mark.benchmark_script
def test_describe_reports_precision_recall_and_f1(run_benchmark, rendered_run):
    report = json.loads(run_benchmark("describe", "--split", "train", RUN60=rendered_run))
    precision, recall = report["precision"], report["recall"]
    assert report["pictures"] >= 10
    assert 30 < precision <= 100
    assert 30 < recall <= 100
    assert report["F1"] == pytest.approx(2 * precision * recall / (precision + recall), abs=0.2)


@pytest.mark.benchmark_script
def test_realism_reports_ratio_near_1_when_both_sets_are_renders(
    run_benchmark, rendered_run, atrw_directory, require_hub_model
):
    require_hub_model("facebook/dinov2-small")
    report = json.loads(run_benchmark("realism", RUN60=rendered_run, ATRW=atrw_directory))
    assert 10 <= report["patches"] <= 36
    assert 100 < report["real_halves"] < 3000
    expected_ratio = report["ours_against_real"] / report["real_halves"]
    assert report["ratio"] == pytest.approx(expected_ratio, abs=0.01)
    assert 0.6 < report["ratio"] < 1.4


@pytest.mark.benchmark_script
def test_harmoniser_reports_lower_error_than_no_correction(
    run_benchmark, reference_run, monkeypatch
):
    monkeypatch.setattr(train_harmoniser, "ANIMAL_COUNTS", {"val": 6})
    monkeypatch.setattr(train_harmoniser, "BACKGROUND_COUNTS", {"val": 2})
    monkeypatch.setattr(train_harmoniser, "PAIR_COUNTS", {"val": 60})
    report = json.loads(run_benchmark("harmoniser", RUN60=reference_run))
    assert report["pairs"] == 60
    assert 100 < report["harmonised"] < report["composite"] < 10_000
    assert 100 < report["mean_and_variance"] < 10_000


@pytest.mark.benchmark_script
def test_output_hashes_reports_distinct_hash_for_each_output(run_benchmark):
    output = run_benchmark("output_hashes", "--methods", "retrieval", "--steps", 1)
    hashes = dict(line.split() for line in output.splitlines())
    assert list(hashes) == [
        "run/coats/*/*",
        "run/body.npz",
        "run/bakes/*",
        "run/images/*/*/*",
        "run/masks/*/*/*",
        "run/labels/*",
        "run/metadata.csv",
        "retrieval/model.safetensors",
        "retrieval/log.csv",
        "identify",
        "describe",
    ]
    assert all(re.fullmatch(r"[0-9a-f]{16}", digest) for digest in hashes.values())
    assert len(set(hashes.values())) == len(hashes)
