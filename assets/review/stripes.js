// Corresponding stripes: painting them, and mapping a point of one crop to the other.
//
// A correspondence is [[x, y], [x, y]], in fractions of the first and of the second crop.

const MARKER_COLOURS = [
  [0, 229, 255],
  [255, 64, 200],
  [130, 255, 60],
  [110, 130, 255],
  [255, 240, 0],
  [255, 60, 60],
  [0, 255, 170],
];
const CANVAS_WIDTH_PIXELS = 520;
const MARKER_RADIUS_FRACTION = 0.042; // of the geometric mean of the crop's sides
const DARKNESS_RANGE = 0.8; // standard deviations below the local mean at which paint is opaque
const MAX_OPACITY = 0.85;
const KERNEL_SOFTENING = 0.002; // squared distance within which correspondences weigh the same

/** Return a canvas over `image` on which the stripes at each of `points` have their own colour. */
export function paintStripes(image, points) {
  const width = CANVAS_WIDTH_PIXELS;
  const height = Math.ceil((width * image.naturalHeight) / image.naturalWidth);
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0, width, height);
  const source = context.getImageData(0, 0, width, height).data;
  const overlay = context.createImageData(width, height);
  const radius = MARKER_RADIUS_FRACTION * Math.sqrt(width * height);
  const getColour = (index) => MARKER_COLOURS[index % MARKER_COLOURS.length];
  const centres = points.map(([x, y]) => [x * width, y * height]);

  centres.forEach((centre, index) => {
    const offsets = listDiscOffsets(centre, radius, width, height);
    const values = offsets.map(
      (offset) => source[offset] + source[offset + 1] + source[offset + 2],
    );
    const mean = computeMean(values);
    const deviation = Math.sqrt(computeMean(values.map((value) => (value - mean) ** 2))) + 1;
    offsets.forEach((offset, pixelIndex) => {
      const darkness = (mean - values[pixelIndex]) / (DARKNESS_RANGE * deviation);
      if (darkness <= 0) return;
      overlay.data.set([...getColour(index), 255 * MAX_OPACITY * Math.min(darkness, 1)], offset);
    });
  });
  context.putImageData(overlay, 0, 0);
  centres.forEach((centre, index) => {
    context.strokeStyle = `rgb(${getColour(index)})`;
    context.beginPath();
    context.arc(...centre, radius, 0, 2 * Math.PI);
    context.stroke();
  });
  return canvas;
}

/** Return the point of the other crop that shows the same skin as `point` of crop `sourceIndex`. */
export function mapPoint(point, sourceIndex, correspondences) {
  const offset = [0, 0];
  let weightSum = 0;
  for (const pair of correspondences) {
    const [source, target] = [pair[sourceIndex], pair[1 - sourceIndex]];
    const squaredDistance = (source[0] - point[0]) ** 2 + (source[1] - point[1]) ** 2;
    const weight = (squaredDistance + KERNEL_SOFTENING) ** -3;
    for (const axis of [0, 1]) offset[axis] += weight * (target[axis] - source[axis]);
    weightSum += weight;
  }
  return point.map((value, axis) => value + (weightSum && offset[axis] / weightSum));
}

/** Return the offset into RGBA data of each pixel within `radius` of `centre`. */
function listDiscOffsets([centreX, centreY], radius, width, height) {
  const offsets = [];
  for (
    let y = Math.max(0, Math.ceil(centreY - radius));
    y < Math.min(height, centreY + radius);
    y++
  ) {
    for (
      let x = Math.max(0, Math.ceil(centreX - radius));
      x < Math.min(width, centreX + radius);
      x++
    ) {
      if (Math.hypot(x - centreX, y - centreY) < radius) offsets.push(4 * (y * width + x));
    }
  }
  return offsets;
}

function computeMean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}
