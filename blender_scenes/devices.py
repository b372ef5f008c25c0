"""Selection of a GPU among those that Cycles finds. CUDA's driver applies CUDA_VISIBLE_DEVICES."""

from typing import Any, TypedDict

DEVICE_TYPES = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")  # in order of preference


class DeviceInfo(TypedDict):
    """The device that Cycles renders on, and the names of all usable GPUs."""

    device: str
    gpu_names: list[str]


def select_gpu(preferences: Any, supported_types: set[str], gpu_index: int) -> DeviceInfo:
    """Enable one GPU of the most preferred device type that has any, and disable the others.

    Args:
        preferences: The preferences of the Cycles add-on.
        supported_types: The device types that this build of Blender supports.
        gpu_index: The index of the GPU, modulo the number of GPUs of that type.
    """
    for device_type in (name for name in DEVICE_TYPES if name in supported_types):
        preferences.compute_device_type = device_type
        devices = preferences.get_devices_for_type(device_type)
        if gpus := [device for device in devices if device.type == device_type]:
            selected_gpu = gpus[gpu_index % len(gpus)]
            for device in devices:
                device.use = device.id == selected_gpu.id
            return {
                "device": f"{selected_gpu.name} ({device_type})",
                "gpu_names": [gpu.name for gpu in gpus],
            }
    raise RuntimeError("Cycles finds no usable GPU. Check the driver, or omit --gpu")
