// What the user can do to the marks of the open image: add, change, accept, reject, finish, undo.
//
// A mark is { kind, box, label, point, corners, ignored }, as in labels.py. A suggestion has a `score` too, and lives
// only here: it becomes a mark when the user accepts or rejects it.

import { cellAt, centre, holds, intersection, iou, isCovered, overlaps, ringsHold, square, subtract } from "./geometry.js";
import { newKey } from "./session.js";

const SAME_OBJECT_IOU = 0.3; // As in review.py.
const ANY_CLASS = -1;

const finishedMark = (box) => [`finished-${box}`, { kind: "finished", box }];
const rejection = ({ box }) => ({ kind: "rejected", box });
const content = (mark) => mark && `${mark.kind} ${mark.label ?? ANY_CLASS} ${mark.box.map((value) => value.toFixed(1))}`;

/** Events: "change" whenever there is something new to draw, and "patch" when another patch becomes the current one. */
export class Editor extends EventTarget {
  patch = null;
  /** The class of new objects, and whether they are points. */
  label = null;
  points = false;
  /** Suggestions show if their score is at least this times their class's threshold. */
  strictness = 1;
  objects = [];
  finished = [];
  undone = [];
  done = [];
  #suggestions = [];
  #selected = null;

  constructor(session) {
    super();
    this.session = session;
    session.addEventListener("marks", () => {
      const kinds = Map.groupBy(session.marks.values(), ({ kind }) => kind);
      this.objects = kinds.get("object") ?? [];
      this.finished = (kinds.get("finished") ?? []).map(({ box }) => box);
      this.changed();
    });
  }

  get place() {
    return { image: this.session.image.name, patch: this.patch };
  }

  get isFinished() {
    return isCovered(this.patch, this.finished);
  }

  /** Those of the current patch that await review. */
  get suggestions() {
    if (!this.patch || this.isFinished) return [];
    const waiting = ({ key, label }) => !this.session.marks.has(key) && this.classOf(label);
    return this.#suggestions.filter((each) => waiting(each) && each.score >= each.threshold * this.strictness);
  }

  set suggestions(suggestions) {
    this.#suggestions = suggestions;
    this.changed();
  }

  get selected() {
    const mark = this.session.marks.get(this.#selected);
    return mark?.kind === "object" ? mark : (this.suggestions.find(({ key }) => key === this.#selected) ?? null);
  }

  set selected(shape) {
    this.#selected = shape?.key;
    this.changed();
  }

  classOf(label) {
    return this.session.state.classes.find(({ id }) => id === label);
  }

  /** Whether an object belongs to the current patch, which goes by its centre. */
  counts({ box, ignored }) {
    const { outline } = this.session.image;
    return !ignored && holds(this.patch, centre(box)) && (!outline || ringsHold(outline, centre(box)));
  }

  /** Make the patch at a point of the image the current one. */
  enterPatchAt(point) {
    const patch = cellAt(this.session.image.grid, point);
    if (`${patch}` === `${this.patch}`) return;
    this.patch = patch;
    this.#suggestions = [];
    this.dispatchEvent(new Event("patch"));
    this.changed();
  }

  leavePatch() {
    this.patch = this.#selected = null;
    this.#suggestions = [];
  }

  /** Label an object. A suggestion for the same one is thereby rejected. */
  add(box) {
    const object = this.#object({ box, label: this.label });
    const changes = { [newKey()]: object };
    const [replaced] = this.suggestions.sort((a, b) => iou(b.box, object.box) - iou(a.box, object.box));
    if (replaced && iou(replaced.box, object.box) > SAME_OBJECT_IOU) changes[replaced.key] = rejection(replaced);
    this.#commit(changes);
    return this.session.marks.get(Object.keys(changes)[0]);
  }

  /** Give a label other properties. A suggestion is thereby accepted. */
  change(shape, properties) {
    const changed = { ...(shape.kind ? shape : this.#object(shape)), ...properties };
    if (changed.point) changed.box = square(centre(changed.box), this.classOf(changed.label).point_size);
    this.#commit({ [shape.key]: changed });
  }

  /** Remove a label or reject a suggestion. What the model once suggested is remembered, so that it stays away. */
  remove(shape) {
    this.#commit({ [shape.key]: shape.key.startsWith("suggested") ? rejection(shape) : null });
  }

  /** State that every object in `box` is labelled, once the waiting suggestions are accepted or else rejected. */
  finish(box, accept) {
    const reviewed = this.suggestions.map((each) => [each.key, accept ? this.#object(each) : rejection(each)]);
    this.#commit(Object.fromEntries([...reviewed, ...this.#cutOut(box), finishedMark(box)]));
  }

  reopen() {
    this.#commit(Object.fromEntries(this.#cutOut(this.patch)));
  }

  /** Take back the last step of `from`, on its own image. Marks that another tab has changed since are left alone. */
  revert(from, to) {
    const { before, after } = from.pop();
    const unchanged = ([key]) => content(this.session.marks.get(key) ?? null) === content(after[key]);
    this.#edit(Object.fromEntries(Object.entries(before).filter(unchanged)), to);
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  #object({ box, label, corners }) {
    if (this.points) return { kind: "object", label, box: square(centre(box), this.classOf(label).point_size), point: true };
    return { kind: "object", label, corners, box: corners ? box : intersection(box, [0, 0, ...this.session.image.size]) };
  }

  /** The changes that take a box out of the finished area. */
  #cutOut(hole) {
    const touched = [...this.session.marks.values()].filter(({ kind, box }) => kind === "finished" && overlaps(box, hole));
    return touched.flatMap(({ key, box }) => [[key, null], ...subtract(box, hole).map(finishedMark)]);
  }

  #commit(changes) {
    this.undone.length = 0;
    this.#edit(changes, this.done);
  }

  #edit(after, history) {
    for (const mark of Object.values(after)) if (mark) mark.box = mark.box.map((value) => Math.round(value * 100) / 100);
    const before = Object.fromEntries(Object.keys(after).map((key) => [key, this.session.marks.get(key) ?? null]));
    history.push({ place: this.place, before, after });
    this.session.edit(after);
  }
}
