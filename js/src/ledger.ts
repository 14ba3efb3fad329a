import { h, legendKey, piece } from "./dom";
import { mebibytes } from "./format";
import { COLUMN, type Frame, type Key, type Row } from "./wire";

function figure(value: string, label: string): HTMLElement {
  return h("div", {}, h("strong", {}, value), h("span", {}, label));
}

/** The headline figures and the ledger's bar, for one row. `frame` is absent in a replay. */
export function ledgerView(
  row: Row,
  parts: Key[],
  frame: Frame | null,
  fragmentation?: number | null,
): HTMLElement[] {
  const values = parts.map((_, i) => row[i + 1]);
  const reserved = (row[1] ?? 0) + (row[2] ?? 0);
  const retries = row[COLUMN.retries] ?? 0;
  const largest = (frame?.bound ? "≥ " : "") + mebibytes(row[COLUMN.largest]);
  const share = fragmentation == null ? "" : ` · fragmentation ${Math.round(fragmentation * 100)}%`;
  const efficiency = reserved
    ? `${Math.round(((row[COLUMN.requested] ?? 0) / reserved) * 100)}%`
    : "–";
  const remarks = ["", "", frame?.inferred ? " (inferred)" : ""];
  const keys = parts.map((part, i) =>
    legendKey(part, h("strong", {}, mebibytes(values[i])), remarks[i] ?? ""),
  );
  const pieces = parts.map((part, i) =>
    piece(part.colour, values[i] ?? 0, `${part.label}: ${mebibytes(values[i])}`),
  );
  return [
    h(
      "div",
      { class: "gm-figures" },
      figure(largest, `largest allocation that would succeed ${frame ? "now" : "then"}`),
      figure(mebibytes(row[COLUMN.stranded]), `stranded${share}`),
      figure(efficiency, `pool efficiency · ${retries} ${retries === 1 ? "retry" : "retries"}`),
    ),
    h("div", { class: "gm-bar", "aria-hidden": "true" }, ...pieces),
    h("div", { class: "gm-row gm-ledger" }, ...keys),
    ...(frame?.processes ?? []).map((text) => h("div", { class: "gm-quiet" }, text)),
  ];
}
