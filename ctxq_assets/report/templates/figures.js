// Draws each figure for the reader's choice of model, genre, round and layer, and saves what is shown.

const ERRORS_ONLY = 1; // Vega warns of each layer that has no rows under a choice

// A tooltip's values are text, and one that a row lacks is blank.
const tooltip = { sanitize: (value) => (value === "null" ? "" : element("span", {}, value).innerHTML) };

class Figure {
  constructor(node, data) {
    Object.assign(this, data, { node, name: node.dataset.name });
    for (const button of node.querySelectorAll("[data-save]")) button.onclick = () => this.save(button.dataset.save);
  }

  // Updates the selectors, and says whether the figure must be drawn again.
  choose() {
    this.choice = choose(this.choices, this.node.querySelector(".selectors"));
    return this.choice !== this.drawn;
  }

  rows() {
    const columns = Object.entries(this.columns);
    const value = (column, row) => column.values[column.codes[row]];
    const isChosen = (row) =>
      Object.entries(this.chosenBy).every(([name, column]) => value(this.columns[column], row) === this.choice[name]);
    const chosen = [...columns[0][1].codes.keys()].filter(isChosen);
    return chosen.map((row) => Object.fromEntries(columns.map(([name, column]) => [name, value(column, row)])));
  }

  async draw() {
    if (this.choice === this.drawn) return;
    this.drawn = this.choice;
    const params = Object.entries(this.choice).map(([name, value]) => ({ name: `chosen_${name}`, value }));
    const spec = { ...this.spec, params, datasets: { rows: this.rows() } };
    const canvas = element("div");
    const { view } = await vegaEmbed(canvas, spec, { actions: false, renderer: "svg", logLevel: ERRORS_ONLY, tooltip });
    this.view?.finalize();
    this.view = view;
    this.node.querySelector(".chart").replaceChildren(canvas);
    view.addEventListener("click", (_, item) => {
      if (item?.datum?.query_id) dispatchEvent(new CustomEvent("cell", { detail: item.datum }));
    });
  }

  async save(kind) {
    const name = `${this.name}.${kind}`;
    if (kind === "png") download(name, await this.view.toImageURL("png", 2));
    if (kind === "svg") download(name, new Blob([await this.view.toSVG()]));
    if (kind === "csv") {
      const lines = [this.saved, ...this.rows().map((row) => this.saved.map((column) => row[column]))];
      download(name, new Blob(lines.map((line) => `${line.map(csvField).join(",")}\r\n`)));
    }
  }
}

// As in the files, an apostrophe keeps a spreadsheet from running a name as a formula.
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value
    .trimEnd()
    .replace(/^(?=\s*[=+\-@])/, "'")
    .replaceAll('"', '""')}"`;
}

const figureData = readData("figure");
const figures = [...document.querySelectorAll("figure")].map((node) => new Figure(node, figureData[node.dataset.name]));
let drawing = Promise.resolve();

// One figure at a time, the nearest first, so that the page can be read while the rest are drawn.
function drawFigures() {
  const distance = (figure) => Math.abs(figure.node.parentNode.getBoundingClientRect().top);
  const behind = figures.filter((figure) => figure.choose()).sort((a, b) => distance(a) - distance(b));
  document.body.ariaBusy = "true";
  for (const figure of behind) {
    drawing = drawing
      .then(() => figure.draw())
      .catch((error) => figure.node.querySelector(".chart").replaceChildren(`It could not be drawn: ${error}`))
      .then(() => new Promise((resume) => setTimeout(resume)));
  }
  const last = drawing.then(() => drawing === last && (document.body.ariaBusy = "false"));
  drawing = last;
}
addEventListener("load", drawFigures);
addEventListener("chosen", drawFigures);
