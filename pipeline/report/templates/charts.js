// Log level 1 is errors only: Vega warns of every layer that has nothing to draw.
const embed = (box, spec, renderer) =>
  vegaEmbed(box, structuredClone(spec), { renderer, actions: false, logLevel: 1 });

// On a phone, panels go one under another and legends below. CSS scales whatever is still wide.
function fitted(spec, room) {
  if (room > 640) return spec;
  const narrow = structuredClone(spec);
  for (const part of [narrow, narrow.spec ?? {}, ...(narrow.concat ?? [])]) {
    if (part === narrow && part.columns) part.columns = 1;
    if (typeof part.width !== "number" || part.width <= room - 90) continue;
    if (part.height === part.width) part.height = room - 90;
    part.width = room - 90;
  }
  Object.assign(narrow.config.legend, { orient: "bottom", direction: "vertical" });
  return narrow;
}

async function save(name, spec, format) {
  const { view } = await embed(element("div"), spec, "none");
  const blob =
    format === "svg"
      ? new Blob([await view.toSVG()], { type: "image/svg+xml" })
      : await view.toCanvas(3).then((canvas) => new Promise((done) => canvas.toBlob(done)));
  view.finalize();
  download(`${name}.${format}`, blob);
}

// Returns a function that draws a specification in `parent`, in place of the last.
function chartIn(parent, name) {
  const box = element("div", { className: "chart" });
  let spec, drawn;
  const buttons = ["svg", "png"].map((format) =>
    element("button", { onclick: () => save(name, spec, format) }, `Save ${format.toUpperCase()}`),
  );
  parent.append(box, element("div", { className: "controls" }, ...buttons));
  return async (next) => {
    drawn?.finalize();
    spec = next;
    const marks = (spec.concat?.[0] ?? spec).data?.values.length;
    drawn = await embed(box, fitted(spec, parent.clientWidth), marks > 5000 ? "canvas" : "svg");
  };
}
