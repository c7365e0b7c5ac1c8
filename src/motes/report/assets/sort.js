// A click on a column's name sorts a long table by it. Cells without a number come last.

for (const table of document.querySelectorAll("table:not(.matrix)")) {
  const body = table.tBodies[0];
  if (body.rows.length < 8) continue;
  const headers = [...table.tHead.querySelectorAll("th")];
  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.onclick = () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[column].textContent;
      const number = (row) => (column ? parseFloat(text(row).replaceAll(",", "")) : NaN);
      const before = (a, b) =>
        isNaN(number(a)) - isNaN(number(b)) ||
        sign * (number(a) - number(b) || text(a).localeCompare(text(b), undefined, { numeric: true }));
      body.append(...[...body.rows].sort(before));
    };
  });
}
