"use strict";

function sortBy(table, heading) {
  const isNumber = heading.classList.contains("number");
  const current = heading.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : isNumber;
  const compare = isNumber
    ? (a, b) => a.dataset.value - b.dataset.value
    : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex]));
  table.tBodies[0].append(...rows);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading.closest("table"), heading));
}

for (const zoom of document.querySelectorAll(".zoom")) {
  zoom.hidden = false;
  zoom.addEventListener("input", (event) => {
    document.querySelector(".zoomed").style.width = `${100 * 2 ** event.target.value}%`;
  });
}
