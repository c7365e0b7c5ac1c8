// Draws the editor's marks in the viewer, and turns drags and taps into edits.

import { area, between, cellAt, centre, holds, intersection, overlaps } from "./geometry.js";

const HANDLE_REACH = { mouse: 8, pen: 10, touch: 20 };
// In screen pixels. A smaller drag is a slip of the hand.
const SMALLEST_BOX = 4;
// Each handle as the sides of the box that it moves: 0 and 2 are left and right, 1 and 3 top and bottom.
const HANDLES = [[0, 1], [2, 1], [2, 3], [0, 3], [0, null], [2, null], [null, 1], [null, 3]];
const RESIZE_CURSORS = ["nwse", "nesw", "nwse", "nesw", "ew", "ew", "ns", "ns"];
const TOOL_CURSORS = { box: "crosshair", point: "crosshair", erase: "default", move: "grab" };

export class Stage {
  tool = "box";
  /** While true, every drag moves the view. */
  panning = false;
  /** While true, only the image shows. */
  hidden = false;
  #draft = null; // The shape that is being drawn or dragged.
  #hovered = null;

  constructor(viewer, editor) {
    Object.assign(this, { viewer, editor });
    viewer.onDrag = (point, event) => this.#startDrag(point, event);
    viewer.overlay = (pen) => this.#drawOverlay(pen);
    viewer.addEventListener("tap", ({ detail }) => editor.patch && this.#tap(detail.point, detail.source));
    viewer.addEventListener("hover", ({ detail }) => editor.patch && this.#hover(detail.point, detail.source));
    viewer.addEventListener("move", () => {
      if (editor.patch && !overlaps(editor.patch, viewer.view)) editor.enterPatchAt(centre(viewer.view));
    });
    editor.addEventListener("change", () => this.render());
  }

  render() {
    const { editor, viewer } = this;
    const layers = (shapes, style) =>
      [...Map.groupBy(shapes, ({ label, ignored }) => (ignored ? null : label))].map(([label, group]) => {
        const colour = editor.classOf(label)?.colour;
        return colour ? { shapes: group, colour, ...style } : { shapes: group, colour: "#c4c9d0", fill: "#c4c9d033" };
      });
    const suggestions = editor.suggestions.map((each) => ({ ...each, point: editor.points }));
    viewer.layers = this.hidden ? [] : [...layers(editor.objects, { width: 2 }), ...layers(suggestions, { dash: [5, 4] })];
    this.#hovered = null;
    viewer.style.cursor = TOOL_CURSORS[this.panning ? "move" : this.tool];
  }

  /** A shape moved by (right, down), as far as its centre or, for a box, all of it stays in the image. */
  moved({ box, corners, point }, offset) {
    const kept = point || corners ? [...centre(box), ...centre(box)] : box;
    const size = this.editor.session.image.size;
    const step = offset.map((value, axis) => Math.min(Math.max(value, -kept[axis]), size[axis] - kept[axis + 2]));
    const shift = (values) => values?.map((value, at) => value + step[at % 2]);
    return { box: shift(box), corners: shift(corners) };
  }

  /** A box with the `sides` at new positions, inside the image. */
  resized({ box }, sides, point) {
    const changed = [...box];
    for (const side of sides) if (side !== null) changed[side] = point[side % 2];
    return { box: intersection(between(changed.slice(0, 2), changed.slice(2)), this.viewer.bounds) };
  }

  #shapeAt(point, { pointerType }) {
    const { objects, suggestions } = this.editor;
    // A point has no edge to aim at, and its neighbour must be able to lie right beside it.
    const slack = this.tool === "point" ? 0 : HANDLE_REACH[pointerType] / 2;
    return this.hidden ? null : this.viewer.shapeAt(point, [...objects, ...suggestions], slack);
  }

  #handles() {
    const shape = this.#draft ?? this.editor.selected;
    if (!shape?.key || shape.point || shape.corners || (!shape.kind && this.editor.points)) return [];
    const [middle, { box }] = [centre(shape.box), shape];
    const roomy = Math.sqrt(area(box)) * this.viewer.camera.zoom > 48;
    return HANDLES.slice(0, roomy ? 8 : 4).map((sides) => sides.map((side, axis) => box[side] ?? middle[axis]));
  }

  /** The position in HANDLES of the selected shape's handle at a point, or -1. Its middle is for moving it. */
  #handleAt(point, { pointerType }) {
    const distance = ([x, y]) => Math.hypot(x - point[0], y - point[1]) * this.viewer.camera.zoom;
    const distances = this.#handles().map(distance);
    const nearest = Math.min(...distances);
    const reached = nearest <= HANDLE_REACH[pointerType] && nearest < distance(centre(this.editor.selected.box));
    return reached ? distances.indexOf(nearest) : -1;
  }

  #startDrag(start, event) {
    const { editor, viewer } = this;
    if (!editor.patch || this.panning) return null;
    const [shape, handle] = [editor.selected, this.#handleAt(start, event)];
    const drag = (draft, save) => ({
      move: (point) => this.#showDraft(draft(point)),
      cancel: () => this.#showDraft(null),
      end: () => {
        const [x1, y1, x2, y2] = this.#draft.box;
        const smallest = shape && handle < 0 && this.#draft.key ? 0 : SMALLEST_BOX / viewer.camera.zoom;
        if (Math.min(x2 - x1, y2 - y1) > smallest) save(this.#draft);
        this.#showDraft(null);
      },
    });
    const change = ({ box, corners }) => editor.change(shape, { box, corners });
    if (handle >= 0) return drag((point) => ({ ...shape, ...this.resized(shape, HANDLES[handle], point) }), change);
    if (shape && holds(shape.box, start)) {
      return drag(([x, y]) => ({ ...shape, ...this.moved(shape, [x - start[0], y - start[1]]) }), change);
    }
    if (this.tool !== "box") return null;
    editor.selected = null;
    const draft = (point) => ({ box: intersection(between(start, point), viewer.bounds), label: editor.label });
    return drag(draft, ({ box }) => this.#add(box));
  }

  #add(box) {
    this.#follow(box);
    this.editor.add(box);
  }

  /** Work outside the current patch moves on to the patch there, unless that is only at the edge of the view. */
  #follow(box) {
    const { editor, viewer } = this;
    const there = cellAt(editor.session.image.grid, centre(box));
    const shown = (patch) => area(intersection(patch, viewer.view)) / area(patch);
    const outside = !overlaps(box, editor.patch) && !holds(editor.patch, centre(box));
    if (outside && shown(there) > 0.7 * shown(editor.patch)) editor.enterPatchAt(centre(box));
  }

  #showDraft(draft) {
    this.#draft = draft;
    this.viewer.redraw();
  }

  #tap(point, event) {
    const { editor } = this;
    const shape = this.#shapeAt(point, event);
    if (this.panning || event.button === 1) return;
    if (shape && (event.button === 2 || this.tool === "erase")) return editor.remove(shape);
    if (event.button !== 0) return;
    if (this.tool === "point" && !this.#isOnCentre(shape, point) && holds(this.viewer.bounds, point)) {
      this.#add([...point, ...point]);
      editor.selected = null;
    } else {
      this.#follow(shape?.box ?? [...point, ...point]);
      editor.selected = shape;
    }
  }

  /** With the point tool, only a click near a shape's centre selects it. Any other places a new point. */
  #isOnCentre(shape, point) {
    const [x, y] = shape ? centre(shape.box) : [];
    return Boolean(shape) && Math.hypot(x - point[0], y - point[1]) < Math.sqrt(area(shape.box)) / 3;
  }

  #hover(point, event) {
    const handle = point ? this.#handleAt(point, event) : -1;
    const shape = point && this.#shapeAt(point, event);
    const onSelected = shape && shape.key === this.editor.selected?.key;
    const cursor = handle >= 0 ? `${RESIZE_CURSORS[handle]}-resize` : onSelected ? "move" : TOOL_CURSORS[this.tool];
    this.viewer.style.cursor = this.panning ? "grab" : cursor;
    if (shape?.key !== this.#hovered?.key) this.viewer.redraw();
    this.#hovered = shape;
  }

  #drawOverlay(pen) {
    const { editor, viewer } = this;
    if (!editor.patch || this.hidden) return;
    const outline = (box, margin = 0) => {
      const [[x1, y1], [x2, y2]] = [viewer.toScreen(box.slice(0, 2)), viewer.toScreen(box.slice(2))];
      return [x1 - margin, y1 - margin, x2 - x1 + 2 * margin, y2 - y1 + 2 * margin];
    };
    const stroke = (rectangle, strokeStyle, lineWidth) => Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(...rectangle);

    // The current patch is bright, and all else is dimmed. Finished patches are green.
    const frame = new Path2D();
    const rings = editor.session.image.outline;
    if (!rings) frame.rect(...outline(editor.patch));
    for (const ring of rings ?? []) ring.forEach((corner, at) => frame[at ? "lineTo" : "moveTo"](...viewer.toScreen(corner)));
    const outside = new Path2D(frame);
    outside.rect(0, 0, viewer.clientWidth, viewer.clientHeight);
    Object.assign(pen, { fillStyle: "#0e101359" }).fill(outside, "evenodd");
    pen.save();
    pen.clip(outside, "evenodd");
    pen.fillStyle = "#2ee59d2e";
    for (const box of editor.finished) {
      pen.fillRect(...outline(box));
      stroke(outline(box), "#2ee59d99", 1);
    }
    pen.restore();
    Object.assign(pen, { strokeStyle: "#0008", lineWidth: 4 }).stroke(frame);
    Object.assign(pen, { strokeStyle: editor.isFinished ? "#2ee59d" : "#fff", lineWidth: 2 }).stroke(frame);

    if (this.#hovered) Object.assign(pen, { fillStyle: "#fff3" }).fillRect(...outline(this.#hovered.box));
    const shape = this.#draft ?? editor.selected;
    if (!shape) return;
    stroke(outline(shape.box, 1), "#000a", 4);
    stroke(outline(shape.box, 1), shape.key ? "#fff" : editor.classOf(shape.label).colour, 2);
    for (const handle of this.#handles()) {
      Object.assign(pen, { fillStyle: "#fff" }).fillRect(...outline([...handle, ...handle], 3.5));
      stroke(outline([...handle, ...handle], 3.5), "#000", 1);
    }
  }
}
