// Draws the charts of a rescore or a survey, which come with the page.
import { Chart } from "./charts.js";

const specs = JSON.parse(document.getElementById("rescore-charts").textContent);
const last = Math.max(1, ...specs.flatMap(({ curves }) => curves.map(({ x }) => x.at(-1) ?? 0)));
const whole = [-0.02 * last, 1.04 * last];
const view = { range: whole, smoothing: last > 40 ? 0.8 : 0 };

const handlers = {
  onZoom(range) {
    view.range = range ?? whole;
    draw();
  },
  onPick: ({ link, opens }, step) => location.assign(link + (new Map(opens).get(step) ?? step)),
};
const charts = specs.map((spec) => new Chart(spec, handlers));
const draw = () => charts.forEach((chart) => chart.draw(chart.spec.curves, view));

addEventListener("themechange", draw);
draw();
