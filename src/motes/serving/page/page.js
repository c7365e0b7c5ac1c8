// An image is posted once, at the lowest threshold on offer. Filtering those boxes gives what a higher one would.

import { $, download, element, plural, request, requestJson } from "./client.js";

const LOWEST_THRESHOLD = 0.001;
const SLIDER_START = 0.05;
const SUFFIXES = { csv: "csv", coco: "json", geojson: "geojson" };

const viewer = $("viewer");
const classes = new Map();
/** Each is { file, name, answer?, picture?, error? }. One with neither an answer nor an error is waiting. */
const images = [];
let model = null;
let current = null;
let working = false;

const isWaiting = ({ answer, error }) => !answer && !error;

function say(text, failed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
}

/** Fetch the model's description. If the server has been restarted since, every image is run again. */
async function checkModel() {
  const latest = await requestJson("model");
  if (latest.instance === model?.instance) return true;
  model = latest;
  for (const image of images) image.answer = image.error = null;
  viewer.hidden = true;
  $("model").textContent = model.name;
  $("license").textContent = model.license;
  $("tuned").checked = model.threshold === null;
  $("threshold").min = Math.min(SLIDER_START, model.threshold ?? 1);
  // The slider must be able to stop at the server's threshold exactly.
  $("threshold").step = Number(model.threshold?.toFixed(2) ?? 0) === (model.threshold ?? 0) ? 0.01 : "any";
  $("threshold").value = model.threshold ?? 0.25;
  classes.clear();
  const rows = model.classes.filter(({ name }) => model.kept_classes.includes(name)).map(({ name, threshold, colour }) => {
    const [wanted, count] = [element("input", { type: "checkbox", checked: true }), element("output")];
    wanted.style.accentColor = colour;
    classes.set(name, { threshold, colour, wanted, count });
    return element("label", { className: "row" }, wanted, element("span", { className: "cut", title: name }, name), count);
  });
  $("classes").replaceChildren(...rows);
  render();
  return false;
}

function add(files) {
  const added = [...files].map((file) => {
    // Two files of one name would be one image in a saved table.
    let name = file.name;
    for (let copy = 2; images.some((image) => image.name === name); copy++) name = file.name.replace(/(\.[^.]*)?$/, ` (${copy})$1`);
    return images[images.push({ file, name }) - 1];
  });
  if (added.length) select(added[0]);
}

function select(image) {
  current = image;
  image.error = null; // Choosing an image that failed tries it again.
  if (image.answer) showPicture();
  render();
  work();
}

/** Upload the waiting images one by one, the current one first. */
async function work() {
  if (working) return;
  working = true;
  for (let image; (image = [current, ...images].find(isWaiting)); ) {
    try {
      await checkModel();
      const lowest = Math.min($("threshold").min, ...[...classes.values()].map(({ threshold }) => threshold));
      const query = new URLSearchParams({ threshold: Math.max(lowest, LOWEST_THRESHOLD), name: image.name, preview: true });
      const { preview, ...answer } = await requestJson(`predict?${query}`, { method: "POST", body: image.file });
      Object.assign(image, { answer, picture: element("img", { src: preview }) });
      if (image === current) showPicture();
    } catch (error) {
      image.error = error.message;
    }
    render();
  }
  working = false;
}

function showPicture() {
  viewer.hidden = false;
  viewer.show({ bounds: [0, 0, current.answer.width, current.answer.height], picture: current.picture });
}

/** The detections of an image that pass the threshold and the choice of classes. */
function shownIn(image) {
  const level = $("tuned").checked ? null : $("threshold").valueAsNumber;
  return (image?.answer?.detections ?? []).filter(({ label, score, runner_up }) => {
    const kind = classes.get(label);
    return !runner_up && kind?.wanted.checked && score >= (level ?? kind.threshold);
  });
}

const toSave = () => ($("all").checked ? images : [current]).filter((image) => image?.answer);

function render() {
  const waiting = Boolean(current && isWaiting(current));
  document.body.classList.toggle("stale", waiting);
  document.body.ariaBusy = images.some(isWaiting);
  $("invitation").hidden = Boolean(current && !current.error);
  if (current?.error) viewer.hidden = true;
  say(waiting ? `Looking at ${current.name}…` : (current?.error ?? ""), Boolean(current?.error));
  $("level").value = $("tuned").checked ? "tuned" : Number($("threshold").valueAsNumber.toPrecision(3));
  $("pointed").textContent = "";
  if (!waiting) renderObjects();
  renderImages();
  renderDownloads();
}

function renderObjects() {
  const shown = shownIn(current);
  const byClass = Map.groupBy(shown, ({ label }) => label);
  viewer.layers = [...classes].map(([name, { colour, wanted, count }]) => {
    const found = byClass.get(name) ?? [];
    count.value = current?.answer && wanted.checked ? found.length.toLocaleString() : "";
    return { colour, shapes: found.map((each) => ({ ...each, corners: each.corners?.flat() })) };
  });
  $("total").value = current?.answer ? shown.length.toLocaleString() : "";
}

function renderImages() {
  $("images-panel").hidden = !images.length;
  for (const image of images) {
    image.row ??= $("images").appendChild(
      element("button", { className: "row", onclick: () => select(image) }, element("span", { className: "cut grow" }, image.name), element("span")),
    );
    Object.assign(image.row, { ariaCurrent: image === current, title: image.error ?? image.name });
    const textContent = image.error ? "failed" : image.answer ? shownIn(image).length.toLocaleString() : "waiting";
    Object.assign(image.row.lastChild, { textContent, className: image.error ? "failed" : "faint" });
  }
}

function renderDownloads() {
  const [saved, done] = [toSave(), images.filter(({ answer }) => answer).length];
  $("all-row").hidden = done < 2;
  $("all-row").lastChild.textContent = `Put all ${plural(done, "image")} in one file`;
  const mapped = saved.every(({ answer }) => answer.georeference);
  const incomplete = $("all").checked && images.some(isWaiting);
  for (const button of $("downloads").children) {
    const lacksMap = button.value === "geojson" && !mapped;
    button.disabled = button.value === "picture" ? !current?.answer : !saved.length || incomplete || lacksMap;
    button.title = lacksMap ? "GeoJSON needs a georeferenced image, such as a GeoTIFF" : "";
  }
}

async function save(format) {
  const stem = current.name.replace(/\.[^.]*$/, "");
  if (format === "picture") return download(await viewer.snapshot(), `${stem}-boxes.jpg`);
  if (!(await checkModel())) return work();
  const answers = toSave().map((image) => ({ ...image.answer, detections: shownIn(image) }));
  const response = await request("export", { json: { format, images: answers } });
  download(await response.blob(), `${answers.length > 1 ? "detections" : stem}.${SUFFIXES[format]}`);
}

function nameBoxAt({ detail: { point, source } }) {
  const shapes = viewer.layers.flatMap((layer) => layer.shapes);
  const found = point && viewer.shapeAt(point, shapes, source.pointerType === "touch" ? 16 : 4);
  const doubt = found?.uncertainty === undefined ? "" : `, uncertainty ${found.uncertainty.toFixed(2)}`;
  $("pointed").textContent = found ? `${found.label} ${found.score.toFixed(2)}${doubt}` : "";
}

viewer.addEventListener("hover", nameBoxAt);
viewer.addEventListener("tap", nameBoxAt);
viewer.onkeydown = (event) => viewer.handleKey(event);
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  add(target.files);
  target.value = ""; // Or choosing the same file again would be no change.
};
$("threshold").oninput = () => {
  $("tuned").checked = false;
  render();
};
$("tuned").onchange = $("classes").onchange = $("all").onchange = render;
for (const button of $("downloads").children) button.onclick = () => save(button.value).catch((error) => say(error.message, true));

document.onpaste = (event) => add(event.clipboardData.files);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
checkModel().catch((error) => say(error.message, true));
