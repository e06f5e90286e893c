// The page's head: what the job is, what it costs, and what the recipes would.

const CHOOSERS = {
  user: "the user",
  checkpoint: "a checkpoint",
  search: "the search",
  default: "default",
};

function describeJob() {
  const {devices, cluster, training} = plan;
  const facts = [
    devices !== null && counted(devices, cluster ? `${cluster} device` : "device"),
    plan.hasCosts && plan.dtype,
    ...plan.dims.map(([name, size]) => `${name} = ${size}`),
    training ? `training with ${training.optimizer} on ${training.loss}` :
      plan.generates ? "generation" : plan.hasCosts && "inference",
    pipeline && counted(pipeline.stages, "stage"),
    pipeline?.virtualStages > 1 && counted(pipeline.virtualStages, "virtual stage"),
    microbatches > 1 && counted(microbatches, "microbatch", "microbatches"),
    training && training.zero !== null && `ZeRO ${training.zero}`,
    training?.recompute && `recompute ${training.recompute}`,
  ];
  return html("ul.facts", facts.filter(Boolean).map((fact) => html("li", html("bdi", fact))));
}

function describeGaps() {
  const gaps = [
    plan.devices === null && "device count",
    !plan.hasCosts && "predicted times or memory",
    !hasEdges && plan.ops.length > 0 && "edges between ops",
  ].filter(Boolean);
  return gaps.length > 0 && html("p.notice",
    html("strong", `This file has no ${gaps.join(", no ")}. `),
    "For the whole report, give it to ", html("code", "partita plan"), " with its model as ",
    html("code", "--load-strategy"), ", and report on what ", html("code", "--save-strategy"),
    " writes.");
}

function tile(id, label, isPrediction, figure, ...content) {
  return html("div.tile", {id}, html("h2", label, isPrediction && predicted()),
    html("p.figure", figure), content);
}

// parts: [colour, amount, name]
function breakdown(parts, full, format) {
  return [bar(parts, full), html("ul.parts", parts.filter(([, amount]) => amount > 0).map(
    ([colour, amount, name]) => html("li", swatch(colour), name, html("b", format(amount)))))];
}

function stepTile() {
  const {cost, tokensPerSecond, mfu} = plan;
  const names = ["Kernels", "Waiting for collectives", "Waiting for other stages"];
  const rates = [
    tokensPerSecond > 0 && `${formatCount(Math.round(tokensPerSecond))} tokens a second`,
    mfu > 0 && `MFU ${(100 * mfu).toFixed(1)}%`,
  ];
  return tile("step", "Step", true,
    [formatSeconds(cost.seconds), html("small", rates.filter(Boolean).join(", "))],
    breakdown(timeParts(cost).map((part, at) => [...part, names[at]]), cost.seconds, formatSeconds),
    hiddenSeconds > 0 &&
      html("p.muted", `Kernels hide another ${formatSeconds(hiddenSeconds)} of collectives.`));
}

function memoryTile() {
  const {cost, memoryLimit} = plan;
  const fits = cost.peakBytes <= memoryLimit;
  return tile("peak", "Memory on the fullest device", true,
    [formatBytes(cost.peakBytes), hasMemoryLimit && html(fits ? "small" : "small.bad",
      `${fits ? "fits in" : "is more than"} ${formatBytes(memoryLimit)}`)],
    breakdown(memoryParts(cost).map(([kind, bytes]) => [kind, bytes, MEMORY_KINDS[kind]]),
      Math.max(memoryLimit, cost.peakBytes), formatBytes));
}

function describeOps() {
  const sources = [...groupBy(plan.ops, (op) => op.source)];
  const choices = sources.map(([source, ops]) =>
    `${sources.length === 1 ? "all chosen" : formatCount(ops.length)} by ${CHOOSERS[source]}`);
  return [counted(plan.ops.length, "op"), layerCount > 0 && ` in ${counted(layerCount, "layer")}`,
    knowsChoosers && choices.length > 0 && `, their strategies ${choices.join(", ")}`, "."];
}

function layoutTile() {
  const {layout} = plan;
  return tile("layout", "Layout", false,
    layout ? capitalised(layout.text.replaceAll(" x ", " \u00d7 ")) : "Op by op",
    layout && [drawLayout(), html("p.muted", explainLayout())], html("p.muted", describeOps()));
}

function showSummary() {
  document.title = `${plan.title} \u00b7 Partita plan`;
  setChildren(byId("summary"), html("h1", html("bdi", plan.title)), describeJob(), describeGaps(),
    plan.notes.map((note) => html("p.notice", note)),
    html("div.tiles", layoutTile(), plan.hasCosts && [stepTile(), memoryTile()]),
    plan.hasCosts && html("p.caption",
      "Every time and memory figure here is the cost model's prediction for the slowest and " +
      "fullest device. Nothing was measured."));
}

function compareWithPlan(cost) {
  if (hasMemoryLimit && cost.peakBytes > plan.memoryLimit) {
    return html("span.bad", "does not fit");
  }
  if (cost === plan.cost) return "";
  const ratio = cost.seconds / plan.cost.seconds;
  if (Math.abs(ratio - 1) < 0.005) return "as fast";
  return `${threeDigits(Math.max(ratio, 1 / ratio))}\u00d7 ${ratio > 1 ? "slower" : "faster"}`;
}

function showRecipes() {
  const recipes = [
    ["This plan", plan.cost],
    ["Data parallel", plan.dataParallel],
    ["Tensor parallel", plan.tensorParallel],
  ];
  const costs = recipes.map(([, cost]) => cost).filter(Boolean);
  const longest = largest(costs, (cost) => cost.seconds);
  const fullest = largest(costs, (cost) => cost.peakBytes);
  const limit = () => hasMemoryLimit && plan.memoryLimit < fullest &&
    html("i.limit-mark", {style: {left: `${100 * plan.memoryLimit / fullest}%`}});
  const gauge = (text, ...picture) => html("span.gauge", text, html("span.track", picture));
  const rows = recipes.map(([name, cost]) => !cost ? [name, html("span.muted", "not available")] : [
    cost === plan.cost ? html("strong", name) : name,
    gauge(html("span", formatSeconds(cost.seconds)), bar(timeParts(cost), longest)),
    gauge(html("span", formatBytes(cost.peakBytes)), bar(memoryParts(cost), fullest), limit()),
    compareWithPlan(cost),
  ]);
  const kinds = Object.keys(MEMORY_KINDS).filter((kind) => costs.some((cost) => cost.memory[kind]));
  addSection("Recipes", true,
    html("p.caption", "The same job, beside the usual ways to use all of its devices."),
    table(["Plan", "Step", "Peak memory", ">Against this plan"], rows),
    legend([
      [swatch("compute"), "Kernels"],
      [swatch("communication"), "Collectives"],
      ...pipeline ? [[swatch("copies"), "Waiting for other stages"]] : [],
      ...kinds.map((kind) => [swatch(kind), MEMORY_KINDS[kind]]),
      ...limit() ? [[html("i.limit-key"), "Limit"]] : [],
    ]));
}
