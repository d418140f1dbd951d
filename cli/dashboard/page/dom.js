// Builds and changes elements. Names come from users and peers, so text only ever enters the page
// as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves unchanged text alone, so that a selection survives and a screen reader stays quiet. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Shows an element with this text, or hides it if there is none. */
export function showText(target, text) {
  setText(target, text ?? "");
  target.hidden = !text;
}

/** Gives a parent one child for each item. Children are reused, so that focus is not lost. */
export function showItems(parent, items, make, update) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(make(parent.children.length));
  items.forEach((item, place) => {
    update(parent.children[place], item, place);
  });
}

/** Makes a grid of buttons one stop for Tab, within which the arrow keys choose. */
export function chooseByArrows(parent, choose) {
  parent.addEventListener("keydown", (event) => {
    const buttons = [...parent.children];
    const columns = getComputedStyle(parent).gridTemplateColumns.split(" ").length;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const next =
      (buttons.indexOf(event.target) + steps[event.key] + buttons.length) % buttons.length;
    buttons[next].focus();
    choose(next);
  });
}

export function markChosen(button, isChosen) {
  button.ariaPressed = String(isChosen);
  button.tabIndex = isChosen ? 0 : -1;
}
