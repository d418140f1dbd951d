// The lists of runs, nodes and events.

import { category } from "./colours.js";
import { byId, element, setText, showItems, showText } from "./dom.js";
import { brief, percent } from "./wording.js";

function outcome(run) {
  if (run.state === "training") return `training, ${percent(run.progress)}`;
  return run.score == null ? run.state : `${run.state}, FID ${brief(run.score)}`;
}

function showRuns({ runs, run: shown, whyRunsAreMissing: reason }) {
  showText(byId("runs-note"), reason && `Stored runs may be missing: ${reason}.`);
  const make = () =>
    element("li", {}, element("a", {}, element("b"), element("small"), element("span")));
  showItems(byId("runs"), runs, make, ({ firstChild: link }, run) => {
    const [name, id, state] = link.children;
    link.href = `#${run.id}`;
    link.ariaCurrent = String(run.id === shown?.id);
    setText(name, run.name);
    setText(id, run.id);
    setText(state, outcome(run));
    state.className = run.state;
  });
}

/** The nodes in the status, and then the machines that worked on the run and are not in it. */
function nodeRows({ nodes, machines, isLive, run }, shares) {
  const listed = nodes.map((node) => ({
    machine: node.machine,
    line: isLive || !node.live ? node.line : node.devices,
    isDead: !node.live,
  }));
  const workers = new Set([
    ...Object.keys(shares),
    ...(run?.cells ?? []).map((cell) => cell.machine),
  ]);
  const gone = [...workers]
    .filter((machine) => machine in machines && !nodes.some((node) => node.machine === machine))
    .map((machine) => ({ machine, line: isLive ? "no longer in the cluster" : "", isDead: false }));
  return [...listed, ...gone];
}

function showNodes(state, shares) {
  const make = () =>
    element("li", {}, element("i"), element("b"), element("span"), element("small"));
  showItems(byId("nodes"), nodeRows(state, shares), make, (item, row) => {
    const [dot, name, line, share] = item.children;
    const machine = state.machines[row.machine];
    item.className = row.isDead ? "dead" : "";
    dot.style.backgroundColor = category(machine.number);
    setText(name, machine.name);
    setText(line, row.line);
    setText(
      share,
      row.machine in shares ? `${percent(shares[row.machine])} of this run's training` : "",
    );
  });
}

function showEvents(events) {
  const make = () => element("li", {}, element("time"), element("span"));
  showItems(byId("events"), events.toReversed(), make, (item, event) => {
    const [time, text] = item.children;
    const date = new Date(1000 * event.time);
    item.className = event.kind;
    time.title = date.toLocaleString();
    setText(time, date.toLocaleTimeString([], { hourCycle: "h23" }));
    setText(text, event.text);
  });
}

export function showCluster(state, details) {
  showRuns(state);
  showNodes(state, details?.shares ?? {});
  showEvents(state.events);
}
