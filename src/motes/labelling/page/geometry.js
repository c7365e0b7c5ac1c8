// Boxes are [x1, y1, x2, y2].

export const area = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
export const centre = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
export const holds = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x < x2 && y1 <= y && y < y2;
export const intersection = (a, b) => a.map((value, at) => (at < 2 ? Math.max : Math.min)(value, b[at]));
export const overlaps = (a, b) => area(intersection(a, b)) > 0;
export const square = ([x, y], side) => [x - side / 2, y - side / 2, x + side / 2, y + side / 2];
export const between = ([x1, y1], [x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];

export function iou(a, b) {
  const shared = area(intersection(a, b));
  return shared / (area(a) + area(b) - shared);
}

/** Boxes that cover what is left of `box` once `hole` is cut out of it. */
export function subtract(box, hole) {
  if (!overlaps(box, hole)) return [box];
  const [[x1, y1, x2, y2], [left, top, right, bottom]] = [box, intersection(box, hole)];
  return [[x1, y1, x2, top], [x1, bottom, x2, y2], [x1, top, left, bottom], [right, top, x2, bottom]].filter(area);
}

export function isCovered(box, boxes) {
  return boxes.reduce((rest, hole) => rest.flatMap((part) => subtract(part, hole)), [box]).length === 0;
}

/** Whether a point lies inside an odd number of rings, each a list of [x, y]. */
export function ringsHold(rings, [x, y]) {
  const crosses = ([ax, ay], [bx, by]) => ay > y !== by > y && x < ax + ((bx - ax) * (y - ay)) / (by - ay);
  return rings.flatMap((ring) => ring.filter((corner, at) => crosses(corner, ring.at(at - 1)))).length % 2 === 1;
}

/** The cell of a grid, given as the x and the y of its edges, that is nearest to a point. */
export function cellAt(grid, point) {
  const [[x1, x2], [y1, y2]] = grid.map((edges, axis) => {
    const at = Math.max(0, edges.slice(0, -1).findLastIndex((edge) => edge <= point[axis]));
    return edges.slice(at, at + 2);
  });
  return [x1, y1, x2, y2];
}
