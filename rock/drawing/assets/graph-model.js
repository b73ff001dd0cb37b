// The graph and the queries on it. Nothing here touches the DOM.

const ARTIFACTS = new Map(DATA.artifacts.map((each, index) => [each.name, { ...each, index, neededBy: [] }]));
for (const artifact of ARTIFACTS.values()) {
  for (const [name, kind] of artifact.needs) ARTIFACTS.get(name).neededBy.push([artifact.name, kind]);
}

function makeView(boxes, links, frames) {
  const byName = new Map(), boxOf = new Map();
  for (const box of boxes) {
    Object.assign(box, { out: [], in: [] });
    byName.set(box.name, box);
    for (const name of artifactsIn(box)) boxOf.set(name, box);
  }
  const arrows = links.map((a) => ({ ...a, tail: byName.get(a.tail), head: byName.get(a.head) }));
  for (const arrow of arrows) {
    arrow.tail.out.push(arrow);
    arrow.head.in.push(arrow);
  }
  return { boxes, arrows, frames, byName, boxOf };
}

const artifactsIn = (box) => (box.members.length ? box.members : [box.name]);

const VIEWS = new Map(Object.entries(DATA.views).map(([key, view]) => [key, makeView(
  view.boxes.map(([name, label, stacked, mark, members, x, y, width, height]) =>
    ({ name, label, stacked, mark, members, x, y, width, height })),
  view.arrows.map(([tail, head, kind, mark, implied, route]) =>
    ({ tail: view.boxes[tail][0], head: view.boxes[head][0], kind, mark, implied, route })),
  view.frames.map(([name, x, y, width, height]) => ({ name, x, y, width, height })),
)]));
const FLAT = VIEWS.get("artifacts");

function reachable(start, neighbours) {
  const found = new Set(start);
  for (const each of found) for (const other of neighbours(each)) found.add(other);
  return found;
}

// These artifacts, and all that they need ("needs") or that needs them ("neededBy"). This follows
// the topology and not a view, which may lack some boxes and may show edges that a branch removes.
const closure = (names, key) => reachable(names, (name) => ARTIFACTS.get(name)?.[key].map(([other]) => other) ?? []);

// A removed edge is followed only from a removed box, which has no others.
const edgesOf = (box, side) => box[side].filter((arrow) => arrow.mark !== "removed" || box.mark === "removed");
const dependencies = (box) => edgesOf(box, "out").map((arrow) => arrow.head);
const dependents = (box) => edgesOf(box, "in").map((arrow) => arrow.tail);

const MAX_IN_FOCUS = 100;

// Some boxes with their dependencies and dependents; or, if there are too many, those within `depth`.
function neighbourhood(start) {
  let kept = new Set(start), below = kept, above = kept;
  const grown = (boxes, next) => new Set([...boxes, ...[...boxes].flatMap(next)]);
  for (let depth = 0; ; depth++) {
    const before = below.size + above.size;
    [below, above] = [grown(below, dependencies), grown(above, dependents)];
    if (below.size + above.size === before) return { kept };
    const wider = new Set([...below, ...above]);
    if (depth && wider.size > Math.max(MAX_IN_FOCUS, kept.size)) return { kept, depth };
    kept = wider;
  }
}

// What `rock affected` answers for an edit of these artifacts, with the recorded times added up.
// Bit i of `rebuiltBy` is set if an edit of artifact i rebuilds this one; likewise `retestedBy`.
function whatIf(names) {
  const edited = names.reduce((bits, name) => bits | (1n << BigInt(ARTIFACTS.get(name).index)), 0n);
  const affected = (key) => new Set(DATA.artifacts.filter((each) => BigInt(each[key]) & edited).map(({ name }) => name));
  const rebuilt = affected("rebuiltBy");
  const retested = new Set([...affected("retestedBy")].filter((name) => !rebuilt.has(name)));
  const tested = new Set([...rebuilt, ...retested]);

  // Artifacts come in build order, so one pass finds the longest chain.
  const ready = new Map();
  let work = 0, chain = 0;
  for (const { name, needs, build, test } of ARTIFACTS.values()) {
    const ended = (some) => max(some.map(([other]) => ready.get(other) ?? 0));
    const building = rebuilt.has(name) && build, testing = tested.has(name) && test;
    const built = ended(needs.filter(([, kind]) => kind !== "runtime")) + (building?.longest ?? 0);
    ready.set(name, Math.max(built, ended(needs)));
    chain = Math.max(chain, ready.get(name) + (testing?.longest ?? 0));
    work += (building?.total ?? 0) + (testing?.total ?? 0);
  }
  const untimed = [...rebuilt].filter((name) => !ARTIFACTS.get(name).build).length;
  return { rebuilt, retested, tested, work, chain, untimed };
}

// On the page of a change: each marked artifact's mark, and the last link of its chain.
const MARKED = new Map(DATA.change?.marked.map(([name, mark, link]) => [name, { mark, link }]));

// The links from the changed file to an artifact, as `rock affected --why` lists them.
function chainTo(name) {
  const chain = [];
  for (let link = MARKED.get(name)?.link ?? null; link !== null; link = chain.at(-1).previous) {
    chain.push(DATA.change.links[link]);
  }
  return chain.reverse();
}

// Artifacts, drawn or not, then groups and stages.
const SEARCHABLE = [
  ...[...new Set([...FLAT.byName.keys(), ...ARTIFACTS.keys()])].map((name) =>
    ({ aliases: [], description: "", ...ARTIFACTS.get(name), name, members: [name] })),
  ...["group", "stage"].flatMap((kind) => (VIEWS.get(`${kind}s`)?.boxes ?? []).filter((box) => box.members.length)
    .map(({ name, members }) => ({ name, aliases: [name.replace(`${kind}:`, "")], description: "", members, kind }))),
];

// Exact matches first, then prefixes, substrings and descriptions. Words may come in any order.
function find(typed) {
  const words = typed.split(/\s+/).map(fold), wanted = words.join(""), found = [];
  if (!wanted) return found;
  const hasWords = (s) => words.every((word) => s.includes(word));
  const tests = [(s) => s === wanted, (s) => s.startsWith(wanted), hasWords];
  for (const each of SEARCHABLE) {
    const [best] = [each.name, ...each.aliases]
      .map((spelling) => ({ spelling, rank: tests.findIndex((test) => test(fold(spelling))) }))
      .filter(({ rank }) => rank >= 0)
      .sort((a, b) => a.rank - b.rank);
    if (best) found.push({ ...each, ...best });
    else if (hasWords(fold(each.description))) found.push({ ...each, spelling: each.name, rank: 3 });
  }
  return found.sort((a, b) => a.rank - b.rank || Boolean(a.kind) - Boolean(b.kind) || a.name.length - b.name.length);
}
