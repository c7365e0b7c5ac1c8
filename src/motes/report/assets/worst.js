// The worst images. report/worst.py describes the data, and report/errors.py the kinds of error.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("viewer-data").textContent);
const viewer = document.querySelector("#worst motes-viewer");
const thumbnails = [...document.querySelectorAll(".strip button")];

// The kinds of error have their numbers from errors.py. The colours stay apart under common colour blindness.
const [CORRECT, MISSED, WRONG_CLASS, POOR_LOCATION, EXTRA_BOX, BACKGROUND, IGNORED] = [-1, 0, 1, 2, 3, 4, 5];
const STYLES = [
  { colour: "#56b4e9", width: 1.2 },
  { colour: "#f0e442", width: 2.5 },
  { colour: "#ff7ad9", width: 2.5 },
  { colour: "#ffffff", width: 2, dash: [7, 2] },
  { colour: "#ffa500", width: 2, dash: [1.5, 2] },
  { colour: "#ff5a2b", width: 2, dash: [4, 2.5] },
  { colour: "#c4c9d0", width: 1, dash: [1, 3], fill: "#c4c9d044" },
];
const legend = [...document.querySelectorAll(".stage-bar label")].map(({ children: [shown, key, count] }, at) => {
  Object.assign(key.style, { borderColor: STYLES[at].colour, borderStyle: STYLES[at].dash ? "dashed" : "solid" });
  return { kind: at + CORRECT, shown, count };
});

let order = []; // The views that the class filter leaves, from most errors to fewest.
let current = 0;
let marks = [];
let chosen = null; // The error that was stepped to or tapped. Pointing at another box does not change it.
let hovered = null;

const model = () => data.models[Number($("baseline").checked)];
const chosenClass = () => Number($("class")?.value ?? -1);
const isError = ({ kind }) => kind !== CORRECT && kind !== IGNORED;
const visible = () => marks.filter(({ kind }) => legend[kind - CORRECT].shown.checked);

function shapeOf(outline) {
  const [xs, ys] = [0, 1].map((axis) => outline.filter((_, at) => at % 2 === axis));
  const box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  return { box, corners: outline.length > 4 ? outline : null, point: data.points };
}

/** Everything to draw on a view, at the chosen threshold and for the chosen class. */
function marksOf(view) {
  const [{ objects, found, steps }, only] = [model(), chosenClass()];
  const passes = (score, kept) => ($("tuned").checked ? kept : score !== null && score >= steps[$("threshold").value]);
  const mark = (kind, outline, labels, text) => ({ kind, labels, text, ...shapeOf(outline) });
  const unfound = objects[view].map(([, , wanted, score, kept]) => wanted && !passes(score, kept));
  const detections = found[view]
    .filter(([, , score, kept]) => passes(score, kept))
    .map(([outline, label, score, , nearby]) => {
      const kind = nearby === null ? CORRECT : nearby.length ? EXTRA_BOX : BACKGROUND;
      return { kind, outline, label, nearby, name: `${data.classes[label]} ${score.toFixed(2)}` };
    });
  for (const kind of [WRONG_CLASS, POOR_LOCATION]) {
    for (const detection of detections.filter((each) => each.kind === EXTRA_BOX)) {
      const [object] = detection.nearby.find(([at, possible]) => possible === kind && unfound[at]) ?? [];
      if (object === undefined) continue;
      Object.assign(detection, { kind, object: objects[view][object] });
      unfound[object] = false;
    }
  }
  const result = detections.map(({ kind, outline, label, name, object }) => {
    const text = {
      [CORRECT]: `Correct: ${name}`,
      [WRONG_CLASS]: `Wrong class: ${data.classes[object?.[1]]}, found as ${name}`,
      [POOR_LOCATION]: `Poor location: ${name}`,
      [EXTRA_BOX]: `Extra box: ${name}`,
      [BACKGROUND]: `Background: ${name}`,
    }[kind];
    return { ...mark(kind, outline, [label, object?.[1]], text), truth: object && shapeOf(object[0]) };
  });
  objects[view].forEach(([outline, label, wanted, score], at) => {
    const nearly = score === null ? "" : `, whose detection scores only ${score.toFixed(3)}`;
    if (!wanted) result.push(mark(IGNORED, outline, [label], `Ignored: ${data.classes[label]}`));
    else if (unfound[at]) result.push(mark(MISSED, outline, [label], `Missed: ${data.classes[label]}${nearly}`));
  });
  const regions = data.views[view].regions.map((outline) => ({ ...mark(IGNORED, outline, [only], "Ignored region"), point: false }));
  return [...result, ...regions].filter(({ labels }) => only < 0 || labels.includes(only));
}

function showOverall() {
  const { steps, tallies } = model();
  const [only, own, step] = [chosenClass(), $("tuned").checked, Number($("threshold").value)];
  const total = (value) => (only < 0 ? tallies : [tallies[only]]).reduce((sum, tally) => sum + value(tally), 0);
  // The last entry is for each class's own threshold.
  const [correct, claimed] = ["correct", "claimed"].map((key) => total((tally) => tally[key].at(own ? -1 : step)));
  const percent = (whole) => (whole ? ((100 * correct) / whole).toFixed(1) : "–");
  const scope = only < 0 ? "Whole split" : `${data.classes[only]} in the whole split`;
  $("overall").textContent = `${scope}: precision ${percent(claimed)}, recall ${percent(total(({ objects }) => objects))}`;
  $("threshold-value").textContent = $("threshold").ariaValueText = own ? "–" : steps[step].toFixed(2);
}

function update() {
  marks = marksOf(current);
  chosen = hovered = null;
  for (const { kind, count } of legend) count.textContent = marks.filter((mark) => mark.kind === kind).length;
  showOverall();
  draw();
}

function draw() {
  const [shown, subject] = [visible(), hovered ?? chosen];
  const layers = legend.map(({ kind }, at) => ({ ...STYLES[at], shapes: shown.filter((mark) => mark.kind === kind) }));
  const highlight = { colour: "#fff", width: 1, outset: 7, shapes: [chosen, hovered].filter(Boolean).map(({ box }) => ({ box })) };
  const truth = { colour: "#f0e442", width: 1, shapes: subject?.kind === POOR_LOCATION ? [subject.truth] : [] };
  viewer.layers = [layers.at(-1), ...layers.slice(0, -1), truth, highlight];

  const errors = shown.filter(isError);
  const position = errors.includes(subject) ? `${errors.indexOf(subject) + 1} of ${errors.length}. ` : "";
  const [x1, y1, x2, y2] = subject?.box ?? [];
  const size = data.points ? "" : ` (${Math.round(x2 - x1)} × ${Math.round(y2 - y1)} px)`;
  $("detail").textContent = subject ? position + subject.text + size : "";
}

function showCaption() {
  const { name, size, window: [left, top, width, height] } = data.views[current];
  const part = width < size[0] || height < size[1] ? `, ${width} × ${height} px at ${left}, ${top} of` : ",";
  const lacking = thumbnails[current].querySelector("img") ? "" : ", without its picture";
  $("caption").textContent = `${order.indexOf(current) + 1} of ${order.length}: ${name}${part} ${size.join(" × ")} px${lacking}`;
}

function show(view) {
  current = view;
  thumbnails.forEach((button, at) => Object.assign(button, { ariaCurrent: at === view, tabIndex: at === view ? 0 : -1 }));
  const [button, [left, top, width, height]] = [thumbnails[view], data.views[view].window];
  button.parentNode.scrollLeft = order.indexOf(view) * (button.offsetWidth + 6) - viewer.clientWidth / 3;
  viewer.show({ bounds: [left, top, left + width, top + height], picture: button.querySelector("img") });
  showCaption();
  update();
}

/** Rank the images by their errors of the chosen class, and leave out those that have nothing of that class. */
function rank() {
  const all = data.views.map((_, view) => marksOf(view));
  const errors = all.map((each) => each.filter(isError).length);
  const relevant = [...all.keys()].filter((view) => chosenClass() < 0 || all[view].some(({ kind }) => kind !== IGNORED));
  order = (relevant.length ? relevant : [current]).sort((a, b) => errors[b] - errors[a]);
  thumbnails.forEach((button, view) => {
    button.hidden = !order.includes(view);
    button.style.order = order.indexOf(view);
    button.querySelector("span").textContent = errors[view] === 1 ? "1 error" : `${errors[view]} errors`;
  });
}

const stepImage = (step) => show(order.at((order.indexOf(current) + step) % order.length));

/** Zoom to the next or previous error. After an image's last one comes the first of the next image. */
function stepError(step) {
  const errorsHere = () => visible().filter(isError);
  const at = errorsHere().indexOf(chosen);
  let next = at < 0 ? errorsHere().at(step > 0 ? 0 : -1) : errorsHere()[at + step];
  for (let tried = 0; !next && tried < order.length; tried++) {
    stepImage(step);
    next = errorsHere().at(step > 0 ? 0 : -1);
  }
  if (!next) return;
  [chosen, hovered] = [next, null];
  const [x1, y1, x2, y2] = next.box;
  const side = Math.max(100, 4 * (x2 - x1), 4 * (y2 - y1));
  viewer.look({ x: (x1 + x2) / 2, y: (y1 + y2) / 2, zoom: Math.min(viewer.clientWidth, viewer.clientHeight) / side });
  viewer.parentNode.scrollIntoView({ block: "nearest" });
  draw();
}

function setSlider(threshold) {
  const { steps } = model();
  $("threshold").max = steps.length - 1;
  $("threshold").value = Math.max(0, steps.findLastIndex((step) => step <= threshold));
}

viewer.addEventListener("hover", ({ detail: { point } }) => {
  const mark = point && viewer.shapeAt(point, visible());
  if (mark === hovered) return;
  hovered = mark;
  draw();
});
viewer.addEventListener("tap", ({ detail: { point } }) => {
  chosen = viewer.shapeAt(point, visible(), 12);
  draw();
});

const KEYS = {
  n: () => stepImage(1),
  p: () => stepImage(-1),
  e: (event) => stepError(event.shiftKey ? -1 : 1),
  b: () => data.models.length > 1 && $("baseline").click(),
};
$("worst").onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const inStrip = thumbnails.includes(event.target);
  const action = KEYS[(inStrip && { ArrowRight: "n", ArrowLeft: "p" }[event.key]) || event.key.toLowerCase()];
  if (!action) return viewer.contains(event.target) ? viewer.handleKey(event) : undefined;
  action(event);
  if (inStrip) thumbnails[current].focus({ preventScroll: true });
  event.preventDefault();
};

$("threshold").oninput = () => {
  $("tuned").checked = false;
  update();
};
$("tuned").oninput = update;
$("baseline").oninput = () => {
  setSlider(data.models[Number(!$("baseline").checked)].steps[$("threshold").value]);
  update();
};
$("threshold").onchange = $("tuned").onchange = $("baseline").onchange = () => {
  rank();
  if (order.includes(current)) showCaption();
  else show(order[0]);
};
$("class")?.addEventListener("change", () => {
  rank();
  show(order[0]);
});
for (const { shown } of legend) shown.onchange = draw;
$("next-error").onclick = () => stepError(1);
$("previous-error").onclick = () => stepError(-1);
thumbnails.forEach((button, view) => (button.onclick = () => show(view)));

setSlider(model().start);
rank();
show(order[0]);
