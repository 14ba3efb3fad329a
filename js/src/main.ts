/** The shared bundle: everything that draws. */
import { Dashboard } from "./dashboard";
import { renderCharts } from "./page";
import type { Model } from "./wire";

export { enhance, enhanceFrom } from "./page";

export function render(model: Model, host: HTMLElement): () => void {
  if (model.get("mark")) return renderCharts(model, host);
  const dashboard = new Dashboard(model, host);
  return () => dashboard.dispose();
}
