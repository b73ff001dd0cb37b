// A run's report: the JSON of `rock report`, with a lane for each step that did work.

const STEPS = DATA.steps.map((step, index) => ({ ...step, lane: DATA.lanes[index] })).filter((s) => s.lane !== null);
const CRITICAL = new Set(DATA.critical_path.steps);
const SPAN = max(STEPS.map((step) => step.start + step.seconds)) || 1;
const LANE = 28, RULER = 24, MAX_ROWS = 200;

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return power ? `${(bytes / 1000 ** power).toFixed(1)} ${"kMGT"[power - 1]}B` : `${bytes} bytes`;
}

function alarmSection() {
  const { comparison, alarms } = DATA;
  const file = ([name, before, after]) =>
    html("p", {}, html("code", {}, name), ` took ${duration(after)}`, before !== null && `, was ${duration(before)}`);
  const untimed = Object.entries(comparison?.untimed ?? {});
  const compared = comparison && `Against run ${comparison.baseline}, with a threshold of ${comparison.threshold}%: ` +
    `compared the time of ${counted(comparison.timed, "clean build")}`;
  return [
    alarms.map(({ message, files }) => html("div", { class: "alarm", role: "alert" }, html("b", {}, message), files.map(file))),
    untimed.length > 0
      ? html("details", { class: "quiet" }, html("summary", {}, `${compared}, but not of ${untimed.length} more`),
        untimed.map(([unit, why]) => html("p", {}, html("code", {}, unit), `: ${why}`)))
      : comparison && html("p", { class: "quiet" }, compared),
  ];
}

function totals() {
  const { hits, misses, saved } = DATA.cache, peak = max(STEPS.map((step) => step.peak_memory));
  return [
    tile(duration(DATA.seconds), "wall time"),
    tile(duration(DATA.critical_path.seconds), "critical path"),
    tile(duration(sum(DATA.steps.map((step) => step.seconds))), "all steps added up"),
    tile(`${hits} of ${hits + misses}`, "from the cache"),
    tile(duration(saved), "saved by the cache"),
    peak > 0 && tile(size(peak), "largest process"),
  ];
}

const bars = new Map(STEPS.toSorted((a, b) => a.start - b.start).map((step) => [step, html("button", {
  class: `step ${step.status} ${CRITICAL.has(step.id) ? "critical" : ""}`,
  style: `left: ${(100 * step.start) / SPAN}%; width: ${(100 * step.seconds) / SPAN}%; top: ${RULER + step.lane * LANE}px`,
  title: `${step.id}: ${duration(step.seconds)}`, onclick: () => select(step),
}, step.id.replace(/^build /, ""))]));

function select(step) {
  for (const [each, bar] of bars) bar.classList.toggle("selected", each === step);
  const facts = [
    `${step.status}${step.mode && ` (${step.mode})`} in ${duration(step.seconds)}`, `began at ${duration(step.start)}`,
    step.peak_memory && `peak memory ${size(step.peak_memory)}`, step.size && `installs ${size(step.size)}`,
    step.saved && `takes ${duration(step.saved)} without the cache`,
  ];
  setChildren($("detail"), html("p", {}, html("b", {}, step.id), " ", facts.filter(Boolean).join(", ")),
    html("p", { class: "quiet" }, step.reason),
    step.slowest.slice(0, 5).map(([name, seconds]) => html("p", {}, html("code", {}, `${duration(seconds)} ${name}`))));
}

function timeline() {
  const scroller = $("scroller"), zoom = 2 ** $("zoom").value;
  const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / scroller.scrollWidth;
  const rounds = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const every = rounds.find((each) => SPAN / each <= 12 * zoom) ?? SPAN / 12;
  // A tick close to the end would have its label cut off.
  const ticks = Array.from({ length: Math.round(SPAN / every) }, (_, index) =>
    html("div", { class: "tick", style: `left: ${(100 * index * every) / SPAN}%` }, duration(index * every)));
  const height = RULER + LANE * (max(STEPS.map((step) => step.lane)) + 1) + 4;
  Object.assign($("timeline").style, { width: `${100 * zoom}%`, height: `${height}px` });
  setChildren($("timeline"), ticks, [...bars.values()]);
  scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
}

// A column is a head, a value for each row, and for figures a way to write them.
function table(id, title, rows, columns) {
  if (!rows.length) return null;
  const figures = columns.filter(([, , format]) => format);
  const largest = new Map(figures.map(([, , format]) =>
    [format, max(figures.filter((each) => each[2] === format).flatMap(([, value]) => rows.map((row) => value(row) ?? 0)))]));
  const cell = (row) => ([, value, format]) => format
    ? html("td", { class: `figure ${figures.length > 3 ? "" : "bar"}`, style: `--share: ${(100 * (value(row) ?? 0)) / (largest.get(format) || 1)}%` },
      value(row) !== undefined && format(value(row)))
    : html("td", {}, value(row));
  return html("section", { id }, html("h2", {}, rows.length > MAX_ROWS ? `${title} (the first ${MAX_ROWS})` : title),
    html("div", { tabindex: 0 }, html("table", {},
      html("tr", {}, columns.map(([head, , format]) => html("th", { class: format ? "figure" : "" }, head))),
      rows.slice(0, MAX_ROWS).map((row) => html("tr", {}, columns.map(cell(row)))))));
}

function tables() {
  const costs = new Map(DATA.costs.map(({ artifact }) => [artifact, new Map()]));
  for (const { artifact, target, seconds } of DATA.costs) costs.get(artifact).set(target, seconds);
  const targets = [...new Set(DATA.costs.map(({ target }) => target))].filter(Boolean).sort();
  const step = ["step", (row) => row.id], time = ["time", (row) => row.seconds, duration];
  const slow = [["name", (row) => row.name], ["artifact", (row) => row.unit], time];
  const measured = STEPS.filter((each) => each.peak_memory).sort((a, b) => b.peak_memory - a.peak_memory);
  const path = STEPS.filter((each) => CRITICAL.has(each.id));
  return [
    table("simulations", "Simulated", DATA.simulations, [["workers", (row) => String(row.workers)], time]),
    table("path", "Critical path", path, [step, ["result", (row) => row.mode || row.status], time]),
    table("costs", `Cost by artifact${targets.length ? " and target" : ""}`, [...costs], [
      ["artifact", ([name]) => name], ["time", ([, spent]) => sum([...spent.values()]), duration],
      ...targets.map((target) => [target, ([, spent]) => spent.get(target), duration]),
    ]),
    table("files", "Slowest translation units", DATA.slowest_files, slow),
    table("tests", "Slowest tests", DATA.slowest_tests, slow),
    table("memory", "Memory and size", measured,
      [step, ["largest process", (row) => row.peak_memory, size], ["installed", (row) => row.size || undefined, (n) => size(n)]]),
  ];
}

setChildren($("title"), DATA.command, html("small", {}, `run ${DATA.id}, profile ${DATA.profile}, ${counted(DATA.jobs, "job")}`));
setChildren($("alarms"), alarmSection());
setChildren($("totals"), totals());
setChildren($("detail"), html("p", { class: "quiet" }, STEPS.length ? "Click a step to see why it ran." : "No step had anything to do."));
setChildren($("tables"), tables());
timeline();
$("zoom").oninput = timeline;
$("theme").onclick = () => { document.documentElement.className = otherTheme(); };
$("search").oninput = ({ target }) => {
  for (const [step, bar] of bars) bar.classList.toggle("dim", !fold(step.id).includes(fold(target.value)));
};
