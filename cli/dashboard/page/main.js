// Keeps what the server last said and what the user chose, and has each part of the page show it.

import { showCell } from "./cell.js";
import { showCluster } from "./cluster.js";
import { byId, setText, showText } from "./dom.js";
import { Grid } from "./grid.js";
import { showMixture } from "./mixture.js";
import { address, Poll } from "./polling.js";
import { Samples } from "./samples.js";
import { duration, sentence } from "./wording.js";

// The cluster and one run, as `lipnode status` has them.
let state = null;
// That run's curves and result, which take longer to come.
let details = null;
let detailsError = "";
let chosenCell = 0;
let lastContact = Date.now();
let isReached = true;

const samples = new Samples((cell) => {
  chosenCell = cell;
  show();
});

const grid = new Grid((cell) => {
  chosenCell = cell;
  samples.choose(`cell=${cell}`);
  show();
}, show);

const statePoll = new Poll({
  where: () => address("state.json", { run: location.hash.slice(1) || null }),
  everyMs: 1000,
  onValue: receiveState,
  onContact: (wasReached) => {
    isReached = wasReached;
    if (isReached) lastContact = Date.now();
    showStaleness();
  },
});

const detailsPoll = new Poll({
  where: () => state?.run && address("details.json", { run: state.run.id }),
  everyMs: 2000,
  onValue: (answer) => {
    details = answer.details;
    detailsError = answer.error;
    show();
  },
});

function receiveState(received) {
  const isNewRun = received.run?.id !== state?.run?.id;
  state = received;
  if (isNewRun) {
    details = null;
    detailsError = "";
    chosenCell = 0;
    grid.timeline.follow();
    detailsPoll.anew();
  }
  show();
}

function showStaleness() {
  const silence = {
    seconds: (Date.now() - lastContact) / 1000,
    reason: "`lipnode dashboard` does not answer",
  };
  const stale = isReached ? state?.stale : silence;
  const since =
    stale?.seconds == null
      ? "Nothing to show yet"
      : `Not up to date for ${duration(stale.seconds)}`;
  showText(byId("stale"), stale && sentence(`${since}: ${stale.reason}`));
  document.body.classList.toggle("stale", Boolean(stale));
}

function showHeader({ run, note }) {
  setText(byId("headline"), run?.headline ?? "no run");
  document.title = run ? `${run.name}: ${run.state}` : "lipnode";
  const warning = detailsError && `The curves are not up to date: ${detailsError}.`;
  showText(byId("note"), [note, warning].filter(Boolean).join(" "));
  Object.assign(byId("progress"), { hidden: !run, value: run?.progress ?? 0 });
  const download = byId("download");
  download.hidden = !details?.result?.members;
  download.href = address("mixture.safetensors", { run: run?.id });
  setText(
    download,
    run?.state === "done" ? "Download the mixture" : "Download the earlier mixture",
  );
}

function show() {
  showStaleness();
  showHeader(state);
  showCluster(state, details);
  byId("run").hidden = !state.run;
  if (!state.run) return;
  samples.show(state.run, details !== null);
  showMixture(state.run, details);
  const cells = grid.show(state, details, chosenCell);
  showCell(cells[chosenCell], state.machines, details);
}

addEventListener("hashchange", () => statePoll.anew());
statePoll.now();
