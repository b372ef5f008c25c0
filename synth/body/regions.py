"""Per-vertex tone and fur regions of any quadruped, derived from its rig and skin chart."""

import numpy as np

from synth.body.model import LEGS, JointChains
from synth.body.surface import Surface
from synth.common.arrays import Array, smoothstep
from synth.config.species import FUR_REGIONS, SkinChart


def compute_chain_weights(
    skin_weights: Array, joint_parents: list[int], joint_chains: JointChains
) -> dict[str, Array]:
    """Return the (V,) sum of the (V, J) `skin_weights` for each chain name and for "head".

    The head is the last joint of the neck. A joint in no chain counts toward its parent's chain.
    """
    chain_by_joint = {joint: name for name, joints in joint_chains.items() for joint in joints}
    chain_by_joint[joint_chains["neck"][-1]] = "head"
    for joint, parent in enumerate(joint_parents):
        chain_by_joint.setdefault(joint, chain_by_joint.get(parent, "spine"))
    chain_weights = {}
    for name in (*joint_chains, "head"):
        joints = [joint for joint, chain_name in chain_by_joint.items() if chain_name == name]
        chain_weights[name] = skin_weights[:, joints].sum(1)
    return chain_weights


def compute_tone_and_fur_regions(
    surface: Surface, skin_chart: Array, chain_weights: dict[str, Array], chart: SkinChart
) -> tuple[Array, Array]:
    """Compute a coat that is dark on the spine, and pale on the underside and the inner legs.

    Args:
        surface: The mesh, in the coordinate system of `Body`.
        skin_chart: (F, 3, 2) chart coordinates of `surface`.
        chain_weights: The result of `compute_chain_weights`.
        chart: The species' chart layout.

    Returns:
        The (V,) tone and the (V, len(FUR_REGIONS)) fur region weights.
    """
    v = np.zeros(len(surface.vertices))
    v[surface.faces] = abs(skin_chart[..., 1])
    y, normals = surface.vertices[:, 1], surface.vertex_normals
    spine, neck, head, tail = (chain_weights[name] for name in ("spine", "neck", "head", "tail"))
    legs = sum(chain_weights[name] for name in LEGS) + 0 * y
    # Each of these is a (V,) weight from 0 to 1.
    inward = smoothstep(-0.25, 0.55, -normals[:, 1] * np.sign(y))
    downward = smoothstep(0.25, 0.85, -normals[:, 2])
    lower_flank = smoothstep(0.46 * chart.belly, 0.8 * chart.belly, v)
    belly = np.maximum(downward, lower_flank) * spine
    lower_legs = legs * smoothstep(0.4, 0.65, v)

    leg_whiteness = np.maximum(inward * smoothstep(0.3, 0.5, v), 0.3 * smoothstep(0.7, 1.05, v))
    whiteness = belly + leg_whiteness * legs + downward * (neck + head + 0.7 * tail)
    base_tone = 0.5 * smoothstep(-0.02, 0.4, v + 0.2 * head + 0.15 * tail)
    region_weights = {
        "face": head,
        "cheek": 0 * y,
        "neck": neck,
        "trunk": spine - belly + legs - lower_legs,
        "belly": belly,
        "leg": lower_legs,
        "tail": tail,
    }
    tone = base_tone + (1 - base_tone) * whiteness.clip(0, 1)
    return tone, np.stack([region_weights[name] for name in FUR_REGIONS], 1)
