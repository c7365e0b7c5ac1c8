// The dialogs that list images: all of them, and their counts.

import { $, download, element, plural, request, requestJson } from "./client.js";
import { reporting, sentence } from "./notices.js";

/** Fill a table. Numbers get separators. */
export function fillTable(table, header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, typeof cell === "number" ? cell.toLocaleString() : cell)));
  table.replaceChildren(element("thead", {}, row("th", header)), element("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

function imageLink(name, openImage) {
  const onclick = ({ target }) => {
    target.closest("dialog").close();
    openImage(name);
  };
  return element("button", { className: "link", title: name, onclick }, name);
}

// Only what is wholly finished shows as 100%, and only what is untouched as nothing.
const finished = (fraction) => (fraction ? `${Math.max(1, Math.floor(100 * fraction))}%` : "");

export function setUpImageList(openImage) {
  const list = reporting(async () => {
    const search = $("search").value;
    const { images, total } = await requestJson(`api/images?${new URLSearchParams({ search })}`);
    if (search !== $("search").value) return;
    const rows = images.map((each) => [imageLink(each.name, openImage), each.objects || "", finished(each.finished)]);
    fillTable($("images"), ["Image", "Objects", "Finished"], rows);
    $("images-note").textContent = total > rows.length ? `These are the first ${rows.length} of ${total.toLocaleString()}. Search for the others.` : "";
  });
  $("search").oninput = list;
  $("image-name").onclick = async () => {
    await list();
    $("images-dialog").showModal();
  };
}

export async function showCounts(session, openImage) {
  const { classes, totals, images, rows, left_out: leftOut, georeferenced, merging_command: command } = await requestJson("api/counts");
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);
  const withTotal = (counts) => (counts.length > 1 ? [...counts, sum(counts)] : counts);
  const body = rows.map((row) => [imageLink(row.image, openImage), ...withTotal(row.counts), finished(row.finished)]);
  const header = ["Image", ...classes, ...(classes.length > 1 ? ["Total"] : []), "Finished"];
  fillTable($("counts"), header, [["All images", ...withTotal(totals), ""], ...body]);
  $("counts").tBodies[0].rows[0].className = "total";
  $("counts-title").textContent = `${plural(sum(totals), command ? "sighting" : "object")} in ${plural(images, "image")}`;
  $("counts-sightings").hidden = !command;
  $("counts-command").textContent = command;
  $("counts-note").textContent =
    (images > rows.length ? `The first ${rows.length.toLocaleString()} images are listed, and the downloads hold all. ` : "") +
    "What you have not finished is the model's count. For a count with a 95% interval, check a sample of it with “motes sample”.";
  const named = leftOut.slice(0, 5).join(", ") + (leftOut.length > 5 ? ", …" : "");
  $("counts-left-out").textContent = leftOut.length ? `${plural(leftOut.length, "image")} could not be counted (${named}). The terminal has the reasons.` : "";
  for (const button of $("downloads").children) {
    button.hidden = button.value.endsWith("geojson") && !georeferenced;
    button.onclick = async () => {
      try {
        download(await (await request(`api/results/${button.value}`)).blob(), `${session.state.folder}-${button.value}`);
      } catch (error) {
        $("counts-left-out").textContent = sentence(error.message);
      }
    };
  }
  $("counts-dialog").showModal();
}
