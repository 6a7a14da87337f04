// What the figures and the explorer share, and what keeps folded parts within reach. Text only ever enters as text.

const readData = (name) => JSON.parse(document.getElementById(`${name}-data`).textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function download(name, content) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  element("a", { href, download: name }).click();
}

// What the reader last chose under each selector's name. It holds for every figure that has such a choice.
const wanted = {};

// Narrows the choices by each selector in turn, fills `holder` with the selectors, and returns the choice that is left.
function choose(choices, holder) {
  const selectors = [];
  let left = choices;
  for (const name of Object.keys(choices[0])) {
    const options = [...new Set(left.map((choice) => choice[name]))];
    const value = options.includes(wanted[name]) ? wanted[name] : options[0];
    left = left.filter((choice) => choice[name] === value);
    if (options.length === 1) continue;
    if (name === "layer") options.sort((a, b) => parseInt(a) - parseInt(b));
    const list = element("select", { name }, ...options.map((text) => new Option(text, text, false, text === value)));
    list.onchange = () => {
      wanted[name] = list.value;
      dispatchEvent(new Event("chosen"));
      holder.querySelector(`[name=${name}]`)?.focus({ preventScroll: true });
    };
    selectors.push(element("label", {}, `${name[0].toUpperCase()}${name.slice(1)} `, list));
  }
  holder.replaceChildren(...selectors);
  return left[0];
}

for (const button of document.querySelectorAll("[data-latex]")) {
  const name = button.dataset.latex;
  button.onclick = () => download(`${name}.tex`, new Blob([readData("latex")[name]]));
}

function unfoldTheTarget() {
  document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
}
addEventListener("hashchange", unfoldTheTarget);
unfoldTheTarget();

let foldedBeforePrinting = [];
addEventListener("beforeprint", () => {
  foldedBeforePrinting = [...document.querySelectorAll("details:not([open])")];
  for (const details of foldedBeforePrinting) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of foldedBeforePrinting) details.open = false;
});
