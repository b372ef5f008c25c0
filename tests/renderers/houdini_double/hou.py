"""A test double of Houdini's `hou` module. It rejects any node type or parameter not listed below.

The hair, light, render and shader nodes follow bindings generated from Houdini 21.0
(github.com/unclepomedev/houdini_ramen); the other nodes follow their use in public scripts.
Its renders are real: Blender imports the USD stage. The variable HOU_FAULT injects a failure:
"licence", "cook", "no_output", "no_hair" or "no_prim". "new_schemas" is not a failure: multiparms
then start at index 0, and the dome is a DomeLight_1.
"""

import json
import os
import posixpath
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

FAULT = os.environ.get("HOU_FAULT")
if FAULT == "licence":
    print("No licenses could be found to run this application.\n\tPlease check for a valid host")
    sys.exit(3)


class NodeType(NamedTuple):
    category: str
    max_input_count: int
    parameter_names: str  # "#" stands for the index of a multiparm instance


LIGHT_PARAMETERS = (
    "xn__inputsintensity_i0a xn__inputsexposure_vya xn__inputscolor_zta rx ry rz primpath"
)
NODE_TYPES = {
    "subnet": NodeType("lop", 4, ""),
    "sopnet": NodeType("lop", 0, ""),
    "output": NodeType("lop", 1, ""),
    "sublayer": NodeType("lop", 1, "filepath1"),
    "sopimport": NodeType("lop", 1, "soppath primpath pathprefix enable_pathprefix"),
    "domelight": NodeType("lop", 1, f"{LIGHT_PARAMETERS} xn__inputstexturefile_r3ah"),
    "distantlight": NodeType("lop", 1, f"{LIGHT_PARAMETERS} xn__inputsangle_zta"),
    "karmaphysicalsky": NodeType(
        "lop", 1, "set_using solar_altitude solar_azimuth intensity enablesun"
    ),
    "karmarenderproperties": NodeType(
        "lop", 1, "pathtracedsamples diffuselimit reflectionlimit camera"
    ),
    "usdrender_rop": NodeType("lop", 1, "renderer loppath outputimage rendersettings trange"),
    "materiallibrary": NodeType("lop", 1, "matnode# matpath# assign# geopath#"),
    "stash": NodeType("sop", 1, "stash"),
    "merge": NodeType("sop", 9, ""),
    "hairgen::2.0": NodeType(
        "sop",
        5,
        "density scatterrelaxiterations influenceradius influencedecay growunguided vertattribs",
    ),
    "guideprocess": NodeType(
        "sop",
        3,
        "op# setlength_mode# setlength_randomize# setlength_lengthrandmin# "
        "setlength_lengthrandmax# frizz_freq# frizz_amp#",
    ),
    "hairclump::2.0": NodeType("sop", 4, "blend clumpsize"),
    "mtlxgeompropvalue": NodeType("vop", 0, "geomprop signature"),
    "mtlximage": NodeType("vop", 0, "file signature texcoord"),
    "mtlxstandard_surface": NodeType("vop", 0, "base_color"),
    "kma_hair": NodeType("vop", 0, "baseColor melanin"),
}
CHILD_CATEGORIES = {"stage": "lop", "subnet": "lop", "sopnet": "sop", "materiallibrary": "vop"}
MULTIPARM_NAME = "undocumented"  # the code under test must find a multiparm by its members
FIRST_INSTANCE_INDEX = 0 if FAULT == "new_schemas" else 1
FILE_PARAMETERS = ("filepath1", "file", "xn__inputstexturefile_r3ah")
attribType = SimpleNamespace(Vertex="vertex")
stringParmType = SimpleNamespace(FileReference="file")


class OperationFailed(Exception):
    pass


class Geometry:
    def createPoints(self, points):
        self.point_count = len(points)

    def createPolygons(self, polygons, is_closed=True):
        assert max(map(max, polygons)) < self.point_count
        self.corner_count, self.is_closed = sum(map(len, polygons)), is_closed

    def addAttrib(self, attribute_type, name, default):
        self.attribute = [name, len(default)]

    def setVertexFloatAttribValues(self, name, values):
        assert self.attribute == [name, len(values) / self.corner_count]


class ParmTemplate:
    def __init__(self, name, label, num_components, default_value, min=0, max=10, string_type=None):
        self.name, self.default = lambda: name, default_value[0]


FloatParmTemplate = StringParmTemplate = ParmTemplate


class FolderParmTemplate:
    def __init__(self, name, label, parm_templates):
        self.label, self.parmTemplates = label, lambda: parm_templates


class Parm:
    def __init__(self, node, name):
        self.node, self.name = node, name

    def set(self, value):
        self.node.values[self.name] = value

    def setExpression(self, expression):
        self.node.expressions[self.name] = expression

    def isMultiParmParent(self):
        return self.name == MULTIPARM_NAME

    def multiParmStartOffset(self):
        return FIRST_INSTANCE_INDEX

    def parmTemplate(self):
        names = NODE_TYPES[self.node.type_name].parameter_names.split()
        members = [ParmTemplate(name, name, 1, (0,)) for name in names if "#" in name]
        return FolderParmTemplate(self.name, "", [FolderParmTemplate("tab", "", members)])


class Prim:
    def HasAttribute(self, name):
        return name == "poleAxis" and FAULT == "new_schemas"

    def GetAttribute(self, name):
        return SimpleNamespace(Get=lambda: "scene")


class HDADefinition:
    def __init__(self):
        self.group = []

    def parmTemplateGroup(self):
        return list(self.group)

    def setParmTemplateGroup(self, group):
        self.group = group

    def save(self, file_name, template_node):
        nodes = [
            {"path": node.path, "type": node.type_name, "values": node.values}
            | {"expressions": node.expressions, "inputs": [n.path for n in node.inputs.values()]}
            for node in template_node.allSubChildren()
        ]
        interface = {
            folder.label: {template.name(): template.default for template in folder.parmTemplates()}
            for folder in self.group
        }
        asset = {"path": template_node.path, "interface": interface, "nodes": nodes}
        Path(file_name).write_text(json.dumps(asset, default=vars))


class OpNode:
    def __init__(self, type_name, path):
        self.type_name, self.path, self.definition = type_name, path, None
        self.values, self.expressions, self.inputs, self.child_nodes = {}, {}, {}, []
        self.cook_errors = ()

    def createNode(self, type_name):
        if type_name not in NODE_TYPES or NODE_TYPES[type_name].category != CHILD_CATEGORIES.get(
            self.type_name
        ):
            raise OperationFailed(f"Invalid node type name: {type_name}")
        self.child_nodes.append(
            OpNode(type_name, f"{self.path}/{type_name.split(':')[0]}{len(self.child_nodes)}")
        )
        return self.child_nodes[-1]

    def parm(self, name):
        parameter_names = NODE_TYPES[self.type_name].parameter_names.split()
        if name in parameter_names:
            return Parm(self, name)
        match = re.fullmatch(r"(.+)(\d)", name)
        indices = range(
            FIRST_INSTANCE_INDEX, FIRST_INSTANCE_INDEX + self.values.get(MULTIPARM_NAME, 0)
        )
        if match and f"{match[1]}#" in parameter_names and int(match[2]) in indices:
            return Parm(self, name)
        return None

    def parms(self):
        names = NODE_TYPES[self.type_name].parameter_names.split()
        return [Parm(self, MULTIPARM_NAME if "#" in name else name) for name in names]

    def setInput(self, index, source):
        is_sibling = posixpath.dirname(source.path) == posixpath.dirname(self.path)
        if index >= NODE_TYPES[self.type_name].max_input_count or not is_sibling:
            raise OperationFailed("Invalid input")
        self.inputs[index] = source

    def setNamedInput(self, name, source, output):
        if not self.parm(name):
            raise OperationFailed("Invalid input")
        self.inputs[name] = source

    def name(self):
        return posixpath.basename(self.path)

    def type(self):
        return SimpleNamespace(name=lambda: self.type_name, definition=lambda: self.definition)

    def children(self):
        return self.child_nodes

    def allSubChildren(self):
        return [node for child in self.child_nodes for node in (child, *child.allSubChildren())]

    def relativePathTo(self, other):
        return posixpath.relpath(other.path, self.path)

    def errors(self):
        return self.cook_errors

    def cook(self, force=False):
        """Cook the inputs, the children and this node. As in Houdini, only that sets `errors`."""
        for node in (*self.inputs.values(), *self.child_nodes):
            node.cook()
        paths = [self.values.get(name, "") for name in FILE_PARAMETERS if self.parm(name)]
        has_files = all(Path(path).is_file() for path in paths)
        if not has_files or (FAULT == "cook" and self.type_name == "sublayer"):
            self.cook_errors = ("Unable to read the layer.",)
            raise OperationFailed("The attempted operation failed.")

    def geometry(self):
        return SimpleNamespace(intrinsicValue={"primitivecount": 9 * (FAULT != "no_hair")}.get)

    def stage(self):
        missing_path = "/World/Fur" if FAULT == "no_prim" else None
        return SimpleNamespace(GetPrimAtPath=lambda path: None if path == missing_path else Prim())

    def createDigitalAsset(self, name, hda_file_name, description, min_num_inputs, max_num_inputs):
        self.definition = HDADefinition()
        return self

    def render(self):
        self.cook()
        if FAULT == "no_output":
            print(
                "Saved image; on", self.values["renderer"], os.environ.get("CUDA_VISIBLE_DEVICES")
            )
            sys.stdout.flush()
            return
        from usd_renderer import render_stage

        render_stage(self.inputs[0].values["filepath1"])


RopNode = SopNode = LopNode = OpNode
OpNodeType = SimpleNamespace
_NETWORKS = {"/stage": OpNode("stage", "/stage")}
node = _NETWORKS.get


def applicationVersion():
    return 21, 0, 0


def applicationVersionString():
    return "21.0.0"


def isApprentice():
    return False
