import { Chart } from "./chart";
import { placeMarks } from "./marks";
import type { Figure, Row } from "./wire";

export type Range = [number, number];

/** The stacked timeline. The kernel defines the chart; this pours the rows in. */
export class Timeline {
  private readonly chart: Chart;

  constructor(onZoom: (range: Range | undefined) => void) {
    const relayout = (change: Record<string, string>) => {
      const [from, to] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      const time = (text: string) =>
        new Date(text.padEnd(16, " 00:00".slice(text.length - 10)).replace(" ", "T")).getTime();
      if (from && to) onZoom([time(from), time(to)]);
    };
    const listeners = { plotly_relayout: relayout, plotly_doubleclick: () => onZoom(undefined) };
    this.chart = new Chart("Timeline of the ledger", listeners, { doubleClick: false });
  }

  get element(): HTMLElement {
    return this.chart.element;
  }

  show(template: Figure, rows: readonly Row[], [from, to]: Range, cursor?: number): void {
    // One row beyond each edge keeps the areas from ending short of it.
    const first = Math.max(0, rows.findIndex((row) => row[0] >= from) - 1);
    const beyond = rows.findIndex((row) => row[0] > to);
    const shown = rows.slice(first, beyond < 0 ? undefined : beyond + 1);
    // Given numbers, plotly first tries to read each one as a date's text.
    const x = shown.map((row) => new Date(row[0]));
    const data = template.data.map(({ meta, ...trace }) => {
      if (meta === undefined) return trace;
      const y = shown.map((row) => (row[meta] == null ? null : row[meta] / 1024));
      return {
        ...trace,
        x,
        y,
        visible: y.some(Boolean) || trace.yaxis !== undefined || meta === 1,
      };
    });
    const shapes = placeMarks(template.layout.shapes ?? [], [from, to]);
    if (cursor !== undefined) {
      const line = { color: "#8c929c", width: 1.5 };
      shapes.push({ type: "line", yref: "paper", x0: cursor, x1: cursor, y0: 0, y1: 1, line });
    }
    const xaxis = { ...template.layout.xaxis, range: [from, to] };
    this.chart.show({ data, layout: { ...structuredClone(template.layout), xaxis, shapes } });
  }

  dispose(): void {
    this.chart.dispose();
  }
}
