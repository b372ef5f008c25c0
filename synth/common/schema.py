"""Base models, field types and validation for settings, species, rig and JSON files."""

import difflib
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
)

from synth.common.errors import TigersynthError


class StrictModel(BaseModel):
    """A frozen model that rejects unknown keys, infinities and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PartialModel(StrictModel):
    """A frozen model that validates its declared keys and ignores all others."""

    model_config = ConfigDict(extra="ignore")


def normalise_keyword(text: str) -> str:
    """Return `text` in NFKC form and lower case, without outer whitespace or a final full stop."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").casefold()


def _check_range_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the lower end of a range comes first, got {list(bounds)}")
    return bounds


CASE_INSENSITIVE = BeforeValidator(
    lambda value: normalise_keyword(value) if isinstance(value, str) else value
)
Fraction = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[tuple[float, float], AfterValidator(_check_range_order)]
PositiveRange = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_check_range_order)]


def read_toml(path: Path) -> dict[str, Any]:
    """Return the unvalidated contents of the UTF-8 TOML file at `path`."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TigersynthError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise TigersynthError(f"{path} is not UTF-8 TOML: {error}") from error


def validate_model[Model: StrictModel](
    model_class: type[Model], values: Mapping[str, Any], source: object
) -> Model:
    """Build an instance of `model_class` from `values`.

    Raises:
        TigersynthError: A value is invalid. The message names `source` (a path or a description of
            where the values came from), the first invalid key and its value.
    """
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        # A misspelt key also causes a missing-key error, so report unknown keys first.
        details = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key = ".".join(map(str, details["loc"]))
        problem = details["msg"].removeprefix("Value error, ")
        if details["type"] == "extra_forbidden":
            suggestions = difflib.get_close_matches(key.lower(), model_class.model_fields, 1)
            problem = "no such key"
            if suggestions:
                problem += f' (did you mean "{suggestions[0]}"?)'
        elif isinstance(details["input"], str | int | float):
            problem += f", not {details['input']!r}"
        raise TigersynthError(": ".join(filter(None, (str(source), key, problem)))) from error


def load_toml_model[Model: StrictModel](model_class: type[Model], path: Path) -> Model:
    """Read the TOML file at `path` and validate it as an instance of `model_class`."""
    return validate_model(model_class, read_toml(path), path)
