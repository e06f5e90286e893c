// Puts the page together.

function switchTheme() {
  const {style} = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" :
    matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

// The first of those that cost most, however their sums were rounded.
const costliestOp = longestOpSeconds > 0 ?
  plan.ops.find((op) => op.times.total >= longestOpSeconds * (1 - 1e-9)) : null;

showSummary();
if (plan.hasCosts) showRecipes();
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
