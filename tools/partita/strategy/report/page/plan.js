// The plan that page_data.cc wrote, with references turned into the items that they name. An item
// is an op or a tensor. A reference is an item, a bare name, or null for a constant.

const plan = JSON.parse(byId("data").textContent);

const isItem = (reference) => Boolean(reference?.role);
const itemOf = (reference) =>
  Array.isArray(reference) ? plan[reference[0]][reference[1]] : reference;

for (const role of ["op", "input", "parameter", "output"]) {
  for (const item of plan[`${role}s`]) Object.assign(item, {role, readers: []});
}
for (const op of plan.ops) {
  op.reads = op.reads.map(itemOf);
  op.parameters = op.parameters.map(itemOf);
  for (const item of new Set([...op.reads, ...op.parameters].filter(isItem))) item.readers.push(op);
}
for (const collective of plan.collectives) collective.first = itemOf(collective.first);

const {pipeline} = plan;
const microbatches = (pipeline ?? plan.training)?.microbatches ?? 1;
const stageDevices = plan.devices / (pipeline?.stages ?? 1);
const stageOf = (op) => pipeline && op.chunk !== null ? op.chunk % pipeline.stages : null;

const hasEdges = plan.ops.some((op) => op.reads.length > 0);
const knowsChoosers = plan.hasCosts || plan.ops.some((op) => op.source !== "default");
const hasMemoryLimit = plan.memoryLimit > 0;

const secondsOf = (transfers) => sum(transfers, (transfer) => transfer.seconds);
const inPhase = (transfers, phase) => transfers.filter((transfer) => transfer.phase === phase);

// A parameter's collectives are counted with its first reader.
const ownParameters = (op) =>
  op.parameters.filter((parameter) => isItem(parameter) && parameter.readers[0] === op);

// Kernels can hide the collectives that fetch a weight or sum its gradient. A plan says how much
// they hide in all, and the page spreads that evenly. A pipeline's plan says it of one stage only.
const hideable = plan.parameters.flatMap((parameter) =>
  parameter.transfers.filter((transfer) => transfer.phase !== "update"));
const allTransfers = [plan.ops, plan.inputs, plan.parameters, plan.outputs].flat()
  .flatMap((item) => item.transfers);
const excessSeconds = secondsOf(allTransfers) - plan.cost.communicationSeconds;
const hiddenSeconds = !pipeline && excessSeconds > plan.cost.seconds * 1e-4 ?
  Math.min(excessSeconds, secondsOf(hideable)) : 0;
const hiddenShare = hiddenSeconds && hiddenSeconds / secondsOf(hideable);
for (const transfer of allTransfers) transfer.hidden = 0;
for (const transfer of hideable) transfer.hidden = transfer.seconds * hiddenShare;

const exposedSeconds = ({transfers}) => sum(transfers, ({seconds, hidden}) => seconds - hidden);

// A step's seconds in an op's kernels, forward and backward, and in the collectives around it.
function timesOf(op) {
  const own = secondsOf(op.transfers);
  const sends = secondsOf(op.transfers.filter((transfer) => transfer.kind === "send"));
  const kernels = Math.max(0, op.seconds + op.reshardSeconds + op.backwardSeconds - own + sends);
  const backward = Math.min(op.backwardSeconds, kernels);
  const communication = own + sum(ownParameters(op), exposedSeconds);
  const total = kernels + communication;
  return {forward: kernels - backward, backward, kernels, communication, total};
}
for (const op of plan.ops) op.times = timesOf(op);

const MEMORY_KINDS = {
  weights: "Weights",
  gradients: "Gradients",
  optimizerState: "Optimizer state",
  activations: "Activations",
  staging: "Staging and workspaces",
};
const memoryParts = (cost) => Object.keys(MEMORY_KINDS).map((kind) => [kind, cost.memory[kind]]);
const bubbleOf = (cost) => cost === plan.cost && pipeline ? pipeline.bubbleSeconds : 0;
const kernelSeconds = (cost) => cost.seconds - cost.communicationSeconds - bubbleOf(cost);
const timeParts = (cost) => [
  ["compute", kernelSeconds(cost)],
  ["communication", cost.communicationSeconds],
  ["copies", bubbleOf(cost)],
];

const selection = {
  item: null,
  listeners: [],
  // `reveal` scrolls to the item in the graph. `quiet` is for a choice that the page made.
  set(item, options = {}) {
    this.item = item;
    for (const listener of this.listeners) listener(item, options);
  },
};

// The op that stands for an item in the graph and on the time axis, if any does.
const opOf = (item) => item?.role === "op" ? item : item?.readers[0];

function linkTo(reference, text = reference?.name) {
  if (!isItem(reference)) return html("bdi.muted", reference ?? "a constant");
  const onclick = () => selection.set(reference, {reveal: true});
  return html("button.link", {onclick}, html("bdi", text));
}
