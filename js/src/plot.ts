/** Draws the timeline as SVG. plotly takes too long over each frame for a chart that moves. */
import { type ScaleTime, scaleLinear, scaleTime } from "d3-scale";
import { area, curveStepAfter, line } from "d3-shape";
import { svg } from "./dom";
import { type Band, heldUntil, inView, placeMarks, type Range, stack } from "./figure";
import type { Panel, Row, Share, TimelineData } from "./wire";

export const HEIGHT = 330;
const MARGIN = { left: 58, right: 38, top: 16, bottom: 22 };
const BOTTOM = HEIGHT - MARGIN.bottom;
const PIXELS_PER_TIME = 110;
const LEAST_PIXELS_PER_TIME = 90;
const PIXELS_PER_SIZE = 36;

export type TimeScale = ScaleTime<number, number>;

/** Returns the scale from time to pixels, counted from the chart's left edge. */
export function timeScale(range: Range, width: number): TimeScale {
  return scaleTime(range, [MARGIN.left, Math.max(MARGIN.left + 1, width - MARGIN.right)]);
}

function text(words: string, x: number, y: number, anchor: string, kind = ""): SVGElement {
  return svg("text", { x, y, "text-anchor": anchor, class: kind }, words);
}

function across(x: TimeScale, y: number, kind: string): SVGElement {
  const [x1, x2] = x.range() as Range;
  return svg("line", { x1, x2, y1: y, y2: y, class: kind });
}

function timeAxis(x: TimeScale): SVGElement[] {
  const [left, right] = x.range() as Range;
  const count = Math.max(2, (right - left) / PIXELS_PER_TIME);
  const ticks = x.ticks(count);
  const [first = 0, second = 0] = (ticks.length > 1 ? ticks : x.domain()).map(Number);
  const step = second - first;
  const pattern = step < 1e3 ? "%M:%S.%L" : step < 6 * 3600e3 ? "%H:%M:%S" : "%b %d, %H:%M";
  const format = x.tickFormat(count, pattern);
  // D3 rounds to whole steps, which can be closer than asked. Those kept stay kept as time moves.
  const every = Math.ceil(LEAST_PIXELS_PER_TIME / (x(second) - x(first)));
  return ticks
    .filter((time) => Math.round(+time / step) % every === 0)
    .map((time) => text(format(time), x(time), BOTTOM + 16, "middle"));
}

/** A share from 0 to 1 that holds until it is next read, with its axis on the right. */
function shareLine({ colour, points }: Share, x: TimeScale, [low, high]: Range, until: number) {
  const y = scaleLinear([0, 1.05], [low, high]);
  const path = line<Row>()
    .defined(([, share]) => share != null)
    .x(([time]) => x(time))
    .y(([, share]) => y(share ?? 0))
    .curve(curveStepAfter);
  const d = path(heldUntil(inView(points, x.domain().map(Number) as Range), until)) ?? "";
  const right = x.range()[1] ?? 0;
  return {
    shape: svg("path", { d, fill: "none", stroke: colour, "stroke-width": 1.5 }),
    labels: [0, 1].map((share) => text(`${share * 100}%`, right + 4, y(share) + 4, "start")),
  };
}

function panel(spec: Panel, rows: readonly Row[], x: TimeScale): SVGElement[] {
  const [left, right] = x.range() as Range;
  const [low, high] = spec.place.map((share) => BOTTOM - share * (BOTTOM - MARGIN.top)) as Range;
  const bands = stack(spec.layers, rows);
  const peak = (bands.at(-1) ?? []).reduce((most, [, , top]) => Math.max(most, top), 0);
  const top = Math.max(spec.limit ?? 0, peak) || 1024;
  const [unit, name] = top < 1024 ? [1, "MiB"] : [1024, "GiB"];
  const y = scaleLinear([0, top], [low, high]);
  const ticks = scaleLinear([0, top / unit], []).ticks(
    Math.max(1.5, (low - high) / PIXELS_PER_SIZE),
  );
  const fill = area<Band[number]>()
    .digits(1)
    .x(([time]) => x(time))
    .y0((point) => y(point[1]))
    .y1((point) => y(point[2]));
  const shapes = spec.layers.map(({ label, colour }, i) => {
    // A lone layer has an outline, so that a sliver still shows.
    const paint = { fill: colour, stroke: bands.length === 1 ? colour : "none" };
    return svg("path", { d: fill(bands[i] ?? []) ?? "", ...paint, "data-layer": label });
  });
  const share = spec.line && shareLine(spec.line, x, [low, high], rows.at(-1)?.[0] ?? 0);
  // An inner <svg> cuts off what lies beyond the time in view.
  const box = { x: left, width: right - left, viewBox: `${left} 0 ${right - left} ${HEIGHT}` };
  return [
    ...ticks.map((tick) => across(x, y(tick * unit), "gm-grid")),
    ...ticks.map((tick) => text(`${tick} ${name}`, left - 4, y(tick * unit) + 4, "end")),
    svg("svg", { ...box, height: HEIGHT }, ...shapes, ...(share ? [share.shape] : [])),
    ...(share?.labels ?? []),
    ...(spec.limit ? [across(x, y(spec.limit), "gm-limit")] : []),
    text(spec.caption, left, high - 4, "start", "gm-caption"),
  ];
}

function marks(data: TimelineData, x: TimeScale): SVGElement[] {
  const [left, right] = x.range() as Range;
  const firstPanel = BOTTOM - (data.panels[0]?.place[0] ?? 0) * (BOTTOM - MARGIN.top);
  return placeMarks(data.marks, x.domain().map(Number) as Range, right - left).map((mark) => {
    const [at, y2] = [left + mark.x, mark.failure ? BOTTOM : firstPanel];
    return svg(
      "g",
      { class: mark.failure ? "gm-failure" : "gm-cell" },
      svg("line", { x1: at, x2: at, y1: MARGIN.top, y2 }),
      text(mark.label, at, MARGIN.top - 4, mark.anchor),
    );
  });
}

/** Returns a band over all the panels: a cursor, or the time being dragged over. */
export function upright(from: number, to: number, kind: string): SVGElement {
  const across = { x: Math.min(from, to) - 0.75, width: Math.abs(to - from) + 1.5 };
  return svg("rect", { ...across, y: MARGIN.top, height: BOTTOM - MARGIN.top, class: kind });
}

export function plot(
  data: TimelineData,
  rows: readonly Row[],
  x: TimeScale,
  cursor?: number,
): SVGElement[] {
  const [left, right] = x.range() as Range;
  const at = cursor === undefined ? Number.NaN : x(cursor);
  return [
    ...data.panels.flatMap((spec) => panel(spec, rows, x)),
    ...(left <= at && at <= right ? [upright(at, at, "gm-cursor")] : []),
    ...marks(data, x),
    ...timeAxis(x),
  ];
}
