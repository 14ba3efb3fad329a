/** What the timeline shows, worked out with no page: its layers, its marks and its readout. */
import { mebibytes } from "./format";
import type { Key, Layer, Mark, Row, TimelineData } from "./wire";

export type Range = [number, number];
export type Band = [time: number, low: number, high: number][];
export type PlacedMark = Mark & { x: number; anchor: "start" | "end" };

const LETTER_WIDTH = 6.5;
const LABEL_GAP = 8;

/** Returns the points in view, and one beyond each edge so that nothing ends short of it. */
export function inView<Point extends Row>(points: readonly Point[], [from, to]: Range): Point[] {
  const before = points.findLastIndex(([time]) => time < from);
  const beyond = points.findIndex(([time]) => time > to);
  return points.slice(Math.max(0, before), beyond < 0 ? undefined : beyond + 1);
}

/** Returns the points, with the last one's figure repeated at a later time. */
export function heldUntil(points: readonly Row[], time: number): Row[] {
  const last = points.at(-1);
  return last && last[0] < time ? [...points, [time, last[1] ?? null]] : [...points];
}

/**
 * Returns each layer's band, from the bottom up. A row that knows none of them is passed over: with
 * expandable segments, stranded is known only when the map is read, and is not zero in between.
 */
export function stack(layers: readonly Layer[], rows: readonly Row[]): Band[] {
  const known = rows.filter((row) => layers.some(({ column }) => row[column] != null));
  let below: Band = [];
  return layers.map(({ column }) => {
    below = known.map((row, i) => {
      const low = below[i]?.[2] ?? 0;
      return [row[0], low, low + (row[column] ?? 0)];
    });
    return below;
  });
}

/** Returns the marks in view. Where labels would touch, a failure's wins, and then the later one. */
export function placeMarks(marks: readonly Mark[], [from, to]: Range, width: number): PlacedMark[] {
  const taken: Range[] = [];
  return marks
    .filter(({ time }) => from <= time && time <= to)
    .sort((a, b) => Number(b.failure) - Number(a.failure) || b.time - a.time)
    .map((mark) => {
      const x = ((mark.time - from) / (to - from)) * width;
      const length = mark.label.length * LETTER_WIDTH;
      // A failure is labelled before its line and a cell after, unless the edge is in the way.
      const before = mark.failure ? x >= length : x + length > width;
      const [left, right] = before ? [x - length, x] : [x, x + length];
      const free = taken.every(([a, b]) => right + LABEL_GAP <= a || b + LABEL_GAP <= left);
      if (free) taken.push([left, right]);
      return { ...mark, label: free ? mark.label : "", x, anchor: before ? "end" : "start" };
    });
}

export function nearest(rows: readonly Row[], time: number): Row | undefined {
  let best = rows[0];
  for (const row of rows)
    if (best && Math.abs(row[0] - time) < Math.abs(best[0] - time)) best = row;
  return best;
}

/** Returns one row's figures, in the order in which they are drawn from the top down. */
export function readout({ panels }: TimelineData, row: Row): [Key, string][] {
  return panels.flatMap(({ layers, line }) => {
    const figures = layers
      .toReversed()
      .map((layer): [Key, string] => [layer, mebibytes(row[layer.column])]);
    const share = line?.points.findLast(([time]) => time <= row[0])?.[1];
    if (line && share != null) figures.push([line, `${Math.round(share * 100)}% when last read`]);
    return figures;
  });
}
