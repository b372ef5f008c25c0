import pytest

from synth.common.errors import TigersynthError
from synth.config.species import load_species
from synth.io.assets import get_asset_path


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("span = [0.98, 1.52]", "span = [1.0, 1.52]", '"flank" starts at 1.0, but "shoulder" ends'),
        ("span = [0.64, 1.88]", "span = [0.7, 1.88]", r"within the rows.* \[0.7, 1.88\]"),
        ("v = 0.20", "v = 0.05", "chart.rows.0.v must be between 0.08 and 0.25, got 0.05"),
        ("v = 0.45", "v = 0.6", "chart.rows.1.v must be between 0.42 and 0.55, got 0.6"),
        ("size = [3.0, 1.25]", "size = [3.0, 0.7]", "chart.size.1 must be above 0.72, got 0.7"),
        ("band = [0.14, 0.52]", "band = [0.52, 0.14]", r"chart.band: .* got \[0.52, 0.14\]"),
    ],
)
def test_invalid_geometry_error_names_the_value(
    tmp_path, valid_text, invalid_text, expected_message
):
    text = get_asset_path("species/tiger.toml").read_text()
    (path := tmp_path / "species.toml").write_text(text.replace(valid_text, invalid_text))
    with pytest.raises(TigersynthError, match=expected_message):
        load_species(path)
