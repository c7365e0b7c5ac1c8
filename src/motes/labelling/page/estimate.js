// The panel for a folder of `motes sample`: the estimate, and its interval narrowing as patches are checked.

import { $, download, plural, requestJson } from "./client.js";
import { reporting } from "./notices.js";
import { fillTable } from "./tables.js";

const MORE_PATCHES = 20;
const whole = (value) => Math.round(value).toLocaleString();
const range = ({ low, high }) => `${whole(low)} to ${whole(high)}`;

function drawChart(history, patches) {
  const [left, right, top, bottom] = [44, 280, 8, 108];
  const [first, most] = [history[0].patches, Math.max(...history.map(({ high }) => high), 1)];
  const x = (count) => left + ((right - left) * (count - first)) / Math.max(patches - first, 1);
  const y = (value) => bottom - ((bottom - top) * value) / most;
  const line = (key) => history.map((row) => `${x(row.patches)},${y(row[key])}`);
  const shape = (tag, attributes, text = "") => {
    const node = document.createElementNS($("estimate-chart").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return Object.assign(node, { textContent: text });
  };
  const compact = (value) => value.toLocaleString(undefined, { notation: "compact" });
  $("estimate-chart").replaceChildren(
    ...[0, most / 2, most].flatMap((value) => [
      shape("path", { d: `M${left} ${y(value)}H${right}` }),
      shape("text", { x: left - 6, y: y(value) + 3, "text-anchor": "end" }, compact(value)),
    ]),
    shape("text", { x: left, y: bottom + 15 }, first),
    shape("text", { x: (left + right) / 2, y: bottom + 15, "text-anchor": "middle" }, "patches checked"),
    shape("text", { x: right, y: bottom + 15, "text-anchor": "end" }, patches),
    shape("polygon", { points: [...line("high"), ...line("low").reverse()].join(" ") }),
    shape("polyline", { points: [line("estimate")[0], ...line("estimate")].join(" ") }),
  );
}

export function setUpEstimate(session, nextPatch) {
  let shownFor, result;

  const render = reporting(async () => {
    const { counts, needed } = session.state.sample;
    const wanted = JSON.stringify(counts);
    if (wanted === shownFor) return;
    shownFor = wanted;
    const checked = counts.filter(Boolean).length;
    Object.assign($("checked-bar"), { max: counts.length, value: checked });
    $("checked").textContent = `${checked} of ${counts.length} checked`;
    $("extend").hidden = checked < counts.length;
    $("estimate-hint").textContent = checked < needed ? `The first estimate needs ${plural(needed - checked, "more patch", "more patches")}.` : "";

    const fetched = await requestJson("api/estimate");
    if (wanted !== shownFor) return;
    result = fetched;
    $("estimate").hidden = $("download-estimate").hidden = !result;
    if (!result) return;
    const { total, classes, history, patches_needed: more, precision } = result;
    const width = total.estimate ? ` (±${whole((50 * (total.high - total.low)) / total.estimate)}%)` : "";
    const outlook = more ? ` About ${plural(more, "more patch", "more patches")} would bring it to ±${precision}%.` : "";
    $("estimate-total").value = whole(total.estimate);
    $("estimate-interval").textContent = `95% interval: ${range(total)}${width}.${outlook}`;
    drawChart(history, counts.length);
    const rows = Object.entries(classes).map(([name, each]) => [name, whole(each.estimate), range(each)]);
    fillTable($("estimate-classes"), ["Class", "Count", "Interval"], rows);
    $("estimate-classes").hidden = rows.length < 2;
  });

  $("extend").onclick = reporting(async () => {
    await session.post("extend", { patches: MORE_PATCHES });
    await nextPatch();
  });
  $("download-estimate").onclick = () => download(new Blob([JSON.stringify(result, null, 2)]), `${session.state.folder}-estimate.json`);
  session.addEventListener("state", render);
  render();
}
