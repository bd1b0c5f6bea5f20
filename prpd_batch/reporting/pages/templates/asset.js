// Opens recordings in pairs. The view is kept in the URL, so that it can be passed on.
const recordings = JSON.parse(document.getElementById("recordings").textContent);
const channels = [...document.querySelectorAll(".channel")].map((section, number) => ({
  section,
  key: `channel${number + 1}`,
  times: new Map(JSON.parse(section.dataset.times)),
}));
let view = new URLSearchParams(location.hash.slice(1));

function change(settings) {
  for (const [name, value] of Object.entries(settings)) view.set(name, value);
  history.replaceState(null, "", `#${view}`);
  showAll();
}

function pairOf({ section, key, times }) {
  const asked = (view.get(key) ?? "").split(",").map(Number);
  return asked.length === 2 && asked.every((row) => times.has(row)) ? asked : section.dataset.pair.split(",").map(Number);
}

// For each row its plot, on one scale with the others of its unit.
function plots(rows, bySource) {
  const pictures = rows.map((row) => recordings[row].picture);
  const isLog = view.has("axis") ? view.get("axis") === "log" : !suitsLinear(pictures);
  const drawn = pictures.map((picture) => {
    const alike = pictures.filter((other) => other.unit === picture.unit);
    return plot(picture, axisFor(alike, isLog), bySource);
  });
  return { isLog, drawn };
}

function swatch([name, colour]) {
  return element("span", { class: "source" }, element("i", { style: `background:${colour}` }), name);
}

function verdict(one) {
  const sources = (one.sources ?? []).flatMap((source) => [" ", swatch(source)]);
  return element("p", { class: "verdict" }, element("span", { class: "rule" }, one.status), ...sources);
}

function pane(channel, pair, side, drawing, isLog, bySource) {
  const one = recordings[pair[side]];
  const { picture } = one;
  const options = [...channel.times.keys()].map((row) => new Option(`${recordings[row].time}: ${recordings[row].status}`, row));
  const select = element("select", { class: "screen", id: `${channel.key}-${side}`, "aria-label": "Recording" }, ...options);
  select.value = pair[side];
  select.onchange = () => change({ [channel.key]: pair.with(side, select.value) });
  const remarks = [
    picture.windows > 1 && `Window ${picture.window + 1} of ${picture.windows}.`,
    !isLog && picture.above > 0 && `${picture.above.toLocaleString("en")} pulses lie above ${magnitudeText(picture.scale, picture.unit)}; the logarithmic axis shows them.`,
    bySource && (picture.by_source ? "Coloured by source; grey is noise." : "Coloured by count: only a source's last sighting is separated."),
  ];
  return element(
    "div",
    { class: "pane", "data-shows": pair[side] },
    select,
    element("h4", { class: "paper" }, one.time),
    element("figure", {}, drawing, element("figcaption", {}, remarks.filter(Boolean).join(" "))),
    verdict(one),
    element("p", { class: "reason" }, one.reason),
    element("dl", {}, ...one.facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)])),
    element("p", { class: "screen" }, element("small", {}, "File: ", element("code", {}, one.path))),
    element("p", { class: "screen" }, element("small", {}, "To confirm or correct it: ", element("code", {}, one.command))),
  );
}

function toggle(id, words, isOn, name, on, off) {
  const box = element("input", { type: "checkbox", id });
  box.checked = isOn;
  box.onchange = () => change({ [name]: box.checked ? on : off });
  return element("label", {}, box, ` ${words}`);
}

function showChannel(channel) {
  const pair = pairOf(channel);
  const sides = channel.times.size > 1 ? [0, 1] : [1];
  const separated = pair.some((row) => recordings[row].picture.by_source);
  const bySource = separated && view.get("colour") === "source";
  const { isLog, drawn } = plots(pair, bySource);
  const toggles = [toggle(`${channel.key}-axis`, "Logarithmic axis", isLog, "axis", "log", "linear")];
  if (separated) toggles.push(toggle(`${channel.key}-colour`, "Colour by source", bySource, "colour", "source", "count"));
  const similar = (recordings[pair[1]].similar ?? []).map(({ caption, picture }) =>
    element("figure", {}, plotAlone(picture, isLog), element("figcaption", {}, caption)),
  );
  const examples = [element("summary", {}, "Labelled recordings most like the second"), element("div", { class: "members" }, ...similar)];
  channel.section.querySelector(".viewer").replaceChildren(
    element("p", { class: "screen controls" }, ...toggles, element("small", {}, "Click a cell or a point to open it on the right; with Shift, on the left.")),
    element("div", { class: "pair" }, ...sides.map((side) => pane(channel, pair, side, drawn[side], isLog, bySource))),
    document.getElementById("key").content.cloneNode(true),
    similar.length ? element("details", { class: "screen similar" }, ...examples) : "",
  );
  for (const mark of channel.section.querySelectorAll("[data-row]")) {
    mark.classList.toggle("opened", pair.includes(Number(mark.dataset.row)));
  }
}

function showPhases(section) {
  const moments = channels.map((channel) => channel.times.get(pairOf(channel)[1]));
  const at = Number(view.get("at")) || Math.max(...moments);
  const nearest = ({ times }) => [...times].reduce((a, b) => (Math.abs(b[1] - at) <= Math.abs(a[1] - at) ? b : a))[0];
  const rows = channels.map(nearest);
  const figures = plots(rows, false).drawn.map((drawing, n) => {
    const name = element("b", {}, channels[n].section.dataset.name || "No channel");
    return element("figure", {}, drawing, element("figcaption", {}, name, ` ${recordings[rows[n]].time}`, verdict(recordings[rows[n]])));
  });
  section.querySelector("p span").textContent = `${new Date(1000 * at).toISOString().slice(0, 16).replace("T", " ")} UTC`;
  section.querySelector(".members").replaceChildren(...figures);
}

function showAll() {
  const focused = document.activeElement?.id;
  channels.forEach(showChannel);
  document.querySelectorAll("#phases").forEach(showPhases);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

for (const mark of document.querySelectorAll("[data-row]")) {
  const row = Number(mark.dataset.row);
  const channel = channels.find(({ times }) => times.has(row));
  if (mark.parentNode.matches(".strip")) mark.title = `${recordings[row].time}: ${recordings[row].status}`;
  mark.addEventListener("click", (event) => {
    const pair = mark.dataset.with ? [mark.dataset.with, row] : pairOf(channel).with(event.shiftKey ? 0 : 1, row);
    change({ [channel.key]: pair, at: channel.times.get(row) });
    channel.section.querySelector(".pane figure").scrollIntoView({ block: "nearest" });
  });
}
addEventListener("hashchange", () => {
  view = new URLSearchParams(location.hash.slice(1));
  showAll();
});
showAll();
