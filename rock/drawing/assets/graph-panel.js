// The side panel: an overview of the stack, or the details of the selected box.

const MAX_CHIPS = 60;

function chips(title, entries, style = "") {
  if (!entries.length) return null;
  const chip = ([name, note]) => html("button",
    { class: style, onclick: () => goTo(name), ...(FLAT.byName.has(name) ? {} : { disabled: "", title: "Not in this picture" }) },
    name, note && html("small", {}, ` ${note}`));
  const list = html("div", { class: "chips" }, entries.slice(0, MAX_CHIPS).map(chip));
  if (entries.length > MAX_CHIPS) {
    list.append(html("button", { onclick: () => setChildren(list, entries.map(chip)) },
      `and ${entries.length - MAX_CHIPS} more`));
  }
  return [html("h3", {}, title), list];
}

function ranking(title, rows, format) {
  const top = rows.filter(([, value]) => value > 0).sort((a, b) => b[1] - a[1]).slice(0, 6);
  return top.length > 0 && [html("h3", {}, title), top.map(([name, value]) =>
    html("button", { class: "rank", style: `--share: ${(100 * value) / top[0][1]}%`, onclick: () => goTo(name) },
      html("span", {}, name), html("span", {}, format(value))))];
}

const definitions = (rows) => html("dl", {},
  rows.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));

function overview() {
  const drawn = FLAT.boxes.map((box) => ARTIFACTS.get(box.name)).filter(Boolean);
  const key = (keys, does) => [html("span", {}, keys.map((each) => [html("kbd", {}, each), " "])), does];
  return [
    html("div", { class: "tiles" }, tile(drawn.length, "artifacts"),
      tile(drawn.filter((each) => each.type === "target-specific").length, "per GPU target")),
    html("p", { class: "quiet" }, "Arrows point to what is needed. Click a box for its dependencies and dependents."),
    Object.keys(DATA.signs).map((mark) =>
      chips(mark, FLAT.boxes.filter((box) => box.mark === mark).map((box) => [box.name]), mark)),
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

function changeDetails({ rebuilt, retested, tested, work, chain, untimed }) {
  const timed = (name) => [name, ARTIFACTS.get(name).build && duration(ARTIFACTS.get(name).build.total)];
  const inOrder = [...ARTIFACTS.keys()].filter((name) => rebuilt.has(name));
  return html("section", { id: "change" },
    html("div", { class: "tiles" }, tile(rebuilt.size, "to rebuild"), tile(tested.size, "with suites to run"),
      work > 0 && [tile(duration(work), "one after another"), tile(duration(chain), "on the longest chain")]),
    html("p", { class: "quiet" },
      work > 0 && "Times are of the last clean builds. ",
      untimed > 0 && `No clean build of ${counted(untimed, "artifact")} is on record. `,
      "A rebuild that gives the same bytes stops there."),
    chips("Rebuilt", inOrder.map(timed), "rebuilt"),
    chips("Only tested again", [...retested].map((name) => [name]), "retested"));
}

function artifactDetails(artifact) {
  const edges = (some) => some.map(([name, kind]) => [name, kind !== "both" && kind]);
  const countReachable = (neighbours) => reachable([artifact.name], neighbours).size - 1;
  const below = countReachable((name) => ARTIFACTS.get(name).needs.map(([other]) => other));
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    await navigator.clipboard?.writeText(artifact.command).then(() => setChildren(target, "Copied"), () => {});
  };
  return [
    html("div", { class: "command" }, html("code", {}, artifact.command), html("button", { onclick: copy }, "Copy")),
    definitions([
      ["Aliases", artifact.aliases.join(", ")], ["Group", artifact.group], ["Stage", artifact.stage],
      ["Type", artifact.type], ["Variant", artifact.variant], ["Source", artifact.source],
      ["Recipe", artifact.recipe], ["Suites", artifact.suites.join("\n")],
      ["Last build", artifact.build?.text], ["Last tests", artifact.test?.text],
      ["Budget", artifact.budget], ["Cache", artifact.cache],
    ]),
    chips(`Needs ${artifact.needs.length} directly, ${below} in all`, edges(artifact.needs), "needs"),
    chips(`Needed by ${artifact.neededBy.length} directly, ${countReachable(users)} in all`, edges(artifact.neededBy), "needed"),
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
    box.mark && html("p", {}, `${DATA.signs[box.mark]} ${box.mark}`),
    html("div", { class: "actions" },
      (collapsed || artifact) && action("what-if", "What if I change this?", change, toggleChange),
      action("focus", collapsed ? "Open" : "Focus", !collapsed && state.focus === box.name, toggleFocus)),
    change ? changeDetails(change)
      : artifact ? artifactDetails(artifact) : chips("Artifacts", box.members.map((name) => [name])),
  ];
}
