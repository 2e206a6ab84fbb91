// Pans and zooms an SVG by mouse, touch and keyboard. Coordinates are in image pixels.

const TAP_THRESHOLD_PIXELS = 5;
const MAX_ZOOM = 40;
const PAN_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_STEPS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };

export class ZoomController {
  x = 0;
  y = 0;
  #factor = 1;
  #imageSize = [1, 1];
  #pointers = new Map();
  #gesture = null;

  constructor(canvas, handlers) {
    Object.assign(this, { canvas, handlers });
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.#handleKeyDown(event));
    canvas.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    canvas.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    for (const name of ["pointerup", "pointercancel"])
      canvas.addEventListener(name, (event) => this.#handlePointerUp(event));
    new ResizeObserver(() => this.#updateViewBox()).observe(canvas);
  }

  get imagePixelsPerScreenPixel() {
    const [width, height] = this.#imageSize;
    return (
      Math.max(width / (this.canvas.clientWidth || 800), height / (this.canvas.clientHeight || 600)) / this.#factor
    );
  }

  setImageSize(width, height) {
    this.#imageSize = [width, height];
    this.zoomBy(0);
  }

  zoomBy(multiplier, anchor = this) {
    const factor = Math.min(Math.max(this.#factor * multiplier, 1), MAX_ZOOM);
    const scaleRatio = this.#factor / factor;
    [this.x, this.y] =
      factor === 1
        ? this.#imageSize.map((side) => side / 2)
        : [anchor.x + (this.x - anchor.x) * scaleRatio, anchor.y + (this.y - anchor.y) * scaleRatio];
    this.#factor = factor;
    this.#updateViewBox();
  }

  panToBox([x0, y0, x1, y1]) {
    const [width, height] = this.#imageSize.map((side) => side / this.#factor / 2);
    if (x0 < this.x - width || x1 > this.x + width || y0 < this.y - height || y1 > this.y + height) {
      [this.x, this.y] = [(x0 + x1) / 2, (y0 + y1) / 2];
    }
    this.#updateViewBox();
  }

  #panBy(x, y) {
    this.x = Math.min(Math.max(this.x + x * this.imagePixelsPerScreenPixel, 0), this.#imageSize[0]);
    this.y = Math.min(Math.max(this.y + y * this.imagePixelsPerScreenPixel, 0), this.#imageSize[1]);
    this.#updateViewBox();
  }

  #updateViewBox() {
    const [width, height] = this.#imageSize.map((side) => side / this.#factor);
    this.canvas.setAttribute("viewBox", [this.x - width / 2, this.y - height / 2, width, height].join(" "));
    this.handlers.onViewChange();
  }

  #toImagePoint({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.canvas.getScreenCTM().inverse());
  }

  /** Unless the canvas has focus or Ctrl is down, the wheel scrolls the page. */
  #handleWheel(event) {
    if (document.activeElement !== this.canvas && !event.ctrlKey) return;
    event.preventDefault();
    this.zoomBy(Math.exp(-event.deltaY / 400), this.#toImagePoint(event));
  }

  #handleKeyDown(event) {
    if (event.ctrlKey || event.metaKey) return;
    if (event.key in PAN_DIRECTIONS)
      this.#panBy(...PAN_DIRECTIONS[event.key].map((direction) => direction * (event.shiftKey ? 5 : 30)));
    else if (event.key in ZOOM_STEPS) this.zoomBy(ZOOM_STEPS[event.key]);
    else return;
    event.preventDefault();
  }

  #handlePointerDown(event) {
    this.#pointers.set(event.pointerId, event);
    this.#gesture =
      this.#pointers.size === 1
        ? { event, target: event.target, point: this.#toImagePoint(event), hasMoved: false }
        : null;
    this.canvas.setPointerCapture(event.pointerId);
  }

  #handlePointerMove(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    this.#pointers.set(event.pointerId, event);
    const otherPointer = [...this.#pointers.values()].find((pointer) => pointer !== event);
    if (otherPointer)
      return this.zoomBy(
        getDistance(event, otherPointer) / (getDistance(previous, otherPointer) || 1),
        this.#toImagePoint(otherPointer),
      );
    const gesture = this.#gesture;
    if (!gesture || !(gesture.hasMoved ||= getDistance(event, gesture.event) > TAP_THRESHOLD_PIXELS)) return;
    if (!this.handlers.onDrag(gesture.point, this.#toImagePoint(event), false))
      this.#panBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
  }

  #handlePointerUp(event) {
    const gesture = this.#gesture;
    this.#pointers.delete(event.pointerId);
    this.#gesture = null;
    if (!gesture || event.type !== "pointerup") return;
    if (gesture.hasMoved) this.handlers.onDrag(gesture.point, this.#toImagePoint(event), true);
    else this.handlers.onTap(gesture.point, gesture.target);
  }
}

const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
