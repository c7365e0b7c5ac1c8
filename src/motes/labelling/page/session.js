// The open image with its marks, kept in step with the server.
//
// An edit shows at once, and waits in the browser's storage until the server has saved it. So it outlives a reload
// and a server that is down. It names only the marks that it changes, so several tabs can work on one image.

import { requestJson } from "./client.js";

const POLL_MILLISECONDS = 700;
// After these answers, sending an edit again would not help.
const REFUSED = [404, 422];

export const newKey = () => crypto.randomUUID().replaceAll("-", "").slice(0, 16);

/** Events: "state" after each poll, "marks" when the image's marks change, "saving", and "refused" with an error. */
export class Session extends EventTarget {
  state = null;
  image = null;
  marks = new Map();
  /** Why edits cannot be saved at the moment, or null. */
  problem = null;
  unsaved = [];
  #project;
  #turn = Promise.resolve();
  #waiting = null;
  #patchSize = null;

  async start() {
    this.state = await requestJson("api/state");
    this.#project = this.state.project;
    const stored = Object.keys(localStorage).filter((key) => key.startsWith(this.#storageKey("")));
    this.unsaved = stored.sort().map((key) => JSON.parse(localStorage[key]));
    await this.sync();
    setInterval(() => (this.unsaved.length || !document.hidden) && this.sync(), POLL_MILLISECONDS);
  }

  post(route, json = {}) {
    const headers = { "Content-Type": "application/json", "X-Motes-Project": this.#project };
    return requestJson(`api/${route}`, { json, headers });
  }

  open(name) {
    return this.#inTurn(() => this.#load(name));
  }

  /** Change marks of the open image. `changes` has a mark, or null to remove it, by key. */
  edit(changes) {
    // Ids sort in the order of the edits.
    const time = (performance.timeOrigin + performance.now()).toFixed(1);
    const edit = { id: `${time}-${newKey()}`, image: this.image.name, changes };
    this.unsaved.push(edit);
    try {
      localStorage[this.#storageKey(edit.id)] = JSON.stringify(edit);
    } catch {
      // The storage is full. The edit still waits in memory, and closing the tab asks first.
    }
    this.#apply(changes);
    this.#emit("marks");
    this.#emit("saving");
    this.sync();
  }

  /** Save the waiting edits, then fetch whatever has changed on the server. */
  sync() {
    this.#waiting ??= this.#inTurn(async () => {
      this.#waiting = null;
      try {
        while (this.unsaved.length) await this.#save(this.unsaved[0]);
        await this.#poll();
        this.problem = null;
      } catch (error) {
        this.problem = error;
      }
      this.#emit("saving");
    });
    return this.#waiting;
  }

  async #save(edit) {
    try {
      const [before, after] = await this.post("edits", edit);
      if (this.image?.name === edit.image && this.image.revision === before) this.image.revision = after;
    } catch (error) {
      if (!REFUSED.includes(error.status)) throw error;
      if (this.image) this.image.revision = null;
      this.#emit("refused", error);
    }
    this.unsaved.shift();
    localStorage.removeItem(this.#storageKey(edit.id));
  }

  async #poll() {
    const state = await requestJson(`api/state?${new URLSearchParams({ image: this.image?.name ?? "" })}`);
    if (state.project !== this.#project) throw new Error("This address now serves another folder: reload the page.");
    this.state = state;
    if (this.image && (state.revision !== this.image.revision || state.patch_size !== this.#patchSize)) {
      await this.#load(this.image.name);
    }
    this.#emit("state");
  }

  async #load(name) {
    const { marks, ...image } = await requestJson(`api/image?${new URLSearchParams({ name })}`);
    this.image = image;
    this.marks = new Map();
    this.#patchSize = this.state.patch_size;
    this.#apply(marks);
    for (const edit of this.unsaved) if (edit.image === name) this.#apply(edit.changes);
    this.#emit("marks");
  }

  #apply(changes) {
    for (const [key, mark] of Object.entries(changes)) {
      if (mark) this.marks.set(key, { ...mark, key });
      else this.marks.delete(key);
    }
  }

  /** Requests that read or change marks go one at a time, or a late answer could undo a newer edit on screen. */
  #inTurn(task) {
    const result = this.#turn.then(task);
    this.#turn = result.catch(() => {});
    return result;
  }

  #storageKey(id) {
    return `motes-edit/${this.#project}/${id}`;
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
