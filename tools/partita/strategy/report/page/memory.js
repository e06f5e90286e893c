// What the fullest device holds over the step, against the limit.

const MEMORY_CHART = {top: 26, bottom: 200};

// What is held all through the step: [colour, label, bytes].
const resident = [
  ["weights", MEMORY_KINDS.weights, plan.cost.memory.weights],
  ["optimizerState", MEMORY_KINDS.optimizerState, plan.cost.memory.optimizerState],
  ["staging", "Workspace", Math.min(plan.workspaceBytes, plan.cost.memory.staging)],
];
const residentBytes = sum(resident, ([, , bytes]) => bytes);

// The plan has a figure for each op's turn. At other moments, only what stays is known.
function liveBytesAt({op, phase}) {
  const bytes = phase === "forward" ? op?.liveBytes : op?.backwardLiveBytes;
  return bytes || residentBytes;
}

// The most that is live in each column of pixels, so that no short peak is lost.
function livePerColumn(scale) {
  const columns = new Array(Math.ceil(scale.right - scale.left)).fill(0);
  for (const event of events) {
    const first = Math.min(Math.floor(scale.x(event.start) - scale.left), columns.length - 1);
    const end = Math.max(Math.round(scale.x(event.end) - scale.left), first + 1);
    for (let at = first; at < end; ++at) columns[at] = Math.max(columns[at], liveBytesAt(event));
  }
  return columns;
}

function byteGrid(scale, top, y) {
  const power = clamp(Math.floor(Math.log2(top / 2) / 10), 0, 4);
  const unit = 1024 ** power;
  return multiplesBetween(roundStep(top / unit / 5), 0, top / unit).map((amount) => [
    svg("path.grid", {d: `M${scale.left} ${y(amount * unit)}H${scale.right}`}),
    sideLabel(`${shortNumber(amount)} ${BYTE_UNITS[power]}`, y(amount * unit)),
  ]);
}

const fullestEvent = () =>
  events.reduce((most, event) => liveBytesAt(event) > liveBytesAt(most) ? event : most);

// A limit far above the peak would flatten the curve.
const showsLimit = hasMemoryLimit && plan.memoryLimit < 3 * plan.cost.peakBytes;

function drawMemory(scale) {
  const {left, right} = scale;
  const fullest = fullestEvent();
  const top = Math.max(liveBytesAt(fullest), showsLimit ? plan.memoryLimit : 0, 1);
  const y = (bytes) => MEMORY_CHART.bottom - bytes / top * (MEMORY_CHART.bottom - MEMORY_CHART.top);

  const curve = livePerColumn(scale).map((bytes) => `V${y(bytes).toFixed(1)}h1`).join("");
  let stacked = 0;
  // The plan says what stays only of the fullest stage.
  const isKnown = ({op}) => !op || stageOf(op) === stageOf(fullest.op ?? op);
  const boxes = runsOf(events, isKnown).filter((run) => isKnown(run[0]))
    .map((run) => scale.box(spanOf(run)));
  const bands = resident.map(([kind, , bytes]) => {
    const [below, above] = [y(stacked), y(stacked += bytes)];
    const d = boxes.map(({x, width}) => rectangle(x, above, width, below - above)).join("");
    return svg("path", {d, style: fillOf(kind)});
  });
  const limitY = y(plan.memoryLimit);
  return [
    byteGrid(scale, top, y),
    svg("path", {d: `M${left} ${y(0)}${curve}V${y(0)}z`, style: fillOf("activations")}),
    bands,
    showsLimit && svg("path.limit", {d: `M${left} ${limitY}H${right}`}),
    hasMemoryLimit && svg("text.end.limit-label", {x: right, y: showsLimit ? limitY - 10 : 12},
      `Limit ${formatBytes(plan.memoryLimit)}${showsLimit ? "" : ", far above this chart"}`),
    svg("circle.peak",
      {cx: scale.x((fullest.start + fullest.end) / 2), cy: y(liveBytesAt(fullest)), r: 4}),
  ];
}

function showMemory() {
  const {peakBytes} = plan.cost;
  const fullest = fullestEvent();
  const chart = timeChart({
    label: "Memory of the fullest device over the step",
    height: MEMORY_CHART.bottom + CHART.axis,
    span: () => wholeStep,
    draw: drawMemory,
    pointAt: pointAtEvent((event) =>
      `${event.op ? "" : "at least "}${formatBytes(liveBytesAt(event))} live`),
  });
  const entry = (colour, label, bytes) =>
    bytes > 0 && [swatch(colour), label, html("strong", formatBytes(bytes))];
  addSection("Memory", true,
    html("p.caption", `The fullest device peaks at ${formatBytes(peakBytes)}`,
      fullest.op && [fullest.phase === "backward" ? " in the backward pass of " : " in ",
        linkTo(fullest.op)],
      ". The legend's sizes are those of that moment.",
      pipeline && " Each op shows its own stage, and only the fullest is divided by kind."),
    chart.box,
    legend([
      ...resident.map((band) => entry(...band)),
      entry("activations", `Activations${plan.training ? ", gradients" : ""} and staging`,
        peakBytes - residentBytes),
    ].filter(Boolean)));
  chart.redraw();
}
