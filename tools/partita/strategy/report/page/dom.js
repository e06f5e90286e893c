// Elements are made here alone, and strings become text nodes: nothing is ever parsed as markup.

function furnish(element, classes, attributes, children) {
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const [property, setting] of Object.entries(value)) {
        element.style.setProperty(property, setting);
      }
    } else if (value !== false) {
      element.setAttribute(name, value);
    }
  }
  return setChildren(element, children);
}

// Takes nested lists, and skips what is false, null or empty.
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

// html("p.note", {title: "optional attributes"}, "text", [more, children])
const elementMaker = (namespace) => (selector, ...rest) => {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return furnish(document.createElementNS(namespace, tag), classes, attributes, rest);
};
const html = elementMaker("http://www.w3.org/1999/xhtml");
const svg = elementMaker("http://www.w3.org/2000/svg");

const byId = (id) => document.getElementById(id);
const fillOf = (colour) => ({fill: `var(--${colour})`});
const swatch = (colour) => html("i.swatch", {style: {background: `var(--${colour})`}});
const diamond = () => html("i.diamond");
const predicted = () => html("span.predicted", "predicted");
const missing = (text) => html("p.missing", text);

// entries: [mark, label]
const legend = (entries) => html("ul.legend", entries.map((entry) => html("li", entry)));

// parts: [colour, amount]; the bar's whole length stands for `full`.
function bar(parts, full) {
  return html("span.bar", parts.filter(([, amount]) => amount > 0).map(([colour, amount]) =>
    html("i", {style: {width: `${100 * amount / full}%`, background: `var(--${colour})`}})));
}

// A heading that starts with ">" is that of a column of numbers. A row is a list of cells.
function table(headings, rows) {
  const cell = (tag, at) => tag + (headings[at].startsWith(">") ? ".number" : "");
  return html("div.table", html("table",
    html("thead", html("tr", headings.map((text, at) =>
      html(cell("th", at), {scope: "col"}, text.replace(">", ""))))),
    html("tbody", rows.map((row) =>
      html("tr", row.map((content, at) => html(cell("td", at), content)))))));
}

// Shows the first few items, and more on request.
function longTable(headings, items, rowOf) {
  const [first, step] = [12, 200];
  const box = html("div");
  const show = (count) => {
    const left = items.length - count;
    const showMore = () => {
      show(count + step);
      box.querySelectorAll("tbody tr")[count].querySelector("button")?.focus();
    };
    setChildren(box, table(headings, items.slice(0, count).map(rowOf)),
      left > 0 && html("button.more", {onclick: showMore}, `Show ${Math.min(left, step)} more`));
  };
  show(first);
  return box;
}

// Adds a section, and its link in the top bar.
function addSection(title, isPrediction, ...content) {
  const id = title.toLowerCase();
  byId("contents").append(html("a", {href: `#${id}`}, title));
  const section = html("section", {id}, html("h2", title, isPrediction && predicted()), content);
  return byId("sections").appendChild(section);
}
