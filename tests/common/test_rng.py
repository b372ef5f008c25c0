import pytest

from synth.common.rng import create_rng


@pytest.mark.parametrize(
    ("seed", "stream_key", "expected_values"),
    [
        (0, (), [3265775232, 3672146566]),
        (3, ("style", 0), [3641066523, 3382466416]),
        (3, ("library", "b", 159), [2890883955, 1187847520]),
        (9223372036854775807, ("deal", "train"), [3797558298, 2068655347]),
    ],
)
def test_streams_match_their_recorded_values(seed, stream_key, expected_values):
    """A change here would make a resumed run differ from its existing files."""
    assert create_rng(seed, *stream_key).integers(2**32, size=2).tolist() == expected_values
