// Loads the tiles that the viewer needs, and keeps the latest.

import { overlaps } from "./geometry.js";

const TILE = 512; // As in tiles.py.
const TILES_KEPT = 200;
// A browser opens six connections to a server. Slow tiles must leave some free for saving edits.
const TILES_AT_ONCE = 4;

/** The decoded tiles of one image. A pixel of level L averages 2^L source pixels each way. */
export class TileCache {
  #tiles = new Map();
  #loading = new Map();
  #wanted = [];

  /** `url(level, column, row)` names a tile. `onChange(error?)` is called whenever one has loaded or failed. */
  constructor(width, height, url, onChange) {
    Object.assign(this, { width, height, url, onChange });
  }

  get busy() {
    return this.#loading.size > 0;
  }

  /** Load the tiles for a view, and return those to draw now. Other levels stand in for missing tiles. */
  cover(view, zoom) {
    const top = Math.max(0, Math.ceil(Math.log2(Math.max(this.width, this.height) / TILE)));
    const level = Math.min(Math.max(Math.floor(0.4 - Math.log2(zoom)), 0), top);
    const side = TILE * 2 ** level;
    this.#wanted = [];
    for (let y = Math.max(0, Math.floor(view[1] / side)) * side; y < Math.min(view[3], this.height); y += side) {
      for (let x = Math.max(0, Math.floor(view[0] / side)) * side; x < Math.min(view[2], this.width); x += side) {
        const box = [x, y, Math.min(x + side, this.width), Math.min(y + side, this.height)];
        this.#wanted.push({ key: `${level}/${x}/${y}`, url: this.url(level, x / side, y / side), level, box });
      }
    }
    const offCentre = ({ box }) => Math.hypot(...[0, 1].map((at) => box[at] + box[at + 2] - view[at] - view[at + 2]));
    this.#wanted.sort((a, b) => offCentre(a) - offCentre(b));
    this.#request();

    const ready = this.#wanted.map(({ key }) => this.#tiles.get(key)).filter((tile) => tile?.bitmap);
    for (const tile of ready) {
      this.#tiles.delete(tile.key);
      this.#tiles.set(tile.key, tile);
    }
    const gaps = this.#wanted.filter(({ key }) => !this.#tiles.get(key)?.bitmap);
    const fillsGap = (tile) => tile.bitmap && tile.level !== level && gaps.some(({ box }) => overlaps(box, tile.box));
    return [...[...this.#tiles.values()].filter(fillsGap).sort((a, b) => b.level - a.level), ...ready];
  }

  /** Ask again for the tiles that failed to load. */
  retry() {
    for (const [key, tile] of this.#tiles) if (!tile.bitmap) this.#tiles.delete(key);
  }

  close() {
    this.#wanted = [];
    this.#request();
    for (const tile of this.#tiles.values()) tile.bitmap?.close();
  }

  #request() {
    for (const [url, request] of this.#loading) if (!this.#wanted.some((tile) => tile.url === url)) request.abort();
    for (const tile of this.#wanted) {
      const known = this.#tiles.get(tile.key)?.url === tile.url || this.#loading.has(tile.url);
      if (!known && this.#loading.size < TILES_AT_ONCE) this.#load(tile);
    }
  }

  async #load(tile) {
    const request = new AbortController();
    this.#loading.set(tile.url, request);
    let bitmap, error;
    try {
      const response = await fetch(tile.url, { signal: request.signal });
      if (response.ok) bitmap = await createImageBitmap(await response.blob());
      else error = (await response.json()).detail;
    } catch {
      // The request was aborted, or the server is down, which the page reports in its own way.
    }
    this.#loading.delete(tile.url);
    if (!request.signal.aborted) {
      this.#tiles.get(tile.key)?.bitmap?.close();
      this.#tiles.set(tile.key, { ...tile, bitmap });
    }
    if (this.#tiles.size > TILES_KEPT) {
      const [oldest] = this.#tiles.values();
      oldest.bitmap?.close();
      this.#tiles.delete(oldest.key);
    }
    this.onChange(error);
  }
}
