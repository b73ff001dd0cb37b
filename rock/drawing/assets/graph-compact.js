// Lays out a subset of a view: it keeps the view's columns and closes the gaps.

const MAX_LANES = 3000;

// A line across boxes and lanes, which bends only between columns.
function routeThrough(stops) {
  const level = (stop) => stop.y + stop.height / 2;
  return stops.slice(1).map((to, index) => {
    const from = stops[index], x = from.x + from.width;
    const start = from.column?.right ?? x, end = to.column?.left ?? to.x;
    const bend = Math.max(20, (end - start) / 2);
    return `${index ? "L" : "M"}${x},${level(from)}H${start}` +
      `C${start + bend},${level(from)} ${end - bend},${level(to)} ${end - 8},${level(to)}H${to.x}`;
  }).join("");
}

function compacted(view, kept) {
  const middle = (box) => box.x + box.width / 2;
  const middles = [...new Set([...kept].map(middle))].sort((a, b) => a - b);
  const columns = middles.map((_, index) => ({ index, stops: [], lanes: new Map() }));
  function stopIn(column, rect) {
    const stop = { ...rect, column, before: [], after: [] };
    column.stops.push(stop);
    return stop;
  }
  const boxes = new Map([...kept].map((box) => [box, stopIn(columns[middles.indexOf(middle(box))], box)]));

  // An edge that skips a column gets a lane there, so that it does not seem to end at a box.
  let lanes = 0;
  const paths = view.arrows.filter(({ tail, head }) => kept.has(tail) && kept.has(head)).map((arrow) => {
    const [from, to] = [boxes.get(arrow.tail), boxes.get(arrow.head)], stops = [from];
    if (arrow.implied || lanes > MAX_LANES) return [arrow, [from, to]];
    const key = `${arrow.kind} ${to.name}`;
    for (const column of columns.slice(from.column.index + 1, to.column.index)) {
      if (!column.lanes.has(key)) column.lanes.set(key, stopIn(column, { y: to.y, width: 0, height: 0 }));
      stops.push(column.lanes.get(key));
    }
    lanes += stops.length - 1;
    stops.push(to);
    stops.slice(1).forEach((stop, index) => {
      stop.before.push(stops[index]);
      stops[index].after.push(stop);
    });
    return [arrow, stops];
  });

  for (const side of ["none", "after", "before", "after", "before"]) {
    for (const column of side === "after" ? [...columns].reverse() : columns) stack(column.stops, side);
  }
  let left = 0;
  for (const column of columns) {
    const width = max(column.stops.map((stop) => stop.width));
    for (const stop of column.stops) stop.x = left + (width - stop.width) / 2;
    Object.assign(column, { left, right: left + width });
    left += width + 36 + Math.min(120, 2 * column.stops.length);
  }
  const links = paths.map(([arrow, stops]) =>
    ({ ...arrow, tail: arrow.tail.name, head: arrow.head.name, route: routeThrough(stops) }));
  return makeView([...boxes.values()], links, []);
}

// Sorts a column by the mean position of each stop's neighbours on one side.
function stack(stops, side) {
  const level = (stop) => (stop[side]?.length ? sum(stop[side].map(({ y }) => y)) / stop[side].length : stop.y);
  const levels = new Map(stops.map((stop) => [stop, level(stop)]));
  stops.sort((a, b) => levels.get(a) - levels.get(b));
  const gap = stops.length > 12 ? 12 : 26;
  let y = -sum(stops.map((stop) => stop.height + gap)) / 2;
  for (const stop of stops) {
    stop.y = y;
    y += stop.height + gap;
  }
}
