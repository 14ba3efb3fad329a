import bar from "plotly.js/lib/bar";
import Plotly from "plotly.js/lib/core";
import heatmap from "plotly.js/lib/heatmap";
import treemap from "plotly.js/lib/treemap";
import { h } from "./dom";
import type { Figure } from "./wire";

Plotly.register([bar, heatmap, treemap]);

type Listener = (event: never) => unknown;

/** A plotly chart that follows its width, and does no work while it has none. */
export class Chart {
  readonly element: HTMLElement;
  private figure?: Figure;
  private width = 0;
  private readonly observer = new ResizeObserver(() => {
    if (this.element.clientWidth !== this.width) requestAnimationFrame(() => this.draw());
  });

  constructor(
    label: string,
    private pending: Record<string, Listener> = {},
    private readonly config: object = {},
  ) {
    this.element = h("div", { class: "gm-chart", role: "img", "aria-label": label });
    this.observer.observe(this.element);
  }

  show(figure: Figure): void {
    this.figure = figure;
    this.draw();
  }

  private draw(): void {
    this.width = this.element.clientWidth;
    if (!this.figure || !this.width) return;
    const font = { size: 11, family: getComputedStyle(this.element).fontFamily };
    const layout = { ...this.figure.layout, font, width: this.width };
    const config = { displayModeBar: false, showTips: false, typesetMath: false, ...this.config };
    void Plotly.react(this.element, this.figure.data, layout, config);
    const emitter = this.element as HTMLElement & { on(name: string, listener: Listener): void };
    for (const [name, listener] of Object.entries(this.pending)) emitter.on(name, listener);
    this.pending = {};
  }

  dispose(): void {
    this.observer.disconnect();
    this.figure = undefined;
    Plotly.purge(this.element);
  }
}
