import type { Key } from "./wire";

/** Strings become text nodes, so nothing of a user's is ever parsed as markup. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Record<string, string> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function svg(
  tag: string,
  attributes: Record<string, string | number> = {},
  ...children: (Node | string)[]
): SVGElement {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

export function button(label: string, action: () => void): HTMLButtonElement {
  const element = h("button", { type: "button" }, label);
  element.addEventListener("click", action);
  return element;
}

export function legendKey({ label, colour }: Key, ...after: (Node | string)[]): HTMLElement {
  const swatch = h("span", { class: "gm-swatch", style: `background:${colour}` });
  return h("span", { class: "gm-key" }, swatch, ` ${label} `, ...after);
}

export function piece(colour: string, share: number, title = ""): HTMLElement {
  return h("span", { class: "gm-piece", title, style: `background:${colour};flex:${share} 0 0` });
}

/** A notebook takes most keys as commands. These are ours while the focus is inside `element`. */
export function keepKeys(element: HTMLElement): void {
  element.dataset.lmSuppressShortcuts = "true";
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" && !event.shiftKey && !event.ctrlKey) event.stopPropagation();
  });
}
