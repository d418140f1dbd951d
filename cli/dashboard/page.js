// Names come from users and peers, so text only ever enters the page through `append`, never as markup.
"use strict";

const SIDE = 100;
const CHARTS = ["FID on the cell's niche", "generator loss", "discriminator loss", "generator rate", "discriminator rate"];
const byId = (id) => document.getElementById(id);
let run = null;
let chosen = 0;
let following = true;

function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const brief = (value) => (value == null ? "" : value !== 0 && Math.abs(value) < 0.01 ? value.toExponential(1) : String(+value.toPrecision(3)));
// No category is red, which means dead.
const category = (index) => `hsl(${35 + ((175 + index * 168.7) % 273)} 55% 66%)`;
const nodeColour = (name) => category([...new Set(run.nodes.map((node) => node.name))].sort().indexOf(name));
const pointAt = (cell, frame) => run.series[cell]?.slice(0, frame + 1).findLast(Boolean);

function extent(index, positive) {
  const values = run.series.flat().map((point) => point?.values[index]).filter((v) => v != null && (!positive || v > 0));
  return values.length ? values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]) : [1, 1];
}

function fraction(value, [low, high], logarithmic) {
  const scale = logarithmic ? Math.log : Number;
  return high > low ? (scale(Math.max(value, low)) - scale(low)) / (scale(high) - scale(low)) : 0.5;
}

// An arrowhead on the edge that the weights came through. On a torus that is the nearer way round.
function spread(cell, parent) {
  const [rows, columns] = run.grid;
  const step = (from, to, size) => (2 * Math.abs(to - from) > size ? to - from - Math.sign(to - from) * size : to - from);
  const down = step(Math.floor(parent / columns), Math.floor(cell / columns), rows);
  const angle = (Math.atan2(down, step(parent % columns, cell % columns, columns)) * 180) / Math.PI;
  return svg("path", { class: "spread", d: "M-49 -11 L-33 0 L-49 11 Z", transform: `translate(50 50) rotate(${angle})` });
}

function drawTorus(frame) {
  const [rows, columns] = run.grid ?? [1, 1];
  const scores = extent(0, true);
  const colouring = byId("colouring").value;
  const roomy = columns <= 6 && rows <= 6;
  const cells = run.cells.map(({ niche, lost }, cell) => {
    const point = pointAt(cell, frame);
    const heat = point ? fraction(point.values[0], scores, true) : 0;
    const fills = point && { score: `hsl(${190 - 175 * heat} 62% ${70 - 6 * heat}%)`, owner: nodeColour(point.node), origin: category(point.origin) };
    const owner = lost && following ? "no node" : (point?.node ?? "");
    const marks = [cell === chosen && "chosen", lost && following && "lost"].filter(Boolean).join(" ");
    const label = (text, y, size) => svg("text", { x: 50, y, "font-size": size, fill: "#11151c" }, text);
    const group = svg(
      "g",
      { transform: `translate(${(cell % columns) * SIDE} ${Math.floor(cell / columns) * SIDE})` },
      svg("title", {}, `cell ${cell}, niche ${niche}, generation ${point?.generation ?? 0}, on ${owner || "no node yet"}`),
      svg("rect", { x: 3, y: 3, width: 94, height: 94, rx: 7, fill: fills?.[colouring] ?? "#9aa1ad", class: marks }),
      label(brief(point?.values[0]), roomy ? 57 : 61, roomy ? 19 : 30),
      ...(roomy ? [label(`cell ${cell}, niche ${niche}`, 30, 9), label(owner.length > 16 ? `${owner.slice(0, 15)}…` : owner, 76, 9)] : []),
    );
    const exact = run.series[cell]?.[frame];
    if (exact && exact.parent !== cell) group.append(spread(cell, exact.parent));
    group.addEventListener("click", () => ((chosen = cell), draw()));
    return group;
  });
  byId("torus").setAttribute("viewBox", `0 0 ${columns * SIDE} ${rows * SIDE}`);
  byId("torus").replaceChildren(...cells);
  byId("legend").textContent = run.frames.length
    ? `FID on ${run.scorer}, from ${brief(scores[0])} (blue) to ${brief(scores[1])} (red). An arrow marks a generator taken from a neighbour.`
    : "";
}

function chart(title, index, frame) {
  const [width, height] = index ? [210, 105] : [428, 140];
  const logarithmic = index === 0 || index > 2;
  const range = extent(index, logarithmic);
  const x = (place) => 46 + ((width - 52) * place) / Math.max(1, run.frames.length - 1);
  const y = (value) => height - 16 - (height - 40) * fraction(value, range, logarithmic);
  const line = (cell) => {
    const points = (run.series[cell] ?? []).flatMap((p, place) => (p?.values[index] == null ? [] : `${x(place).toFixed(1)} ${y(p.values[index]).toFixed(1)}`));
    return svg("path", { d: points.length ? `M${points[0]} L${points.join(" L")}` : "", class: cell === chosen ? "chosen" : "" });
  };
  const text = (content, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, content);
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    text(title, 46, 12, "start"),
    text(brief(range[1]), 42, 28, "end"),
    text(brief(range[0]), 42, height - 14, "end"),
    text(`generation ${run.frames.at(-1)}`, width - 4, height - 2, "end"),
    svg("line", { x1: x(frame), x2: x(frame), y1: 20, y2: height - 14 }),
    ...run.series.map((_, cell) => cell).filter((cell) => cell !== chosen).concat(chosen).map(line),
  );
}

function drawLists() {
  byId("nodes").replaceChildren(
    ...run.nodes.map((node) => {
      const dot = html("i");
      dot.style.background = node.live ? nodeColour(node.name) : "var(--bad)";
      return html("li", { className: node.live ? "" : "dead" }, dot, html("b", {}, node.name), ` ${node.line}`);
    }),
  );
  const members = run.members.toSorted((a, b) => b.weight - a.weight);
  const rows = members.flatMap(({ cell, generation, weight }) => [
    html("span", {}, `cell ${cell}, generation ${generation}`),
    html("progress", { max: members[0].weight, value: weight }),
    html("span", {}, `${(100 * weight).toFixed(1)}%`),
  ]);
  byId("members").replaceChildren(...(rows.length ? rows : [html("span", { className: "note" }, "They are fitted when the run ends.")]));
}

function draw() {
  const slider = byId("frame");
  slider.max = Math.max(0, run.frames.length - 1);
  if (following) slider.value = slider.max;
  const frame = Number(slider.value);
  byId("headline").textContent = run.headline;
  byId("progress").value = run.progress;
  byId("generation").textContent = `generation ${run.frames[frame] ?? 0}`;
  byId("chosen").textContent = `cell ${chosen} in blue; click a cell to change`;
  drawTorus(frame);
  byId("curves").replaceChildren(...(run.frames.length ? CHARTS.map((title, index) => chart(title, index, frame)) : []));
  drawLists();
}

async function refresh(round, previous) {
  let text = previous;
  try {
    const response = await fetch("run.json");
    text = await response.text();
    if (!response.ok) throw new Error(text);
    if (text !== previous) {
      const hadMixture = run?.members.length;
      run = JSON.parse(text);
      draw();
      if (byId("samples").hidden || round % 5 === 0 || hadMixture !== run.members.length) byId("samples").src = `samples.png?${round}`;
    }
    byId("trouble").hidden = true;
  } catch (error) {
    Object.assign(byId("trouble"), { hidden: false, textContent: `Not up to date: ${error.message}` });
  }
  setTimeout(refresh, 2000, round + 1, text);
}

byId("samples").addEventListener("load", ({ target }) => (target.hidden = false));
byId("samples").addEventListener("error", ({ target }) => (target.hidden = true));
byId("colouring").addEventListener("change", draw);
byId("frame").addEventListener("input", ({ target }) => ((following = target.value === target.max), draw()));
refresh(0);
