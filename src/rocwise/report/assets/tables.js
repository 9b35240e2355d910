// Sortable tables, expandable slice sections, and arrow-key navigation between their buttons.

const KEY_OFFSETS = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;
const clampIndex = (index, length) => Math.max(0, Math.min(length - 1, index));

/** Wrap the content of `element` in a button with `className`, which calls `onClick`. */
function wrapInButton(element, className, onClick) {
  const button = Object.assign(document.createElement("button"), { type: "button", className });
  button.append(...element.childNodes);
  button.addEventListener("click", onClick);
  element.append(button);
}

/** Make the buttons in `container` a single tab stop. Call it again after replacing them. */
function initRovingTabindex(container) {
  const getButtons = () => [...container.querySelectorAll("button")];
  const setTabStop = (target) => getButtons().forEach((button) => (button.tabIndex = button === target ? 0 : -1));
  setTabStop(getButtons()[0]);
  container.onkeydown = (event) => {
    const buttons = getButtons();
    if (!(event.key in KEY_OFFSETS) || hasModifier(event) || !buttons.includes(event.target)) return;
    event.preventDefault();
    const next = buttons[clampIndex(buttons.indexOf(event.target) + KEY_OFFSETS[event.key], buttons.length)];
    setTabStop(next);
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
}

/** Sort a table by the column of `header`, or reverse it. NaN is last in both directions. */
function sortTable(header) {
  const table = header.closest("table");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });
  const compareEntries = header.classList.contains("text")
    ? (a, b) => sign * collator.compare(a.text, b.text)
    : (a, b) => isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0;
  const entries = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[header.cellIndex];
    return { row, text: cell.textContent, value: Number(cell.dataset.sort) };
  });
  table.tBodies[0].append(...entries.sort(compareEntries).map(({ row }) => row));
  initRovingTabindex(table.tBodies[0]);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const header of document.querySelectorAll(".sortable thead th")) {
  wrapInButton(header, "sort-button", () => sortTable(header));
}
for (const header of document.querySelectorAll("[data-section]")) {
  wrapInButton(header, "link-button", () => {
    const details = document.getElementById(header.dataset.section);
    details.open = true;
    details.querySelector("summary").focus({ preventScroll: true });
    details.scrollIntoView({ block: "nearest" });
  });
}
for (const table of document.querySelectorAll(".sortable")) {
  const setHeadingHeight = () => table.parentElement.style.setProperty("--heading-height", `${table.tHead.offsetHeight + 8}px`);
  table.addEventListener("keydown", setHeadingHeight, { capture: true });
}
document.querySelectorAll(".sortable thead, .sortable tbody").forEach(initRovingTabindex);
document.body.classList.add("has-script");
