"""USD lights. At a `strength` of 1, a white surface that faces the light renders as 1."""

import numpy as np
from pxr import Gf, Usd, UsdLux

from synth.common.arrays import Array
from synth.scenes.camera import Camera, compute_flash_placement
from synth.scenes.usd_geometry import set_transform

FLASH_RADIUS_METRES = 0.02
# A USD dome has its pole on +y and the centre of its map on +z. The sky map has +z and +x.
DOME_AXES = np.array([(0, 1, 0), (0, 0, 1), (1, 0, 0)])


def define_sun(stage: Usd.Stage, direction: Array, angle_degrees: float, strength: float) -> None:
    """Define /World/Sun in the (3,) `direction`, with an angular diameter of `angle_degrees`."""
    light = UsdLux.DistantLight.Define(stage, "/World/Sun")
    rotation = Gf.Rotation(Gf.Vec3d(0, 0, 1), Gf.Vec3d(*direction.tolist()))
    set_transform(light, np.array(Gf.Matrix3d(rotation)), np.zeros(3))
    light.CreateAngleAttr(angle_degrees)
    light.CreateNormalizeAttr(True)  # the intensity is then the irradiance, for any angle
    light.CreateIntensityAttr(np.pi * strength)


def define_sky(stage: Usd.Stage, texture_path: str, strength: float) -> None:
    """Define /World/Sky, a dome light with the equirectangular map at `texture_path`."""
    light = UsdLux.DomeLight.Define(stage, "/World/Sky")
    set_transform(light, DOME_AXES, np.zeros(3))
    light.CreateTextureFileAttr(texture_path)
    light.CreateTextureFormatAttr(UsdLux.Tokens.latlong)
    light.CreateIntensityAttr(strength)


def define_flash(stage: Usd.Stage, camera: Camera, target: Array, strength: float) -> None:
    """Define /World/Flash on `camera`, with `strength` at the distance of the (3,) `target`."""
    light = UsdLux.SphereLight.Define(stage, "/World/Flash")
    position, distance = compute_flash_placement(camera, target)
    set_transform(light, np.eye(3), position)
    light.CreateRadiusAttr(FLASH_RADIUS_METRES)
    light.CreateNormalizeAttr(False)  # the intensity is then the radiance of the sphere
    light.CreateIntensityAttr(strength * (distance / FLASH_RADIUS_METRES) ** 2)
