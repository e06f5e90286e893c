// The graph: a row for each op, in the order that they run, and for each fold.
// A row is {height, items, draw}. It is a node of the graph if it has items.

const ROW = {op: 28, transfer: 20, fold: 44, rest: 30};

const longestOpSeconds = largest(plan.ops, (op) => op.times.total);
const graph = {box: html("div.graph"), rows: [], highlight: null};

const timeText = (seconds) => seconds >= 5e-9 && formatSeconds(seconds);
const onLane = (node) => ({left: `${node.x}px`});

function itemRow(item, mark, ...cells) {
  const draw = (row) => html("button.row.item",
    {tabindex: -1, title: item.name, onclick: () => selection.set(item)},
    mark(row),
    html("span.name", html("bdi", item.role === "op" ? shortName(item) : item.name),
      html("span.kind", item.kind ?? item.role)),
    cells);
  return {height: ROW.op, items: [item], item, draw};
}

// What moves the item of the row above, marked on its outgoing edge, and what fetches its weights.
function transferRows(above, fetches = []) {
  const {transfers} = above.item;
  const phaseOf = ({phase}) =>
    phase !== "forward" ? `${phase}: ` : fetches.length > 0 ? "result: " : "";
  const texts = [
    ...fetches.map((transfer) => `weight: ${formatTransfer(transfer)}`),
    ...transfers.map((transfer) => phaseOf(transfer) + formatTransfer(transfer)),
  ];
  if (texts.length === 0) return [];
  const text = runsOf(texts, (each) => each)
    .map((run) => run[0] + (run.length > 1 ? `, ${run.length} times` : "")).join(" \u00b7 ");
  const draw = () => html("div.row.transfer", {title: text},
    transfers.length > 0 && html("i.diamond.on-lane", {style: onLane(above)}),
    html("span.name", text));
  return [{height: ROW.transfer, items: [], draw}];
}

function inputRows(input) {
  const row = itemRow(input, (node) => html("i.terminal.on-lane", {style: onLane(node)}),
    html("code.tuples", formatTuple(input.slices)));
  return [row, ...transferRows(row)];
}

function opRows(op) {
  const {kernels, communication, total} = op.times;
  const row = itemRow(op, (node) => html("span.on-lane", {style: onLane(node)}, pie(op)),
    html("code.tuples", op.tuples),
    plan.hasCosts && [
      bar([["compute", kernels], ["communication", communication]], longestOpSeconds),
      html("span.time", timeText(total)),
    ]);
  const fetches = ownParameters(op).flatMap((tensor) => inPhase(tensor.transfers, "forward"));
  return [row, ...transferRows(row, fetches)];
}

// Changes a fold, and leaves the focus on the control that `selector` finds in its row.
function changeFold(fold, change, selector) {
  Object.assign(fold, change);
  drawGraph();
  graph.rows.find((row) => row.fold === fold).element.querySelector(selector).focus();
}

function stepper(fold) {
  const step = (name, sign, by) => html(`button.icon.${name}`, {
    "aria-label": `${capitalised(name)} ${fold.noun}`,
    onclick: () => changeFold(fold,
      {shown: (fold.shown + by + fold.units.length) % fold.units.length}, `.${name}`),
  }, sign);
  return html("span.stepper", step("previous", "\u2039", -1),
    html("span", nameUnits(fold, [fold.units[fold.shown]])), step("next", "\u203a", 1));
}

// A unit's ops side by side, each in its colours, over a tick for each that has a collective.
function strip(ops) {
  const boxes = ops.map((op, x) => ({op, x, width: ops.length > 60 ? 1 : 0.8}));
  const ticks = boxes.filter(({op}) => op.times.communication > 0)
    .map(({x, width}) => rectangle(x, 15, width, 3));
  return svg("svg.strip",
    {viewBox: `0 0 ${ops.length} 18`, preserveAspectRatio: "none", "aria-hidden": true},
    paintOps(boxes, 0, 13), svg("path", {d: ticks.join(""), style: fillOf("communication")}));
}

const stackMark = (node) => html("i.stack.on-lane", {style: onLane(node)});

function foldRow(fold) {
  const {units, isOpen} = fold;
  const size = counted(fold.noun === "layer" ? units[0].ops.length : fold.ops.length, "op");
  const seconds = sum(fold.ops, (op) => op.times.total);
  const draw = (row) => html("div.row.fold",
    !isOpen && stackMark(row),
    html("button.name.toggle", {
      "aria-expanded": `${isOpen}`,
      onclick: () => changeFold(fold, {isOpen: !isOpen}, ".toggle"),
    }, html("strong", nameUnits(fold, units)), html("span.kind",
      fold.noun === "layer" && units.length > 1 ? `${units.length} alike, ${size} each` : size)),
    isOpen && units.length > 1 ? stepper(fold) : strip(units[fold.shown].ops),
    plan.hasCosts && [
      html("span.share", `${formatShare(seconds, plan.cost.seconds)}`),
      html("span.time", timeText(seconds)),
    ]);
  return {height: ROW.fold, items: isOpen ? [] : fold.ops, fold, draw};
}

// The units of an open fold that come before or after the one that it shows.
function restRows(fold, units) {
  if (units.length === 0) return [];
  const draw = (row) =>
    html("div.row.rest", stackMark(row), html("span.name", nameUnits(fold, units)));
  return [{height: ROW.rest, items: units.flatMap((unit) => unit.ops), draw}];
}

function foldRows(fold) {
  if (!fold.isOpen) return [foldRow(fold)];
  const {units, shown} = fold;
  const inside = [
    ...restRows(fold, units.slice(0, shown)),
    ...units[shown].ops.flatMap(opRows),
    ...restRows(fold, units.slice(shown + 1)),
  ];
  return [foldRow(fold), ...inside.map((row) => Object.assign(row, {isInside: true}))];
}

function drawGraph() {
  graph.rows = [
    ...hasEdges ? plan.inputs.flatMap(inputRows) : [],
    ...outline.flatMap((entry) => isItem(entry) ? opRows(entry) : foldRows(entry)),
  ];
  let height = 0;
  for (const row of graph.rows) {
    row.y = height + row.height / 2;
    height += row.height;
  }
  const nodes = graph.rows.filter((row) => row.items.length > 0);
  const gutter = layOutLanes(nodes, graph.box.clientWidth / 7);
  for (const row of graph.rows) {
    row.element = row.draw(row);
    row.element.style.height = `${row.height}px`;
    row.element.classList.toggle("inside", Boolean(row.isInside));
  }
  graph.highlight = svg("path.highlight");
  graph.box.style.setProperty("--gutter", `${gutter}px`);
  setChildren(graph.box, graph.rows.map((row) => row.element),
    svg("svg.edges", {width: gutter, height, "aria-hidden": true},
      svg("path", {d: nodes.map(edgesInto).join("")}), graph.highlight));
  markSelectedRow();
}

// Tab stops at that row alone, and the arrow keys reach the others.
function markSelectedRow() {
  const rows = graph.rows.filter((row) => row.item);
  const selected = rows.find((row) => row.item === selection.item) ??
    rows.find((row) => row.item === opOf(selection.item));
  for (const row of rows) {
    row.element.tabIndex = row === (selected ?? rows[0]) ? 0 : -1;
    row.element.setAttribute("aria-current", row === selected);
  }
  graph.highlight.setAttribute("d", selected ? edgesInto(selected) + edgesOutOf(selected) : "");
  return selected;
}

function followSelection(item, {reveal}) {
  const place = item?.role !== "input" && opOf(item)?.place;
  if (reveal && place) {
    Object.assign(place.fold, {isOpen: true, shown: place.unit});
    drawGraph();
  }
  const row = markSelectedRow();
  if (!reveal || !row) return;
  row.element.focus({preventScroll: true});
  row.element.scrollIntoView({block: "center"});
}

function moveInGraph(event) {
  const stops = graph.rows.filter((row) => row.item || row.fold);
  const at = stops.findIndex((row) => row.element.contains(event.target));
  const to = {ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: stops.length - 1}[event.key];
  if (!stops[to]) return;
  event.preventDefault();
  const {element, item} = stops[to];
  (item ? element : element.querySelector(".toggle")).focus();
  if (item) selection.set(item);
}

// `first` is the op that the page opens on, if it opens on one.
function showGraph(first) {
  const fold = first?.place?.fold ?? folds[0];
  if (fold) Object.assign(fold, {isOpen: true, shown: first?.place?.unit ?? 0});
  graph.box.classList.toggle("timed", plan.hasCosts);
  graph.box.addEventListener("keydown", moveInGraph);
  addSection("Graph", false,
    html("p.caption",
      hasEdges ? "Ops in the order that they run. " : "The file's ops, without edges. ",
      knowsFactors ? "A dot shows what the op's devices are spent on." :
        "A dot shows what the op's tuples split.",
      plan.hasCosts && " Times are predicted."),
    legend([...splitLegend(), ...plan.hasCosts ? [[diamond(), "Collective"]] : []]),
    graph.box);
  drawGraph();
  selection.listeners.push(followSelection);
  const narrow = matchMedia("(max-width: 640px)");
  narrow.addEventListener("change", drawGraph);
}
