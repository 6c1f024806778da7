// Finds tasks in the list that tasks.rs writes. A name only ever becomes a text node.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 */
function part(tag) {
  const found = document.getElementById("tasks")?.querySelector(tag);
  if (!found) throw new Error(`the list of tasks has no ${tag}`);
  return found;
}

/** An empty cell stands for the one above it. @param {string} text */
function readRows(text) {
  /** @type {string[]} */
  let above = [];
  const lines = text.split("\n").slice(0, -1);
  return lines.map((line, number) => {
    above = line.split("\t").map((cell, column) => cell || (above[column] ?? ""));
    const [name = "", kind = ""] = above;
    return { number, cells: above, name: name.toLowerCase(), kind: kind.toLowerCase() };
  });
}

const [search, summary, body, more] = [part("input"), part("p"), part("tbody"), part("button")];
const step = Number(document.getElementById("tasks")?.dataset.step);
const headings = [...part("thead").querySelectorAll("th")];
const rows = readRows(part("template").content.textContent ?? "");
const summaryOfAll = summary.textContent;
let found = rows;

/** @param {(typeof rows)[number]} row */
function drawRow({ cells }) {
  const line = document.createElement("tr");
  for (const { className, dataset } of headings) {
    Object.assign(line.insertCell(), { className, textContent: cells[Number(dataset.column)] });
  }
  return line;
}

/** @param {number} count */
function showMore(count) {
  body.append(...found.slice(body.rows.length, body.rows.length + count).map(drawRow));
  more.hidden = body.rows.length === found.length;
}

/** Fades the other tasks in the timeline, unless all were found or none. */
function markFound() {
  const numbers = new Set(found.length < rows.length ? found.map((row) => row.number) : []);
  document.querySelector(".timeline")?.classList.toggle("searched", numbers.size > 0);
  for (const shape of document.querySelectorAll("rect[data-row]")) {
    shape.classList.toggle("found", numbers.has(Number(shape.getAttribute("data-row"))));
  }
}

/** A task with just that name comes first, so that `align (1)` is not lost among longer names. */
function find() {
  const text = search.value.trim().toLowerCase();
  const matches = rows.filter(({ name, kind }) => name.includes(text) || kind.includes(text));
  found = [...matches.filter(({ name }) => name === text), ...matches.filter(({ name }) => name !== text)];
  const count = found.length === 1 ? "1 task matches" : `${found.length.toLocaleString("en-US")} tasks match`;
  if (text === "") summary.textContent = summaryOfAll;
  else summary.textContent = found.length === 0 ? "No task matches." : `${count}. The timeline fades the others.`;
  body.replaceChildren();
  showMore(step);
  markFound();
}

search.addEventListener("input", find);
more.addEventListener("click", () => showMore(4 * step));
search.hidden = false;
showMore(0);
