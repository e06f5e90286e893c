// The panel that describes the selected op or tensor.

const MOST_READERS = 8;

const block = (title, isPrediction, ...content) =>
  html("div.block", html("h3", title, isPrediction && predicted()), content);

// entries: [label, value]; one that is false is left out.
const pairs = (entries) => html("dl", entries.filter(Boolean).map(([label, value]) =>
  html("div", html("dt", label), html("dd", value))));

function pinOf(op) {
  const pin = html("code", `--shard ${shellWord(`${op.name}=${op.tuples}`)}`);
  // Where the browser keeps the clipboard from the page, the reader copies the selected text.
  const copy = async ({target}) => {
    getSelection().selectAllChildren(pin);
    try {
      await navigator.clipboard.writeText(pin.textContent);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected";
    }
  };
  return html("div.pin", pin, html("button.more", {onclick: copy}, "Copy"));
}

function describeSplit({kind, ways, size}) {
  if (!ways) return [[swatch(kind), SPLITS[kind]], ""];
  if (kind === "copies") return [[swatch(kind), "The same work"], `on ${counted(ways, "device")}`];
  const label = `${capitalised(kind)} dimension of ${formatCount(size)}`;
  return [[swatch(kind), label], `${ways} ways`];
}

function describeChooser({source, chosenBy}) {
  const first = source === chosenBy ? "" : `, and at first by ${CHOOSERS[chosenBy]}`;
  return html("p.chooser", `Chosen by ${CHOOSERS[source]}${first}.`);
}

function timeBlock(op) {
  const {forward, backward, communication, total} = op.times;
  return block("Time in a step", true, pairs([
    [plan.training ? "Forward kernels" : "Kernels", formatSeconds(forward)],
    plan.training && ["Backward kernels", formatSeconds(backward)],
    communication > 0 &&
      [hiddenSeconds > 0 ? "Collectives, less what kernels hide" : "Collectives",
        formatSeconds(communication)],
    ["Share of the step", formatShare(total, plan.cost.seconds)],
  ]));
}

function transferBlock(items) {
  const entries = items.flatMap((item) => item.transfers.map((transfer) => [
    [diamond(), formatTransfer(transfer), html("small",
      [item !== items[0] && "of its weight", plan.training && transfer.phase]
        .filter(Boolean).join(", "))],
    formatSeconds(transfer.seconds),
  ]));
  return entries.length > 0 && block("Collectives", true, pairs(entries));
}

function runnerUpBlock({runnersUp}) {
  if (runnersUp.length === 0) return block("Runners-up", false, missing("None are recorded."));
  return block("Runners-up", true,
    table(["Strategy", ">Step", ">Memory"], runnersUp.map((other) => [
      html("code", other.tuples.replaceAll("),(", "),\n(").split("\n").map((tuple) =>
        [tuple, html("wbr")])),
      formatChange(other.extraSeconds, formatSeconds),
      formatChange(other.extraBytes, formatBytes),
    ])),
    html("p.caption", "With every other op as planned.",
      runnersUp.some((other) => other.extraSeconds < 0) &&
        " A pin, the mode or the memory limit can rule out a faster one."));
}

function operandBlock(op) {
  const operands = op.reads.length > 0 ?
    op.reads.map((read, at) => [linkTo(read), html("code", formatTuple(op.counts[at] ?? []))]) :
    op.parameters.map((parameter) => [linkTo(parameter), ""]);
  return operands.length > 0 && block("Reads", false, pairs(operands));
}

function readerBlock({readers}) {
  const others = readers.length - MOST_READERS;
  return readers.length > 0 && block("Read by", false,
    pairs(readers.slice(0, MOST_READERS).map((reader) => [linkTo(reader), ""])),
    others > 0 && html("p.caption", `and ${formatCount(others)} more`));
}

function describeOp(op) {
  return [
    block("Strategy", false, pinOf(op), pairs(op.splits.map(describeSplit)),
      knowsChoosers && describeChooser(op)),
    plan.hasCosts && [
      timeBlock(op),
      transferBlock([op, ...ownParameters(op)]),
      runnerUpBlock(op),
      block("Memory on a device", true, pairs([
        [op.isSaved ? "Its result, kept for the backward pass" : "Its result",
          formatBytes(op.resultBytes)],
        ["All that is live while it runs", formatBytes(op.liveBytes)],
        op.backwardLiveBytes > 0 && ["In the backward pass", formatBytes(op.backwardLiveBytes)],
      ])),
    ],
    operandBlock(op),
    readerBlock(op),
  ];
}

function describeTensor(tensor) {
  return [
    block("Layout", false, pairs([
      hasShape(tensor) && ["Shape", html("code", formatShape(tensor.shape))],
      ["Slices", html("code", formatTuple(tensor.slices))],
      tensor.stages.length > 0 && ["On the stages", formatRanges(tensor.stages)],
      tensor.isTrained &&
        ["Slices of its optimizer state", html("code", formatTuple(tensor.optimizerSlices))],
    ])),
    plan.hasCosts && block("Memory on a device", true, pairs([
      ["Its slice", formatBytes(tensor.bytes)],
      tensor.isTrained && ["Gradient", formatBytes(tensor.gradientBytes)],
      tensor.isTrained && ["Optimizer state", formatBytes(tensor.optimizerBytes)],
    ])),
    transferBlock([tensor]),
    readerBlock(tensor),
  ];
}

// A file may give a tensor's slices alone.
const hasShape = (tensor) => tensor.shape.length === tensor.slices.length;

// On a narrow window the panel is a sheet over the page, so it opens only when the reader asks.
function showDetails(item, {quiet}) {
  const panel = byId("details");
  panel.classList.toggle("open", Boolean(item) && !quiet);
  if (!item) {
    setChildren(panel, missing("Select an op to see its details. Press / to search, and the " +
      "arrow keys to move through the graph."));
    return;
  }
  const isOp = item.role === "op";
  const facts = [isOp ? item.kind || "op" : item.role, isOp && item.layer !== null &&
    `layer ${item.layer}`, isOp && stageOf(item) !== null && `stage ${stageOf(item)}`];
  setChildren(panel,
    html("button.icon.close", {"aria-label": "Close", onclick: () => selection.set(null)},
      "\u00d7"),
    html("p.eyebrow", isOp && pie(item), html("bdi", facts.filter(Boolean).join(" \u00b7 "))),
    html("h2", html("bdi", item.name)),
    isOp ? describeOp(item) : describeTensor(item));
  panel.scrollTop = 0;
}
