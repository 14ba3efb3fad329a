import type { Shape } from "./wire";

/** The shares of the chart's width that a cell's label and a failure's label take. */
const CELL_LABEL = 0.035;
const FAILURE_LABEL = 0.09;

/** Returns the shapes in view. Of marks that stand close together, only the last keeps its label. */
export function placeMarks(shapes: readonly Shape[], [from, to]: [number, number]): Shape[] {
  const placed: Shape[] = [];
  let taken = Number.POSITIVE_INFINITY;
  for (const shape of shapes.toSorted((a, b) => (b.x0 ?? 0) - (a.x0 ?? 0))) {
    const at = ((shape.x0 ?? 0) - from) / (to - from);
    if (shape.xref !== "x") placed.push(shape);
    if (shape.xref !== "x" || at < 0 || at > 1) continue;
    if (taken - at < CELL_LABEL) {
      placed.push({ ...shape, label: {} });
    } else if (shape.y0 === 0) {
      placed.push(shape);
      taken = at - FAILURE_LABEL;
    } else if (at > 1 - CELL_LABEL) {
      // The chart's edge would cut the label off, so it goes on the other side of its line.
      placed.push({ ...shape, label: { ...shape.label, xanchor: "right" } });
      taken = at - CELL_LABEL;
    } else {
      placed.push(shape);
      taken = at;
    }
  }
  return placed;
}
