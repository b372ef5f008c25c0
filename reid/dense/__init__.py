"""The dense model: coat segmentation, skin coordinates, local descriptors and their matching."""
