// Asks the server for one thing again and again.

const TIMEOUT_MS = 5000;

export function address(name, query) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `${name}?${new URLSearchParams(given)}`;
}

export class Poll {
  #tag = null;
  #timer = null;
  #round = 0;

  /** `where` gives the address, or null for none. `onValue` hears only of answers that differ. */
  constructor({ where, everyMs, onValue, onContact = () => {} }) {
    Object.assign(this, { where, everyMs, onValue, onContact });
    document.addEventListener("visibilitychange", () => this.now());
  }

  /** Asks at once, and for the answer even if it is the same as the last. */
  anew() {
    this.#tag = null;
    this.now();
  }

  /** Asks at once. An answer to an earlier question is dropped. */
  async now() {
    clearTimeout(this.#timer);
    const round = ++this.#round;
    const where = this.where();
    const answer = where && !document.hidden ? await this.#ask(where) : null;
    if (round !== this.#round) return;
    this.#timer = setTimeout(() => this.now(), this.everyMs);
    if (!answer) return;
    this.onContact(answer.isReached);
    if (answer.value) {
      this.#tag = answer.tag;
      this.onValue(answer.value);
    }
  }

  async #ask(where) {
    try {
      const response = await fetch(where, {
        headers: this.#tag ? { "If-None-Match": this.#tag } : {},
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (!response.ok) return { isReached: response.status === 304 };
      return { isReached: true, tag: response.headers.get("ETag"), value: await response.json() };
    } catch {
      return { isReached: false };
    }
  }
}
