// A line chart over generations, drawn by uPlot in the page's colours.

import { element } from "./dom.js";
import { brief } from "./wording.js";

const LOGARITHMIC = 3;
// In pixels: between two ticks, and of a chart's height that is not for its lines.
const TICK_SPACE = 24;
const AXIS_ROOM = 40;
const BY_ROUNDNESS = [1, 3, 2, 5, 7, 1.5, 4, 6, 8, 9, 2.5, 1.2, 1.4, 1.6, 1.8, 1.1, 2.2, 3.5, 4.5];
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

/** Round values for a logarithmic axis, however few decades it spans: the roundest that fit. */
function logarithmicTicks(plot, _axis, low, high) {
  const leastGap = (TICK_SPACE * Math.log(high / low)) / (plot.height - AXIS_ROOM);
  const first = Math.floor(Math.log10(low));
  const count = Math.floor(Math.log10(high)) - first + 1;
  const decades = Array.from({ length: count }, (_, place) => 10 ** (first + place));
  const ticks = [];
  for (const value of BY_ROUNDNESS.flatMap((step) => decades.map((decade) => step * decade))) {
    const hasRoom = ticks.every((tick) => Math.abs(Math.log(value / tick)) >= leastGap);
    if (low <= value && value <= high && hasRoom) ticks.push(value);
  }
  return ticks.toSorted((a, b) => a - b);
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
    { ...shared, ...ticks, size: 56, space: TICK_SPACE, values: (_plot, all) => all.map(brief) },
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
