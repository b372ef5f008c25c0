"""Merging settings from a preset, a config file and command options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synth.common.errors import TigersynthError
from synth.common.schema import StrictModel, read_toml, validate_model

type SettingsLayer = dict[str, Any]  # nested, partial and not yet validated
type Presets = dict[str, SettingsLayer]

CONFIG_SECTIONS = ("generate", "render", "train")


def resolve_settings[Settings: StrictModel](
    settings_class: type[Settings],
    section: str,
    presets: Presets,
    preset: str | None,
    config_path: Path | None,
    options: Mapping[str, Any],
    stored_settings: SettingsLayer | None = None,
    exclusive_keys: tuple[str, ...] = (),
) -> Settings:
    """Merge and validate settings. Options override the config file, which overrides the preset.

    Args:
        settings_class: The model to build.
        section: The section of the config file to read, one of `CONFIG_SECTIONS`.
        presets: The available presets, including "default".
        preset: The name of a preset in any case, or None.
        config_path: A TOML file, or None.
        options: Command options. None values are ignored.
        stored_settings: The settings of a phase that has already started. If `preset` is None,
            they replace the default preset, so that the command without options resumes the phase.
        exclusive_keys: Mutually exclusive keys. A layer that sets one resets the others to None.
    """
    preset = preset and preset.lower()
    if preset is not None and preset not in presets:
        raise TigersynthError(f'no preset "{preset}". Choose from {", ".join(presets)}')
    layers = [
        stored_settings if stored_settings and preset is None else presets[preset or "default"],
        _read_config_section(config_path, section) if config_path else {},
        {key: value for key, value in options.items() if value is not None},
    ]
    values: SettingsLayer = {}
    for layer in layers:
        set_keys = [key for key in exclusive_keys if layer.get(key) is not None]
        if len(set_keys) > 1:
            raise TigersynthError(
                f"{section} settings: give {set_keys[0]} or {set_keys[1]}, not both"
            )
        if set_keys:
            values |= dict.fromkeys(exclusive_keys)
        values = _merge_layers(values, layer)
    return validate_model(settings_class, values, f"{section} settings")


def describe_differences(
    stored: Mapping[str, Any], requested: Mapping[str, Any], key_prefix: str = ""
) -> list[str]:
    """Return "KEY was STORED, not REQUESTED" for each differing value, with nested keys dotted."""
    differences = []
    for key in sorted(stored.keys() | requested.keys()):
        stored_value, requested_value = stored.get(key), requested.get(key)
        if isinstance(stored_value, dict) and isinstance(requested_value, dict):
            differences += describe_differences(
                stored_value, requested_value, f"{key_prefix}{key}."
            )
        elif stored_value != requested_value:
            differences.append(f"{key_prefix}{key} was {stored_value}, not {requested_value}")
    return differences


def _read_config_section(config_path: Path, section: str) -> SettingsLayer:
    sections = read_toml(config_path)
    if not sections:
        raise TigersynthError(f"{config_path} holds no settings")
    for name, contents in sections.items():
        if name not in CONFIG_SECTIONS or not isinstance(contents, dict):
            headers = ", ".join(f"[{known_name}]" for known_name in CONFIG_SECTIONS)
            raise TigersynthError(
                f'{config_path}: "{name}" is not a section. Settings go under {headers}'
            )
    return sections.get(section, {})


def _merge_layers(base: SettingsLayer, overrides: SettingsLayer) -> SettingsLayer:
    merged_tables = {
        key: _merge_layers(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | overrides | merged_tables
