// Cuts the ops into what the graph lists: single ops, and folds. A fold has units, which are layers
// that are split alike or the parts of a long run of ops, and shows one of them at a time.

const LONGEST_RUN = 150;
const PART_LENGTH = 100;

// An op of no layer that runs in the middle of one is drawn with it.
function layersAround(ops) {
  const next = [];
  for (let at = ops.length - 1; at >= 0; --at) next[at] = ops[at].layer ?? next[at + 1];
  let previous;
  return ops.map((op, at) => {
    previous = op.layer ?? previous;
    return previous === next[at] ? previous ?? null : null;
  });
}

// What a layer's rows show, names, times and a pipeline's cuts aside.
function lookOf(ops) {
  const moves = (item) => item.transfers.filter(({kind}) => kind !== "send").map(formatTransfer);
  return JSON.stringify(ops.map((op) =>
    [op.kind, op.tuples, op.source, moves(op), ownParameters(op).map(moves)]));
}

// "model.layers.3." if nearly all the names start so. `number` is a regular expression.
function prefixOf(ops, number) {
  const pattern = new RegExp(`^.*?(?<![0-9])${number}[./_](?=.)`);
  const prefixes = groupBy(ops, (op) => pattern.exec(op.name)?.[0] ?? "");
  return [...prefixes].find(([, named]) => named.length > ops.length / 2)?.[0] ?? "";
}

function makeFold(noun, units) {
  const fold = {noun, units, shown: 0, isOpen: false, ops: units.flatMap((unit) => unit.ops)};
  units.forEach((unit, at) => {
    for (const op of unit.ops) op.place = {fold, unit: at};
  });
  return fold;
}

function foldLongRun(ops) {
  const parts = runsOf(ops, (_, at) => Math.floor(at / PART_LENGTH));
  return makeFold("part", parts.map((part, at) => ({number: at + 1, prefix: "", ops: part})));
}

function foldOps() {
  // A file without edges need not list a layer's ops together.
  const ops = hasEdges ? plan.ops : [...groupBy(plan.ops, (op) => op.layer ?? op).values()].flat();
  const layers = layersAround(ops);
  const layerOf = new Map(ops.map((op, at) => [op, layers[at]]));
  const units = runsOf(ops, (op) => layerOf.get(op)).map((run) => {
    const number = layerOf.get(run[0]);
    // The names of a second stack count from 0 again.
    const prefix = number === null ? "" : prefixOf(run, number) || prefixOf(run, "[0-9]+");
    return {number, ops: run, prefix};
  });
  const alike = runsOf(units, (unit) => unit.number === null ? null : lookOf(unit.ops));
  return alike.flatMap((run) => {
    if (run[0].number !== null) return [makeFold("layer", run)];
    return run[0].ops.length > LONGEST_RUN ? [foldLongRun(run[0].ops)] : run[0].ops;
  });
}

const outline = foldOps();
const folds = outline.filter((entry) => !isItem(entry));
const layerCount = new Set(plan.ops.map((op) => op.layer).filter((layer) => layer !== null)).size;

// "Layers 0–51"
function nameUnits(fold, units) {
  const numbers = [...new Set(units.map((unit) => unit.number))].sort((a, b) => a - b);
  return `${capitalised(fold.noun)}${numbers.length > 1 ? "s" : ""} ${formatRanges(numbers)}`;
}

const unitOf = (op) => op?.place?.fold.units[op.place.unit];

// Without what the other ops of its layer have in their names too.
function shortName(op) {
  const prefix = unitOf(op)?.prefix ?? "";
  return op.name.startsWith(prefix) ? op.name.slice(prefix.length) : op.name;
}
