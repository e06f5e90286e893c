// Kernels and collectives over the whole step, and over a part of it.

const LANE = {band: 18, gap: 20, height: 24, between: 10, letter: 6.2};

// Stretches of the step in which `keyOf` is the same and not null.
function stretches(keyOf, nameOf) {
  return runsOf(events, keyOf).filter((run) => keyOf(run[0]) !== null)
    .map((run) => ({...spanOf(run), name: nameOf(run[0])}));
}

function wholeStepBands() {
  if (pipeline) {
    return stretches(({op, phase}) => op && stageOf(op) !== null ? `${op.chunk} ${phase}` : null,
      ({op}) => `Stage ${stageOf(op)}`);
  }
  if (plan.training) return stretches((event) => event.phase, (event) => capitalised(event.phase));
  const foldOf = (event) => event.op?.place?.fold.noun === "layer" ? event.op.place.fold : null;
  return stretches(foldOf, (event) => nameUnits(foldOf(event), foldOf(event).units));
}

// Nothing if the box is too narrow.
const labelInside = ({x, width}, y, text, kind) => width > text.length * LANE.letter + 2 &&
  svg(`text.middle.${kind}`, {x: x + width / 2, y: y + 4}, text);

// Names over the widest kernels, as many as have room.
function labelKernels(boxes, {left, right}, y) {
  const labels = [];
  for (const box of boxes.filter(({width}) => width > 14).sort((a, b) => b.width - a.width)) {
    const name = box.op ? shortName(box.op) : "optimizer";
    const text = name.length > 28 ? `\u2026${name.slice(-27)}` : name;
    const reach = text.length * LANE.letter / 2;
    const x = clamp(box.x + box.width / 2, left + reach, right - reach);
    if (labels.every((other) => Math.abs(other.x - x) > other.reach + reach + 2)) {
      labels.push({x, reach, text});
    }
  }
  return labels.sort((a, b) => a.x - b.x).map(({x, text}) =>
    svg("text.middle.on-kernel", {x, y}, text));
}

const kernelTop = LANE.gap + (plan.training || pipeline || layerCount > 0 ? LANE.band : 0);

function drawLanes(scale, bands) {
  const {span, left, right} = scale;
  const transferTop = kernelTop + LANE.height + LANE.between;
  const place = (stretches) => stretches
    .filter(({start, end}) => end > span.start && start < span.end)
    .map((stretch) => {
      const {x, width} = scale.box(stretch);
      return {...stretch, x, width: width > 4 ? width - 1 : width};
    });
  const paint = (boxes, top, height, colour) => svg("path", {
    d: boxes.map(({x, width}) => rectangle(x, top, width, height)).join(""),
    style: fillOf(colour),
  });

  const boxes = place(events);
  const kernels = boxes.filter((box) => !box.transfer);
  const transfers = boxes.filter((box) => box.transfer);
  const lane = [{x: left, width: right - left}];
  return [
    paint(place(bands), 0, LANE.band, "tint"),
    place(bands).map((band) => labelInside(band, LANE.band / 2, band.name, "band")),
    sideLabel("Kernels", kernelTop + LANE.height / 2),
    paint(lane, kernelTop, LANE.height, "tint"),
    paintOps(kernels.filter((box) => box.op), kernelTop, LANE.height),
    paint(kernels.filter((box) => !box.op), kernelTop, LANE.height, "compute"),
    labelKernels(kernels, scale, kernelTop - 6),
    sideLabel("Collectives", transferTop + LANE.height / 2),
    paint(lane, transferTop, LANE.height, "tint"),
    paint(place(hiddenParts), transferTop, LANE.height, "hidden"),
    paint(transfers, transferTop, LANE.height, "communication"),
    transfers.map((box) =>
      labelInside(box, transferTop + LANE.height / 2, box.transfer.kind, "on-transfer")),
    selectionMarks(scale, kernelTop + LANE.height + 2),
  ];
}

function describeEvent({transfer, phase, start, end}) {
  const what = transfer ? formatTransfer(transfer) : "kernels";
  const time = formatSeconds(transfer?.seconds ?? end - start);
  return `${plan.training ? `${phase}, ` : ""}${what}: ${time}`;
}

// The forward pass of the layer that the item is in.
function layerSpan(item) {
  const unit = unitOf(opOf(item));
  const run = events.filter((event) =>
    unit && event.phase === "forward" && unitOf(event.op) === unit);
  return run.length > 0 ? spanOf(run) : null;
}

function showTimeline() {
  const height = kernelTop + 2 * LANE.height + LANE.between + 5 + CHART.axis;
  const wholeBands = wholeStepBands();
  const unitBands = stretches(
    ({op, phase}) => op?.place?.fold.noun === "layer" ? `${unitOf(op).number} ${phase}` : null,
    ({op, phase}) =>
      nameUnits(op.place.fold, [unitOf(op)]) + (plan.training ? `, ${phase}` : ""));
  let zoom = layerSpan(folds.find((fold) => fold.noun === "layer")?.ops[0]);

  const setZoom = (span) => {
    zoom = span;
    part.box.hidden = !zoom;
    whole.redraw();
    part.redraw();
  };
  const common = {height, pointAt: pointAtEvent(describeEvent), onDrag: setZoom};
  const whole = timeChart({
    ...common,
    label: "Kernels and collectives over the whole step",
    span: () => wholeStep,
    draw: (scale) => [
      drawLanes(scale, wholeBands),
      zoom && svg("rect.window",
        {...scale.box(zoom), y: kernelTop - 2, height: 2 * LANE.height + LANE.between + 4}),
    ],
  });
  const part = timeChart({
    ...common,
    label: "Kernels and collectives in the framed part of the step",
    span: () => zoom,
    draw: (scale) => drawLanes(scale, unitBands),
  });

  addSection("Timeline", true,
    html("p.caption", "Kernels in the graph's colours, and collectives. ",
      hiddenSeconds > 0 && `Pale collectives run beside kernels, which hide ` +
        `${formatSeconds(hiddenSeconds)} of them; the chart spreads that evenly. `,
      microbatches > 1 && "Each bar is the sum over the step's microbatches. ",
      pipeline && "The stages' work is laid end to end, though they work at once. ",
      "Drag across a part to enlarge it."),
    whole.box, part.box);
  setZoom(zoom);
  selection.listeners.push((item, {keepZoom}) => {
    const isInView = keepZoom && zoom && events.some((event) =>
      event.item === item && event.end > zoom.start && event.start < zoom.end);
    setZoom(isInView ? zoom : layerSpan(item) ?? zoom);
  });
}
