// Selects a pair of classes by pointer, keyboard, dropdown, search, URL or a link on the page.
// `positive` and `negative` are class indices. If they are equal, the pair is one-vs-rest.
// `subset` is the index of a subset of the rows that fails the gate, or null for all rows.

const UNDEFINED_VALUE = -32768;
const MAX_MATCH_COUNT = 8;
const ARROW_OFFSETS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const getById = (id) => document.getElementById(id);
const data = await decompressJson(getById("data").textContent);
const classCount = data.labels.length;
const quantizedValues = data.values && decodeInt16(data.values);
const matrix = document.querySelector("#explorer .matrix"); // null with two classes
const [panel, positiveSelect, negativeSelect, searchInput] = ["selection", "positive", "negative", "search"].map(getById);
const subsetSelect = getById("subset"); // null unless a subset fails

const parseSubset = (text) => (text ? Number(text) : null);
const getSelectedIndices = () => [positiveSelect.selectedIndex, negativeSelect.selectedIndex];

/** Return the pair's element of each array in `fields`, or undefined if the page does not have it. */
function getPair(positive, negative, subset = null) {
  const { indices, fields } = data.subsets?.[subset] ?? data;
  const index = indices.indexOf(positive * classCount + negative);
  const selectValues = (arrays) => Object.fromEntries(Object.entries(arrays).map(([name, values]) => [name, values[index]]));
  return index < 0 ? undefined : { ...selectValues(fields), stats: selectValues(fields.stats) };
}

function formatNegative(positive, negative, names = data.labels) {
  if (positive !== negative) return names[negative];
  return classCount > 2 ? "the rest" : names[1 - positive];
}

function formatTitle(positive, negative, names = data.labels) {
  return `${names[positive]} vs ${formatNegative(positive, negative, names)}`;
}

/** Return the pair's AUC or AUC difference as text, or null if it is undefined. */
function formatValue(positive, negative, subset = null) {
  const pair = getPair(positive, negative, subset);
  if (pair) return pair.stats.value;
  const value = quantizedValues?.[positive * classCount + negative] ?? UNDEFINED_VALUE;
  if (value === UNDEFINED_VALUE) return null;
  return (data.isSigned && value >= 0 ? "+" : "") + (value / GRID_SIZE).toFixed(4);
}

function setTexts(textsByName) {
  for (const [name, text] of Object.entries(textsByName)) {
    for (const element of panel.querySelectorAll(`[data-text="${name}"]`)) element.textContent = text;
  }
}

/** Fill the tbody `id` with `entries` of [name, value, class indices to select], or with `emptyText`. */
function renderList(id, entries, emptyText) {
  const body = getById(id);
  if (!body) return;
  body.replaceChildren();
  for (const [name, value, indices] of entries.length ? entries : [[emptyText, ""]]) {
    const row = body.insertRow();
    const header = row.appendChild(document.createElement("th"));
    header.textContent = name;
    row.insertCell().textContent = value;
    if (!indices) continue;
    header.title = formatTitle(...indices, data.names);
    wrapInButton(header, "link-button", () => selectPair(...indices));
  }
  initRovingTabindex(body);
}

function renderMisrankedRows(id, rows, includeClass = false) {
  const entries = rows.map(([idIndex, score]) => {
    const suffix = includeClass ? ` (${data.labels[data.idClasses[idIndex]]})` : "";
    return [data.ids[idIndex] + suffix, score];
  });
  renderList(id, entries, "No row is misranked.");
}

function renderClassLists(positive) {
  const createEntry = (negative, value) => [data.labels[negative], value, [positive, negative]];
  const negatives = data.rankedNegatives[positive]
    .map((index) => (index < 0 ? [~index, positive] : [positive, index]))
    .map((indices) => [formatTitle(...indices), formatValue(...indices), indices]);
  const misclassifications = (data.misclassifications?.[positive] ?? []).map((entry) => createEntry(...entry));
  setTexts({ "negative-count": negatives.length });
  renderList("ranked-negatives", negatives, "None.");
  renderList("misclassifications", misclassifications, "None.");
}

/** Return `text` in lower case and without accents. */
function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{Mark}/gu, "").toLowerCase();
}

/** List the classes whose name or label contains every word of the query. */
function renderMatches() {
  const query = normalizeText(searchInput.value).trim();
  const indices = [...data.names.keys()].filter((index) => {
    const text = normalizeText(`${data.names[index]} ${data.labels[index]}`);
    return query.split(/\s+/).every((word) => text.includes(word));
  });
  indices.sort((a, b) => data.names[a].length - data.names[b].length); // an exact match comes first
  const entries = indices
    .slice(0, MAX_MATCH_COUNT)
    .map((index) => [data.names[index], formatValue(index, index) ?? "undefined", [index, index]]);
  if (indices.length > MAX_MATCH_COUNT) entries.push([`and ${indices.length - MAX_MATCH_COUNT} more`, ""]);
  renderList("matches", entries, "No class name matches.");
  getById("matches").hidden = !query;
}

function renderDetails(positive, negative, pair) {
  const getChart = (name) => panel.querySelector(`.chart.${name}`);
  const reversePair = positive === negative ? undefined : getPair(negative, positive);
  for (const element of panel.querySelectorAll("[data-stat]")) {
    element.textContent = pair.stats[element.dataset.stat];
  }
  setTexts({ error: pair.error });
  drawRoc(getChart("roc"), pair, pair.base ?? reversePair?.roc, data.insetTicks[pair.zoom]);
  if (pair.base) return; // a comparison has only the ROC chart

  const column = data.columns[positive];
  setTexts({ condition: column.condition, reverse: `${formatTitle(negative, positive)} (${formatValue(negative, positive)})` });
  panel.querySelector(".legend-reverse").hidden = !reversePair;
  drawHistogram(getChart("histogram"), column, pair);
  drawPrecision(getChart("precision"), pair, reversePair);
  renderMisrankedRows("lowest", column.lowest.slice(0, pair.lowestCount));
  renderMisrankedRows("highest", pair.highest, positive === negative && classCount > 2);
}

function moveCursor(positive, negative) {
  const cellSize = matrix.querySelector(".hit-area").width.baseVal.value / classCount;
  const size = Math.max(cellSize, 9);
  const [x, y] = [negative, positive].map((index) => (index + 0.5) * cellSize - size / 2);
  for (const path of matrix.querySelectorAll(".cursor")) {
    path.setAttribute("d", `M${x} ${y}h${size}v${size}h${-size}z`);
  }
}

/** Offer all rows, and each subset that has this pair. */
function renderSubsetOptions(positive, negative, subset) {
  const options = data.subsets
    .map(({ title }, index) => new Option(title, index))
    .filter((_, index) => getPair(positive, negative, index));
  subsetSelect.replaceChildren(new Option("on all rows", ""), ...options);
  subsetSelect.value = subset ?? "";
  subsetSelect.hidden = !options.length;
  setTexts({ rows: subsetSelect.selectedOptions[0].text });
}

function renderPair(positive, negative, subset = null) {
  const [pair, value] = [getPair(positive, negative, subset), formatValue(positive, negative, subset)];
  const subsetSuffix = subset === null ? "" : ` ${data.subsets[subset].title}`;
  const previousPositive = panel.dataset.positive;
  negativeSelect.options[previousPositive ?? positive].text = data.labels[previousPositive ?? positive];
  negativeSelect.options[positive].text = "the rest";
  [positiveSelect.selectedIndex, negativeSelect.selectedIndex] = [positive, negative];
  getById("swap").disabled = positive === negative;
  panel.dataset.positive = positive;
  panel.dataset.state = pair ? "available" : value ? "omitted" : "undefined";
  setTexts({
    "full-title": formatTitle(positive, negative, data.names) + subsetSuffix,
    title: formatTitle(positive, negative),
    value: value ?? "undefined",
    positive: data.labels[positive],
    negative: formatNegative(positive, negative),
  });
  if (subsetSelect) renderSubsetOptions(positive, negative, subset);
  if (matrix) moveCursor(positive, negative);
  if (previousPositive !== String(positive)) renderClassLists(positive); // rebuilding them would drop the focus
  if (pair) renderDetails(positive, negative, pair);
}

/** The URL fragment has class names, not indices, so that it is also valid for a later report. */
function selectPair(positive, negative, subset = null) {
  renderPair(positive, negative, subset);
  const parameters = new URLSearchParams({ positive: data.names[positive] });
  if (positive !== negative) parameters.set("negative", data.names[negative]);
  if (subset !== null) parameters.set("rows", data.subsets[subset].title);
  history.replaceState(null, "", `#${parameters}`);
}

function renderPairFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const positive = data.names.indexOf(parameters.get("positive"));
  const negative = data.names.indexOf(parameters.get("negative") ?? parameters.get("positive"));
  if (positive < 0 || negative < 0 || (data.hasSinglePair && !getPair(positive, negative))) return;
  const subset = data.subsets?.findIndex(({ title }, index) => title === parameters.get("rows") && getPair(positive, negative, index));
  renderPair(positive, negative, subset >= 0 ? subset : null);
  scrollToPanel();
}

/** On a narrow screen, the panel is below the heatmap and may be outside the viewport. */
function scrollToPanel() {
  const { top } = panel.querySelector(".lead").getBoundingClientRect();
  if (top < document.querySelector("nav").offsetHeight || top > 0.75 * innerHeight) panel.scrollIntoView();
}

function addHeatmapListeners() {
  const hitArea = matrix.querySelector(".hit-area");
  const getIndicesAtPointer = (event) => {
    const box = hitArea.getBoundingClientRect();
    const fractions = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
    return fractions.map((fraction) => clampIndex(Math.floor(fraction * classCount), classCount));
  };
  hitArea.addEventListener("click", (event) => {
    selectPair(...getIndicesAtPointer(event));
    if (panel.getBoundingClientRect().top > hitArea.getBoundingClientRect().bottom) scrollToPanel();
  });
  hitArea.addEventListener("pointermove", (event) => {
    const indices = getIndicesAtPointer(event);
    getById("hover-label").textContent = `${formatTitle(...indices, data.names)}: ${formatValue(...indices) ?? "undefined"}`;
  });
  matrix.tabIndex = 0;
  matrix.setAttribute("role", "application");
  matrix.addEventListener("keydown", (event) => {
    if (!(event.key in ARROW_OFFSETS) || hasModifier(event)) return;
    event.preventDefault();
    const offsets = ARROW_OFFSETS[event.key];
    selectPair(...getSelectedIndices().map((index, axis) => clampIndex(index + offsets[axis], classCount)));
  });
}

for (const select of [positiveSelect, negativeSelect]) {
  select.append(...data.labels.map((label, index) => Object.assign(new Option(label, index), { title: data.names[index] })));
}
positiveSelect.addEventListener("change", () => {
  const [positive, negative] = getSelectedIndices();
  const isAgainstRest = negative === Number(panel.dataset.positive) || !matrix;
  selectPair(positive, isAgainstRest ? positive : negative);
});
negativeSelect.addEventListener("change", () => selectPair(...getSelectedIndices()));
subsetSelect?.addEventListener("change", () => selectPair(...getSelectedIndices(), parseSubset(subsetSelect.value)));
getById("swap").addEventListener("click", () => selectPair(...getSelectedIndices().reverse()));
searchInput?.addEventListener("input", renderMatches);
searchInput?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && searchInput.value.trim()) getById("matches").querySelector("button")?.click();
});
if (matrix) addHeatmapListeners();
for (const element of document.querySelectorAll("[data-pair]")) {
  const indices = element.dataset.pair.split(" ").map(Number);
  element.title = formatTitle(...indices, data.names);
  wrapInButton(element, "link-button", () => {
    selectPair(...indices, parseSubset(element.closest("[data-subset]")?.dataset.subset));
    panel.focus({ preventScroll: true });
    scrollToPanel();
  });
}
document.querySelectorAll(".sortable tbody, .gallery").forEach(initRovingTabindex);
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // the URL fragment keeps the selected pair
    const section = getById(link.hash.slice(1));
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}
addEventListener("hashchange", renderPairFromUrl);

renderPair(...data.initialPair, data.initialSubset);
renderPairFromUrl();
