// The state of the page, which lives in the URL, and the event handlers that change it.

const START = { select: "", change: "", focus: "", open: "", heat: "", theme: "", at: "", ...DATA.start };
let state, view, drawnView, describedAs, matches = [], cursor = 0;

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  state = Object.fromEntries(Object.entries(START).map(([key, value]) => [key, given.get(key) ?? value]));
  if (!VIEWS.has(state.view)) state.view = START.view;
  drawnView = null;
  render(state.at);
}

const url = () => "#" + new URLSearchParams(Object.entries(state).filter(([key, value]) => value !== START[key]));

function update(changes) {
  const before = url();
  saveCamera();
  Object.assign(state, changes);
  render();
  if (url() !== before) history.pushState(null, "", url());
}

const selected = () => view.byName.get(state.select);
const flag = (on) => (on ? "1" : "");

// The view to draw, and a caption if it is only a part of the graph.
function viewToDraw() {
  const full = VIEWS.get(state.view), focus = FLAT.byName.get(state.focus);
  const members = full.byName.get(state.open)?.members.map((name) => FLAT.byName.get(name));
  if (!focus && !members?.length) return [full, null];
  const { kept, depth } = neighbourhood(focus ? [focus] : members), part = compacted(FLAT, kept);
  if (!focus) for (const { name } of members) part.byName.get(name).member = true;
  const limit = depth ? `, up to ${counted(depth, "edge")} away` : "";
  return [part, `${focus?.name ?? state.open}, its dependencies and its dependents${limit}`];
}

// `at` positions the camera if the view has to be drawn again.
function render(at = "") {
  document.documentElement.className = ["light", "dark"].includes(state.theme) ? state.theme : "";
  $("view").value = state.view;
  for (const key of ["implied", "heat"]) $(key).checked = Boolean(state[key]);

  const key = JSON.stringify([state.view, state.focus, state.open]), redraw = key !== drawnView;
  if (redraw) {
    let caption;
    [view, caption] = viewToDraw();
    drawnView = key;
    draw(view);
    $("banner").hidden = !caption;
    setChildren($("banner"), caption, html("button", { onclick: () => update({ focus: "", open: "" }) }, "Show all"));
  }
  const box = selected(), known = box ? artifactsIn(box).filter((name) => ARTIFACTS.has(name)) : [];
  const change = state.change && known.length ? whatIf(known) : null;
  const found = $("matches").hidden ? null : matches.flatMap(({ members }) => members);
  paint(view, { selected: box, change, matches: found, implied: state.implied, heat: state.heat });

  const subject = JSON.stringify([key, state.select, state.change]);
  if (subject !== describedAs) {
    const focused = $("panel").contains(document.activeElement) && document.activeElement;
    describedAs = subject;
    setChildren($("panel"), describe(box, change));
    $("panel").scrollTop = 0;
    if (focused) ($(focused.id) ?? $("canvas")).focus({ preventScroll: true });
  }
  if (redraw) placeCamera(at);
}

// Below this scale a name cannot be read.
const MIN_READABLE = 0.4;

// `at` is "x,y,scale", "fit", or "" for the initial position. The selection never changes the zoom.
function placeCamera(at) {
  const numbers = at.split(",").map(Number);
  if (numbers.length === 3 && numbers.every(Number.isFinite) && numbers[2] > 0) camera.centreOn(...numbers);
  else {
    camera.fit([...view.boxes, ...view.frames]);
    if (at !== "fit" && view.boxes.length && view.boxes.length <= MAX_LABELS) {
      // In a small window, start on a part that can be read: the change, or the busiest box.
      const weight = (box) => [box.member ? 1e7 : 0, box.mark ? 1e6 : 0, box.mark === "changed" ? 1e6 : 0, box.in.length, box.out.length];
      camera.reveal(view.boxes.toSorted((a, b) => sum(weight(b)) - sum(weight(a)))[0], MIN_READABLE);
      if (selected()) camera.reveal(selected(), 0);
    }
  }
  state.at = at;
}

const fit = () => placeCamera("fit");

function goTo(name) {
  const here = view.byName.get(name)?.members.length === 0;
  const sameKind = VIEWS.get(state.view).byName.get(name)?.members.length === 0;
  update({ select: name, ...(here ? {} : { focus: "", open: "", view: sameKind ? state.view : "artifacts" }) });
  camera.reveal(selected());
}

function toggleChange() {
  if (selected()) update({ change: flag(!state.change) });
}

function toggleFocus() {
  const box = selected();
  if (box?.members.length) update({ open: box.name, select: "" });
  else if (box) update({ focus: state.focus === box.name ? "" : box.name });
}

function stepBack() {
  const key = ["change", "select", "focus", "open"].find((each) => state[each]);
  if (key) update({ [key]: "" });
}

function move(right, down) {
  const from = selected(), middle = (box) => box.x + box.width / 2;
  let options = view.boxes.filter((box) => !box.in.length);
  if (from && right) {
    const arrows = (right > 0 ? from.out : from.in).filter((arrow) => state.implied || !arrow.implied);
    options = arrows.map((arrow) => (right > 0 ? arrow.head : arrow.tail));
  } else if (from) {
    options = view.boxes.filter((box) => Math.abs(middle(box) - middle(from)) < 2 && (box.y - from.y) * down > 0);
  } else if (!options.length) options = [...view.boxes];
  const distance = (box) => (from ? Math.hypot(box.x - from.x, box.y - from.y) : box.x);
  const [next] = options.sort((a, b) => distance(a) - distance(b));
  if (next) {
    update({ select: next.name });
    camera.reveal(next);
  }
}

const MAX_MATCHES = 12;

function suggest() {
  const typed = $("search").value.trim();
  matches = find(typed);
  cursor = Math.max(0, Math.min(cursor, matches.length - 1, MAX_MATCHES - 1));
  const note = ({ name, spelling, kind, group }) =>
    kind ?? (!FLAT.byName.has(name) ? "not in this picture" : spelling !== name ? `alias ${spelling}` : group);
  const option = (match, index) => html("li",
    { id: `match-${index}`, role: "option", "aria-selected": index === cursor,
      onmousedown: (event) => { event.preventDefault(); endSearch(match); } },
    html("code", {}, match.name), html("span", { class: "quiet" }, note(match)));
  const rest = matches.length - MAX_MATCHES;
  setChildren($("matches"), matches.slice(0, MAX_MATCHES).map(option),
    (rest > 0 || !matches.length) && html("li", { class: "quiet" }, rest > 0 ? `and ${rest} more` : "No such artifact, group or stage"));
  $("matches").hidden = !typed;
  setUp($("search"), { "aria-expanded": Boolean(typed), "aria-activedescendant": `match-${cursor}` }, []);
  render();
}

function endSearch(match) {
  $("search").value = "";
  suggest();
  $("canvas").focus();
  if (match?.kind) {
    update({ view: `${match.kind}s`, focus: "", open: "", select: match.name });
    camera.reveal(selected());
  } else if (match && FLAT.byName.has(match.name)) goTo(match.name);
}

setUp($("search"), {
  oninput() { cursor = 0; suggest(); },
  onblur() { if ($("search").value) { $("search").value = ""; suggest(); } },
  onkeydown(event) {
    event.stopPropagation();
    if (event.key === "Enter" && matches.length) endSearch(matches[cursor]);
    else if (event.key === "Escape") endSearch();
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      cursor += event.key === "ArrowDown" ? 1 : -1;
      suggest();
    }
  },
}, []);

setUp($("canvas"), {
  onclick({ target }) {
    if (camera.dragged) return;
    const frame = target.dataset.frame, name = target.closest("[data-name]")?.dataset.name;
    if (frame) update({ view: `${state.view.replace("by-", "")}s`, select: frame });
    else update(name ? { select: name } : { select: "", change: "" });
  },
  ondblclick({ target }) { if (target.closest("[data-name]")) toggleFocus(); },
}, []);

const DIRECTIONS = new Map([["ArrowLeft", [-1, 0]], ["ArrowRight", [1, 0]], ["ArrowUp", [0, -1]], ["ArrowDown", [0, 1]]]);
const zoomIn = () => camera.zoom(1.3), zoomOut = () => camera.zoom(1 / 1.3);
const KEYS = new Map([
  ["/", () => $("search").focus()], ["w", toggleChange], ["f", toggleFocus], ["Escape", stepBack],
  ["+", zoomIn], ["=", zoomIn], ["-", zoomOut], ["0", fit],
]);

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === $("view")) return;
  // In the panel, the arrow keys belong to the control that has the focus.
  const direction = !$("panel").contains(event.target) && DIRECTIONS.get(event.key);
  if (direction && event.shiftKey) camera.pan(-80 * direction[0], -80 * direction[1]);
  else if (direction) move(...direction);
  else if (KEYS.has(event.key)) KEYS.get(event.key)();
  else return;
  event.preventDefault();
});

// Browsers limit how often the URL may be rewritten, so it is updated once the camera stops.
let urlTimer;
function saveCamera() {
  if (urlTimer) history.replaceState(null, "", url());
  urlTimer = clearTimeout(urlTimer);
}
camera.onmove = () => {
  state.at = camera.at.join(",");
  clearTimeout(urlTimer);
  urlTimer = setTimeout(saveCamera, 200);
};

setChildren($("title"), DATA.title, html("small", {}, counted(FLAT.boxes.length, "artifact")));
$("summary").hidden = !DATA.change;
if (DATA.change) setChildren($("summary"), html("b", {}, DATA.change.result), " ", DATA.change.compared);
for (const option of [...$("view").options]) if (!VIEWS.has(option.value)) option.remove();
$("view").parentElement.hidden = VIEWS.size === 1;
$("heat-option").hidden = !DATA.artifacts.some((each) => each.build);
$("view").onchange = ({ target }) => update({ view: target.value, focus: "", open: "" });
for (const key of ["implied", "heat"]) $(key).onchange = ({ target }) => update({ [key]: flag(target.checked) });
$("theme").onclick = () => update({ theme: otherTheme() });
$("zoomIn").onclick = zoomIn;
$("zoomOut").onclick = zoomOut;
$("fit").onclick = fit;
addEventListener("popstate", readUrl);
addEventListener("resize", () => placeCamera(state.at));
readUrl();
