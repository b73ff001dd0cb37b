// Pan and zoom, by mouse, touch and keys.

const camera = {
  x: 0, y: 0, scale: 1, dragged: false, onmove() {},

  set(x, y, scale) {
    Object.assign(this, { x, y, scale });
    $("scene").setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
    $("scene").classList.toggle("distant", scale < 0.3);
    this.onmove();
  },

  get viewport() { return $("canvas").getBoundingClientRect(); },

  // The centre and the scale, which do not depend on the window's size.
  get at() {
    const { width, height } = this.viewport, { x, y, scale } = this;
    return [Math.round((width / 2 - x) / scale), Math.round((height / 2 - y) / scale), +scale.toPrecision(4)];
  },

  centreOn(x, y, scale) {
    const { width, height } = this.viewport;
    this.set(width / 2 - x * scale, height / 2 - y * scale, scale);
  },

  fit(rects) {
    if (!rects.length) return;
    const span = (start, size) => [
      -max(rects.map((p) => -p[start]), -Infinity), max(rects.map((p) => p[start] + p[size]), -Infinity),
    ];
    const [left, right] = span("x", "width"), [top, bottom] = span("y", "height");
    const { width, height } = this.viewport;
    const scale = Math.min(1.25, (width - 32) / (right - left), (height - 72) / (bottom - top));
    this.centreOn((left + right) / 2, (top + bottom) / 2 - 14 / scale, Math.max(scale, 0.002));
  },

  // Pans only if the box is out of view, and zooms only if the scale is below `minScale`.
  reveal(box, minScale = 0.5) {
    const { width, height } = this.viewport, { scale } = this;
    const x = this.x + box.x * scale, y = this.y + box.y * scale;
    const inside = x > 0 && y > 0 && x + box.width * scale < width && y + box.height * scale < height;
    if (!inside || scale < minScale) this.centreOn(box.x + box.width / 2, box.y, scale < minScale ? 0.9 : scale);
  },

  zoom(factor, x = this.viewport.width / 2, y = this.viewport.height / 2) {
    const scale = Math.min(4, Math.max(0.002, this.scale * factor)), by = scale / this.scale;
    this.set(x - (x - this.x) * by, y - (y - this.y) * by, scale);
  },

  pan(right, down) { this.set(this.x + right, this.y + down, this.scale); },
};

{
  const canvas = $("canvas"), pointers = new Map();
  const position = (event) => [event.clientX - camera.viewport.left, event.clientY - camera.viewport.top];
  const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    camera.zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), ...position(event));
  }, { passive: false });

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, position(event));
    camera.dragged = false;
  });
  addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = position(event);
    if (!camera.dragged && distance(before, now) < 4) return;
    camera.dragged = true;
    const other = [...pointers.values()].find((each) => each !== before);
    if (other) camera.zoom(distance(now, other) / (distance(before, other) || 1), ...other);
    else camera.pan(now[0] - before[0], now[1] - before[1]);
    pointers.set(event.pointerId, now);
  });
  for (const end of ["pointerup", "pointercancel"]) {
    addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
}
