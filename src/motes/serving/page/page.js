// An image is posted once, at the lowest threshold on offer. Filtering those boxes gives what a higher one would.

const $ = (id) => document.getElementById(id);
const LOWEST_THRESHOLD = 0.001;
const ZOOM_STEP = 1.5;
const NARROWEST_VIEW = 16;

const view = $("view");
const classes = new Map();
const ready = describeModel();
let answer = null;
let shown = [];
let upload = null;

async function ask(url, options) {
  const response = await fetch(url, options);
  const content = await response.json();
  if (!response.ok) throw new Error(content.detail);
  return content;
}

function say(text, failed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
}

async function describeModel() {
  const model = await ask("model");
  $("model").textContent = model.name;
  $("terms").textContent = model.license;
  for (const { name, threshold, colour } of model.classes) {
    const row = $("class").content.firstElementChild.cloneNode(true);
    const [wanted, caption, count] = row.children;
    const path = document.createElementNS(view.namespaceURI, "path");
    caption.textContent = caption.title = name;
    wanted.style.accentColor = path.style.stroke = colour;
    $("classes").append(row);
    $("boxes").append(path);
    classes.set(name, { threshold, wanted, count, path });
  }
  draw();
}

async function open(file) {
  if (!file) return;
  upload?.abort();
  const { signal } = (upload = new AbortController());
  say(`Looking at ${file.name}…`);
  try {
    await ready;
    const lowest = Math.min($("threshold").min, ...[...classes.values()].map((kind) => kind.threshold));
    const threshold = Math.max(lowest, LOWEST_THRESHOLD);
    const query = new URLSearchParams({ threshold, name: file.name, preview: true });
    answer = await ask(`predict?${query}`, { method: "POST", body: file, signal });
    say(`${answer.image}, ${answer.width} × ${answer.height}`);
    const { preview: href, width, height } = answer;
    for (const [name, value] of Object.entries({ href, width, height })) $("picture").setAttribute(name, value);
  } catch (error) {
    if (signal.aborted) return;
    answer = null;
    say(error.message, true);
  }
  view.toggleAttribute("hidden", !answer);
  $("invitation").hidden = Boolean(answer);
  fit();
  draw();
}

function outline({ box: [x1, y1, x2, y2], corners }) {
  return corners ? `M${corners.join(" ")}Z` : `M${x1},${y1}H${x2}V${y2}H${x1}Z`;
}

function draw() {
  const level = $("tuned").checked ? null : $("threshold").valueAsNumber;
  shown = (answer?.detections ?? []).filter(({ label, score, runner_up }) => {
    const kind = classes.get(label);
    return !runner_up && kind.wanted.checked && score >= (level ?? kind.threshold);
  });
  const byClass = Map.groupBy(shown, ({ label }) => label);
  for (const [name, { wanted, count, path }] of classes) {
    const found = byClass.get(name) ?? [];
    path.setAttribute("d", found.map(outline).join(""));
    // The server may have been told to look for some classes only.
    count.value = answer && wanted.checked && Object.hasOwn(answer.counts, name) ? found.length.toLocaleString() : "";
  }
  $("level").value = level?.toFixed(2) ?? "tuned";
  $("total").value = answer ? shown.length.toLocaleString() : "";
  $("pointed").textContent = "";
}

function look(x, y, width, height) {
  view.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
  view.classList.toggle("magnified", view.getScreenCTM().a > 3);
}

function fit() {
  if (answer) look(0, 0, answer.width, answer.height);
}

function zoom(factor, centre) {
  const { x, y, width, height } = view.viewBox.baseVal;
  const share = Math.max(1 / factor, NARROWEST_VIEW / Math.max(width, height));
  if (width * share >= answer.width) return fit();
  centre ??= { x: x + width / 2, y: y + height / 2 };
  look(centre.x + (x - centre.x) * share, centre.y + (y - centre.y) * share, width * share, height * share);
}

function inImage({ clientX, clientY }) {
  return new DOMPoint(clientX, clientY).matrixTransform(view.getScreenCTM().inverse());
}

function nameBoxAt({ x, y }) {
  const area = ({ box: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);
  const around = shown.filter(({ box: [x1, y1, x2, y2] }) => x1 <= x && x <= x2 && y1 <= y && y <= y2);
  const [found] = around.sort((first, second) => area(first) - area(second));
  const doubt = found?.uncertainty === undefined ? "" : `, uncertainty ${found.uncertainty.toFixed(2)}`;
  $("pointed").textContent = found ? `${found.label} ${found.score.toFixed(2)}${doubt}` : "";
}

let grabbed = null;
view.onpointerdown = (event) => {
  grabbed = inImage(event);
  view.setPointerCapture(event.pointerId);
};
view.onlostpointercapture = () => (grabbed = null);
view.onpointermove = (event) => {
  const point = inImage(event);
  const { x, y, width, height } = view.viewBox.baseVal;
  if (grabbed) look(x + grabbed.x - point.x, y + grabbed.y - point.y, width, height);
  else nameBoxAt(point);
};
view.onwheel = (event) => {
  event.preventDefault();
  zoom(ZOOM_STEP ** (-event.deltaY / 100), inImage(event));
};
view.onkeydown = ({ key }) => {
  const steps = { "+": 1, "=": 1, "-": -1 }[key];
  if (steps) zoom(ZOOM_STEP ** steps);
};
view.ondblclick = fit;

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  open(target.files[0]);
  target.value = ""; // Or choosing the same file again would be no change.
};
$("threshold").oninput = () => {
  $("tuned").checked = false;
  draw();
};
$("tuned").onchange = $("classes").onchange = draw;

document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") open(event.dataTransfer.files[0]);
};
ready.catch((error) => say(error.message, true));
