// The predicted step: one kernel or collective after another, less what kernels hide.
// An event is {start, end, phase, op, item, transfer}: `op` is whose turn it is, `item` is what a
// collective moves, and a kernel has no `transfer`. The optimizer's kernels have no item.

const gathers = (transfer) => transfer.kind === "all-gather";
const reduces = (transfer) => !gathers(transfer);

function scheduleStep() {
  const events = [];
  const add = (seconds, event) => {
    const start = events.at(-1)?.end ?? 0;
    if (seconds > 0) events.push({start, end: start + seconds, ...event});
  };
  const move = (items, phase, op, isWanted = () => true) => {
    for (const item of items) {
      for (const transfer of inPhase(item.transfers, phase).filter(isWanted)) {
        add(transfer.seconds - transfer.hidden, {phase, op, item, transfer});
      }
    }
  };
  const unread = plan.parameters.filter((parameter) => parameter.readers.length === 0);

  move([...plan.inputs, ...unread], "forward");
  for (const op of plan.ops) {
    move(ownParameters(op), "forward", op);
    add(op.times.forward, {phase: "forward", op, item: op});
    move([op], "forward", op);
  }
  move(plan.outputs, "forward");

  move(plan.outputs, "backward");
  for (const op of [...plan.ops].reverse()) {
    move([op], "backward", op);
    move(ownParameters(op), "backward", op, gathers);
    add(op.times.backward, {phase: "backward", op, item: op});
    move(ownParameters(op), "backward", op, reduces);
  }
  move([...plan.inputs, ...unread], "backward");

  const updated = [...plan.ops, ...plan.parameters];
  move(updated, "update", undefined, reduces);
  add(plan.updateSeconds, {phase: "update"});
  move(updated, "update", undefined, gathers);
  return events;
}

const events = plan.hasCosts ? scheduleStep() : [];
// A fetch starts early, and a gradient's sum ends late.
const hiddenParts = events.filter(({transfer}) => transfer?.hidden).map(({transfer, start, end}) =>
  gathers(transfer) ? {start: start - transfer.hidden, end: start} :
    {start: end, end: end + transfer.hidden});
const wholeStep = {start: 0, end: events.at(-1)?.end ?? 0};
const spanOf = (run) => ({start: run[0].start, end: run.at(-1).end});
