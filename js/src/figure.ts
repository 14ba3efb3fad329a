/** The timeline's figure: the kernel's template, filled with the rows and marks in view. */
import type { Figure, Row, Shape } from "./wire";

export type Range = [number, number];

/** The pixels that a cell's label and a failure's label take. */
const CELL_LABEL = 32;
const FAILURE_LABEL = 80;

/** Returns the traces, each with the column of the rows that its `meta` names. */
export function fillTraces(
  traces: Figure["data"],
  rows: readonly Row[],
  [from, to]: Range,
): Figure["data"] {
  // One row beyond each edge keeps the areas from ending short of it.
  const first = Math.max(0, rows.findIndex((row) => row[0] >= from) - 1);
  const beyond = rows.findIndex((row) => row[0] > to);
  const shown = rows.slice(first, beyond < 0 ? undefined : beyond + 1);
  // Given numbers, plotly first tries to read each one as a date's text.
  const x = shown.map((row) => new Date(row[0]));
  return traces.map(({ meta, ...trace }) => {
    if (meta === undefined) return trace;
    const y = shown.map((row) => (row[meta] == null ? null : row[meta] / 1024));
    const visible = y.some(Boolean) || trace.yaxis !== undefined || meta === 1;
    // A stack takes a missing figure for zero, and its hover would say so.
    const hovertemplate = y.includes(null)
      ? y.map((value) => (value === null ? "unknown" : trace.hovertemplate))
      : trace.hovertemplate;
    return { ...trace, x, y, visible, hovertemplate };
  });
}

/** Returns the shapes in view. Of marks that stand close together, only the last keeps its label. */
export function placeMarks(shapes: readonly Shape[], [from, to]: Range, width: number): Shape[] {
  const placed: Shape[] = [];
  let taken = Number.POSITIVE_INFINITY;
  for (const shape of shapes.toSorted((a, b) => (b.x0 ?? 0) - (a.x0 ?? 0))) {
    const at = (((shape.x0 ?? 0) - from) / (to - from)) * width;
    if (shape.xref !== "x") placed.push(shape);
    if (shape.xref !== "x" || at < 0 || at > width) continue;
    if (taken - at < CELL_LABEL) {
      placed.push({ ...shape, label: {} });
    } else if (shape.y0 === 0) {
      placed.push(shape);
      taken = at - FAILURE_LABEL;
    } else if (at > width - CELL_LABEL) {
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
