"""Print hashes of a seeded run, of each training method's weights and of `identify`'s report.

Run it before and after a refactoring, on one machine: equal output shows unchanged behaviour. It
calls only the documented API, so the same script works on both sides of a change.
"""

import argparse
import contextlib
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import tigersynth

CONFIG = """
[render]
size = 224
subpixels = 2
hairs = 8000
views = 4
scenes = 3
[train]
batch = 8
height = 64
width = 96
"""
# The `train_reid` options of each training method.
METHOD_OPTIONS = {
    "retrieval": {"method": "retrieval"},
    "triplet": {"method": "triplet", "inputs": "both"},
    "pgcfl": {"method": "pgcfl"},
    "dense": {"method": "dense"},
}


def hash_bytes(*parts: bytes) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the concatenated `parts`."""
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the hash of a file; of an array archive, only its keys and values count."""
    if path.suffix == ".npz":
        arrays = dict(np.load(path))
    elif path.suffix == ".safetensors":
        arrays = safetensors.numpy.load_file(path)
    else:
        return hash_bytes(path.read_bytes())
    return hash_bytes(*(key.encode() + arrays[key].tobytes() for key in sorted(arrays)))


def hash_matching_files(pattern: str) -> str:
    """Return one hash of the paths and contents of the files that match the glob `pattern`."""
    paths = sorted(Path().glob(pattern))
    if not paths:
        raise FileNotFoundError(f"no file matches {pattern}")
    return hash_bytes(*(f"{path} {hash_file(path)}".encode() for path in paths))


def print_hashes(methods: list[str], step_count: int) -> None:
    """Make a run, train `methods` for `step_count` steps, identify, and print each hash."""
    Path("config.toml").write_text(CONFIG)
    tigersynth.generate("run", individuals=20, seed=5)
    tigersynth.render("run", config="config.toml", workers=1)
    patterns = ("coats/*/*", "body.npz", "bakes/*", "images/*/*/*", "masks/*/*/*", "labels/*")
    for pattern in (*patterns, "metadata.csv"):
        print(f"run/{pattern}", hash_matching_files(f"run/{pattern}"))
    for name in methods:
        options = METHOD_OPTIONS[name]
        tigersynth.train_reid("run", output=name, steps=step_count, config="config.toml", **options)
        for file_name in ("model.safetensors", "log.csv"):
            print(f"{name}/{file_name}", hash_file(Path(name, file_name)))
    for identity in range(6):
        directory = f"run/images/000/{identity:06}"
        tigersynth.enroll("tigers.db", f"{directory}/00.jpg", name=f"tiger {identity}")
    queries = sorted(Path("run/images/000").glob("*/01.jpg"))[:8]
    reports = {
        "identify": tigersynth.identify("tigers.db", *queries),
        "describe": tigersynth.describe(*queries),
    }
    for name, report in reports.items():
        print(name, hash_bytes(json.dumps(report).replace(str(Path.cwd()), "").encode()))
        Path(f"{name}.json").write_text(json.dumps(report, indent=1))


def main() -> None:
    """Parse the command line and print the hashes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=[*METHOD_OPTIONS], choices=METHOD_OPTIONS)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--output", type=Path, help="keep the files in this new directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.output:
            arguments.output.mkdir()
        with contextlib.chdir(arguments.output or temporary_directory):
            print_hashes(arguments.methods, arguments.steps)


if __name__ == "__main__":
    main()
