// A slider over a list of moments that grows. It follows the last until it is moved.

import { element, setText } from "./dom.js";

export class Timeline {
  #moments = [];
  // The moment that the user went back to, or undefined while following.
  #held;

  constructor(parent, title, onChange) {
    this.parent = parent;
    this.slider = element("input", { type: "range", min: 0, ariaLabel: title });
    this.label = element("output");
    this.latest = element("button", { type: "button" }, "Latest");
    parent.append(this.slider, this.label, this.latest);
    this.slider.addEventListener("input", () => {
      const isLast = this.slider.value === this.slider.max;
      this.#held = isLast ? undefined : this.#moments[this.slider.valueAsNumber];
      onChange();
    });
    this.latest.addEventListener("click", () => {
      this.follow();
      this.slider.focus();
      onChange();
    });
  }

  get isFollowing() {
    return this.#held === undefined;
  }

  follow() {
    this.#held = undefined;
  }

  /** Takes generations in order, where null is the result. Returns the place of the one to show. */
  show(moments) {
    this.#moments = moments;
    const isReached = (moment) => moment !== null && moment <= this.#held;
    const last = Math.max(0, moments.length - 1);
    const place = this.isFollowing ? last : Math.max(0, moments.findLastIndex(isReached));
    const text = moments[place] === null ? "the result" : `generation ${moments[place] ?? 0}`;
    this.parent.hidden = moments.length === 0;
    this.slider.hidden = moments.length < 2;
    this.slider.max = last;
    this.slider.value = place;
    this.slider.ariaValueText = text;
    setText(this.label, text);
    this.latest.hidden = moments.length < 2;
    this.latest.disabled = this.isFollowing;
    return place;
  }
}
