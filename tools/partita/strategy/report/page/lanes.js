// Draws the graph's edges beside its rows, as a version history is drawn: a value keeps a lane from
// the row that makes it to the last row that reads it.
// A node is {y, items}: a row that stands for ops or an input.

const GUTTER = {margin: 20, lane: 15, widest: 170, bend: 24};

// Gives each node its `sources`, its `readers` and its `x`, and returns the gutter's width.
function layOutLanes(nodes, room) {
  const nodeOf = new Map(nodes.flatMap((node) => node.items.map((item) => [item, node])));
  for (const node of nodes) node.readers = [];
  for (const node of nodes) {
    const read = node.items.flatMap((item) => item.reads ?? []).map((item) => nodeOf.get(item));
    node.sources = [...new Set(read)].filter((source) => source && source.y < node.y);
    for (const source of node.sources) source.readers.push(node);
  }

  const busyUntil = [];
  for (const node of nodes) {
    const free = busyUntil.findIndex((y) => y <= node.y);
    node.lane = free < 0 ? busyUntil.length : free;
    busyUntil[node.lane] = node.readers.at(-1)?.y ?? node.y;
  }

  const gaps = Math.max(busyUntil.length - 1, 0);
  const pitch = Math.min(GUTTER.lane, Math.min(GUTTER.widest, room) / Math.max(gaps, 1));
  for (const node of nodes) node.x = GUTTER.margin + node.lane * pitch;
  return 2 * GUTTER.margin + gaps * pitch;
}

function edge(from, to) {
  const bend = Math.max(from.y, to.y - GUTTER.bend);
  const middle = (bend + to.y) / 2;
  const turn = `C${from.x} ${middle + 4} ${to.x} ${middle - 4} ${to.x} ${to.y}`;
  return `M${from.x} ${from.y}V${bend}${turn}`;
}

const edgesInto = (node) => node.sources.map((source) => edge(source, node)).join("");
const edgesOutOf = (node) => node.readers.map((reader) => edge(node, reader)).join("");
