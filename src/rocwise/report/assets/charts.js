// Draws the data from explorer.py into empty charts. A point is [x, y] in [0, 1], and y points up.

const GRID_SIZE = 10000;
const MAX_BAR_HEIGHT = 1 / 2.2; // as a fraction of the chart's height
const POINT_RADIUS = { main: 160, inset: 270 };

function decodeBytes(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
}

function decodeInt16(base64) {
  return new Int16Array(decodeBytes(base64).buffer);
}

function decodePoints(base64) {
  const deltas = decodeInt16(base64);
  const points = [[0, 0]];
  for (let i = 0; i < deltas.length; i += 2) points.push(points.at(-1).map((value, axis) => value + deltas[i + axis]));
  return points.map(toFractions);
}

function toFractions(coordinates) {
  return coordinates.map((value) => value / GRID_SIZE);
}

async function decompressJson(base64) {
  const { body } = new Response(decodeBytes(base64));
  return new Response(body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function decodePrecisionCurve(base64) {
  const points = Array.from(decodeBytes(base64), (height, i) => [i + 1, height / 255]);
  return [[0, points[0][1]], ...points].map(([i, y]) => [i / points.length, y]);
}

/** Return the polygon of a histogram that extends up (`sign` 1) or down (-1) from y = 0.5. */
function decodeHistogram(base64, sign) {
  const heights = decodeBytes(base64);
  const vertices = Array.from(heights).flatMap((height, i) => {
    const y = 0.5 + sign * MAX_BAR_HEIGHT * (height / 255);
    return [[i / heights.length, y], [(i + 1) / heights.length, y]];
  });
  return [[0, 0.5], ...vertices, [1, 0.5]];
}

function getSlot(plot, slotName) {
  return plot.querySelector(`:scope > .marks > [data-slot="${slotName}"]`);
}

function drawPath(plot, slotName, points) {
  const path = getSlot(plot, slotName);
  const { width, height } = path.ownerSVGElement.viewBox.baseVal;
  const coordinates = points.map(([x, y]) => `${x * width} ${(1 - y) * height}`);
  path.setAttribute("d", coordinates.length ? `M${coordinates.join(" ")}` : "");
}

function drawPoint(plot, [x, y], r) {
  const circle = `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0 ${r} ${r} 0 1 0 ${-2 * r} 0`;
  getSlot(plot, "point").setAttribute("d", `M${x * GRID_SIZE} ${(1 - y) * GRID_SIZE}${circle}`);
}

function drawTicks(plot, axis, ticks) {
  const group = plot.querySelector(`:scope > .${axis}-ticks`);
  const template = group.firstElementChild;
  group.replaceChildren(...ticks.map(([offset, text]) => {
    const tick = template.cloneNode(true);
    tick.setAttribute(axis, offset);
    tick.querySelector("text").textContent = text;
    return tick;
  }));
}

function drawHistogram(chart, column, pair) {
  const plot = chart.querySelector(".plot");
  const thresholdX = pair.point && toFractions(pair.point)[2];
  drawPath(plot, "positives", decodeHistogram(column.positives, 1));
  drawPath(plot, "negatives", decodeHistogram(pair.negatives, -1));
  drawPath(plot, "threshold", pair.point ? [[thresholdX, 0], [thresholdX, 1]] : []);
  drawTicks(plot, "x", column.ticks);
  chart.querySelector(".x-title").textContent = column.title;
}

function drawPrecision(chart, pair, reversePair) {
  const plot = chart.querySelector(".plot");
  drawPath(plot, "primary", decodePrecisionCurve(pair.precision));
  drawPath(plot, "secondary", reversePair ? decodePrecisionCurve(reversePair.precision) : []);
}

/** Draw the ROC curve of `pair` and the encoded `secondaryCurve`, if there is one. */
function drawRoc(chart, pair, secondaryCurve, insetTicks) {
  const [plot, inset, zoom] = [chart.querySelector(".plot"), chart.querySelector(".inset"), pair.zoom];
  const drawCurves = (target, size, radius) => {
    const scalePoint = ([x, y]) => [x / size, 1 - (1 - y) / size];
    drawPath(target, "primary", decodePoints(pair.roc).map(scalePoint));
    drawPath(target, "secondary", secondaryCurve ? decodePoints(secondaryCurve).map(scalePoint) : []);
    if (pair.point) drawPoint(target, scalePoint(toFractions(pair.point)), radius);
    else getSlot(target, "point")?.removeAttribute("d");
  };
  drawCurves(plot, 1, POINT_RADIUS.main);
  drawPath(plot, "zoom-box", zoom ? [[0, 1 - zoom], [zoom, 1 - zoom], [zoom, 1]] : []);
  inset.toggleAttribute("hidden", !zoom);
  if (zoom) {
    drawCurves(inset, zoom, POINT_RADIUS.inset);
    drawTicks(inset, "x", insetTicks[0]);
    drawTicks(inset, "y", insetTicks[1]);
  }
}
