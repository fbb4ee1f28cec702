const [PAGE_ROWS, PRINTED_ROWS] = [10, 1000];
const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
};

const collator = new Intl.Collator("en", { numeric: true });
let jQuery;

async function loadTables() {
  const source = JSON.parse(document.getElementById("table-library").textContent);
  ({ jQuery } = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" }))));
  // A null is never the best, in either order.
  const isNull = (value) => value === null || value === "";
  for (const [order, sign] of [["asc", 1], ["desc", -1]]) {
    jQuery.fn.dataTable.ext.type.order[`cell-${order}`] = (a, b) =>
      isNull(a) - isNull(b) || sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  }
}

// A row must hold every word, and meet every condition such as "eer < 0.2".
function rowFilter(query, names) {
  const tests = [];
  const words = query.replace(/(\w+)\s*([<>]=?|=)\s*(-?[\d.]+(?:e-?\d+)?)/g, (all, name, sign, limit) => {
    const at = names.indexOf(name);
    if (at < 0) return all;
    tests.push((row) => row[at] !== null && COMPARISONS[sign](Number(row[at]), Number(limit)));
    return " ";
  });
  for (const word of words.toLowerCase().match(/\S+/g) ?? []) {
    tests.push((row) => row.some((cell) => typeof cell === "string" && cell.toLowerCase().includes(word)));
  }
  return (_, row) => tests.every((test) => test(row));
}

// Text that a spreadsheet would run as a formula gets a leading apostrophe.
function exported(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(/[\t\r\n]/g, " ");
  return /^([=@]|[+-](?!\d+\.?\d*$))/.test(text) ? `'${text}` : text;
}

function exportButtons(title, names) {
  const format = { header: (_, at) => exported(names[at]), body: exported };
  const options = { title: null, footer: false, exportOptions: { orthogonal: "export", format } };
  const filename = title.toLowerCase().replace(/\W+/g, "_");
  return [
    { extend: "copyHtml5", text: "Copy", ...options },
    { extend: "csvHtml5", text: "Save CSV", filename, ...options },
  ];
}

function heading(name, meaning, line) {
  const cell = element("th", { scope: "col", title: meaning });
  cell.append(...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]).slice(0, -1));
  const explain = () => line.replaceChildren(element("b", {}, name), `: ${meaning}`);
  for (const event of ["focusin", "pointerenter"]) cell.addEventListener(event, explain);
  return cell;
}

function columnOptions([name, , values]) {
  const isText = values.some((value) => typeof value === "string");
  const isLong = isText && values.some((value) => value?.length > 18);
  return {
    type: "cell",
    className: isLong ? "text long" : isText ? "text" : "",
    orderSequence: isText ? ["asc", "desc", ""] : ["desc", "asc", ""],
    searchable: false,
    render: (value, use) => (use === "display" ? document.createTextNode(cellText(value)) : value),
    createdCell: (cell) => (cell.dataset.label = name),
  };
}

// Each column is its name, its meaning and its values. Returns a function that removes the table.
function tableIn(parent, title, columns) {
  const names = columns.map(([name]) => name);
  const data = columns[0][2].map((_, row) => columns.map(([, , values]) => values[row]));
  const line = element("p", { className: "meaning", ariaLive: "polite" });
  const header = element("tr", {}, ...columns.map(([name, about]) => heading(name, about, line)));
  const table = element("table", { ariaLabel: title }, element("thead", {}, header));
  const terms = columns.flatMap(([name, about]) => [element("dt", {}, name), element("dd", {}, about)]);
  const summary = element("summary", {}, "What the columns mean");
  const box = element("div", {}, table, element("details", {}, summary, element("dl", {}, ...terms)));
  const numbers = names.filter((_, at) => typeof data[0]?.[at] === "number");
  const [example] = numbers.sort((a, b) => a.length - b.length);
  const filter = element("input", {
    type: "search",
    className: "filter",
    ariaLabel: `Filter ${title}`,
    placeholder: `Filter: a name${example ? `, or ${example} > 0` : ""}`,
    oninput: () => api.search.fixed("filter", rowFilter(filter.value, names)).draw(),
  });
  parent.append(box);
  const isPaged = data.length > 1.5 * PAGE_ROWS;
  const api = jQuery(table).DataTable({
    data,
    columns: columns.map(columnOptions),
    order: [],
    autoWidth: false,
    paging: isPaged,
    pageLength: PAGE_ROWS,
    lengthMenu: [PAGE_ROWS, 100, 1000],
    language: { lengthMenu: "_MENU_ a page", info: "Rows _START_ to _END_ of _TOTAL_" },
    layout: {
      topStart: [filter, { buttons: exportButtons(title, names) }],
      topEnd: null,
      bottomStart: isPaged ? ["info", "pageLength"] : null,
      bottomEnd: isPaged ? "paging" : null,
    },
  });
  table.before(line);

  const listening = new AbortController();
  const listen = (event, act) => addEventListener(event, act, { signal: listening.signal });
  const fit = () => {
    box.className = "";
    box.className = table.offsetWidth > parent.clientWidth ? "stacked" : "";
  };
  let onScreen;
  fit();
  api.on("draw", fit);
  listen("resize", fit);
  // An explorer's sample of items would fill many pages, so it prints as the reader left it.
  if (parent.className === "grid") {
    listen("beforeprint", () => ((onScreen = api.page.len()), api.page.len(PRINTED_ROWS).draw()));
    listen("afterprint", () => api.page.len(onScreen).draw());
  }
  return () => {
    listening.abort();
    api.destroy();
    box.remove();
  };
}
