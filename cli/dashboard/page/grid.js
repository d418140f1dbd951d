// The torus of cells, now or at an earlier generation.

import { category, heat } from "./colours.js";
import { byId, chooseByArrows, element, markChosen, setText, showItems } from "./dom.js";
import { Timeline } from "./timeline.js";
import { brief } from "./wording.js";

const LEGEND =
  "Scores are FID on the cell's own niche. An arrow marks a generator taken from a neighbour.";
const ARROWS = ["→", "↘", "↓", "↙", "←", "↖", "↑", "↗"];

/** An arrow from a neighbour towards the cell, the nearer way round the torus. */
function arrow([rows, columns], cell, parent) {
  if (parent == null || parent === cell) return "";
  const step = (from, to, size) => to - from - size * Math.trunc((2 * (to - from)) / (size + 1));
  const down = step(Math.floor(parent / columns), Math.floor(cell / columns), rows);
  const right = step(parent % columns, cell % columns, columns);
  return ARROWS.at(Math.round(Math.atan2(down, right) / (Math.PI / 4)));
}

/** A cell as its log has it at a frame, or at the last one before that has a line. */
function logged(details, cell, frame) {
  const columns = details?.cells[cell];
  const place = columns?.machine.slice(0, frame + 1).findLastIndex(Boolean) ?? -1;
  if (place < 0) return { generation: 0, score: null, machine: null };
  return {
    generation: details.generations[place],
    score: columns.score[place],
    machine: columns.machine[place],
    parent: columns.parent[place],
    origin: columns.origin[place],
  };
}

/** Where each score lies between the best and the worst that are shown, by ratio. */
function scaleOf(cells) {
  const scored = cells.filter((cell) => cell.score != null).toSorted((a, b) => a.score - b.score);
  const [best, worst] = [scored[0], scored.at(-1)];
  const logarithm = (score) => Math.log(Math.max(score, 1e-3 * worst.score));
  const fraction = (score) => {
    const span = logarithm(worst.score) - logarithm(best.score);
    return span > 0 ? (logarithm(score) - logarithm(best.score)) / span : 0.5;
  };
  return { best, worst: best?.score === worst?.score ? undefined : worst, fraction };
}

function fill(cell, scale, machines) {
  switch (byId("colouring").value) {
    case "machine":
      return cell.machine in machines ? category(machines[cell.machine].number) : "";
    case "origin":
      return cell.origin == null ? "" : category(cell.origin);
    default:
      return cell.score == null ? "" : heat(scale.fraction(cell.score));
  }
}

export function describeCell(cell, machines) {
  const node = machines[cell.machine]?.name ?? "no node";
  const { niche, generation, score } = cell;
  return `niche ${niche ?? "–"}, generation ${generation}, score ${brief(score)}, on ${node}`;
}

export class Grid {
  constructor(onChoice, redraw) {
    this.onChoice = onChoice;
    this.timeline = new Timeline(byId("time"), "The generation that the grid shows", redraw);
    byId("colouring").addEventListener("change", redraw);
    chooseByArrows(byId("grid"), onChoice);
  }

  /** Returns the cells as they are shown. The present ones are those of `lipnode status`. */
  show({ run, machines }, details, chosen) {
    const frame = this.timeline.show(details?.generations ?? []);
    const isNow = this.timeline.isFollowing;
    const cells = run.cells.map((cell) => {
      const past = logged(details, cell.cell, frame);
      return isNow ? { ...past, ...cell } : { ...cell, ...past };
    });
    const scale = scaleOf(cells);
    const [rows, columns] = run.grid ?? [1, 1];
    byId("grid").style.setProperty("--columns", columns);
    byId("grid").style.setProperty("--rows", rows);
    showItems(
      byId("grid"),
      cells,
      (number) => this.#makeCell(number),
      (button, cell) => {
        const [number, score, node] = button.children;
        setText(number, `${cell.cell}${arrow(run.grid, cell.cell, cell.parent)}`);
        setText(score, brief(cell.score));
        setText(node, machines[cell.machine]?.name ?? "no node");
        button.title = `cell ${cell.cell}: ${describeCell(cell, machines)}`;
        button.ariaLabel = button.title;
        button.style.backgroundColor = fill(cell, scale, machines);
        button.classList.toggle("worst", cell === scale.worst);
        button.classList.toggle("lost", isNow && run.state === "training" && !cell.owner);
        markChosen(button, cell.cell === chosen);
      },
    );
    this.#showLegend(cells, scale);
    return cells;
  }

  #makeCell(number) {
    const parts = [element("small"), element("b"), element("span")];
    return element("button", { type: "button", onclick: () => this.onChoice(number) }, ...parts);
  }

  #showLegend(cells, { best, worst }) {
    byId("scale").hidden = !worst || byId("colouring").value !== "score";
    if (worst) {
      setText(byId("best"), `best: cell ${best.cell}, ${brief(best.score)}`);
      setText(byId("worst"), `worst: cell ${worst.cell}, ${brief(worst.score)}`);
    }
    setText(byId("legend"), cells.length ? LEGEND : "The grid is not laid out yet.");
  }
}
