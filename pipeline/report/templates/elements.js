// Users' text enters the page only through `append`, which never reads it as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function chooser(label, options, onchange) {
  const select = element("select", { onchange });
  select.offer = (texts) => {
    const chosen = select.selectedOptions[0]?.text;
    select.replaceChildren(...texts.map((text, at) => new Option(text, at, false, text === chosen)));
  };
  select.offer(options);
  select.setAttribute("aria-label", label);
  select.labelled = element("label", {}, `${label} `, select);
  return select;
}

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const whole = (count) => count.toLocaleString("en");

// As in the terminal: four significant digits.
function cellText(value) {
  if (value === null) return "-";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string" || Number.isInteger(value)) return String(value);
  const short = Number(value.toPrecision(4));
  return Math.abs(short) < 1e-4 ? short.toExponential() : String(short);
}

// Vega keys plain objects by values and titles, and fails on names that every object inherits.
const plain = (text) => (text in Object.prototype ? `${text} ` : text);
