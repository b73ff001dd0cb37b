// The state of the page, which lives in the URL, and the event handlers that change it.

const START = { select: "", change: "", focus: "", open: "", heat: "", theme: "", at: "", ...DATA.start };
let state, view, drawnView, matches = [], cursor = 0;

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  state = Object.fromEntries(Object.entries(START).map(([key, value]) => [key, given.get(key) ?? value]));
  if (!VIEWS.has(state.view)) state.view = START.view;
  const at = state.at.split(",").map(Number);
  drawnView = null;
  render();
  if (at.length === 3 && at.every(Number.isFinite) && at[2] > 0) camera.centreOn(...at);
  else if (selected()) camera.reveal(selected());
}

const url = () => "#" + new URLSearchParams(Object.entries(state).filter(([key, value]) => value !== START[key]));

function update(changes) {
  const before = url();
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
  if (focus) {
    const { kept, depth } = neighbourhood(focus), limit = depth ? `, up to ${counted(depth, "edge")} away` : "";
    return [compacted(FLAT, kept), `${focus.name}, its dependencies and its dependents${limit}`];
  }
  if (members?.length) {
    const direct = members.flatMap((box) => [...box.out, ...box.in]).filter((arrow) => !arrow.implied);
    const opened = compacted(FLAT, new Set([...members, ...direct.flatMap((a) => [a.tail, a.head])]));
    for (const box of opened.boxes) if (!members.includes(FLAT.byName.get(box.name))) box.mark = "dim";
    return [opened, `${state.open} and its neighbours`];
  }
  return [full, null];
}

function render() {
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
  const change = state.change && known.length ? changeOf(known) : null;
  const found = $("matches").hidden ? null : matches.map(({ name }) => name);
  paint(view, { selected: box, change, matches: found, implied: state.implied, heat: state.heat });

  const pressed = $("panel").contains(document.activeElement) && document.activeElement;
  setChildren($("panel"), describe(box, change));
  if (pressed) ($(pressed.id) ?? $("canvas")).focus();
  if (redraw) fit();
}

function fit() {
  camera.fit([...view.boxes, ...view.frames]);
  state.at = "";
}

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
  const option = ({ name, spelling }, index) => html("li",
    { id: `match-${index}`, role: "option", "aria-selected": index === cursor,
      onmousedown: (event) => { event.preventDefault(); endSearch(name); } },
    html("code", {}, name), html("span", { class: "quiet" }, spelling !== name ? `alias ${spelling}` : ARTIFACTS.get(name)?.group));
  const rest = matches.length - MAX_MATCHES;
  setChildren($("matches"), matches.slice(0, MAX_MATCHES).map(option),
    (rest > 0 || !matches.length) && html("li", { class: "quiet" }, rest > 0 ? `and ${rest} more` : "No such artifact"));
  $("matches").hidden = !typed;
  setUp($("search"), { "aria-expanded": Boolean(typed), "aria-activedescendant": `match-${cursor}` }, []);
  render();
}

function endSearch(name) {
  $("search").value = "";
  suggest();
  $("canvas").focus();
  if (name) goTo(name);
}

setUp($("search"), {
  oninput() { cursor = 0; suggest(); },
  onblur() { if ($("search").value) { $("search").value = ""; suggest(); } },
  onkeydown(event) {
    event.stopPropagation();
    if (event.key === "Enter" && matches.length) endSearch(matches[cursor].name);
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
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = event.target !== $("view") && DIRECTIONS.get(event.key);
  if (direction && event.shiftKey) camera.pan(-80 * direction[0], -80 * direction[1]);
  else if (direction) move(...direction);
  else if (KEYS.has(event.key)) KEYS.get(event.key)();
  else return;
  event.preventDefault();
});

// Browsers limit how often the URL may be rewritten, so it is updated once the camera stops.
let urlTimer;
camera.onmove = () => {
  state.at = camera.at.join(",");
  clearTimeout(urlTimer);
  urlTimer = setTimeout(() => history.replaceState(null, "", url()), 200);
};

setChildren($("title"), DATA.title, html("small", {}, counted(FLAT.boxes.length, "artifact")));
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
addEventListener("resize", () => state.at || fit());
readUrl();
