// The panels that train a model and count with it.

import { $, download, element, plural, request } from "./client.js";
import { notify, reporting, sentence } from "./notices.js";
import { showCounts } from "./tables.js";

const ENOUGH_OBJECTS = 30;

function duration(seconds) {
  return seconds < 90 ? `${Math.max(1, Math.round(seconds))} s` : `${Math.round(seconds / 60)} min`;
}

function describeModel({ own, name, scores, new_patches: fresh }) {
  const line = (AP50, text) => element("p", {}, element("b", {}, `Held-out AP50: ${AP50.toFixed(0)}`), ` out of 100, ${text}.`);
  const lines = own ? [] : [element("p", {}, `The suggestions come from ${name}.`)];
  if (scores.AP50 !== undefined) lines.push(line(scores.AP50, "on labels that training set aside"));
  if (fresh) lines.push(line(fresh.AP50, `on ${plural(fresh.objects, "object")} in ${plural(fresh.patches, "patch", "patches")} that you finished after training`));
  else if (scores.AP50 === undefined) lines.push(element("p", {}, "Finish another patch for a held-out score. The model is scored on the patches that it has not seen."));
  return lines;
}

export function setUpTraining(session, openImage) {
  let awaited, described;

  const start = reporting(async (name, body) => {
    await session.sync();
    if (session.problem) throw session.problem;
    await session.post(name, body);
    await session.sync();
    awaited = name;
    render();
  });

  function renderHint() {
    const { classes, finished_objects: usable } = session.state;
    const unused = classes.reduce((sum, { objects }) => sum + objects, 0) - usable;
    $("train-hint").textContent = !usable
      ? "Finish a patch first. Only finished patches are trained on."
      : `${plural(usable, "object")} in finished patches` +
        (unused ? `, and ${unused.toLocaleString()} outside them.` : ".") +
        (usable < ENOUGH_OBJECTS ? ` About ${ENOUGH_OBJECTS} make a good start.` : "");
  }

  function render() {
    const { job, failure, model, finished_objects: usable } = session.state;
    renderHint();
    for (const [name, control] of [["train", "train-start"], ["count", "count"]]) {
      const running = job?.name === name;
      const [bar, time] = $(`${name}-job`).children;
      $(`${name}-job`).hidden = !running;
      $(control).hidden = running;
      if (running && job.progress) bar.value = job.progress;
      else bar.removeAttribute("value");
      time.textContent = job?.seconds_left ? `${duration(job.seconds_left)} left` : "";
      const failed = failure && (failure.name === "count") === (name === "count");
      $(`${name}-failure`).textContent = failed ? sentence(failure.message) : "";
    }
    $("train").disabled = Boolean(job) || !usable;
    $("count").disabled = Boolean(job) || !(model || usable);
    $("suggestion-level").hidden = !model;
    $("download-model").hidden = !model?.own;
    if (model && JSON.stringify(model) !== JSON.stringify(described)) {
      $("score").replaceChildren(...describeModel(model));
      if (awaited === "train" && model.version !== described?.version) notify("The model is ready. Its suggestions are dashed.");
      described = model;
    }
    if (job) return;
    if (awaited === "count" && !failure) reporting(showCounts)(session, openImage);
    awaited = null;
  }

  $("train").onclick = () => start("train", { seconds: Number($("train-seconds").value) });
  $("count").onclick = () => start("count");
  for (const button of document.querySelectorAll(".job button")) {
    button.onclick = reporting(() => {
      awaited = null;
      return session.post("stop");
    });
  }
  $("download-model").onclick = reporting(async () => {
    download(await (await request("api/model.safetensors")).blob(), `${session.state.folder}.safetensors`);
  });
  session.addEventListener("state", render);
  render();
}
