// The side panel: an overview of the stack, or the details of the selected box.

const MAX_CHIPS = 60;

const chip = (name, style, note) => html("button",
  { class: style, onclick: () => goTo(name), ...(FLAT.byName.has(name) ? {} : { disabled: "", title: "Not in this picture" }) },
  name, note && html("small", {}, ` ${note}`));

function moveAmongChips(event) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!step || event.altKey) return;
  const enabled = [...event.currentTarget.querySelectorAll("button:enabled")];
  enabled[enabled.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

const chips = (title, entries, style = "") => entries.length > 0 && [
  html("h3", {}, title),
  shortList(html("div", { class: "chips", onkeydown: moveAmongChips }), entries, ([name, note]) => chip(name, style, note), MAX_CHIPS),
];

function ranking(title, rows, format) {
  const top = rows.filter(([, value]) => value > 0).sort((a, b) => b[1] - a[1]).slice(0, 6);
  return top.length > 0 && [html("h3", {}, title), top.map(([name, value]) =>
    html("button", { class: "rank", style: `--share: ${(100 * value) / top[0][1]}%`, onclick: () => goTo(name) },
      html("span", {}, name), html("span", {}, format(value))))];
}

function changeOverview({ files, fileCount, notes }) {
  const marked = (mark) => [...MARKED].filter(([, each]) => each.mark === mark).map(([name]) => [name]);
  return html("section", { id: "overview" },
    notes.map((note) => html("p", { class: "note" }, `Note: ${note}.`)),
    html("h3", {}, counted(fileCount, "changed file")),
    shortList(html("div", { id: "files" }), files, (file) => html("code", { tabindex: -1 }, file), 12),
    fileCount > files.length && html("p", { class: "quiet" }, `The page holds only the first ${counted(files.length, "name")}.`),
    Object.entries(DATA.signs).map(([mark, sign]) => chips(`${sign} ${mark}`, marked(mark), mark)),
    MARKED.size > 0 && html("p", { class: "quiet" }, "Select a marked artifact to see how the change reaches it."));
}

function whyMarked(name) {
  const chain = chainTo(name), { file, inferred } = chain.at(-1) ?? {};
  const link = ({ artifact, variant, text }) => html("li", {}, chip(artifact, "", variant), ` ${text}`);
  return chain.length > 0 && html("section", { id: "why" },
    html("h3", {}, "Why"),
    file && html("p", {}, html("code", {}, file), " changed."),
    shortList(html("ol", {}), chain, link, MAX_CHIPS),
    inferred && html("p", { class: "quiet" }, "This uses a rule inferred from TheRock's layout."));
}

function overview() {
  const drawn = FLAT.boxes.map((box) => ARTIFACTS.get(box.name)).filter(Boolean);
  const key = (keys, does) => [html("span", {}, keys.map((each) => [html("kbd", {}, each), " "])), does];
  return [
    DATA.change ? changeOverview(DATA.change) : html("div", { class: "tiles" }, tile(drawn.length, "artifacts"),
      tile(drawn.filter((each) => each.type === "target-specific").length, "per GPU target")),
    html("p", { class: "quiet" }, "Arrows point to what is needed. Click a box for its dependencies and dependents."),
    ranking("Slowest to build", drawn.map((each) => [each.name, each.build?.total]), duration),
    ranking("Most direct dependents", drawn.map((each) => [each.name, each.neededBy.length]), String),
    html("h3", {}, "Keys"),
    definitions([
      key(["/"], "find"), key(["←", "→"], "follow an edge"), key(["↑", "↓"], "move in a column"),
      key(["w"], "what if I change this?"), key(["f"], "focus, or open a group"),
      key(["+", "-", "0"], "zoom and fit"), key(["Shift", "←"], "pan"), key(["Esc"], "step back"),
    ]),
  ];
}

function whatIfDetails({ rebuilt, retested, tested, work, chain, untimed }) {
  const timed = (name) => [name, ARTIFACTS.get(name).build && duration(ARTIFACTS.get(name).build.total)];
  const inOrder = [...ARTIFACTS.keys()].filter((name) => rebuilt.has(name));
  return html("section", { id: "change" },
    html("div", { class: "tiles" }, tile(rebuilt.size, "to rebuild"), tile(tested.size, "to test"),
      work > 0 && [tile(duration(work), "one after another"), tile(duration(chain), "on the longest chain")]),
    html("p", { class: "quiet" },
      work > 0 && "Times are of the last clean builds. ",
      untimed > 0 && `No clean build of ${counted(untimed, "artifact")} is on record. `,
      "A rebuild that gives the same bytes stops there."),
    DATA.whatIfNotes.map((note) => html("p", { class: "note" }, `Note: ${note}.`)),
    chips("Rebuilt", inOrder.map(timed), "rebuilt"),
    chips("Only tested again", [...retested].map((name) => [name]), "retested"));
}

// `key` is "needs" or "neededBy".
function related(artifact, key, title, style) {
  const direct = new Map(artifact[key]);
  const all = closure([artifact.name], key);
  const indirect = [...all].filter((name) => name !== artifact.name && !direct.has(name)).sort();
  return html("section", { id: key },
    chips(`${title} ${direct.size} directly`, [...direct].map(([name, kind]) => [name, kind !== "both" && kind]), style),
    chips(`and ${indirect.length} indirectly, ${direct.size + indirect.length} in all`, indirect.map((name) => [name]), style));
}

function artifactDetails(artifact) {
  return [
    artifact.command ? commandBox(artifact.command) : html("p", { class: "note" }, `rock cannot build this: ${artifact.obstacle}.`),
    definitions([
      ["Aliases", artifact.aliases.join(", ")], ["Group", artifact.group], ["Stage", artifact.stage],
      ["Type", artifact.type], ["Variant", artifact.variant], ["Source", artifact.source],
      ["Recipe", artifact.recipe], ["Suites", artifact.suites.join("\n")],
      ["Last build", artifact.build?.text], ["Last tests", artifact.test?.text],
      ["Budget", artifact.budget], ["Cache", artifact.cache],
    ]),
    related(artifact, "needs", "Needs", "needs"),
    related(artifact, "neededBy", "Needed by", "needed"),
  ];
}

function describe(box, change) {
  if (!box) return overview();
  const collapsed = box.members.length > 0, artifact = !collapsed && ARTIFACTS.get(box.name);
  const action = (id, text, pressed, onclick) =>
    html("button", { id, "aria-pressed": Boolean(pressed), onclick }, text);
  return [
    html("h2", {}, box.name),
    html("p", { class: "quiet" }, collapsed ? counted(box.members.length, "artifact") : artifact?.description),
    DATA.change && html("p", { id: "mark" }, box.mark ? `${DATA.signs[box.mark]} ${box.mark}` : DATA.change.unmarked),
    !collapsed && !change && whyMarked(box.name),
    html("div", { class: "actions" },
      (collapsed || artifact) && action("what-if", "What if I change this?", change, toggleChange),
      action("focus", collapsed ? "Open" : "Focus", !collapsed && state.focus === box.name, toggleFocus)),
    change ? whatIfDetails(change)
      : artifact ? artifactDetails(artifact) : chips("Artifacts", box.members.map((name) => [name, MARKED.get(name)?.mark])),
  ];
}
