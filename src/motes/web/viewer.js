// <motes-viewer> shows an image of any size with shapes over it, and pans and zooms by mouse, touch and keyboard.
//
// Positions are in pixels of the source image, and a box is [x1, y1, x2, y2].
// A shape is { box, corners?, point? }, where corners are x, y, x, y, ... and `point` draws a circle inside the box.
// A layer is { shapes, colour, width?, dash?, fill?, outset? }, with lengths in screen pixels.
// Events: "tap" and "hover" have { point, source } as their detail, where `source` is the pointer event.
// "move" follows every change of the camera.

const MAX_ZOOM = 40;
const ZOOM_STEP = 1.5;
const ARROW_STEP = 80;
const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// With more shapes in view than this, they are drawn as plain hairlines, which is several times faster.
const CROWD = 1500;

const limit = (value, low, high) => Math.min(Math.max(value, low), high);
const intersects = (a, b) => a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3];

/** Draw layers of shapes. A source position x lies at x * zoom + left on the canvas, of `density` pixels a unit. */
function drawLayers(pen, layers, { zoom, left, top }, density) {
  const { width: columns, height: rows } = pen.canvas;
  const view = [-left / zoom, -top / zoom, (columns - left) / zoom, (rows - top) / zoom];
  const inView = layers.map(({ shapes }) => shapes.filter(({ box }) => intersects(box, view)));
  const crowded = inView.reduce((sum, shapes) => sum + shapes.length, 0) > CROWD;
  // Thin lines from afar, or they would bury small objects.
  const weight = limit((zoom / density) ** 0.3, 0.6, 1.3) * density;

  layers.forEach(({ colour, width = 1.5, dash = [], fill, outset = 0 }, index) => {
    const line = crowded ? 1 : Math.max(1, Math.round(width * weight));
    const margin = outset * weight + line / 2;
    const paint = (method) => {
      for (const { box, corners, point } of inView[index]) {
        const x = Math.round(box[0] * zoom + left) - margin;
        const y = Math.round(box[1] * zoom + top) - margin;
        const across = Math.round((box[2] - box[0]) * zoom) + 2 * margin;
        const down = Math.round((box[3] - box[1]) * zoom) + 2 * margin;
        if (crowded && across + down < 12) {
          pen.fillRect(Math.round(x), Math.round(y), across, down);
        } else if (corners || (point && !crowded)) {
          pen.beginPath();
          if (point) pen.arc(x + across / 2, y + down / 2, Math.max(across / 2, 3 * density + margin), 0, 2 * Math.PI);
          else for (let at = 0; at < 8; at += 2) pen.lineTo(corners[at] * zoom + left, corners[at + 1] * zoom + top);
          pen.closePath();
          pen[method]();
          if (point) pen.fillRect(x + (across - line) / 2 - 0.5, y + (down - line) / 2 - 0.5, line + 1, line + 1);
        } else {
          pen[`${method}Rect`](x, y, across, down);
        }
      }
    };
    pen.setLineDash(crowded ? [] : dash.map((length) => length * weight));
    if (fill) {
      pen.fillStyle = fill;
      paint("fill");
    } else if (!crowded) {
      Object.assign(pen, { strokeStyle: "#0006", fillStyle: "#0006", lineWidth: line + Math.min(line, 2 * density) });
      paint("stroke");
    }
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: line });
    paint("stroke");
  });
}

class MotesViewer extends HTMLElement {
  /** The part of the source image that there is to see. */
  bounds = [0, 0, 1, 1];
  /** The source position in the middle of the viewer, and the screen pixels to one source pixel. */
  camera = { x: 0, y: 0, zoom: 1 };
  /** Optional: (point, event) => { move(point), end(), cancel() }, to take over a drag that would otherwise pan. */
  onDrag = null;
  /** Optional: (pen) => void, to draw over the layers in screen pixels. */
  overlay = null;
  canvas = document.createElement("canvas");

  #layers = [];
  #picture = null;
  #tiles = null;
  #framed = null; // The arguments of the last `fit`, until the user moves the camera.
  #frame = 0;
  #pointers = new Map();
  #press = null;

  connectedCallback() {
    this.tabIndex = 0;
    this.role = "application";
    const zoom = Object.assign(document.createElement("div"), { className: "zoom" });
    for (const [textContent, title, onclick] of [
      ["+", "Zoom in", () => this.zoomBy(ZOOM_STEP)],
      ["−", "Zoom out", () => this.zoomBy(1 / ZOOM_STEP)],
      ["Fit", "Show the whole image", () => this.fit()],
    ]) {
      zoom.append(Object.assign(document.createElement("button"), { textContent, title, ariaLabel: title, onclick }));
    }
    this.append(this.canvas, zoom);
    Object.assign(this.canvas, {
      onpointerdown: (event) => this.#pointerDown(event),
      onpointermove: (event) => this.#pointerMove(event),
      onpointerup: (event) => this.#pointerUp(event),
      onpointercancel: (event) => this.#pointerUp(event),
      onpointerleave: (event) => event.pointerType === "mouse" && this.#emit("hover", { point: null, source: event }),
      onwheel: (event) => this.#wheel(event),
      oncontextmenu: (event) => event.preventDefault(),
    });
    new ResizeObserver(() => (this.#framed ? this.fit(...this.#framed) : this.look(this.camera))).observe(this);
  }

  /** Show an <img> (or nothing) stretched over `bounds`, or else `tiles`: a TileCache, as in the labelling page. */
  show({ bounds, picture = null, tiles = null }) {
    this.#tiles?.close();
    this.#tiles = tiles;
    this.#picture = picture;
    if (picture && !picture.complete) picture.addEventListener("load", () => this.redraw(), { once: true });
    this.bounds = bounds;
    this.#press?.drag?.cancel();
    this.#press = null;
    this.fit();
  }

  /** Load the tiles whose URL has changed or that failed. The old ones stay until the new ones are there. */
  refreshTiles() {
    this.#tiles?.retry();
    this.redraw();
  }

  get layers() {
    return this.#layers;
  }

  set layers(layers) {
    this.#layers = layers;
    this.redraw();
  }

  /** The box of the source image that is on screen. */
  get view() {
    return [...this.toImage([0, 0]), ...this.toImage([this.clientWidth, this.clientHeight])];
  }

  toScreen([x, y]) {
    const { camera } = this;
    return [(x - camera.x) * camera.zoom + this.clientWidth / 2, (y - camera.y) * camera.zoom + this.clientHeight / 2];
  }

  toImage([x, y]) {
    const { camera } = this;
    return [camera.x + (x - this.clientWidth / 2) / camera.zoom, camera.y + (y - this.clientHeight / 2) / camera.zoom];
  }

  /** The smallest of `shapes` at a point, or failing that within `slack` screen pixels of it. */
  shapeAt([x, y], shapes, slack = 6) {
    const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
    const within = (reach) => shapes.filter(({ box }) => intersects(box, [x - reach, y - reach, x + reach, y + reach]));
    const smallest = (found) => found.sort((a, b) => area(a) - area(b))[0];
    return smallest(within(0)) ?? smallest(within(slack / this.camera.zoom)) ?? null;
  }

  /** Fill the viewer with a box, leaving `margin` screen pixels around it. */
  fit(box = this.bounds, margin = 0) {
    this.look({ x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2, zoom: this.#zoomFor(box, margin) });
    this.#framed = [box, margin];
  }

  look({ x, y, zoom }) {
    const [left, top, right, bottom] = this.bounds;
    this.camera = { x: limit(x, left, right), y: limit(y, top, bottom), zoom: this.#allowed(zoom) };
    this.#framed = null;
    this.redraw();
    this.#emit("move");
  }

  pan(right, down) {
    const { x, y, zoom } = this.camera;
    this.look({ x: x + right / zoom, y: y + down / zoom, zoom });
  }

  /** Zoom about a source position, which stays where it is on screen. */
  zoomBy(factor, [x, y] = [this.camera.x, this.camera.y]) {
    const { camera } = this;
    const zoom = this.#allowed(camera.zoom * factor);
    const ratio = camera.zoom / zoom;
    this.look({ x: x + (camera.x - x) * ratio, y: y + (camera.y - y) * ratio, zoom });
  }

  /** Act on the arrows, +, - and 0. The page calls this for the keys that it has no use for. */
  handleKey(event) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROW_KEYS) this.pan(...ARROW_KEYS[key].map((sign) => sign * ARROW_STEP));
    else if (key === "+" || key === "=") this.zoomBy(ZOOM_STEP);
    else if (key === "-") this.zoomBy(1 / ZOOM_STEP);
    else if (key === "0") this.fit();
    else return;
    event.preventDefault();
  }

  /** The picture at its own size with the layers on it, as a JPEG. */
  snapshot() {
    const { naturalWidth: width, naturalHeight: height } = this.#picture;
    const pen = new OffscreenCanvas(width, height).getContext("2d");
    const zoom = width / (this.bounds[2] - this.bounds[0]);
    pen.drawImage(this.#picture, 0, 0);
    const place = { zoom, left: -this.bounds[0] * zoom, top: -this.bounds[1] * zoom };
    drawLayers(pen, this.#layers, place, Math.max(1, Math.round(width / 2000)));
    return pen.canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 });
  }

  /** Draw once before the next frame, however often this is called. */
  redraw() {
    this.ariaBusy = true;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    this.#frame = 0;
    const density = Math.min(devicePixelRatio, 2);
    const [width, height] = [this.clientWidth, this.clientHeight].map((side) => Math.round(side * density));
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    const pen = this.canvas.getContext("2d", { alpha: false });
    pen.reset();
    pen.fillStyle = "#0e1013";
    pen.fillRect(0, 0, width, height);
    const zoom = this.camera.zoom * density;
    const [left, top] = this.toScreen([0, 0]).map((value) => value * density);
    // Whole canvas pixels, so that no seam shows between tiles.
    const place = (box) => {
      const [x1, y1, x2, y2] = box.map((value, at) => Math.round(value * zoom + (at % 2 ? top : left)));
      return [x1, y1, x2 - x1, y2 - y1];
    };
    pen.fillStyle = "#2b3038";
    pen.fillRect(...place(this.bounds));
    pen.imageSmoothingEnabled = this.camera.zoom < 6;
    for (const { bitmap, box } of this.#tiles?.cover(this.view, zoom) ?? []) pen.drawImage(bitmap, ...place(box));
    if (this.#picture?.complete) {
      pen.imageSmoothingQuality = zoom < 1 ? "high" : "low";
      pen.drawImage(this.#picture, ...place(this.bounds));
    }
    drawLayers(pen, this.#layers, { zoom, left, top }, density);
    pen.setLineDash([]);
    pen.scale(density, density);
    this.overlay?.(pen);
    this.ariaBusy = this.classList.toggle("loading", this.#tiles?.busy ?? false);
  }

  #zoomFor([x1, y1, x2, y2], margin) {
    const room = (side) => Math.max(side - 2 * margin, side / 2, 1);
    return Math.min(room(this.clientWidth) / (x2 - x1), room(this.clientHeight) / (y2 - y1));
  }

  #allowed(zoom) {
    const whole = this.#zoomFor(this.bounds, 0);
    return limit(zoom, whole / 2, Math.max(whole, MAX_ZOOM));
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #pointAt({ clientX, clientY }) {
    const { left, top } = this.getBoundingClientRect();
    return this.toImage([clientX - left, clientY - top]);
  }

  #pointerDown(event) {
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    // A second finger turns whatever the first had begun into a pinch.
    this.#press?.drag?.cancel();
    this.#press = this.#pointers.size === 1 ? { event, point: this.#pointAt(event), moved: false } : null;
  }

  #pointerMove(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return this.#emit("hover", { point: this.#pointAt(event), source: event });
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const press = this.#press;
    if (press && !press.moved) {
      if (distance(event, press.event) < (event.pointerType === "touch" ? 8 : 3)) return;
      press.moved = true;
      press.drag = press.event.button === 0 ? this.onDrag?.(press.point, press.event) : null;
    }
    const other = [...this.#pointers.values()].find((pointer) => pointer !== last);
    this.#pointers.set(event.pointerId, event);
    if (press?.drag) return press.drag.move(this.#pointAt(event));
    // Each finger moves the middle of a pinch by half its own way.
    const fraction = other ? 0.5 : 1;
    this.pan((last.clientX - event.clientX) * fraction, (last.clientY - event.clientY) * fraction);
    if (other) {
      const middle = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
      this.zoomBy((distance(event, other) || 1) / (distance(last, other) || 1), this.#pointAt(middle));
    }
  }

  #pointerUp(event) {
    const press = this.#press;
    this.#pointers.delete(event.pointerId);
    this.#press = null;
    if (event.type === "pointercancel") press?.drag?.cancel();
    else if (press?.moved) press.drag?.end();
    else if (press) this.#emit("tap", { point: press.point, source: press.event });
  }

  #wheel(event) {
    // Inside a long page, the wheel scrolls that page until the viewer has been clicked.
    if (this.hasAttribute("embedded") && !this.matches(":focus-within") && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoomBy(Math.exp(-limit(pixels, -30, 30) / 100), this.#pointAt(event));
  }
}

customElements.define("motes-viewer", MotesViewer);
