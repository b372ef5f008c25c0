"""Exports for 3D tools: the mesh with its textures, a scene as USD, and a Houdini digital asset."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from synth.body.fur import HAIR_CLASSES, build_guide_curves
from synth.body.model import Body
from synth.common.arrays import Array
from synth.common.parallel import create_thread_pool
from synth.common.progress import create_progress_bar
from synth.common.rng import create_rng
from synth.config.species import FUR_REGIONS, Groom
from synth.io.atomic import write_bytes
from synth.io.images import write_image
from synth.io.npz import stored_as
from synth.pipeline.resources import RenderResources
from synth.renderers.houdini import HoudiniRenderer
from synth.scenes.atlas import Atlas
from synth.scenes.camera import CAMERA_COUNT
from synth.scenes.geometry import Geometry, build_geometry

Z_UP_TO_Y_UP = np.array([(1, 0, 0), (0, 0, -1), (0, 1, 0)])  # for row vectors; glTF is y-up
DAYLIGHT_STRENGTHS = {"sun": 0.7, "sky": 0.6}
RESOLUTION_SCALE = 3  # an exported scene's resolution, relative to the run's
HOUDINI_ASSET_SAMPLE_COUNT = 128
MIN_FUR_WEIGHT = 0.5  # a face whose fur region weights sum to less has no hair
NO_HAIR_CLASS = -1


@dataclass(frozen=True)
class GroomGeometry:
    """The posed skin and guide curves from which Houdini grows fur.

    Attributes:
        vertices: (vertices, 3) positions.
        faces: (faces, 3) vertex indices.
        uv: (faces, 3, 2) atlas coordinates.
        hair_classes: (faces,) indices into `HAIR_CLASSES`, or `NO_HAIR_CLASS`.
        guide_curves: (guides, points, 3) positions.
    """

    vertices: Array
    faces: Array
    uv: Array
    hair_classes: Array = field(metadata=stored_as("classes"))
    guide_curves: Array = field(metadata=stored_as("guides"))


def export_textures(
    resources: RenderResources, output_directory: Path, identity: int | None
) -> None:
    """Write mesh.glb in the rest pose, and a stripe texture and a colour texture per animal.

    The textures are those of the animal that `identity` is a flank of, or of all if it is None.
    """
    body, setup = resources.body, resources.sample_setup(0)
    geometry = dataclasses.replace(build_geometry(body, resources.fur, setup), tone=body.tone)
    atlas = Atlas(geometry)
    identity_count = resources.run.generate_settings.individuals
    identities = range(identity_count) if identity is None else [identity]
    identity_by_animal = {resources.plan.get_animal(flank): flank for flank in identities}

    def get_texture_path(directory_name: str, animal: int) -> Path:
        return output_directory / directory_name / f"{animal:06}.png"

    def write_textures(animal: int) -> None:
        appearance = resources.create_appearance(identity_by_animal[animal], setup)
        write_image(get_texture_path("stripes", animal), atlas.render_stripe_texture(appearance))
        write_image(get_texture_path("colours", animal), atlas.render_colour_texture(appearance))

    with (
        create_thread_pool() as pool,
        create_progress_bar("textures", len(identity_by_animal), unit="animal") as progress_bar,
    ):
        for _ in pool.map(write_textures, identity_by_animal):
            progress_bar.update()
    rest_geometry = dataclasses.replace(geometry, vertices=body.vertices)
    texture_path = get_texture_path("colours", min(identity_by_animal))
    write_bytes(output_directory / "mesh.glb", _encode_glb(rest_geometry, atlas, texture_path))


def export_usd(
    resources: RenderResources, output_directory: Path, identity: int, scene: int
) -> None:
    """Write `scene`, with the coat of `identity`, as a USD stage whose first camera is its own."""
    from synth.scenes import usd  # usd-core is not available on every platform

    setup = resources.sample_setup(scene)
    geometry = build_geometry(resources.body, resources.fur, setup)
    cameras = [setup.cameras[(scene + offset) % CAMERA_COUNT] for offset in range(CAMERA_COUNT)]
    sample_count = resources.settings.exact_samples
    shot = usd.Shot(cameras, DAYLIGHT_STRENGTHS, sample_count, resolution_scale=RESOLUTION_SCALE)
    appearance = resources.create_appearance(identity, setup)
    usd.write_usd_stage(output_directory, geometry, Atlas(geometry), appearance, shot)


def export_houdini_asset(
    resources: RenderResources,
    output_directory: Path,
    identity: int,
    scene: int,
    final_directory: Path,
) -> None:
    """Write a Houdini digital asset of `scene` with the coat of `identity`, and its input files.

    The asset refers to its files in `final_directory`, to which the caller must move the contents
    of `output_directory`.
    """
    from synth.scenes import usd  # usd-core is not available on every platform

    setup, groom = resources.sample_setup(scene), resources.run.species.paper_fur
    posed_body = dataclasses.replace(resources.body, vertices=setup.vertices)
    geometry = build_geometry(resources.body, resources.fur, setup)
    skin = dataclasses.replace(geometry, strands=np.zeros((0, 3, 3)))  # the asset grows the fur
    atlas, appearance = Atlas(skin), resources.create_appearance(identity, setup)
    groom_geometry = GroomGeometry(
        vertices=setup.vertices,
        faces=posed_body.faces,
        uv=atlas.uv,
        hair_classes=_assign_hair_classes(posed_body, groom),
        guide_curves=build_guide_curves(posed_body, groom, create_rng(resources.seed, "guides")),
    )
    file_names = {
        "stage": usd.STAGE_FILE_NAME,
        "coat": usd.COAT_FILE_NAME,
        "dome": usd.SKY_FILE_NAME,
    }
    files = {
        key: (final_directory.absolute() / name).as_posix() for key, name in file_names.items()
    }
    shot = usd.Shot(
        setup.cameras, {}, HOUDINI_ASSET_SAMPLE_COUNT, resolution_scale=RESOLUTION_SCALE
    )
    with HoudiniRenderer(resources.renderer_options) as houdini:
        usd.write_usd_stage(output_directory, skin, atlas, appearance, shot)
        usd.write_sky_texture(output_directory, appearance)
        houdini.build_asset(
            groom_geometry, output_directory, files=files, groom=_serialise_groom(groom)
        )


def _encode_glb(geometry: Geometry, atlas: Atlas, texture_path: Path) -> bytes:
    """Return the skin of `geometry` as a binary glTF file with an embedded colour texture."""
    # glTF has one UV per vertex, so a vertex on a seam is duplicated.
    corners = np.c_[geometry.faces.ravel(), atlas.uv.reshape(-1, 2)]
    unique_corners, faces = np.unique(corners, axis=0, return_inverse=True)
    vertex_indices = unique_corners[:, 0].astype(int)
    with Image.open(texture_path) as texture:
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=texture, metallicFactor=0)
        mesh = trimesh.Trimesh(
            geometry.vertices[vertex_indices] @ Z_UP_TO_Y_UP,
            faces.reshape(-1, 3),
            vertex_normals=geometry.vertex_normals[vertex_indices] @ Z_UP_TO_Y_UP,
            visual=trimesh.visual.TextureVisuals(unique_corners[:, 1:], material),
            process=False,
        )
        return trimesh.exchange.gltf.export_glb(mesh.scene(), include_normals=True)


def _assign_hair_classes(body: Body, groom: Groom) -> Array:
    """Return the (faces,) hair class index of each face's dominant fur region."""
    region_weights = body.fur_region_weights[body.faces].mean(1)
    region_classes = [HAIR_CLASSES.index(groom.regions[name].hair) for name in FUR_REGIONS]
    hair_classes = np.array(region_classes)[region_weights.argmax(1)]
    hair_classes[region_weights.sum(1) < MIN_FUR_WEIGHT] = NO_HAIR_CLASS
    return hair_classes


def _serialise_groom(groom: Groom) -> dict[str, object]:
    """Return `groom` as JSON values, with each hair class's summer length range in metres."""
    regions = [groom.regions[name] for name in FUR_REGIONS]
    classes = {}
    for name in HAIR_CLASSES:
        hair_class = getattr(groom, name)
        region_lengths = [region.summer for region in regions if region.hair == name]
        length_metres = np.multiply(hair_class.length, np.mean(region_lengths or [0]))
        classes[name] = hair_class.model_dump() | {"length": length_metres.round(4).tolist()}
    return groom.model_dump(exclude={"regions", *HAIR_CLASSES}) | {"classes": classes}
