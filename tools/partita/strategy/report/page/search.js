// The search box: finds the ops and tensors whose name, kind or tuples hold every word typed.

const MOST_MATCHES = 40;

function findItems(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const items = [...plan.ops, ...plan.parameters, ...plan.inputs, ...plan.outputs];
  const found = items.filter((item) => {
    const text = `${item.name} ${item.kind ?? item.role} ${item.tuples ?? ""}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const isExact = (item) => item.name === query.trim();
  return [...found.filter(isExact), ...found.filter((item) => !isExact(item))];
}

function setUpSearch() {
  const [field, list] = [byId("search"), byId("matches")];
  let [matches, active] = [[], 0];

  const setOpen = (isOpen) => {
    list.hidden = !isOpen;
    field.setAttribute("aria-expanded", isOpen);
  };
  const activate = (at) => {
    active = clamp(at, 0, matches.length - 1);
    list.querySelectorAll(".match").forEach((option, place) => {
      option.setAttribute("aria-selected", place === active);
      if (place === active) option.scrollIntoView({block: "nearest"});
    });
    field.setAttribute("aria-activedescendant", matches.length > 0 ? `match-${active}` : "");
  };
  const choose = (item) => {
    setOpen(false);
    selection.set(item, {reveal: true});
  };
  const option = (item, at) =>
    html("div.match", {id: `match-${at}`, role: "option", onclick: () => choose(item)},
      item.role === "op" ? pie(item) : html("i.terminal"),
      html("bdi", item.name), html("code", item.tuples ?? item.role));
  const search = () => {
    const hasQuery = field.value.trim() !== "";
    const found = hasQuery ? findItems(field.value) : [];
    matches = found.slice(0, MOST_MATCHES);
    const cut = found.length > MOST_MATCHES ? `; the first ${MOST_MATCHES} are listed` : "";
    setChildren(list, html("p.caption", counted(found.length, "match", "matches") + cut),
      matches.map(option));
    setOpen(hasQuery);
    activate(0);
  };

  field.addEventListener("input", search);
  field.addEventListener("focus", search);
  field.addEventListener("blur", () => setOpen(false));
  // Otherwise the field would lose the focus, and close the list, before the click.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  field.addEventListener("keydown", (event) => {
    const by = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (by) {
      activate(active + by);
    } else if (event.key === "Enter" && matches.length > 0) {
      choose(matches[active]);
    } else {
      return;
    }
    event.preventDefault();
  });
  document.addEventListener("keydown", (event) => {
    if (event.target === field) return;
    if (event.key === "Escape") selection.set(null);
    if (event.key !== "/") return;
    event.preventDefault();
    field.focus();
    field.select();
  });
}
