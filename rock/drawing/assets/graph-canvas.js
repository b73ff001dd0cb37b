// Draws a view, and highlights parts of it.

// With more edges than this, only those of the selected box are drawn.
const MAX_EDGES = 1200;
// With more boxes than this, names that are too small to read are not drawn, which keeps panning smooth.
const MAX_LABELS = 300;
const KINDS = { both: "needs", build: "needs to build only", runtime: "needs to run only" };

function outline({ width, height, stacked }) {
  const size = { width, height, rx: Math.min(6, height / 4) };
  return [
    stacked && svg("rect", { x: 3, y: 3, ...size }),
    svg("rect", size),
    svg("rect", { class: "tint", ...size }),
  ];
}

const boxElements = new Map();

function draw(view) {
  const frames = view.frames.map(({ name, x, y, width, height }) =>
    svg("g", { class: "frame", transform: `translate(${x},${y})` },
      svg("rect", { width, height, rx: 8 }), svg("text", { x: 9, y: 13, "data-frame": name }, name)));
  boxElements.clear();
  for (const box of view.boxes) {
    const tip = box.members.join(", ") || ARTIFACTS.get(box.name)?.description || box.name;
    boxElements.set(box, svg("g", { transform: `translate(${box.x},${box.y})`, "data-name": box.name },
      svg("title", {}, tip), outline(box), svg("text", { x: box.width / 2, y: 17 }, box.label)));
  }
  $("scene").classList.toggle("crowded", view.boxes.length > MAX_LABELS);
  setChildren($("scene"), frames, svg("g", { id: "arrows" }), [...boxElements.values()]);
}

const buildSeconds = (box) => sum(artifactsIn(box).map((name) => ARTIFACTS.get(name)?.build?.total ?? 0));

// The CSS class of each highlighted box, or null if nothing is highlighted.
function highlights(view, selected, change, matches) {
  const highlighted = new Map();
  const highlight = (boxes, style) => { for (const box of boxes) if (box) highlighted.set(box, style); };
  const boxesOf = (names) => [...names].map((name) => view.boxOf.get(name));
  if (matches) {
    highlight(boxesOf(matches), "match");
    return highlighted;
  }
  if (!selected) return null;
  if (change) {
    highlight(boxesOf(change.retested), "retested");
    highlight(boxesOf(change.rebuilt), "rebuilt");
  } else {
    highlight(boxesOf(closure(artifactsIn(selected), "neededBy")), "needed");
    highlight(boxesOf(closure(artifactsIn(selected), "needs")), "needs");
  }
  return highlighted.set(selected, "selected");
}

// The edges that a change took to reach a box. One that is only inferred has no arrow in the view.
function chainArrows(view, box) {
  const boxes = chainTo(box.name).map(({ artifact }) => view.boxOf.get(artifact));
  return boxes.slice(1).flatMap((tail, index) => {
    const head = boxes[index];
    return tail && head && tail !== head ? [tail.out.find((arrow) => arrow.head === head) ?? { tail, head, kind: "build" }] : [];
  });
}

function paint(view, { selected, change, matches, implied, heat }) {
  const highlighted = highlights(view, selected, change, matches);
  const slowest = heat && !highlighted && max(view.boxes.map(buildSeconds));
  // A what-if and the shading use the marks' colours, so they replace the marks. A selection does not.
  const showMarks = !change && !slowest;
  for (const [box, element] of boxElements) {
    const style = highlighted ? highlighted.get(box) ?? "dim" : slowest ? "hot" : "";
    element.setAttribute("class", `box ${style} ${box.member ? "member" : ""} ${showMarks && box.mark ? `marked ${box.mark}` : ""}`);
    if (box.mark) element.lastChild.textContent = change ? box.label.slice(2) : box.label;
    element.style.setProperty("--tint", slowest ? (0.6 * buildSeconds(box)) / slowest : "");
  }

  const chain = new Set(selected && !change && !matches ? chainArrows(view, selected) : []);
  const classOf = (arrow) => {
    if (chain.has(arrow)) return "chain";
    if (!highlighted || (arrow.mark && showMarks)) return arrow.mark ?? "";
    const [from, to] = [highlighted.get(arrow.tail), highlighted.get(arrow.head)];
    if (!from || !to || matches || arrow.mark === "removed") return "dim";
    if (change) return "rebuilt";
    if (from === "needed" && to !== "needs") return "needed";
    return from !== "needed" && to === "needs" ? "needs" : "dim";
  };
  const own = (arrow) => arrow.tail === selected || arrow.head === selected;
  let arrows = view.arrows.filter((arrow) => implied || !arrow.implied);
  const dense = arrows.length > MAX_EDGES;
  if (dense) arrows = arrows.filter((arrow) => own(arrow) || arrow.mark);
  const lines = [...new Set([...arrows, ...chain])].map((arrow) => ({ arrow, style: classOf(arrow) }));
  lines.sort((a, b) => (b.style === "dim") - (a.style === "dim"));
  setChildren($("arrows"), lines.map(({ arrow, style }) => svg("path", {
    class: `arrow ${arrow.kind} ${style} ${arrow.implied ? "implied" : ""}`,
    d: arrow.route ?? routeThrough([arrow.tail, arrow.head]),
  })));
  const styles = new Set([...(highlighted?.values() ?? []), ...view.boxes.map((box) => showMarks && box.mark)]);
  drawLegend(view, styles, { showMarks, shaded: Boolean(slowest), dense, chained: chain.size > 0 });
}

function drawLegend(view, classes, { showMarks, shaded, dense, chained }) {
  const entry = (width, sample, text) => html("span", {}, svg("svg", { width, height: 16 }, sample), text);
  const line = (style, text) => entry(30, svg("path", { class: `arrow ${style}`, d: "M1,8h28" }), text);
  const swatch = (style, text, stacked) => entry(22,
    svg("g", { class: `box ${style}`, transform: "translate(1,1)" }, outline({ width: 17, height: 11, stacked })), text);
  const has = (key, value) => view.arrows.some((arrow) => arrow[key] === value);
  setChildren($("legend"),
    Object.entries(KINDS).map(([kind, text]) => has("kind", kind) && line(kind, text)),
    ["added", "removed"].map((mark) => showMarks && has("mark", mark) && line(mark, `${mark} edge`)),
    chained && line("chain", "path of the change"),
    view.boxes.some((box) => box.stacked) && swatch("", "per GPU target", true),
    view.boxes.some((box) => box.member) && swatch("member", "in the opened box"),
    classes.has("needed") && swatch("needed", "dependents"),
    classes.has("needs") && swatch("needs", "dependencies"),
    Object.entries(DATA.signs).map(([mark, sign]) => classes.has(mark) && swatch(mark, showMarks ? `${sign} ${mark}` : mark)),
    shaded && html("span", {}, "A stronger shade is a longer build."),
    dense && html("span", {}, "Too many edges to draw: select an artifact to see its own."));
}
