// Puts the labelling page together: moving from patch to patch, the buttons around the image, and the keys.

import { setUpClasses } from "./classes.js";
import { $, plural, requestJson } from "./client.js";
import { setUpDisplay } from "./display.js";
import { Editor } from "./editor.js";
import { setUpEstimate } from "./estimate.js";
import { area, centre, intersection, isCovered, overlaps, square } from "./geometry.js";
import { notify, reporting, sentence } from "./notices.js";
import { Session } from "./session.js";
import { Stage } from "./stage.js";
import { setUpImageList } from "./tables.js";
import { setUpTraining } from "./training.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const viewer = $("viewer");
const session = new Session();
const editor = new Editor(session);
const stage = new Stage(viewer, editor);
const tilesOf = setUpDisplay(session, viewer);
let travelling = false;
let suggestionsFor = null;
let suggestionsPending = false;
// A new model's suggestions can appear just as the user presses Enter, which must not accept them unseen.
let surprisedUntil = 0;

function framePatch() {
  // There is room around the patch for the objects that cross its edge, and for the tools.
  viewer.fit(editor.patch, viewer.clientWidth > 600 ? 36 : 14);
}

/** Open a patch, or without one show a whole image. */
async function goTo({ image, patch }) {
  const sameImage = image === session.image?.name;
  if (!sameImage) await session.open(image);
  editor.leavePatch();
  if (!sameImage && session.image.pages > 1) notify(`This file is a stack of ${session.image.pages} images. Only the first is labelled and counted.`);
  if (!sameImage) viewer.show({ bounds: [0, 0, ...session.image.size], tiles: tilesOf(session.image) });
  editor.enterPatchAt(centre(patch ?? viewer.bounds));
  if (patch || session.state.sample) framePatch();
}

const travel = reporting(async (destination) => {
  if (travelling) return;
  travelling = true;
  try {
    await destination();
  } finally {
    travelling = false;
    renderActions();
  }
});

async function goToNext(skip) {
  await session.sync();
  if (session.problem) throw session.problem;
  const place = await session.post("next", { skip });
  if (place) return goTo(place);
  notify(session.state.sample ? "Every patch is checked." : "Every patch is finished. Count the folder when you are ready.");
  if (!session.image) await goTo({ image: (await requestJson("api/images")).images[0].name });
}

const next = () => travel(() => goToNext(editor.patch && !editor.isFinished ? editor.place : null));
const openImage = (image) => travel(() => goTo({ image }));

function finishPatch(accept) {
  if (travelling || !editor.patch) return;
  if (editor.isFinished) return next();
  if (suggestionsPending || (accept && performance.now() < surprisedUntil)) {
    return notify("Suggestions are just arriving. Look them over, then finish the patch.");
  }
  if (area(intersection(editor.patch, viewer.view)) < 0.98 * area(editor.patch)) {
    framePatch();
    return notify("This is the whole patch. Look it over, then finish it.");
  }
  editor.finish(editor.patch, accept);
  travel(() => goToNext(null));
}

function finishImage() {
  if (travelling || !editor.patch) return;
  if (suggestionsPending || editor.suggestions.length) return notify("Accept or reject the suggestions in this patch first.");
  const question = "Is every object in this image labelled? All the rest of it will be taught as background.";
  if (`${editor.patch}` !== `${viewer.bounds}` && !confirm(question)) return;
  editor.finish(viewer.bounds, false);
  travel(() => goToNext(null));
}

function revert(from, to) {
  return travel(async () => {
    const { place } = from.at(-1) ?? {};
    if (!place) return;
    if (place.image !== session.image.name || `${place.patch}` !== `${editor.patch}`) await goTo(place);
    editor.revert(from, to);
  });
}
const undo = () => revert(editor.done, editor.undone);
const redo = () => revert(editor.undone, editor.done);

/** Fetch the patch's suggestions again whenever anything that they depend on has changed. */
const refreshSuggestions = reporting(async () => {
  const { model, sample, job } = session.state;
  if (!editor.patch) return;
  const [place, subject] = [editor.place, JSON.stringify([editor.place, model?.version])];
  const wanted = `${subject} ${session.image.revision} ${Boolean(job)}`;
  if (wanted === suggestionsFor) return;
  const samePatch = suggestionsFor !== null;
  suggestionsPending ||= !suggestionsFor?.startsWith(subject);
  suggestionsFor = wanted;
  try {
    const suggestions = model || sample ? await session.post("suggestions", place) : [];
    if (wanted !== suggestionsFor) return;
    const had = editor.suggestions.length;
    editor.suggestions = suggestions;
    if (samePatch && !had && editor.suggestions.length) surprisedUntil = performance.now() + 800;
  } finally {
    if (wanted === suggestionsFor) suggestionsPending = false;
    renderActions();
  }
});

function chooseTool(tool) {
  stage.tool = tool;
  if (tool === "box" || tool === "point") editor.points = tool === "point";
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  editor.changed();
}

function patchHint(waiting) {
  const { sample, job, model } = session.state;
  const typed = sample?.counts[session.image.number - 1];
  if (editor.isFinished) return "You can still change its labels.";
  if (typed) return `The table already has ${typed.join(", ")} for this patch. Finishing it replaces that.`;
  if (waiting) return "Remove the wrong ones, and add what was missed.";
  if (suggestionsPending) return "Looking for objects…";
  if (sample) return "Mark every object whose centre lies in the frame.";
  if (job && model) return "Suggestions wait until Motes is free again.";
  return `${editor.points ? "Click" : "Draw a box around"} every object that lies in the frame or touches it.`;
}

function renderActions() {
  const { image, state } = session;
  document.body.ariaBusy = travelling || suggestionsPending;
  if (!editor.patch) return;
  const [suggestions, finished, selected] = [editor.suggestions, editor.isFinished, editor.selected];
  const count = (shapes) => (state.sample ? shapes.filter((each) => editor.counts(each)) : shapes).length;
  const [labelled, waiting] = [count(editor.objects.filter(({ box }) => overlaps(box, editor.patch))), count(suggestions)];
  const title = [plural(labelled, "object"), waiting && plural(waiting, "suggestion")].filter(Boolean).join(", ");
  $("patch-title").textContent = finished ? `Finished, with ${title}` : title;
  $("patch-hint").textContent = patchHint(waiting);
  $("finish").firstElementChild.textContent = finished
    ? "Next patch"
    : waiting
      ? `Accept ${waiting.toLocaleString()} and finish`
      : labelled ? "Finish patch" : "Finish as empty";
  $("skip").hidden = finished || Boolean(state.sample);
  $("reopen").hidden = !finished;
  $("reject-rest").hidden = !waiting;
  $("finish-image").disabled = isCovered(viewer.bounds, editor.finished);
  $("undo").disabled = !editor.done.length;
  $("redo").disabled = !editor.undone.length;
  $("image-name").textContent = `${image.number.toLocaleString()} of ${image.of.toLocaleString()} · ${image.source ?? image.name}`;

  $("selection").hidden = !selected;
  $("patch").hidden = Boolean(selected);
  if (!selected) return;
  const name = selected.ignored ? "Ignored" : editor.classOf(selected.label)?.name;
  $("selection-name").textContent = selected.kind ? name : `${name} ${selected.score.toFixed(2)}`;
  $("accept").hidden = Boolean(selected.kind);
  $("remove").firstElementChild.textContent = selected.kind ? "Remove" : "Reject";
}

let lastProblem = null;
function renderSaving() {
  const { problem, unsaved } = session;
  const waiting = unsaved.length ? `${plural(unsaved.length, "edit")} not saved` : "Not connected";
  $("saved").textContent = problem ? waiting : unsaved.length ? "Saving…" : "Saved";
  $("saved").classList.toggle("failed", Boolean(problem));
  if (problem) {
    notify(`${sentence(problem.message)} This browser keeps your edits until they can be saved.`, { failed: true, seconds: Infinity });
  } else if (lastProblem) {
    notify("");
    viewer.refreshTiles();
  }
  lastProblem = problem;
}

/** Select the next or previous shape of the patch, in reading order. */
function selectNeighbour(step) {
  const order = ({ box: a }, { box: b }) => a[1] - b[1] || a[0] - b[0];
  const shapes = [...editor.objects, ...editor.suggestions].filter(({ box }) => overlaps(box, editor.patch)).sort(order);
  const at = shapes.findIndex(({ key }) => key === editor.selected?.key);
  editor.selected = shapes.at((at < 0 && step < 0 ? -1 : at + step) % shapes.length);
  if (editor.selected && !overlaps(editor.selected.box, viewer.view)) framePatch();
}

function nudge(shape, direction, resize) {
  const offset = direction.map((sign) => sign * Math.max(1, Math.round(2 / viewer.camera.zoom)));
  if (!resize) return editor.change(shape, stage.moved(shape, offset));
  const changed = stage.resized(shape, [2, 3], offset.map((value, axis) => shape.box[axis + 2] + value));
  if (!shape.point && !shape.corners && area(changed.box)) editor.change(shape, changed);
}

function addInCentre() {
  const like = editor.objects.findLast(({ label }) => label === editor.label);
  const side = like ? Math.sqrt(area(like.box)) : editor.classOf(editor.label).point_size;
  editor.selected = editor.add(square(centre(viewer.view), side));
}

const withSelected = (action) => () => editor.selected && action(editor.selected);
const accept = withSelected((shape) => shape.kind || editor.change(shape, {}));
const remove = withSelected((shape) => editor.remove(shape));

function hold(property, value) {
  stage[property] = value;
  stage.render();
}

const KEYS = {
  b: () => chooseTool("box"),
  p: () => chooseTool("point"),
  e: () => chooseTool("erase"),
  m: () => chooseTool("move"),
  a: accept,
  delete: remove,
  backspace: remove,
  escape: () => (editor.selected = null),
  c: addInCentre,
  j: () => selectNeighbour(1),
  k: () => selectNeighbour(-1),
  f: framePatch,
  n: next,
  t: () => session.state.sample || $("train").click(),
  h: () => hold("hidden", true),
  " ": () => hold("panning", true),
  // A key that is held down must not accept patch after patch unseen.
  enter: (event) => event.repeat || finishPatch(!event.shiftKey),
  pageup: () => openImage(session.image.previous),
  pagedown: () => openImage(session.image.next),
  "?": () => $("help-dialog").showModal(),
};

function onKey(event) {
  const [key, { target }] = [event.key.toLowerCase(), event];
  const usedByControl = target.matches("input, select") && event.key in ARROWS;
  const pressesButton = target.matches("button, select") && (key === "enter" || key === " ");
  if (!editor.patch || document.querySelector("dialog[open]") || usedByControl || pressesButton || event.altKey) return;
  const numbered = session.state.classes[Number(event.key) - 1];
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    (key === "y" || event.shiftKey ? redo : undo)();
  } else if (key in KEYS) KEYS[key](event);
  else if (numbered) chooseClass(numbered.id);
  else if (event.key in ARROWS && editor.selected) nudge(editor.selected, ARROWS[event.key], event.shiftKey);
  else return viewer.handleKey(event);
  event.preventDefault();
}

function chooseClass(label) {
  editor.label = label;
  if (editor.selected) editor.change(editor.selected, { label, ignored: false });
  editor.changed();
}

function connectControls() {
  const clicks = {
    undo,
    redo,
    accept,
    remove,
    skip: next,
    reopen: () => editor.reopen(),
    finish: () => finishPatch(true),
    "reject-rest": () => finishPatch(false),
    "finish-image": finishImage,
    "previous-image": KEYS.pageup,
    "next-image": KEYS.pagedown,
    "show-help": KEYS["?"],
  };
  for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;
  for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => chooseTool(button.dataset.tool);
  for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
  $("sensitivity").oninput = ({ target }) => {
    editor.strictness = 3 ** -target.valueAsNumber;
    editor.changed();
  };
  // After a click, Enter and Space belong to the image again and do not press the same button.
  document.addEventListener("click", (event) => event.detail && !event.target.closest("select, dialog, label") && viewer.focus({ preventScroll: true }), true);
  document.addEventListener("change", ({ target }) => target.matches("aside :hover") && viewer.focus({ preventScroll: true }));
  document.onkeydown = onKey;
  document.onkeyup = ({ key }) => (key === " " ? hold("panning", false) : key.toLowerCase() === "h" && hold("hidden", false));
  window.onblur = () => ["panning", "hidden"].forEach((property) => hold(property, false));
  window.onbeforeunload = (event) => void (session.problem && session.unsaved.length && event.preventDefault());
}

async function start() {
  session.addEventListener("saving", renderSaving);
  session.addEventListener("refused", ({ detail }) => notify(`An edit was not saved: ${detail.message}`, { failed: true, seconds: 20 }));
  await session.start();
  const { folder, sample, points } = session.state;
  document.title = `${folder} · Motes`;
  $("folder").textContent = folder;
  for (const part of document.querySelectorAll("[data-for]")) part.hidden = part.dataset.for !== (sample ? "sample" : "labelling");

  setUpClasses(session, editor, chooseClass);
  setUpImageList(openImage);
  if (sample) setUpEstimate(session, next);
  else setUpTraining(session, openImage);
  connectControls();
  chooseTool(points || sample ? "point" : "box");

  editor.addEventListener("change", renderActions);
  editor.addEventListener("patch", () => {
    history.replaceState(null, "", `#${new URLSearchParams(editor.place)}`);
    suggestionsFor = null;
    refreshSuggestions();
  });
  session.addEventListener("state", () => {
    // The patch size may have changed.
    if (editor.patch && !travelling) editor.enterPatchAt(centre(editor.patch));
    refreshSuggestions();
    renderActions();
  });

  // A reload stays at the same patch.
  const last = new URLSearchParams(location.hash.slice(1));
  if (last.has("patch")) await travel(() => goTo({ image: last.get("image"), patch: last.get("patch").split(",").map(Number) }));
  if (!editor.patch) await next();
  viewer.focus({ preventScroll: true });
}

reporting(start)();
