import assert from "node:assert/strict";
import { test } from "node:test";
import { mebibytes, size } from "../src/format";
import { placeMarks } from "../src/marks";
import { COLUMN, mergeRows, type PackedStrip, unpack } from "../src/wire";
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
    placeMarks(marks, [0, 100]).map(({ x0, label }) => [x0, label]),
    [
      [99, { xanchor: "right" }],
      [94, {}],
      [51, { xanchor: "left" }],
      [50, {}],
    ],
  );
});
