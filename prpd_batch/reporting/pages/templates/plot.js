// Draws a Picture (see pictures.py) between axes. Pictures of one unit can share those axes.
const SHEET = { width: 125, height: 262, linearRows: 100, logColumns: 64, rowsPerOctave: 8 };
const BOX = { left: 52, top: 8, width: 380, height: 240 };

const images = JSON.parse(document.getElementById("images")?.textContent ?? "{}");

// A page holds its own recordings' images. Those that pages share are files.
function imageAt(name) {
  return name in images ? `data:image/png;base64,${images[name]}` : document.body.dataset.plots + name;
}

function element(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "image", "path", "text"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function magnitudeText(value, unit) {
  const prefixes = unit === "a.u." ? [] : [[1e-12, "p"], [1e-9, "n"], [1e-6, "µ"], [1e-3, "m"]];
  const [factor, prefix] = prefixes.find(([size]) => value < 999.5 * size) ?? [1, ""];
  return `${Number((value / factor).toPrecision(3))} ${prefix}${unit}`;
}

// A linear axis shows them all only if it suits each, and none is dwarfed by another.
function suitsLinear(pictures) {
  const scales = pictures.map((one) => one.scale);
  return pictures.every((one) => one.linear) && Math.max(...scales) <= 10 * Math.min(...scales);
}

// The shared axis: `at` gives a magnitude's height from 0 to 1.
function axisFor(pictures, isLog) {
  const filled = pictures.filter((one) => one.rows[1] > 0);
  if (!isLog || !filled.length) {
    const top = Math.max(...pictures.map((one) => one.scale));
    return { isLog: false, at: (size) => size / top, ticks: [1, 2, 3, 4, 5].map((n) => (n * top) / 5) };
  }
  const low = Math.min(...filled.map((one) => one.base + one.rows[0])) / SHEET.rowsPerOctave - 0.25;
  const highest = Math.max(...filled.map((one) => one.base + one.rows[1])) / SHEET.rowsPerOctave;
  const span = Math.max(highest + 0.5 - low, 4);
  const at = (size) => (Math.log2(size) - low) / span;
  const decades = Array.from({ length: 30 }, (_, n) => 10 ** (n - 18));
  const ticks = decades.flatMap((decade) => (span > 9 ? [1] : [1, 2, 5]).map((step) => step * decade));
  return { isLog, at, ticks: ticks.filter((size) => at(size) >= 0 && at(size) <= 1) };
}

function patternOn(axis, picture, file) {
  const [first, end] = picture.rows;
  const edge = (row) => axis.at(2 ** ((picture.base + row) / SHEET.rowsPerOctave));
  const [bottom, top] = axis.isLog ? [edge(first), edge(end)] : [0, axis.at(picture.scale)];
  const crop = axis.isLog ? [0, SHEET.height - end, SHEET.logColumns, end - first] : [0, 0, SHEET.width, SHEET.linearRows];
  const place = { x: BOX.left, y: BOX.top + BOX.height * (1 - top), width: BOX.width, height: BOX.height * (top - bottom) };
  const image = element("image", { href: imageAt(file), width: SHEET.width, height: SHEET.height });
  return element("svg", { ...place, viewBox: crop.join(" "), preserveAspectRatio: "none" }, image);
}

function plot(picture, axis, bySource = false) {
  const x = (degrees) => BOX.left + (BOX.width * degrees) / 360;
  const y = (height) => BOX.top + BOX.height * (1 - height);
  const text = (left, top, anchor, words) => element("text", { x: left, y: top, "text-anchor": anchor }, words);
  const phases = [0, 90, 180, 270, 360];
  const grid = [...phases.map((at) => `M${x(at)} ${y(0)}V${y(1)}`), ...axis.ticks.map((size) => `M${x(0)} ${y(axis.at(size))}H${x(360)}`)];
  const sine = Array.from({ length: 61 }, (_, n) => `${x(6 * n)} ${y(0.5 + 0.48 * Math.sin((n * Math.PI) / 30))}`);
  return element(
    "svg",
    { class: "prpd", viewBox: "0 0 448 270", role: "img", "aria-label": "Pulses by phase and magnitude" },
    patternOn(axis, picture, (bySource && picture.by_source) || picture.file),
    element("path", { class: "grid", d: grid.join("") }),
    element("path", { class: "frame", d: `M${sine.join("L")}M${x(0)} ${y(0)}H${x(360)}V${y(1)}H${x(0)}Z` }),
    ...phases.map((at) => text(x(at), y(0) + 15, "middle", `${at}°`)),
    ...axis.ticks.map((size) => text(x(0) - 4, y(axis.at(size)) + 4, "end", magnitudeText(size, picture.unit))),
  );
}

function plotAlone(picture, isLog = !picture.linear) {
  return plot(picture, axisFor([picture], isLog));
}

for (const figure of document.querySelectorAll("[data-picture]")) {
  figure.prepend(plotAlone(JSON.parse(figure.dataset.picture)));
}
