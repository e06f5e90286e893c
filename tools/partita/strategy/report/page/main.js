// Puts the page together.

function switchTheme() {
  const {style} = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" :
    matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

// The op that costs most, with its like in the other layers of its fold.
function findCostliestOp() {
  const repeats = ({place}) => place?.fold.noun === "layer" ? place.fold.units.length : 1;
  const weigh = (op) => op.times.total * repeats(op);
  const most = largest(plan.ops, weigh);
  return most > 0 ? plan.ops.find((op) => weigh(op) >= most * (1 - 1e-9)) : null;
}

const costliestOp = findCostliestOp();

showSummary();
if (plan.hasCosts) showRecipes();
if (pipeline) showPipeline();
if (plan.ops.length > 0) showGraph(costliestOp);
if (events.length > 0) {
  showTimeline();
  showMemory();
}
if (plan.hasCosts) showCollectives();
showTensors();

setUpSearch();
byId("theme").addEventListener("click", switchTheme);
selection.listeners.push(showDetails);
selection.set(costliestOp, {quiet: true});
