async function unpacked(script) {
  const text = atob(script.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function fill(article) {
  const script = article.querySelector("script");
  const contents = await unpacked(script);
  const { className: kind, dataset } = article;
  if (kind !== "figure" && !jQuery) await loadTables();
  if (kind === "figure") await chartIn(article, dataset.name)(contents);
  if (kind === "grid") tableIn(article, article.querySelector("h3").textContent, contents);
  if (kind === "explorer") await EXPLORERS[dataset.name](article, contents);
  script.remove();
}

// The navigation bar marks the section being read.
const links = [...document.querySelectorAll("body > nav a")];
function markSection() {
  const isReached = ({ hash }) => document.querySelector(hash).getBoundingClientRect().top < 120;
  const current = links.findLast(isReached) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "true" : null;
}
addEventListener("scroll", markSection, { passive: true });
markSection();

addEventListener("beforeprint", () => {
  for (const each of document.querySelectorAll("#notes details")) each.open = true;
});

// What is in view, or nearest to it, is drawn first. The rest follows, to be searched or printed.
function distance(article) {
  const { top, bottom } = article.getBoundingClientRect();
  return top > 0 ? top : Math.max(0, -2 * bottom);
}
const waiting = [...document.querySelectorAll("article:has(> script)")];
while (waiting.length) {
  const article = waiting.sort((a, b) => distance(a) - distance(b)).shift();
  await fill(article).catch((error) => {
    console.error(error);
    article.append(element("p", { className: "warning" }, `This could not be drawn: ${error.message}`));
  });
  document.body.dataset.opened ??= Math.round(performance.now());
  await new Promise((resume) => setTimeout(resume));
}
document.body.dataset.drawn = Math.round(performance.now());
