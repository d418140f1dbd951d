// The colours of scores and of machines. All are light enough for dark text, in either theme.

/** From blue for the best, at 0, through near white to orange, which the colour-blind can tell. */
export function heat(fraction) {
  const end = fraction < 0.5 ? "var(--best)" : "var(--worst)";
  return `color-mix(in oklab, ${end} ${Math.abs(200 * fraction - 100)}%, var(--middling))`;
}

/** Golden-angle steps keep neighbouring numbers apart. They skip red, which means a fault. */
export function category(number) {
  const hue = 50 + ((200 + number * 110.8) % 290);
  return `oklch(${number % 2 ? 0.84 : 0.74} 0.13 ${hue})`;
}
