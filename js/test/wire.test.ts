import assert from "node:assert/strict";
import { test } from "node:test";
import { fillTraces, placeMarks } from "../src/figure";
import { mebibytes, size } from "../src/format";
import { COLUMN, mergeRows, type PackedStrip, type Row, unpack } from "../src/wire";
import wire from "./wire.json";

test("writes sizes as Python does, unknown and large ones too", () => {
  for (const [bytes, text] of wire.sizes) assert.equal(size(bytes as number | null), text);
});

test("finds each figure where Python put it", () => {
  assert.equal(mebibytes(wire.row[COLUMN.stranded]), size(wire.stranded));
  const strip = unpack(wire.strip as PackedStrip);
  assert.equal(strip.size, wire.segment);
  assert.ok(strip.size > 2 ** 32);
});

test("joins coarse and fine rows by time", () => {
  assert.deepEqual(mergeRows([[1], [5]], [[3], [5]]).flat(), [1, 3, 5]);
});

test("keeps the marks' labels apart and inside the chart", () => {
  const marks = [-5, 50, 51, 94, 99].map((x0) => ({ xref: "x", x0, label: { xanchor: "left" } }));
  assert.deepEqual(
    placeMarks(marks, [0, 100], 900).map(({ x0, label }) => [x0, label]),
    [
      [99, { xanchor: "right" }],
      [94, {}],
      [51, { xanchor: "left" }],
      [50, {}],
    ],
  );
});

test("a narrow chart drops a label that a wide one has room for", () => {
  const marks = [70, 90].map((x0) => ({ xref: "x", x0, y0: x0 === 90 ? 0 : 0.5, label: { x0 } }));
  const labels = (width: number) => placeMarks(marks, [0, 100], width).map(({ label }) => label);
  assert.deepEqual(labels(900), [{ x0: 90 }, { x0: 70 }]);
  assert.deepEqual(labels(400), [{ x0: 90 }, {}]);
});

test("an unknown figure never reads as zero", () => {
  const rows: Row[] = [
    [1, 2048],
    [2, null],
    [3, 0],
  ];
  const [trace] = fillTraces([{ meta: 1, hovertemplate: "%{y}" }], rows, [0, 9]);
  assert.deepEqual(trace?.y, [2, null, 0]);
  assert.deepEqual(trace?.hovertemplate, ["%{y}", "unknown", "%{y}"]);
});
