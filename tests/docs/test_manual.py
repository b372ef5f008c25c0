"""Runs every command and example in the manual at a reduced size, and checks what each produces.

The function `check_COMMAND` asserts what that command must print and write.
"""

import csv
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from PIL import Image

import tigersynth
from reid.dense import thresholds
from reid.settings import SETTINGS_CLASSES
from synth.common.errors import TigersynthError
from synth.config.settings import GenerateSettings, RenderSettings
from synth.harmoniser.network import LAYER_SHAPES, load_harmoniser
from synth.io.assets import get_asset_path
from synth.pipeline import train_harmoniser
from synth.renderers.blender import DEBIAN_LIBRARIES
from synth.runs.directory import RunDirectory
from tigersynth.api import diagnostics
from tigersynth.cli import cli

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGE_TEXTS = {
    path: path.read_text("utf-8")
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
SMALL_CONFIG = """
[render]
size = 96
subpixels = 1
hairs = 2000
exact_samples = 2
[train]
batch = 8
height = 64
width = 96
"""
DENSE_CONFIG = """
[train]
batch = 4
frames = 1
library_coats = 64
"""
INDIVIDUAL_COUNT, SCENE_COUNT, VIEW_COUNT, STEP_COUNT = 12, 3, 2, 2
RENDER_OPTIONS = f"--config small.toml --scenes {SCENE_COUNT} --views {VIEW_COUNT}"
TRAIN_OPTIONS = f"--config small.toml --steps {STEP_COUNT}"
# Appended to the manual's command line, so that they override its options.
SIZE_OPTIONS_BY_COMMAND = {
    "generate": f"--individuals {INDIVIDUAL_COUNT}",
    "render": f"{RENDER_OPTIONS} --workers 1",
    "farm": f"{RENDER_OPTIONS} --shards 2 --cpus 1",
    "preview": "--count 2",
    "survey": "--workers 1",
    "review": "--list",  # tests/review runs the server
    "train-harmoniser": f"--steps {STEP_COUNT}",
    "train-retrieval": TRAIN_OPTIONS,
    "train-reid": TRAIN_OPTIONS,
    "sweep": TRAIN_OPTIONS,
}
# The individuals that the manual edits. Their flanks alternate between left and right.
KNOWN_NAMES = ("tiger-3", "tiger-9", "tiger-4", "tiger-5")
IMAGES_PER_DIRECTORY = 6  # in `image_set`
SURVEY_PAGES = ("captures", "review", "survey", "survey-inputs")


@dataclass(frozen=True)
class Invocation:
    """A finished command."""

    options: SimpleNamespace  # as click parsed them, with their defaults
    stdout: str
    previous_individuals: dict[str, int]  # image counts in tigers.db before the command

    @property
    def fields(self):
        """The unindented "key: value" lines of `stdout`."""
        return dict(re.findall(r"^(\w[\w ]*): (.*)$", self.stdout, re.MULTILINE))


def find_code_blocks(language):
    """Return the page name and the text of each fenced block of `language` in the manual."""
    return [
        (path.stem, block)
        for path, text in PAGE_TEXTS.items()
        for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def build_arguments(line):
    """Return the arguments of the manual's command `line`, with options that reduce its size."""
    line = re.sub(r"^(\./dev )?tigersynth |--minutes \d+|\s+#.*", "", line)
    arguments = shlex.split(line.replace("0,200,400", "0,4"))
    if arguments[0] == "train-reid" and "dense" in arguments:
        # Two steps from random weights would detect no tiger.
        return [*arguments, *f"--config dense.toml --steps {STEP_COUNT} --from shipped".split()]
    return arguments + shlex.split(SIZE_OPTIONS_BY_COMMAND.get(arguments[0], ""))


def parse_options(command_name, *arguments):
    """Return the parameters of a command as click parses them, with their defaults."""
    context = cli.commands[command_name].make_context(command_name, list(arguments))
    return SimpleNamespace(**context.params)


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def count_images_by_individual():
    if not Path("tigers.db").exists():
        return {}
    individuals = tigersynth.individuals("tigers.db")["individuals"]
    return {row["identity"]: row["left"] + row["right"] + row["unsure"] for row in individuals}


def assert_image_has_content(path):
    assert np.asarray(Image.open(path)).std() > 10


def assert_run_is_rendered(run_path):
    """Assert that the run has VIEW_COUNT images of each coat, and return their number."""
    rows = read_csv_rows(Path(run_path, "metadata.csv"))
    assert len(rows) == VIEW_COUNT * len(list(Path(run_path).glob("coats/*/*.png"))) > 0
    assert all(Path(run_path, row[column]).is_file() for row in rows for column in ("path", "mask"))
    return len(rows)


def assert_model_is_trained(model_path, method):
    metadata = read_json(Path(model_path, "model.json"))
    assert (metadata["method"], metadata["steps"]) == (method, STEP_COUNT)
    assert Path(model_path, "model.safetensors").stat().st_size > 100_000


def assert_metrics_are_printed(stdout):
    for name in ("mAP", "top1", "top5"):
        assert 0 <= float(re.search(rf"^ *{name}: ([\d.]+)", stdout, re.MULTILINE)[1]) <= 100


def check_demo(invocation):
    if invocation.options.survey:
        fields = invocation.fields
        assert int(fields["frames"]) == len(list(Path(fields["cards"]).rglob("*.JPG"))) > 0
        commands = re.findall(r"^  tigersynth (.*)", invocation.stdout, re.MULTILINE)
        survey, review, captures = (parse_options(*shlex.split(line)) for line in commands)
        assert (*survey.directories, survey.deployments) == (fields["cards"], fields["deployments"])
        assert survey.catalogue == review.catalogue == captures.catalogue
        return
    assert_image_has_content(invocation.fields["sheet"])
    assert tigersynth.status(invocation.fields["run"])["finished"]
    assert_model_is_trained(invocation.fields["model"], "retrieval")
    assert_metrics_are_printed(invocation.stdout)


def check_doctor(invocation):
    checks = re.findall(r"^(ok|optional|MISSING) +(.*)", invocation.stdout, re.MULTILINE)
    assert "MISSING" not in dict(checks)
    passed_text = "\n".join(text for status, text in checks if status == "ok").lower()
    assert (invocation.options.backend or "python") in passed_text


def check_generate(invocation):
    run_path = invocation.options.run
    assert invocation.fields == {"run": run_path, "individuals": str(INDIVIDUAL_COUNT)}
    assert len(list(Path(run_path).glob("coats/*/*.png"))) == INDIVIDUAL_COUNT


def check_render(invocation):
    options, fields = invocation.options, invocation.fields
    assert (fields["run"], fields["finished"]) == (options.run, str(not options.shard))
    if options.shard:
        assert read_json(Path(options.run, "run.json"))["render"]["settings"]["views"] == VIEW_COUNT
        assert not Path(options.run, "metadata.csv").exists()
    else:
        assert int(fields["pictures"]) == assert_run_is_rendered(options.run)
        assert int(fields["scenes"]) == SCENE_COUNT


def check_farm(invocation):
    assert invocation.fields["shards"] == "2"
    if invocation.options.engine == "slurm":
        steps = re.findall(r"^ +\d+ +(\w+) +\d+$", invocation.stdout, re.MULTILINE)
        assert steps == ["bakes", "pictures", "index"]
        assert_run_is_rendered(invocation.options.run)
    else:
        template = read_json(invocation.fields["template"])
        assert template["specificationVersion"].startswith("jobtemplate-")
        assert [step["name"] for step in template["steps"]] == ["Bakes", "Pictures", "Index"]


def check_status(invocation):
    is_finished = Path(invocation.options.run, "metadata.csv").exists()
    assert (invocation.fields["finished"], invocation.fields["failed"]) == (str(is_finished), "0")


def check_preview(invocation):
    assert_image_has_content(invocation.fields["sheet"])
    if blend_path := invocation.options.blend:
        assert invocation.fields["blend"] == blend_path
        zstandard_magic = bytes.fromhex("28b52ffd")
        assert Path(blend_path).read_bytes().startswith((b"BLENDER", zstandard_magic))


def check_export(invocation):
    options = invocation.options
    file_names = sorted(path.name for path in Path(options.output).iterdir())
    assert invocation.fields["files"].split(", ") == file_names
    if options.format == "hda":
        assert "tiger.hda" in file_names
    if options.format == "coco":
        documents = map(read_json, Path(options.output).glob("annotations/*.json"))
        annotation_count = sum(len(document["annotations"]) for document in documents)
        assert annotation_count == len(read_csv_rows(Path(options.run, "metadata.csv")))


def check_train_harmoniser(invocation):
    weights = load_harmoniser(Path(invocation.options.output))
    assert {name: weights[f"{name}.weight"].shape for name in LAYER_SHAPES} == LAYER_SHAPES
    for name in ("composite", "mean and variance", "harmonised"):
        assert 0 < float(invocation.fields[name]) < math.inf


def check_train_retrieval(invocation):
    check_train_reid(invocation, "retrieval")


def check_train_reid(invocation, method=None):
    fields, model_path = invocation.fields, invocation.options.output
    assert (fields["model"], fields["steps"]) == (model_path, str(STEP_COUNT))
    assert_model_is_trained(model_path, method or invocation.options.method)


def check_evaluate(invocation):
    assert invocation.fields["split"] == invocation.options.split
    assert_metrics_are_printed(invocation.stdout)
    if ranking_path := invocation.options.ranking:
        image_count = int(invocation.fields["pictures"])
        ranking = read_json(ranking_path)
        assert [len(query["ans_ids"]) for query in ranking] == [image_count - 1] * image_count


def check_search(invocation):
    rows = re.findall(r"^ +(\S+) +(-?[\d.]+) +(\S+\.jpg)$", invocation.stdout, re.MULTILINE)
    identities, scores, paths = zip(*rows)
    assert 1 < len(set(identities)) == len(rows) <= invocation.options.top
    assert list(scores) == sorted(scores, key=float, reverse=True)
    assert all(Path(path).is_file() for path in paths)


def check_sweep(invocation):
    rows = read_csv_rows(invocation.fields["table"])
    if expected_values := invocation.options.values:
        assert [float(row["value"]) for row in rows] == list(expected_values)
    assert len(rows) > 1
    assert all(0 <= float(row["top1"]) <= float(row["top5"]) <= 100 for row in rows)
    assert_image_has_content(invocation.fields["plot"])


def check_fetch(invocation):
    model_names = invocation.fields["models"].split(", ")
    weight_paths = list(Path(invocation.options.output).rglob("*.safetensors"))
    assert len(weight_paths) == len(model_names)


def check_calibrate(invocation):
    stored = read_json(Path(invocation.options.model, "model.json"))["thresholds"]
    for name in ("match", "new", "flanks", "queries"):
        assert float(invocation.fields[name]) == stored[name]
    assert stored["match"] >= stored["new"]
    assert stored["queries"] > 0


def check_enroll(invocation):
    image_counts = count_images_by_individual()
    enrolled_count = int(invocation.fields["enrolled"])
    assert int(invocation.fields["individuals"]) == len(image_counts)
    assert (
        sum(image_counts.values()) == sum(invocation.previous_individuals.values()) + enrolled_count
    )
    if invocation.options.photos == ("known_tigers",):
        assert set(image_counts) == set(KNOWN_NAMES)
    else:  # results.csv, in which every decision is "new"
        assert "tiger-1" in image_counts.keys() - invocation.previous_individuals.keys()


def check_identify(invocation):
    options, stdout = invocation.options, invocation.stdout
    if options.text:
        assert "a description only ranks candidates" in stdout
        # The description faces left.
        assert set(re.findall(r"^(tiger-\d) ", stdout, re.MULTILINE)) == set(KNOWN_NAMES[::2])
        return
    # trap_07 shows an individual that is not enrolled.
    verdicts = re.findall(r"^trap_07/\S+ +(new|uncertain|unusable|no tiger) ", stdout, re.MULTILINE)
    assert len(verdicts) == IMAGES_PER_DIRECTORY
    if options.output:
        assert [row["verdict"] for row in read_csv_rows(options.output)] == verdicts
    if options.report:
        html = Path(options.report).read_text("utf-8")
        assert html.count('class="verdict ') == IMAGES_PER_DIRECTORY
        assert "<svg" in html


def check_describe(invocation):
    path, code, prose, *drawing_paths, summary = map(str.strip, invocation.stdout.splitlines())
    assert summary == "unreadable: 0"
    assert (path,) == invocation.options.photos
    assert tigersynth.to_code(tigersynth.parse(prose)) == code
    assert len(drawing_paths) == bool(invocation.options.draw)
    for drawing_path in drawing_paths:
        assert_image_has_content(drawing_path)


def check_individuals(invocation):
    rows = re.findall(r"^ +(\S+) +(\d+) +(\d+) +(\d+)$", invocation.stdout, re.MULTILINE)
    assert [name for name, *_ in rows] == sorted(KNOWN_NAMES)
    assert invocation.fields["animals at least"] == "2"


def assert_images_are_reassigned(invocation, old_name, new_name):
    expected_counts = dict(invocation.previous_individuals)
    image_count = expected_counts.pop(old_name)
    if new_name:
        expected_counts[new_name] = expected_counts.get(new_name, 0) + image_count
    assert count_images_by_individual() == expected_counts
    assert int(invocation.fields["photos"]) == image_count


def check_rename(invocation):
    assert_images_are_reassigned(invocation, invocation.options.old, invocation.options.new)


def check_merge(invocation):
    assert_images_are_reassigned(invocation, invocation.options.name, invocation.options.into)


def check_link(invocation):
    assert_images_are_reassigned(invocation, invocation.options.right, invocation.options.left)


def check_remove(invocation):
    assert_images_are_reassigned(invocation, invocation.options.name, None)


def check_undo(invocation):
    (restored_name,) = count_images_by_individual().keys() - invocation.previous_individuals.keys()
    assert invocation.fields == {"undone": f'removed "{restored_name}"'}


def check_redo(invocation):
    (removed_name,) = invocation.previous_individuals.keys() - count_images_by_individual().keys()
    assert invocation.fields == {"redone": f'removed "{removed_name}"'}


def check_proposals(invocation):
    rows = read_csv_rows(invocation.options.output)
    assert len(rows) == int(invocation.fields["photos"]) > 0
    assert {(row["verdict"], Path(row["query"]).parent.name) for row in rows} == {
        ("proposed", "trap_07")
    }


def check_records(invocation):
    rows = read_csv_rows(invocation.options.output)
    assert len(rows) == int(invocation.fields["records"])
    assert len({row["Individual"] for row in rows}) == int(invocation.fields["animals"])
    # Renders have no station or time, so only a survey's frames give records.
    excluded_count = sum(int(invocation.fields[f"without {key}"]) for key in ("station", "time"))
    image_count = sum(int(row["n_images"]) for row in rows) + excluded_count
    assert image_count == sum(invocation.previous_individuals.values()) > 0


def check_survey(invocation):
    fields = invocation.fields
    assert fields["catalogue"] == invocation.options.catalogue
    paths = [path for name in invocation.options.directories for path in Path(name).rglob("*.JPG")]
    assert int(fields["files"]) == len(paths)
    assert int(fields["events"]) > 0
    assert int(fields["pending"]) == tigersynth.pending(fields["catalogue"])["pending"]


def check_review(invocation):
    rows = re.findall(r"^ +\d+ +S0\d +202\d-", invocation.stdout, re.MULTILINE)
    assert len(rows) == int(invocation.fields["pending"]) > 0


def check_captures(invocation):
    fields, directory = invocation.fields, Path(invocation.options.output)
    capture_count = int(fields["captures"])
    assert capture_count >= int(fields["animals"]) == len(invocation.previous_individuals) > 0
    assert all((directory / name).is_file() for name in fields["files"].split(", "))
    assert_image_has_content(directory / "accumulation.png")
    match invocation.options.format:
        case "secr":
            text = "".join(path.read_text() for path in directory.glob("captures-*.txt"))
            rows = re.findall(r"^202\d T\d ", text, re.MULTILINE)
        case "camtrapr":
            rows = read_csv_rows(directory / "records.csv")
        case "camtrap-dp":
            rows = [
                row for row in read_csv_rows(directory / "observations.csv") if not row["mediaID"]
            ]
        case "wildbook":
            _, *rows = openpyxl.load_workbook(directory / "batch-1/encounters.xlsx").active.values
    assert len(rows) == capture_count


def get_check_function(command_name):
    return globals()[f"check_{command_name.replace('-', '_')}"]


def write_decisions(csv_path, decision):
    """Fill in the decision column of every row, which the manual leaves to the user."""
    rows = [row | {"decision": decision} for row in read_csv_rows(csv_path)]
    with Path(csv_path).open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def confirm_true_animals(catalogue_path, demo_survey):
    """Decide every pending sighting, which the manual leaves to the user in a browser."""
    animals = {Path(frame.path).parts[-6:]: frame.animal for frame in demo_survey.frames}
    known_animals = set()
    for sighting in tigersynth.pending(catalogue_path)["sightings"]:
        animal = animals[Path(sighting["images"][0]["path"]).parts[-6:]] or None
        decision = "accept" if animal in known_animals else "new" if animal else "not a tiger"
        tigersynth.decide(catalogue_path, sighting["sighting"], decision, individual=animal)
        known_animals |= {animal} - {None}


@pytest.fixture
def manual_files(tmp_path, monkeypatch, reference_run, image_set, atrw_directory):
    """Work in a directory with the input files that the manual names, and reduce fixed sizes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(diagnostics, "DEMO_INDIVIDUAL_COUNT", INDIVIDUAL_COUNT)
    monkeypatch.setattr(diagnostics, "DEMO_SCENE_COUNT", SCENE_COUNT)
    monkeypatch.setattr(diagnostics, "DEMO_STEP_COUNT", STEP_COUNT)
    monkeypatch.setattr(thresholds, "MIN_QUERY_COUNT", 3)
    for name in ("PAIR_COUNTS", "ANIMAL_COUNTS", "BACKGROUND_COUNTS"):
        monkeypatch.setattr(train_harmoniser, name, {"train": 2, "val": 2})

    Path("small.toml").write_text(SMALL_CONFIG)
    Path("dense.toml").write_text(DENSE_CONFIG)
    Path("modules.sh").write_text("true\n")
    shutil.copy(get_asset_path("species/tiger.toml"), "mine.toml")
    shutil.copy(image_set / "001/00.jpg", "tiger.jpg")
    shutil.copytree(REPOSITORY_ROOT / "examples", "examples")
    Path("atrw").symlink_to(atrw_directory)
    for index, directory in enumerate(sorted(image_set.iterdir())):
        is_known = index < len(KNOWN_NAMES)
        destination = f"known_tigers/{KNOWN_NAMES[index]}" if is_known else f"other_tigers/{index}"
        shutil.copytree(directory, destination)
    shutil.copytree(image_set / "013", "trap_07")
    caption_rows = [
        (reference_run / row["path"], row["identity"], row["caption"])
        for row in RunDirectory(reference_run).read_metadata()[::4]
    ]
    with Path("captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "identity", "caption"), *caption_rows])


@pytest.fixture
def prepare_block(request, manual_files, monkeypatch, generated_run, reference_run):
    """A function that creates whatever a block of commands uses and does not create itself."""

    def prepare_survey(block):
        survey = request.getfixturevalue("demo_survey")
        shutil.copytree(survey.cards_directory / "2026", "cards/2026")
        shutil.copy(survey.deployments_path, "deployments.csv")
        if "demo --survey" in block:
            # The renders of `rendered_run` replace the demo's own, which take half a minute.
            run_path = request.getfixturevalue("rendered_run")
            monkeypatch.setattr(
                diagnostics, "generate", lambda path, **_: shutil.copytree(run_path, path)
            )
            monkeypatch.setattr(diagnostics, "render", lambda path, **_: tigersynth.status(path))
        if not re.search(r"tigersynth survey \S+ [^-\s]", block):  # it reads no cards
            for catalogue_path in set(re.findall(r"\S+\.db", block)):
                shutil.copy(request.getfixturevalue("surveyed_catalogue"), catalogue_path)
                if not re.search("tigersynth (survey|review)", block):
                    confirm_true_animals(catalogue_path, survey)

    def prepare_block(page_name, block):
        if page_name in SURVEY_PAGES or re.search(r"tigersynth survey|--survey", block):
            prepare_survey(block)
            return
        if not re.search(r"generate(?!.* -o)", block):
            renders = re.search(r"tigersynth (render|farm)", block)
            shutil.copytree(generated_run if renders else reference_run, "run")
        if "tigers.db" in block and "enroll tigers.db known" not in block:
            rows = "".join(
                f"known_tigers/{name}/00.jpg,{name},{'right' if index % 2 else 'left'}\n"
                for index, name in enumerate(KNOWN_NAMES)
            )
            Path("ids.csv").write_text(f"path,identity,flank\n{rows}")
            tigersynth.enroll("tigers.db", "ids.csv", "trap_07")
        if "Fox.glb" in block:
            shutil.copy(request.getfixturevalue("shared_directory") / "meshes/fox/Fox.glb", ".")
        if "houdini" in block or "hda" in block:
            monkeypatch.setenv("HFS", str(request.getfixturevalue("fake_hython").parents[1]))
        if "pgcfl" in block:
            for backbone_name in SETTINGS_CLASSES["pgcfl"]().list_backbones():
                request.getfixturevalue("require_hub_model")(backbone_name)

    return prepare_block


@pytest.mark.parametrize(
    ("page_name", "block"),
    [
        pytest.param(page_name, block, id=page_name)
        for page_name, block in find_code_blocks("sh")
        if "tigersynth " in block
    ],
)
def test_commands_of_block_produce_expected_output(
    page_name, block, prepare_block, request, capsys
):
    prepare_block(page_name, block)
    slurm_cluster = request.getfixturevalue("slurm_cluster") if "slurm" in block else None
    for line in block.splitlines():
        if line.startswith("./dev pytest"):  # this suite
            assert "./dev pytest\n" in (REPOSITORY_ROOT / ".ci/run").read_text()
            continue
        if line.endswith("enroll tigers.db results.csv"):
            write_decisions("results.csv", "new")
        name, *arguments = build_arguments(line)
        options = parse_options(name, *arguments)
        previous_individuals = count_images_by_individual()
        cli([name, *arguments], standalone_mode=False)
        if slurm_cluster:
            slurm_cluster.wait_until_idle()
        get_check_function(name)(Invocation(options, capsys.readouterr().out, previous_individuals))
        if name == "review":
            confirm_true_animals(options.catalogue, request.getfixturevalue("demo_survey"))


def test_every_command_has_an_example_and_a_check():
    example_text = "".join(block for _, block in find_code_blocks("sh"))
    assert [name for name in cli.commands if f"tigersynth {name}" not in example_text] == []
    assert all(map(get_check_function, cli.commands))


def test_only_other_shell_command_installs_same_libraries_as_dev_script():
    blocks = [block.strip() for _, block in find_code_blocks("sh") if "tigersynth " not in block]
    assert blocks == [f"sudo apt-get install {DEBIAN_LIBRARIES}"]
    assert DEBIAN_LIBRARIES in (REPOSITORY_ROOT / "dev").read_text()


def test_api_example_prints_caption_and_match(tmp_path):
    # tests/review runs the example of review.md.
    (script,) = (block for page, block in find_code_blocks("python") if page != "review")
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    lines = stdout.splitlines()
    assert lines[0].startswith("The tiger faces left.")
    assert "run/images/000/000000/00.jpg match ['Raja']" in lines
    assert tigersynth.parse(lines[-1]).facing == "left"


def test_documented_settings_equal_defaults():
    documented = tomllib.loads("".join(block for _, block in find_code_blocks("toml")))
    generate_settings = GenerateSettings(individuals=1, **documented["generate"])
    assert generate_settings == GenerateSettings(individuals=1)
    assert RenderSettings(**documented["render"]) == RenderSettings()


def test_every_training_setting_is_documented():
    documented_names = set(re.findall(r"`(\w+)`", "".join(PAGE_TEXTS.values())))
    for settings_class in SETTINGS_CLASSES.values():
        assert settings_class.model_fields.keys() - documented_names == set()


def test_ace_examples_parse_as_documented():
    text = PAGE_TEXTS[REPOSITORY_ROOT / "docs/ace.md"]
    code = re.search(r"short code `(.*?)`", text)[1]
    prose = " ".join(re.findall(r"^> (.*)", text, re.MULTILINE))
    assert tigersynth.to_prose(tigersynth.parse(f"left {code}")) == prose
    sentence = re.search(r"case and spacing(.*?)are equivalent", text, re.DOTALL)[1]
    spellings = re.findall(r"`(.*?)`", sentence)
    assert {tigersynth.parse(spelling).tokens for spelling in spellings} == {tuple("rrrr")}
    with pytest.raises(TigersynthError) as error:
        tigersynth.parse("4r, bifurcaton")
    assert str(error.value) in text


@pytest.mark.parametrize("page_path", PAGE_TEXTS, ids=lambda path: path.stem)
def test_relative_links_resolve(page_path):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGE_TEXTS[page_path]):
        target_path = page_path.parent / path if path else page_path
        assert target_path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, path
