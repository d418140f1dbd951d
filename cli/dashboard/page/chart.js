// A line chart over generations, drawn by uPlot in the page's colours.

import { element } from "./dom.js";
import { brief } from "./wording.js";

const LOGARITHMIC = 3;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
);

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

/** With a margin, and never so narrow that its ticks would all read the same. */
function paddedRange(isLogarithmic) {
  return (_plot, low, high) => {
    if (low == null) return [1, 10];
    if (isLogarithmic) return [low / 1.15, high * 1.15];
    const margin = Math.max(0.08 * (high - low), 0.03 * Math.abs(high)) || 1;
    return [low - margin, high + margin];
  };
}

/** Round values for a logarithmic axis: as many as fit, however few decades it spans. */
function logarithmicTicks(_plot, _axis, low, high) {
  const first = Math.floor(Math.log10(low));
  const decades = Array.from(
    { length: Math.ceil(Math.log10(high)) - first + 1 },
    (_, n) => first + n,
  );
  const choices = [
    [1],
    [1, 3],
    [1, 2, 5],
    [1, 1.5, 2, 3, 5, 7],
    [1, 1.1, 1.2, 1.4, 1.6, 1.8, 2, 2.2, 2.5, 2.8, 3, 3.5, 4, 4.5, 5, 5.5, 6, 7, 8, 9],
  ];
  const ticks = choices
    .map((steps) => decades.flatMap((decade) => steps.map((step) => step * 10 ** decade)))
    .map((values) => values.filter((value) => low <= value && value <= high));
  const enough = ticks.find((values) => values.length >= 3) ?? ticks.at(-1);
  return enough.filter((_, place) => place % Math.ceil(enough.length / 6) === 0);
}

function axes(isLogarithmic) {
  const line = { stroke: colour("--line"), width: 1 };
  const shared = {
    stroke: colour("--faint"),
    grid: line,
    ticks: { ...line, size: 4 },
    font: "11px system-ui",
  };
  const ticks = isLogarithmic ? { splits: logarithmicTicks, filter: (_plot, all) => all } : {};
  return [
    { ...shared, size: 24, space: 60, incrs: WHOLE_STEPS },
    { ...shared, ...ticks, size: 56, space: 24, values: (_plot, all) => all.map(brief) },
  ];
}

export class Chart {
  #plot;
  #isLogarithmic;

  /** `lines` have a label, the name of a colour, and any of uPlot's settings for a series. */
  constructor(parent, { title, height, isLogarithmic, lines, bands = [] }) {
    this.#isLogarithmic = isLogarithmic;
    const heading = element("h3", {}, isLogarithmic ? `${title}, log scale` : title);
    this.frame = element("figure", {}, heading);
    parent.append(this.frame);
    const series = lines.map(({ colour: name, ...line }) => ({
      stroke: colour(name),
      spanGaps: true,
      value: (plot, value, index, place) =>
        brief(place == null ? plot.data[index]?.findLast((each) => each != null) : value),
      ...line,
    }));
    const options = {
      width: 300,
      height,
      scales: {
        x: { time: false, range: (_plot, low, high) => [low ?? 0, Math.max(high, low + 1)] },
        y: { distr: isLogarithmic ? LOGARITHMIC : 1, range: paddedRange(isLogarithmic) },
      },
      axes: axes(isLogarithmic),
      series: [
        { label: "generation", value: (plot, value) => value ?? plot.data[0]?.at(-1) ?? "–" },
        ...series,
      ],
      bands: bands.map((between) => ({ series: between, fill: colour("--band") })),
      cursor: { y: false, drag: { x: false } },
    };
    this.#plot = new uPlot(options, [[], ...lines.map(() => [])], this.frame);
    new ResizeObserver(() => this.#plot.setSize({ width: this.frame.clientWidth, height })).observe(
      this.frame,
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
      this.#plot.redraw(true, true),
    );
  }

  show(generations, lines) {
    const drawable = (value) => (this.#isLogarithmic && value <= 0 ? null : value);
    this.#plot.setData([generations, ...lines.map((values) => values.map(drawable))]);
  }
}
