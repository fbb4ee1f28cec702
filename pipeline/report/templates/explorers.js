// Controls, a chart and a table. `view` gives the note, the chart and the columns for the choices.
function explore(article, choosers, view) {
  const note = element("p", { className: "quiet note", ariaLive: "polite" });
  article.append(element("div", { className: "controls" }, ...choosers.map((c) => c.labelled)), note);
  const draw = chartIn(article, article.dataset.name);
  let remove;
  const update = async () => {
    article.ariaBusy = true;
    const { text, spec, columns } = view();
    note.textContent = text;
    remove?.();
    remove = tableIn(article, article.querySelector("h3").textContent, columns);
    await draw(spec);
    article.ariaBusy = false;
  };
  for (const each of choosers) each.onchange = update;
  return update();
}

const positions = (names) => new Map(names.map((name, at) => [name, at]));
const chosenText = (select) => select.selectedOptions[0]?.text;

function changes(article, { pairs, charts, meanings }) {
  const pair = chooser("Pair", pairs.map(({ name }) => name));
  return explore(article, [pair], () => {
    const { by, n, worst, data } = pairs[pair.value];
    const filled = Object.entries(worst).filter(([, values]) => values.some((v) => v !== null));
    return {
      text: `The ${worst.unit.length} of ${whole(n)} units that changed most, by ${by}.`,
      spec: { ...charts[by], data },
      columns: filled.map(([name, values]) => [name, meanings[name], values]),
    };
  });
}

// The commonest classes get a colour each, and the others share grey.
function classColours(values, palette) {
  const counts = new Map();
  for (const value of values) if (value !== null) counts.set(value, (counts.get(value) ?? 0) + 1);
  const common = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, palette.length);
  const named = new Set(common.map(String).sort(collator.compare));
  const shown = values.map((v) => (v !== null && named.has(String(v)) ? plain(String(v)) : "(other)"));
  const other = shown.includes("(other)") && !named.has("(other)") ? ["(other)"] : [];
  const range = [...palette.slice(0, named.size), "#c5cbd2"];
  return { shown, scale: { domain: [...[...named].map(plain), ...other], range }, count: counts.size };
}

function map(article, { spaces, charts, classes, palette, meanings }) {
  const space = chooser("Space", spaces.map(({ name }) => name));
  const colour = chooser("Colour by", []);
  return explore(article, [space, colour], () => {
    const { n, items, places, is_graph, label } = spaces[space.value];
    const own = Object.keys(items).filter((name) => name !== "item");
    colour.offer(own);
    const by = chosenText(colour);
    const rowOf = positions(items.item);
    const column = (name) => places.item.map((item) => items[name]?.[rowOf.get(item)] ?? null);
    const values = column(by);
    const hasClasses = !by || classes.includes(by) || values.some((v) => typeof v === "string");
    const spec = structuredClone(hasClasses ? charts.classes : charts.amounts);
    const colours = hasClasses ? classColours(values, palette) : { shown: values, count: 0 };
    Object.assign(spec.encoding.color, { title: by, ...(by ? {} : { legend: null }) });
    if (hasClasses) spec.encoding.color.scale = by ? colours.scale : { range: palette };

    // One scale for both axes.
    const ends = [places.x, places.y].map((axis) => [Math.min(...axis), Math.max(...axis)]);
    const reach = Math.max(...ends.map(([low, high]) => high - low)) / 2 || 1;
    const place = (axis, side, at) => (axis[at] - (ends[side][0] + ends[side][1]) / 2) / reach;
    const dots = places.item.map((item, at) => ({
      item,
      x: place(places.x, 0, at),
      y: place(places.y, 1, at),
      value: colours.shown[at],
      shown: cellText(values[at]),
    }));
    const isGrey = ({ value }) => value === "(other)";
    Object.assign(spec, { title: plain(label), data: { values: dots.sort((a, b) => isGrey(b) - isGrey(a)) } });

    const count = places.item.length;
    const share = places.x.reduce((sum, x, at) => sum + x ** 2 + places.y[at] ** 2, 0) / count;
    const missing = hasClasses ? 0 : values.filter((value) => value === null).length;
    const text = [
      count < n ? `A sample of ${whole(count)} of the ${whole(n)} items,` : `All ${whole(n)} items,`,
      is_graph
        ? "placed as in the drawing of the graph."
        : `on two principal axes that hold ${Math.min(100, Math.round(100 * share))}% of their variance.`,
      colours.count > palette.length ? `The commonest ${palette.length} of ${colours.count} values have a colour.` : "",
      missing ? `${missing} have no ${by}, and are not drawn.` : "",
    ];
    const columns = [["item", meanings.item, places.item], ...own.map((c) => [c, meanings[c], column(c)])];
    return { text: text.join(" ").trim(), spec, columns };
  });
}

function items(article, { spaces, pairs, column, extremes, is_searched, classes, inks, chart, meanings }) {
  const firsts = [...new Set(pairs.map(([first]) => first))];
  const first = chooser("First space", firsts.map((at) => spaces[at].name));
  const [second, measure] = [chooser("Second space", []), chooser("Measure", [column])];
  return explore(article, [first, second, measure], () => {
    const own = pairs.filter(([at]) => at === firsts[first.value]);
    second.offer(own.map(([, at]) => spaces[at].name));
    const [atA, atB, isByLabel, total] = own[second.value];
    const [a, b] = [atA, atB].map((at) => spaces[at][isByLabel ? "labels" : "items"] ?? { item: [] });
    const isNumber = (name) => !classes.includes(name) && a[name].some((v) => typeof v === "number");
    measure.offer(Object.keys(a).filter((name) => name in b && isNumber(name)));
    const by = chosenText(measure);
    const rowOf = positions(b.item);
    const rows = a.item
      .map((unit, at) => ({ unit, label: a.label?.[at], first: a[by]?.[at], second: b[by]?.[rowOf.get(unit)] }))
      .filter((row) => row.first != null && row.second != null)
      .map((row) => ({ ...row, difference: Number((row.second - row.first).toPrecision(6)) }))
      .sort((one, other) => Math.abs(other.difference) - Math.abs(one.difference));

    const spec = structuredClone(chart);
    const dots = rows.map((row, rank) => ({ ...row, ink: inks[Number(rank >= extremes || !row.difference)] }));
    spec.data = { values: dots.reverse() };
    spec.encoding.x.title = `${by} in ${spaces[atA].label}`;
    spec.encoding.y.title = `${by} in ${spaces[atB].label}`;

    const units = isByLabel ? "labels" : "items";
    const ofAll = is_searched && by === column ? `, with the ${extremes} that differ most among all` : "";
    const text = !rows.length
      ? "No unit in the page's samples has this measure in both spaces, under one id."
      : rows.length < total
        ? `A sample of ${whole(rows.length)} of the pair's ${whole(total)} ${units}${ofAll}.`
        : `All ${whole(total)} ${units}.`;
    const values = (name) => rows.map((row) => row[name] ?? null);
    const columns = [
      [isByLabel ? "label" : "item", meanings[isByLabel ? "label" : "item"], values("unit")],
      ...(a.label ? [["label", meanings.label, values("label")]] : []),
      ...["first", "second"].map((side) => [side, `${by} in the ${side} space. ${meanings[by]}`, values(side)]),
      ["difference", "The second less the first.", values("difference")],
    ];
    return { text: text + (isByLabel ? " Each is the mean of its items." : ""), spec, columns };
  });
}

const EXPLORERS = { changes, map, items };
