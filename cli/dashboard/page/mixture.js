// The whole mixture: whether it is improving, how far it is from real data, and its weights.

import { Chart } from "./chart.js";
import { byId, element, setText, showItems } from "./dom.js";
import { brief, counted, percent, sentence } from "./wording.js";

const WHILE_OPEN = {
  improving: "Still improving",
  level: "Levelled off",
  worsening: "Getting worse",
};
const ONCE_ENDED = {
  improving: "Was still improving",
  level: "Had levelled off",
  worsening: "Was getting worse",
};
const OPEN_STATES = ["queued", "waiting", "training", "agreeing"];

const chart = new Chart(byId("mixture-chart"), {
  title: "FID against all the data",
  height: 220,
  isLogarithmic: true,
  lines: [
    { label: "mixture", colour: "--accent", width: 2 },
    { label: "real data", colour: "--good", dash: [6, 4], points: { show: false } },
    { label: "result", colour: "--ink", points: { show: true, size: 9 } },
  ],
});

// Stands in where a run has no curve of its mixture.
const meanChart = new Chart(byId("mixture-chart"), {
  title: "The cells' mean FID on their own niches",
  height: 220,
  isLogarithmic: true,
  lines: [{ label: "mean", colour: "--accent", width: 2 }],
});

function showTrend(run, trend) {
  const words = OPEN_STATES.includes(run.state) ? WHILE_OPEN : ONCE_ENDED;
  setText(byId("trend"), trend ? words[trend.direction] : "No trend yet");
  byId("trend").className = trend?.direction ?? "";
  if (!trend) {
    setText(byId("trend-note"), "It takes a few scores to tell.");
    return;
  }
  const whose = trend.of === "mixture" ? "Its score" : "The cells' mean score";
  const change = `${trend.change < 0 ? "fell" : "rose"} ${percent(Math.abs(trend.change))}`;
  setText(byId("trend-note"), `${whose} ${change} over the last quarter of the generations.`);
}

function showScore(run, curve, final) {
  const score = final ?? curve.scores.at(-1);
  setText(byId("score"), score == null ? "No score yet" : `FID ${brief(score)}`);
  const parts = [
    final == null && score != null && `At generation ${curve.generations.at(-1)}.`,
    curve.floor != null && `Real data would score about ${brief(curve.floor)}.`,
    run.scorer && `Lower is better; measured on ${run.scorer}.`,
  ];
  setText(byId("score-note"), parts.filter(Boolean).join(" "));
}

function showCurve(curve, final, lastGeneration) {
  const generations = [...curve.generations];
  if (final != null && !(generations.at(-1) >= lastGeneration)) generations.push(lastGeneration);
  chart.frame.hidden = curve.generations.length === 0;
  chart.show(generations, [
    generations.map((_, place) => curve.scores[place] ?? null),
    generations.map(() => curve.floor),
    generations.map((_, place) => (place === generations.length - 1 ? final : null)),
  ]);
}

function showWeights(result, isCurrent) {
  byId("weights").hidden = !result;
  const members = (result?.members ?? []).toSorted((a, b) => b.weight - a.weight);
  const whose = isCurrent ? "The result's" : "An earlier result's";
  const title = `${whose} ${counted(members.length, "generator")}, by weight`;
  setText(byId("weights-title"), result?.error ? sentence(result.error) : title);
  const make = () => element("li", {}, element("span"), element("progress"), element("span"));
  showItems(byId("members"), members, make, ({ children: [name, bar, share] }, member) => {
    setText(name, `cell ${member.cell}, generation ${member.generation}`);
    Object.assign(bar, { max: members[0].weight, value: member.weight });
    setText(share, `${(100 * member.weight).toFixed(1)}%`);
  });
}

export function showMixture(run, details) {
  const curve = details?.mixture ?? { generations: [], scores: [], floor: null };
  const isDone = run.state === "done";
  const final = run.result?.score ?? (isDone ? details?.result?.score?.fid : null) ?? null;
  showTrend(run, details?.trend);
  showScore(run, curve, final);
  showCurve(curve, final, details?.generations.at(-1) ?? 0);
  meanChart.frame.hidden = !(chart.frame.hidden && details?.generations.length > 1);
  if (!meanChart.frame.hidden) meanChart.show(details.generations, [details.mean]);
  showWeights(details?.result, isDone);
}
