// The lists of collectives and of tensors.

function showCollectives() {
  const collectives = [...plan.collectives].sort((a, b) => b.seconds - a.seconds);
  const rowOf = ({kind, groupSize, bytes, count, seconds, first}) => [
    kind,
    formatCount(groupSize),
    formatBytes(bytes),
    formatCount(count),
    html("span.gauge", html("span", formatSeconds(seconds)),
      html("span.track", bar([["communication", seconds]], collectives[0].seconds))),
    first && linkTo(first),
  ];
  addSection("Collectives", true, collectives.length === 0 ? missing("The step has none.") : [
    html("p.caption", "Equal collectives share a row, the costliest first. A size is the larger " +
      "of one device's input and output.",
      hiddenSeconds > 0 && " Times include what kernels hide."),
    longTable(["Kind", ">Devices", ">Size", ">Count", "Time of all", "The first moves"],
      collectives, rowOf),
  ]);
}

// One entry for the parameters that play the same part, laid out alike, in several layers.
function foldParameters() {
  const layerOf = (tensor) => tensor.readers[0]?.layer ?? null;
  const patternOf = (tensor) => layerOf(tensor) === null ? tensor.name :
    tensor.name.replace(new RegExp(`(?<![0-9])${layerOf(tensor)}(?![0-9])`), "*");
  const groups = groupBy(plan.parameters, (tensor) =>
    JSON.stringify([patternOf(tensor), tensor.shape, tensor.slices, tensor.optimizerSlices]));
  return [...groups.values()].map((members) => ({
    members,
    name: members.length > 1 ? patternOf(members[0]) : members[0].name,
    remark: members.length > 1 && layerOf(members[0]) !== null &&
      `layers ${formatRanges(members.map(layerOf).sort((a, b) => a - b))}`,
  }));
}

function showTensors() {
  const bytesOf = ({members}) =>
    sum(members, (tensor) => tensor.bytes + tensor.gradientBytes + tensor.optimizerBytes);
  const entries = [
    ...[...plan.inputs, ...plan.outputs].map((tensor) =>
      ({members: [tensor], name: tensor.name, remark: tensor.role})),
    ...foldParameters().sort((a, b) => bytesOf(b) - bytesOf(a)),
  ];
  if (entries.length === 0) return;
  const columns = [
    ["Name", ({members, name, remark}) =>
      [linkTo(members[0], name), remark && html("small", remark)]],
    entries.some(({members}) => hasShape(members[0])) && ["Shape", ({members}) =>
      hasShape(members[0]) && html("code", formatShape(members[0].shape))],
    ["Slices", ({members}) => html("code", formatTuple(members[0].slices))],
    plan.hasCosts && [">On a device", (entry) => formatBytes(bytesOf(entry))],
  ].filter(Boolean);
  addSection("Tensors", false,
    html("p.caption", "How the inputs, outputs and parameters are stored.",
      plan.hasCosts && " A size covers all of a row's layers",
      plan.hasCosts && (plan.training ? ", with gradients and optimizer state." : ".")),
    longTable(columns.map(([heading]) => heading), entries,
      (entry) => columns.map(([, cellOf]) => cellOf(entry))));
}
