"""USD materials for the skin and the fur."""

from collections.abc import Mapping

from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade

from synth.scenes.appearance import Appearance

# An input's type, and either its constant value or the shader output to connect to it.
type ShaderInput = tuple[Sdf.ValueTypeName, object]

ValueTypes = Sdf.ValueTypeNames
# The closest match of Karma Hair to the Blender back end's hair material.
KARMA_HAIR_PARAMETERS = {
    "melanin": 0.0,
    "melaninRedness": 0.0,
    "roughness": 0.42,
    "roughnessAzimuthal": 0.7,
    "diffuse": 0.45,
}


def define_skin_material(
    stage: Usd.Stage, appearance: Appearance, texture_path: str
) -> UsdShade.Material:
    """Define and return the diffuse material /World/Looks/Skin.

    Its colour is the sRGB texture at `texture_path`, or uniform if `appearance` has no stripes.
    """
    material = UsdShade.Material.Define(stage, "/World/Looks/Skin")
    colour = Gf.Vec3f(*appearance.colours[0].tolist())
    if appearance.stripe_mask.size:
        uv = _define_primvar_reader(material, "st", "float2", ValueTypes.Float2)
        inputs = {
            "file": (ValueTypes.Asset, texture_path),
            "sourceColorSpace": (ValueTypes.Token, "sRGB"),
            "st": (ValueTypes.Float2, uv),
        }
        texture = _define_shader(material, "Coat", "UsdUVTexture", inputs)
        colour = texture.CreateOutput("rgb", ValueTypes.Float3)
    _define_diffuse_surface(material, colour)
    return material


def define_hair_material(stage: Usd.Stage) -> UsdShade.Material:
    """Define and return /World/Looks/Hair: Karma Hair in Karma, and diffuse in other renderers."""
    material = UsdShade.Material.Define(stage, "/World/Looks/Hair")
    preview_colour = _define_primvar_reader(material, "pigment", "float3", ValueTypes.Float3)
    _define_diffuse_surface(material, preview_colour)
    reader_inputs = {"geomprop": (ValueTypes.String, "pigment")}
    reader = _define_shader(material, "KarmaPigment", "ND_geompropvalue_color3", reader_inputs)
    colour_input = (ValueTypes.Color3f, reader.CreateOutput("out", ValueTypes.Color3f))
    inputs = {"baseColor": colour_input, "diffuseColor": colour_input} | {
        name: (ValueTypes.Float, value) for name, value in KARMA_HAIR_PARAMETERS.items()
    }
    hair = _define_shader(material, "Karma", "kma_hair", inputs)
    surface_output = material.CreateSurfaceOutput("kma")
    surface_output.ConnectToSource(hair.CreateOutput("surface", ValueTypes.Token))
    return material


def bind_material(prim: UsdGeom.Gprim, material: UsdShade.Material) -> None:
    """Assign `material` to `prim`."""
    UsdShade.MaterialBindingAPI.Apply(prim.GetPrim()).Bind(material)


def _define_shader(
    material: UsdShade.Material, name: str, shader_id: str, inputs: Mapping[str, ShaderInput]
) -> UsdShade.Shader:
    stage = material.GetPrim().GetStage()
    shader = UsdShade.Shader.Define(stage, material.GetPath().AppendChild(name))
    shader.CreateIdAttr(shader_id)
    for input_name, (value_type, value) in inputs.items():
        shader_input = shader.CreateInput(input_name, value_type)
        if isinstance(value, UsdShade.Output):
            shader_input.ConnectToSource(value)
        else:
            shader_input.Set(value)
    return shader


def _define_primvar_reader(
    material: UsdShade.Material, primvar_name: str, type_name: str, value_type: Sdf.ValueTypeName
) -> UsdShade.Output:
    inputs = {"varname": (ValueTypes.String, primvar_name)}
    reader = _define_shader(material, primvar_name, f"UsdPrimvarReader_{type_name}", inputs)
    return reader.CreateOutput("result", value_type)


def _define_diffuse_surface(
    material: UsdShade.Material, colour: Gf.Vec3f | UsdShade.Output
) -> None:
    inputs = {
        "diffuseColor": (ValueTypes.Color3f, colour),
        "roughness": (ValueTypes.Float, 1.0),
        "ior": (ValueTypes.Float, 1.0),  # no specular reflection
    }
    shader = _define_shader(material, "Matte", "UsdPreviewSurface", inputs)
    material.CreateSurfaceOutput().ConnectToSource(shader.CreateOutput("surface", ValueTypes.Token))
