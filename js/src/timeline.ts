import { Chart } from "./chart";
import { fillTraces, placeMarks, type Range } from "./figure";
import type { Figure, Row } from "./wire";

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

  show(template: Figure, rows: readonly Row[], range: Range, cursor?: number): void {
    const { l = 0, r = 0 } = template.layout.margin ?? {};
    const width = Math.max(1, this.element.clientWidth - l - r);
    const data = fillTraces(template.data, rows, range);
    const shapes = placeMarks(template.layout.shapes ?? [], range, width);
    if (cursor !== undefined) {
      const line = { color: "#8c929c", width: 1.5 };
      shapes.push({ type: "line", yref: "paper", x0: cursor, x1: cursor, y0: 0, y1: 1, line });
    }
    const xaxis = { ...template.layout.xaxis, range: [...range] };
    this.chart.show({ data, layout: { ...structuredClone(template.layout), xaxis, shapes } });
  }

  dispose(): void {
    this.chart.dispose();
  }
}
