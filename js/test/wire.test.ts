import assert from "node:assert/strict";
import { test } from "node:test";
import { mebibytes, size } from "../src/format";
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
