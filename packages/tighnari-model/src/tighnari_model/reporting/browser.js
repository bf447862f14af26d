// Search and sort the species, and show the chosen one's panel.
const body = document.querySelector(".rows tbody");
const rows = [...body.rows];

function choose(row) {
  for (const other of rows) other.classList.toggle("chosen", other === row);
  const panel = document.getElementById(row.dataset.panel);
  document.querySelector(".panel").replaceChildren(panel.content.cloneNode(true));
}

function sortBy(heading) {
  const ascending = heading.ariaSort ? heading.ariaSort === "descending" : heading.cellIndex === 0;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = ascending ? "ascending" : "descending";
  const key = (row) => row.cells[heading.cellIndex].dataset.key;
  const known = rows.filter((row) => key(row) !== "");
  known.sort((a, b) =>
    heading.cellIndex === 0 ? key(a).localeCompare(key(b), "en", { numeric: true }) : key(a) - key(b),
  );
  body.append(...(ascending ? known : known.reverse()), ...rows.filter((row) => key(row) === ""));
}

for (const row of rows) {
  row.onclick = () => choose(row);
  row.onkeydown = (event) => event.key === "Enter" && choose(row);
}
for (const heading of document.querySelectorAll(".rows th")) heading.onclick = () => sortBy(heading);
document.querySelector(".list input").oninput = (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].dataset.key.toLowerCase().includes(wanted);
  const first = [...body.rows].find((row) => !row.hidden);
  if (first) choose(first);
};
choose(rows[0]);
