const body = document.querySelector("#fleet tbody");
const rows = [...body.rows];
const tiles = [...document.querySelectorAll(".tiles button")];
const filter = document.getElementById("filter");

function narrow() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const chosen = tiles.filter((tile) => tile.ariaPressed === "true").map((t) => t.dataset.standing);
  for (const row of rows) {
    const text = row.textContent.toLowerCase();
    const excluded = chosen.length > 0 && !chosen.includes(row.dataset.standing);
    row.hidden = excluded || !words.every((word) => text.includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = shown < rows.length ? `${shown} of ${rows.length}` : "";
}
filter.addEventListener("input", narrow);
for (const tile of tiles) {
  tile.addEventListener("click", () => {
    tile.ariaPressed = String(tile.ariaPressed !== "true");
    narrow();
  });
}

const heads = [...document.querySelectorAll("#fleet th")];
const compare = new Intl.Collator(undefined, { numeric: true }).compare;
heads[0].ariaSort = "ascending";
heads.forEach((head, column) => {
  head.addEventListener("click", () => {
    const sign = head.ariaSort === "ascending" ? -1 : 1;
    const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent.trim();
    for (const other of heads) other.ariaSort = null;
    head.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...rows].sort((a, b) => sign * compare(key(a), key(b))));
  });
});

// A report that has stopped being made must not pass for a quiet fleet.
const stale = document.getElementById("stale");
const hours = (Date.now() - Date.parse(stale.dataset.made)) / 3.6e6;
stale.textContent = `This report is ${Math.round(hours / 24)} days old. Check that the nightly run still works.`;
stale.hidden = hours < 36;
