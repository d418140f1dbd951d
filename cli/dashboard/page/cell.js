// The chosen cell's curves, against the range of all cells.

import { Chart } from "./chart.js";
import { byId, setText } from "./dom.js";
import { describeCell } from "./grid.js";

const FIGURES = [
  { key: "score", title: "FID on its niche", isLogarithmic: true },
  { key: "generatorLoss", title: "Generator's loss" },
  { key: "discriminatorLoss", title: "Discriminator's loss" },
  { key: "generatorRate", title: "Generator's learning rate", isLogarithmic: true },
  { key: "discriminatorRate", title: "Discriminator's learning rate", isLogarithmic: true },
];
const EDGE = { colour: "--edge", width: 1, points: { show: false } };
const LINES = [
  { label: "most", ...EDGE },
  { label: "least", ...EDGE },
  { label: "cell", colour: "--accent", width: 2 },
];

const charts = FIGURES.map(
  (figure) =>
    new Chart(byId("cell-charts"), { ...figure, height: 140, lines: LINES, bands: [[1, 2]] }),
);

/** For each generation, what `pick` makes of all the cells' values. */
function across(details, key, pick) {
  return details.generations.map((_, frame) => {
    const values = details.cells.map((cell) => cell[key][frame]).filter((value) => value != null);
    return values.length ? pick(...values) : null;
  });
}

let drawn = {};

export function showCell(cell, machines, details) {
  byId("cell").hidden = !cell;
  if (!cell) return;
  setText(byId("cell-title"), `Cell ${cell.cell}`);
  setText(byId("cell-facts"), describeCell(cell, machines));
  const own = details?.cells[cell.cell];
  byId("cell-charts").hidden = !own || details.generations.length === 0;
  if (!own || own === drawn) return;
  drawn = own;
  FIGURES.forEach(({ key }, place) => {
    const range = [across(details, key, Math.max), across(details, key, Math.min)];
    charts[place].show(details.generations, [...range, own[key]]);
  });
}
