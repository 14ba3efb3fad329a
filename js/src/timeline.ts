import { h, legendKey, svg } from "./dom";
import { inView, nearest, type Range, readout } from "./figure";
import { HEIGHT, plot, type TimeScale, timeScale, upright } from "./plot";
import type { Row, TimelineData } from "./wire";

const LEAST_DRAG = 8;
const LEAST_ZOOM = 200;

/** The stacked timeline, with its readout under the pointer and its zoom. */
export class Timeline {
  private readonly picture = svg("g");
  private readonly overlay = svg("g");
  private readonly tip = h("div", { class: "gm-tip", hidden: "" });
  readonly element = h(
    "div",
    { class: "gm-timeline", role: "img", "aria-label": "Timeline of the ledger" },
    svg("svg", { width: "100%", height: HEIGHT }, this.picture, this.overlay),
    this.tip,
  );
  private shown?: { data: TimelineData; rows: Row[]; range: Range; cursor?: number };
  private width = 0;
  /** In pixels from the left edge: the pointer, and where it was pressed. */
  private pointer?: number;
  private pressed?: number;
  private readonly observer = new ResizeObserver((entries) => {
    this.width = entries.at(-1)?.contentRect.width ?? 0;
    this.draw();
  });

  constructor(private readonly onZoom: (range: Range | undefined) => void) {
    const { element } = this;
    const follow = (event?: PointerEvent) => {
      this.pointer = event && event.clientX - element.getBoundingClientRect().left;
      if (!event) this.pressed = undefined;
      this.drawPointer();
    };
    element.addEventListener("pointermove", follow);
    element.addEventListener("pointerleave", () => follow());
    element.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      follow(event);
      this.pressed = this.pointer;
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointerup", () => this.release());
    element.addEventListener("dblclick", () => onZoom(undefined));
    this.observer.observe(element);
  }

  show(data: TimelineData, rows: readonly Row[], range: Range, cursor?: number): void {
    this.shown = { data, rows: inView(rows, range), range, cursor };
    this.draw();
  }

  dispose(): void {
    this.observer.disconnect();
  }

  private draw(): void {
    if (!this.shown || !this.width) return;
    const { data, rows, range, cursor } = this.shown;
    this.picture.replaceChildren(...plot(data, rows, timeScale(range, this.width), cursor));
    this.drawPointer();
  }

  /** The scale for what the pointer does, which stops at the chart's edges. */
  private scale(): TimeScale | undefined {
    return this.shown && timeScale(this.shown.range, this.width).clamp(true);
  }

  private dragged(): Range | undefined {
    const [x, from, to] = [this.scale(), this.pressed, this.pointer];
    if (!x || from === undefined || to === undefined) return undefined;
    const [start, end] = [+x.invert(Math.min(from, to)), +x.invert(Math.max(from, to))];
    return x(end) - x(start) < LEAST_DRAG ? undefined : [start, end];
  }

  private release(): void {
    const range = this.dragged();
    this.pressed = undefined;
    this.drawPointer();
    if (range) this.onZoom([range[0], Math.max(range[1], range[0] + LEAST_ZOOM)]);
  }

  private drawPointer(): void {
    const [x, range, { shown, pointer }] = [this.scale(), this.dragged(), this];
    this.overlay.replaceChildren();
    this.tip.hidden = true;
    if (!x || !shown || pointer === undefined) return;
    if (range) {
      this.overlay.append(upright(x(range[0]), x(range[1]), "gm-dragged"));
      return;
    }
    const row = nearest(shown.rows, +x.invert(pointer));
    if (!row) return;
    const figures = readout(shown.data, row).map(([key, figure]) =>
      h("div", {}, legendKey(key, h("strong", {}, figure))),
    );
    this.overlay.append(upright(x(row[0]), x(row[0]), "gm-cursor"));
    this.tip.replaceChildren(h("div", {}, new Date(row[0]).toLocaleString()), ...figures);
    this.tip.style.cssText =
      pointer < this.width / 2 ? `left:${pointer + 14}px` : `right:${this.width - pointer + 14}px`;
    this.tip.hidden = false;
  }
}
