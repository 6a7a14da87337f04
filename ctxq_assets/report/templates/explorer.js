// The explorer: a heat map of one measure by context and query, and the prompt and the answer of any cell.

const { sheets, texts, default_context: defaultContext } = readData("explorer");
const part = (name) => document.getElementById(`explorer-${name}`);
const sheetChoices = sheets.map((sheet) => ({
  model: sheet.model,
  genre: sheet.genre,
  answers: `of round ${sheet.round}`,
}));
const MOST_COLUMN_LABELS = 50;
const TOP_CELLS = 5;
const COLOURS = [
  [255, 247, 236],
  [253, 187, 132],
  [227, 74, 51],
  [103, 0, 13],
];

let sheet, measure, chosenCell;

const contextOf = (cell) => Math.floor(cell / sheet.queries.length);
const queryOf = (cell) => cell % sheet.queries.length;
const nameOf = (cell) => `${sheet.contexts[contextOf(cell)]} × ${sheet.queries[queryOf(cell)]}`;
const count = (number) => number.toLocaleString("en");
const rounded = (value) => (value === null ? "none" : String(Number(value.toPrecision(4))));

// Returns the place of a cell in a sheet, or -1.
function findCell(within, context, query) {
  const [row, column] = [within.contexts.indexOf(context), within.queries.indexOf(query)];
  return row < 0 || column < 0 ? -1 : row * within.queries.length + column;
}

function colour(share) {
  const place = Math.min(share, 0.999) * (COLOURS.length - 1);
  const [from, to] = COLOURS.slice(Math.floor(place));
  return `rgb(${from.map((channel, index) => channel + (to[index] - channel) * (place % 1))})`;
}

function showSheet() {
  const chosen = sheets[sheetChoices.indexOf(choose(sheetChoices, part("selectors")))];
  if (chosen === sheet) return;
  sheet = chosen;
  const labels = sheet.measures.map((one) => one.label);
  part("measure").replaceChildren(...labels.map((label) => new Option(label, label, false, label === measure?.label)));
  showMeasure();
}

function showMeasure() {
  const none = { label: "No measure", about: "", values: sheet.ends.map(() => null) };
  measure = sheet.measures[part("measure").selectedIndex] ?? none;
  part("about").textContent = [measure.about, ...selectionInWords()].join(" ");
  showMap(true);
}

function* selectionInWords() {
  const [cells, held] = [sheet.ends.length, sheet.answers.filter((samples) => samples.length).length];
  const rule = "They are those that rank highest by any measure, so the worst predicted are among them.";
  if (cells < sheet.all_cells) {
    const axes = `${sheet.contexts.length} contexts and ${sheet.queries.length} queries`;
    yield `Of ${count(sheet.all_cells)} cells, the map holds ${count(cells)}, of ${axes}. ${rule}`;
  }
  if (sheet.hidden) yield "This genre's queries and answers are hidden, and shown by id only.";
  else if (held < cells)
    yield `You can read and search the answers of ${count(held)} of these ${count(cells)} cells. ${rule}`;
}

// Returns, for each cell, whether each word of the search is in its names, its prompt or its answers.
function matches() {
  const words = part("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = words.map((word) => texts.map((text) => text.toLowerCase().includes(word)));
  return sheet.ends.map((end, cell) => {
    const names = `${nameOf(cell)} ${sheet.families[contextOf(cell)]}`.toLowerCase();
    const places = [sheet.starts[contextOf(cell)], end, ...sheet.answers[cell].map(([text]) => text)];
    return words.every((word, index) => names.includes(word) || places.some((place) => found[index][place]));
  });
}

// Returns the rows or the columns that have a match, in the order that is asked for.
function ordered(cells, lineOf) {
  const lines = new Map();
  for (const cell of cells) {
    if (!lines.has(lineOf(cell))) lines.set(lineOf(cell), []);
    if (measure.values[cell] !== null) lines.get(lineOf(cell)).push(measure.values[cell]);
  }
  const score = (line) => {
    const values = lines.get(line);
    if (part("sort").value === "file") return -line;
    if (!values.length) return -Number.MAX_VALUE;
    return part("sort").value === "mean" ? values.reduce((a, b) => a + b) / values.length : Math.max(...values);
  };
  return [...lines.keys()].sort((a, b) => score(b) - score(a));
}

function showMap(openTheHighest) {
  const matched = matches();
  const cells = [...matched.keys()].filter((cell) => matched[cell]);
  const [rows, columns] = [ordered(cells, contextOf), ordered(cells, queryOf)];
  const known = measure.values.filter((value) => value !== null);
  const [lowest, highest] = [Math.min(...known), Math.max(...known)];

  const square = (cell) => {
    const value = measure.values[cell];
    const node = element("td", {
      title: `${nameOf(cell)}: ${rounded(value)}`,
      className: matched[cell] ? "" : "unmatched",
    });
    node.dataset.cell = cell;
    if (value !== null) node.style.background = colour((value - lowest) / (highest - lowest || 1));
    return node;
  };
  const label = (query) => (columns.length > MOST_COLUMN_LABELS ? "" : element("span", {}, sheet.queries[query]));
  const line = (context) => {
    const name = element("th", { title: `Family ${sheet.families[context]}` }, sheet.contexts[context]);
    return element("tr", {}, name, ...columns.map((query) => square(context * sheet.queries.length + query)));
  };
  const header = element("tr", {}, element("th"), ...columns.map((query) => element("th", {}, label(query))));
  part("map").replaceChildren(element("thead", {}, header), element("tbody", {}, ...rows.map(line)));

  const scale = element("span", { className: "scale" });
  scale.style.background = `linear-gradient(to right, ${COLOURS.map((channels) => `rgb(${channels})`)})`;
  part("key").replaceChildren(
    ...(known.length ? [measure.label, element("span", {}, rounded(lowest)), scale, rounded(highest)] : []),
  );
  if (!cells.length) part("key").replaceChildren("No cell matches the search.");

  const top = cells
    .filter((cell) => measure.values[cell] !== null)
    .sort((a, b) => measure.values[b] - measure.values[a]);
  const button = (cell) =>
    element("button", { onclick: () => openCell(cell, true) }, `${nameOf(cell)}: ${rounded(measure.values[cell])}`);
  const title = element("b", {}, measure.kind === "error" ? "Worst predicted:" : "Highest:");
  part("top").replaceChildren(title, ...top.slice(0, TOP_CELLS).map(button));
  openCell(openTheHighest ? (top[0] ?? cells[0] ?? 0) : chosenCell, false);
}

function openCell(cell, scroll) {
  chosenCell = cell;
  part("map").querySelector(".chosen")?.classList.remove("chosen");
  part("map").querySelector(`[data-cell="${cell}"]`)?.classList.add("chosen");
  const [context, query] = [sheet.contexts[contextOf(cell)], sheet.queries[queryOf(cell)]];
  const sides = [[context, "Context"]];
  if (context !== defaultContext && sheet.contexts.includes(defaultContext))
    sides.push([defaultContext, "Default context"]);
  const pair = (make) =>
    element("div", { className: "pair" }, ...sides.map((side) => element("div", {}, ...make(...side))));

  const models = sheets.filter((other) => other.genre === sheet.genre && other.round === sheet.round);
  const whose = models.length > 1 ? ` for ${sheet.model}` : ""; // each model may have its own chat template
  const prompts = pair((name, role) => [
    element("h4", {}, `${role} ${name}: the prompt${whose}`),
    ...promptOf(findCell(sheet, name, query)),
  ]);
  const answers = models.map((other) =>
    pair((name) => [
      element("h4", {}, `The answer of ${other.model}`),
      ...answersOf(other, findCell(other, name, query)),
    ]),
  );
  const numbers = sheet.measures.map((one) => `${one.label} = ${rounded(one.values[cell])}`).join(" · ");
  const heading = element("h3", {}, `${nameOf(cell)}, of the family ${sheet.families[contextOf(cell)]}`);
  part("cell").replaceChildren(heading, remark(numbers), prompts, ...answers);
  if (scroll) part("cell").scrollIntoView({ block: "nearest" });
}

const remark = (text) => element("p", { className: "quiet" }, text);

function* promptOf(cell) {
  yield element(
    "pre",
    {},
    texts[sheet.starts[contextOf(cell)]] + (sheet.hidden ? "[hidden]" : texts[sheet.ends[cell]]),
  );
  if (!sheet.templated)
    yield remark("The chat template's own text, such as a built-in system prompt, shows after the next run.");
}

function* answersOf(within, cell) {
  const samples = within.answers[cell] ?? [];
  if (within.hidden) yield remark("Hidden.");
  else if (!samples.length)
    yield remark("It is not in this page. The table completions of skill.duckdb has every answer.");
  for (const [index, [text, reasoning, remarks]] of samples.entries()) {
    if (texts[reasoning])
      yield element("details", {}, element("summary", {}, "Reasoning"), element("pre", {}, texts[reasoning]));
    yield element("pre", {}, texts[text]);
    yield remark((samples.length > 1 ? `Sample ${index}. ` : "") + texts[remarks]);
  }
}

part("measure").onchange = showMeasure;
part("sort").onchange = () => showMap(false);
part("search").oninput = () => showMap(true);
part("map").onclick = ({ target }) => target.dataset.cell && openCell(Number(target.dataset.cell), true);
addEventListener("chosen", showSheet);
// A figure asks for a cell. Its names may end in a space, which Vega needed.
addEventListener("cell", ({ detail }) => {
  const [model, genre, context, query] = ["model_label", "genre", "context_id", "query_id"].map((name) =>
    detail[name].trimEnd(),
  );
  Object.assign(wanted, { model, genre });
  showSheet();
  const cell = findCell(sheet, context, query);
  if (cell >= 0) openCell(cell, true);
});
showSheet();
