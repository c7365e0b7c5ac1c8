// The controls for contrast, brightness, bands and patch size. The first three change only what is shown.

import { $ } from "./client.js";
import { notify, reporting } from "./notices.js";
import { TileCache } from "./tiles.js";

/** Returns a function that gives an image's tiles for the viewer. */
export function setUpDisplay(session, viewer) {
  const colourBands = [...$("colour-bands").querySelectorAll("select")];
  let bandCount = 0;

  function listBands(count) {
    bandCount = count;
    const bands = () => Array.from({ length: count }, (_, band) => new Option(`Band ${band + 1}`, band));
    $("band").replaceChildren(...(count >= 3 ? [new Option("Colour", "")] : []), ...bands());
    colourBands.forEach((select, at) => {
      select.replaceChildren(...Array.from({ length: count }, (_, band) => new Option(band + 1, band)));
      select.value = at;
    });
    $("band-row").hidden = count < 2;
  }

  function update() {
    $("colour-bands").hidden = bandCount <= 3 || $("band").value !== "";
    viewer.refreshTiles();
  }

  $("display").oninput = update;
  $("reset-display").onclick = () => {
    $("contrast").value = $("brightness").value = 0;
    listBands(bandCount);
    update();
  };
  $("patch-size").onchange = reporting(async ({ target }) => {
    await session.post("patch-size", { side: Number(target.value) });
    await session.sync();
  });
  session.addEventListener("state", () => {
    if (document.activeElement !== $("patch-size")) $("patch-size").value = session.state.patch_size;
  });

  return ({ name, size, version, bands }) => {
    if (bands !== bandCount) listBands(bands);
    update();
    const url = (level, column, row) => {
      const tones = { contrast: 2 ** $("contrast").valueAsNumber, brightness: $("brightness").value };
      const query = new URLSearchParams({ image: name, version, level, column, row, ...tones });
      for (const select of $("band").value ? [$("band")] : colourBands) query.append("bands", select.value);
      return `api/tile?${query}`;
    };
    return new TileCache(...size, url, (error) => {
      if (error) notify(error, { failed: true });
      viewer.redraw();
    });
  };
}
