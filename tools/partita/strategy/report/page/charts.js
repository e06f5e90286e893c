// What the charts over the step's time have in common.

const CHART = {left: 84, right: 12, axis: 22, tickGap: 110};

// Maps a span of the step onto a chart of this width.
function timeScale(span, width) {
  const [left, right] = [CHART.left, width - CHART.right];
  const rate = (right - left) / (span.end - span.start);
  const x = (time) => clamp(left + (time - span.start) * rate, left, right);
  return {
    span, left, right, x,
    timeAt: (place) => span.start + (clamp(place, left, right) - left) / rate,
    box: ({start, end}) => ({x: x(start), width: x(end) - x(start)}),
  };
}

// The least of 1, 2 or 5 times a power of ten that is no less than `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= least * (1 - 1e-9));
}

function multiplesBetween(step, low, high) {
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({length: count}, (_, at) => (first + at) * step);
}

const shortNumber = (value) => `${Number(value.toPrecision(7))}`;

function timeAxis({span, left, right, x}, y) {
  const step = roundStep((span.end - span.start) * CHART.tickGap / (right - left) / 1.5);
  const [unit, size] = span.end < 1e-3 ? ["\u00b5s", 1e-6] : span.end < 1 ? ["ms", 1e-3] : ["s", 1];
  const ticks = multiplesBetween(step, span.start, span.end);
  const marks = ticks.map((time) => `M${x(time)} ${y}v4`).join("");
  return [
    svg("path.rule", {d: `M${left} ${y}H${right}${marks}`}),
    ticks.filter((time) => x(time) < right - 12).map((time) =>
      svg("text.middle", {x: x(time), y: y + 17}, `${shortNumber(time / size)} ${unit}`)),
  ];
}

const sideLabel = (text, y) => svg("text.end", {x: CHART.left - 10, y: y + 4}, text);

// Or else the last of the spans, which are in order.
function firstEndingAfter(spans, time) {
  let [low, high] = [0, spans.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle].end <= time) low = middle + 1; else high = middle;
  }
  return spans[low];
}

function showTip(pointer, title, text) {
  const tip = setChildren(byId("tip"), html("bdi", title), html("span", text));
  tip.hidden = false;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${clamp(pointer.clientX + 12, 8, room)}px`;
  tip.style.top = `${pointer.clientY + 16}px`;
}

const pointAtEvent = (describe) => (time) => {
  const event = firstEndingAfter(events, time);
  return {title: event.item?.name ?? "The optimizer", text: describe(event), item: event.item};
};

// A chart that is drawn again when its width changes. `pointAt(time, y)` gives the {title, text} to
// show under the pointer, and the `item` that a click selects. A drag calls `onDrag(span)`, and a
// click on no item `onClick(time)`.
function timeChart({label, height, span, draw, pointAt, onDrag, onClick}) {
  const picture = svg("svg.chart", {height, role: "img", "aria-label": label});
  const brush = svg("rect.brush", {height: height - CHART.axis});
  let [scale, anchor] = [null, null];

  const redraw = () => {
    if (picture.clientWidth <= CHART.left + CHART.right) return;
    scale = timeScale(span(), picture.clientWidth);
    setChildren(picture, draw(scale), timeAxis(scale, height - CHART.axis), brush);
  };
  const timeOf = (pointer) => scale.timeAt(pointer.clientX - picture.getBoundingClientRect().left);
  const pointedAt = (pointer) =>
    pointAt(timeOf(pointer), pointer.clientY - picture.getBoundingClientRect().top);
  const dragged = (pointer) => {
    const times = [anchor, timeOf(pointer)];
    return {start: Math.min(...times), end: Math.max(...times)};
  };
  const endDrag = () => {
    anchor = null;
    brush.setAttribute("width", 0);
  };

  picture.addEventListener("pointerdown", (pointer) => {
    if (pointer.button !== 0) return;
    anchor = timeOf(pointer);
    picture.setPointerCapture(pointer.pointerId);
  });
  picture.addEventListener("pointermove", (pointer) => {
    const {title, text} = pointedAt(pointer);
    showTip(pointer, title, text);
    if (anchor !== null && onDrag) furnish(brush, [], scale.box(dragged(pointer)), []);
  });
  picture.addEventListener("pointerup", (pointer) => {
    if (anchor === null) return;
    const chosen = dragged(pointer);
    endDrag();
    // Below a billionth of the step, the axis could no longer tell its ticks apart.
    if (onDrag && scale.box(chosen).width > 4) {
      if (chosen.end - chosen.start > wholeStep.end * 1e-9) onDrag(chosen);
    } else if (pointedAt(pointer).item) {
      selection.set(pointedAt(pointer).item, {keepZoom: true});
    } else {
      onClick?.(chosen.end);
    }
  });
  picture.addEventListener("pointercancel", endDrag);
  picture.addEventListener("pointerleave", () => { byId("tip").hidden = true; });

  const box = html("div", picture);
  new ResizeObserver(redraw).observe(box);
  return {box, redraw};
}

// Small wedges under the selected item's moments.
function selectionMarks(scale, y) {
  const {item} = selection;
  const isShown = (event) => event.end > scale.span.start && event.start < scale.span.end;
  const own = events.filter((event) => item && event.item === item && isShown(event) &&
    !(item.role === "op" && event.transfer));
  const wedge = ({x, width}) => `M${x + width / 2} ${y}l-4 6h8z`;
  return svg("path.wedge", {d: own.map((event) => wedge(scale.box(event))).join("")});
}
