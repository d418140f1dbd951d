// Samples of the mixture, a cell or a class over time, beside real ones. The server draws them
// when asked, and until it has, the run's own small picture stands in.

import { byId, chooseByArrows, element, markChosen, setText, showItems } from "./dom.js";
import { address, Poll } from "./polling.js";
import { Timeline } from "./timeline.js";
import { counted, sentence } from "./wording.js";

const PREVIEW_EVERY_MS = 10_000;
const PICTURES_KEPT = 100;
const REAL_SHOWN = 12;

/** Cuts one sample out of a strip of them. */
function paint(canvas, strip, { width, height }, place) {
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").drawImage(strip, 0, -place * height);
}

function showTiles(parent, tile, sources) {
  showItems(
    parent,
    sources,
    () => element("canvas"),
    (canvas, [strip, place]) => {
      paint(canvas, strip, tile, place);
    },
  );
}

const placesIn = (strip, tile) =>
  Array.from({ length: strip.height / tile.height }, (_, place) => place);

function nearestTitle(neighbours) {
  if (!neighbours) return "The chosen sample";
  const { searched, of } = neighbours;
  const among = searched < of ? `${searched.toLocaleString("en")} of the ` : "";
  const pictures = `${among}${counted(of, "real picture")}`;
  return `The chosen sample, and the nearest in pixels among ${pictures}`;
}

export class Samples {
  #run = null;
  #mayAsk = false;
  #subject = "";
  #film = { frames: [], error: "" };
  #classes = [];
  #chosen = 0;
  #pictures = new Map();
  #preview = { state: null, at: 0 };
  #drawing = 0;

  constructor(onCellChoice) {
    this.timeline = new Timeline(byId("film"), "The generation of the samples", () => this.#draw());
    this.poll = new Poll({
      where: () => (this.#mayAsk ? address("samples.json", this.#query()) : null),
      everyMs: 1000,
      onValue: (film) => {
        this.#film = film;
        this.#classes = film.classes;
        this.#showSubjects();
        this.#draw();
      },
    });
    byId("subject").addEventListener("change", ({ target }) => {
      this.choose(target.value);
      if (this.#query().cell) onCellChoice(Number(this.#query().cell));
    });
    chooseByArrows(byId("made"), (place) => this.#chooseSample(place));
    byId("preview").addEventListener("load", () => this.#draw());
    byId("preview").addEventListener("error", () => this.#draw());
  }

  /** Samples are asked for once the curves have come, which loading torch would slow. */
  show(run, hasCurves) {
    const isNew = run.id !== this.#run?.id;
    const mayNowAsk = hasCurves && !this.#mayAsk;
    this.#run = run;
    this.#mayAsk = hasCurves;
    if (mayNowAsk) this.poll.anew();
    if (isNew) {
      byId("preview").removeAttribute("src");
      byId("sheets").hidden = true;
      byId("plot").hidden = true;
      this.#preview = { state: null, at: 0 };
      this.#classes = [];
      this.choose("");
    }
    this.#showSubjects();
    this.#renewPreview();
  }

  /** A subject is the query that names it, such as `cell=3`. The whole mixture's is empty. */
  choose(subject) {
    this.#subject = subject;
    this.#film = { frames: [], error: "" };
    this.timeline.follow();
    this.#showSubjects();
    this.#draw();
    this.poll.anew();
  }

  #query() {
    return { run: this.#run.id, ...Object.fromEntries(new URLSearchParams(this.#subject)) };
  }

  #chooseSample(place) {
    this.#chosen = place;
    this.#draw();
  }

  #showSubjects() {
    const subjects = [
      ["", "the whole mixture"],
      ...this.#classes.map((name) => [`${new URLSearchParams({ class: name })}`, `class ${name}`]),
      ...this.#run.cells.map(({ cell }) => [`cell=${cell}`, `cell ${cell}`]),
    ];
    showItems(
      byId("subject"),
      subjects,
      () => element("option"),
      (option, [value, label]) => {
        option.value = value;
        setText(option, label);
      },
    );
    if (byId("subject").value !== this.#subject) byId("subject").value = this.#subject;
  }

  #renewPreview() {
    const { id, state, cells } = this.#run;
    const isOld = state === "training" && Date.now() > this.#preview.at + PREVIEW_EVERY_MS;
    const isNeeded = this.#film.frames.length === 0 && cells.some((cell) => cell.generation > 0);
    if (isNeeded && (isOld || state !== this.#preview.state)) {
      this.#preview = { state, at: Date.now() };
      byId("preview").src = address("preview.png", { run: id, at: this.#preview.at });
    }
  }

  #picture(name) {
    if (!name) return null;
    if (!this.#pictures.has(name)) {
      const image = element("img", { src: address("samples.png", { ...this.#query(), name }) });
      this.#pictures.set(
        name,
        image.decode().then(() => image),
      );
      if (this.#pictures.size > PICTURES_KEPT)
        this.#pictures.delete(this.#pictures.keys().next().value);
    }
    return this.#pictures.get(name).catch(() => {
      this.#pictures.delete(name);
      return null;
    });
  }

  async #draw() {
    const drawing = ++this.#drawing;
    const { frames, error } = this.#film;
    const frame = frames[this.timeline.show(frames.map((each) => each.generation))];
    const names = [frame?.made, frame?.real, frame?.nearest, frame?.plot];
    const [made, real, nearest, plot] = await Promise.all(names.map((name) => this.#picture(name)));
    if (drawing !== this.#drawing) return;
    // Another subject's samples stay, faded, so that the page does not jump while these are drawn.
    const isSwitching = !frame && !error && !(byId("sheets").hidden && byId("plot").hidden);
    byId("samples").ariaBusy = String(isSwitching);
    if (!isSwitching) this.#showFrame(frame, { made, real, nearest, plot });
  }

  #showFrame(frame, { made, real, nearest, plot }) {
    const hasPreview = !frame && byId("preview").naturalWidth > 0;
    byId("preview").hidden = !hasPreview;
    byId("sheets").hidden = !made;
    byId("plot").hidden = !plot;
    if (plot) byId("plot").src = plot.src;
    if (made) this.#showSheets(frame, made, real, nearest);
    const waiting = hasPreview ? "drawing larger samples" : "no samples yet";
    setText(
      byId("samples-note"),
      sentence(this.#film.error || (frame ? frame.whyNoData : waiting)),
    );
  }

  #showSheets({ tile, neighbours }, made, real, nearest) {
    const make = (place) => {
      const onclick = () => this.#chooseSample(place);
      return element(
        "button",
        { type: "button", ariaLabel: `sample ${place}`, onclick },
        element("canvas"),
      );
    };
    showItems(byId("made"), placesIn(made, tile), make, (button, place) => {
      paint(button.firstChild, made, tile, place);
      markChosen(button, place === this.#chosen);
    });
    byId("real-part").hidden = !real;
    const realPlaces = real ? placesIn(real, tile).slice(0, REAL_SHOWN) : [];
    showTiles(
      byId("real"),
      tile,
      realPlaces.map((place) => [real, place]),
    );
    const count = nearest ? neighbours.count : 0;
    const near = Array.from({ length: count }, (_, rank) => [nearest, this.#chosen * count + rank]);
    showTiles(byId("nearest"), tile, [[made, this.#chosen], ...near]);
    setText(byId("nearest-title"), nearestTitle(nearest && neighbours));
  }
}
