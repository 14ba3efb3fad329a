// The partial builds ship no types. This is all that gpumem uses of them.
declare module "plotly.js/lib/core" {
  const Plotly: {
    register(modules: unknown[]): void;
    react(host: HTMLElement, data: object[], layout: object, config: object): Promise<unknown>;
    purge(host: HTMLElement): void;
  };
  export default Plotly;
}
declare module "plotly.js/lib/bar";
declare module "plotly.js/lib/heatmap";
declare module "plotly.js/lib/treemap";
