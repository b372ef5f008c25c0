import numpy as np
import pytest

from synth.body.fur import grow_fur
from synth.body.surface import Surface
from synth.config.species import FUR_REGIONS

HAIR_COUNT = 20_000


@pytest.mark.parametrize("groom_name", ["fur", "paper_fur"])
def test_hairs_have_their_region_length_and_point_outward(tiger_body, species, groom_name):
    groom = getattr(species, groom_name)
    fur = grow_fur(tiger_body, groom, HAIR_COUNT, np.random.default_rng(0))
    assert len(fur.root_faces) == HAIR_COUNT + len(tiger_body.whiskers)
    root_vertices = tiger_body.faces[fur.root_faces[:HAIR_COUNT], 0]
    summer_tips = fur.summer_offsets[:HAIR_COUNT, -1]
    winter_tips = fur.winter_offsets[:HAIR_COUNT, -1]
    for region_index, region_name in enumerate(FUR_REGIONS):
        region = groom.regions[region_name]
        region_mask = tiger_body.fur_region_weights[root_vertices, region_index] > 0.9
        length_factor = np.mean(getattr(groom, region.hair).length)
        for tips, region_length in ((summer_tips, region.summer), (winter_tips, region.winter)):
            median_length = np.median(np.linalg.norm(tips[region_mask], axis=1))
            assert median_length == pytest.approx(region_length * length_factor, rel=0.15)
    normals = Surface(tiger_body.vertices, tiger_body.faces).vertex_normals[root_vertices]
    assert ((summer_tips * normals).sum(1) > 0).mean() > 0.97
