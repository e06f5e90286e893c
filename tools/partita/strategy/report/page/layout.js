// The picture of the layout: a square for each device, a row for each pipeline stage.

// At most `most` things, and a remark on the rest.
function someOf(count, most, draw) {
  const shown = count > most ? most - 1 : count;
  return [Array.from({length: shown}, (_, at) => draw(at)),
    shown < count && html("small", `+${formatCount(count - shown)}`)];
}

// The devices that work on one slice of the batch.
function drawGroup() {
  const {tensor, context} = plan.layout;
  const slice = (at) => html("i.device", {style: {opacity: tensor > 1 ? 1 - 0.3 * (at % 2) : 1}});
  return html("span.group", someOf(context, 4, () => html("span.line", someOf(tensor, 16, slice))));
}

function drawStage(stage) {
  const {data, tensor, copies} = plan.layout;
  const layers = pipeline?.layers[stage];
  const mostSquares = pipeline?.stages > 2 ? 32 : 128;
  const mostGroups = Math.max(2, Math.floor(mostSquares / Math.min(tensor, 16)));
  return [
    pipeline && html("span.muted", `Stage ${stage}`),
    html("span.groups", someOf(data * copies, mostGroups, drawGroup)),
    pipeline && html("span.muted.layers", layers.length > 0 &&
      (pipeline.virtualStages > 1 ? counted(layers.length, "layer") :
        `${layers.length > 1 ? "layers" : "layer"} ${formatRanges(layers)}`)),
  ];
}

const ZERO_STAGES = {
  1: "ZeRO 1 spreads the optimizer's state over the boxes.",
  2: "ZeRO 2 spreads gradients and the optimizer's state over the boxes.",
  3: "ZeRO 3 spreads weights, gradients and the optimizer's state over the boxes.",
};

function explainLayout() {
  const {data, tensor, context, copies, expert, assumedLoad} = plan.layout;
  return [
    "A square is a device. ",
    pipeline && "Each row runs its own layers. ",
    data > 1 && "Each box takes a slice of the batch. ",
    copies > 1 && `${copies} boxes do the same work. `,
    context > 1 && "Each line of a box takes a slice of the sequence. ",
    tensor > 1 && `${tensor} squares side by side share each product. `,
    expert > 1 && `${expert} devices share out the experts, and the busiest is taken to get ` +
      `${assumedLoad} times an even load. `,
    data > 1 && ZERO_STAGES[plan.training?.zero],
  ];
}

function drawLayout() {
  return html(pipeline ? "div.layout.staged" : "div.layout",
    {role: "img", "aria-label": plan.layout.text}, someOf(pipeline?.stages ?? 1, 16, drawStage));
}
