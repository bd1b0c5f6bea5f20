// Filters and sorts the fleet. The view is kept in the URL, so that Back returns to it.
const body = document.querySelector("#fleet tbody");
const heads = [...document.querySelectorAll("#fleet th")];
const tiles = [...document.querySelectorAll(".tiles button")];
const filter = document.getElementById("filter");
const compare = new Intl.Collator(undefined, { numeric: true }).compare;

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => folded(text).match(/[\p{L}\p{N}]+/gu) ?? [];
const rows = [...body.rows].map((row, rank) => {
  row.cells[0].dataset.key = rank;
  const name = row.cells[1].textContent;
  const ids = [...row.querySelectorAll(".source")].map((source) => source.title);
  const texts = [name, row.cells[2].textContent, row.cells[3].textContent, row.dataset.words, ...ids];
  return { row, name: wordsOf(name).join(""), numbers: (name.match(/\d+/g) ?? []).map(Number), words: wordsOf(texts.join(" ")) };
});

// A number is one in the asset's name, so that `bay 1` finds neither bay 12 nor channel 1.1.1.
function matches({ name, numbers, words }, term) {
  if (/^\d+$/.test(term)) return numbers.includes(Number(term));
  return words.some((word) => word.startsWith(term)) || name.includes(term);
}

function show() {
  const view = new URLSearchParams(location.hash.slice(1));
  const [terms, chosen] = [wordsOf(view.get("filter") ?? ""), view.getAll("standing")];
  filter.value = view.get("filter") ?? "";
  for (const tile of tiles) tile.setAttribute("aria-pressed", chosen.includes(tile.dataset.standing));
  for (const one of rows) {
    const excluded = chosen.length > 0 && !chosen.includes(one.row.dataset.standing);
    one.row.hidden = excluded || !terms.every((term) => matches(one, term));
  }
  const shown = rows.filter(({ row }) => !row.hidden).length;
  document.getElementById("shown").textContent = shown < rows.length ? `${shown} of ${rows.length}` : "";

  const order = Number(view.get("sort"));
  const column = Math.abs(order) - 1 in heads ? Math.abs(order) - 1 : 0;
  const [sign, direction] = order < 0 ? [-1, "descending"] : [1, "ascending"];
  if (heads[column].getAttribute("aria-sort") === direction) return;
  for (const head of heads) head.setAttribute("aria-sort", head === heads[column] ? direction : "none");
  const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent.trim();
  body.append(...rows.map(({ row }) => row).sort((a, b) => sign * compare(key(a), key(b))));
}

function change(edit) {
  const view = new URLSearchParams(location.hash.slice(1));
  edit(view);
  history.replaceState(null, "", `#${view}`);
  show();
}

filter.addEventListener("input", () => change((view) => view.set("filter", filter.value)));
for (const tile of tiles) {
  const { standing } = tile.dataset;
  const toggle = (view) => (view.has("standing", standing) ? view.delete("standing", standing) : view.append("standing", standing));
  tile.addEventListener("click", () => change(toggle));
}
heads.forEach((head, column) => {
  const order = () => (head.getAttribute("aria-sort") === "ascending" ? -1 : 1) * (column + 1);
  head.addEventListener("click", () => change((view) => view.set("sort", order())));
});
for (const event of ["hashchange", "pageshow"]) addEventListener(event, show);
show();
