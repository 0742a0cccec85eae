// A reward model's scores against the replies' lengths, from webapp/pages/evals/preferences.py. A click opens the pair.
import { CONFIG, onGestures, plainLayout, token } from "./charts.js";

const { ids, right, scores, lengths, replies, differences } = JSON.parse(document.getElementById("length-data").textContent);
const minus = ([chosen, rejected]) => chosen.map((value, i) => value - rejected[i]);

function points(name, color, symbol, x, y, keep = () => true) {
  const kept = (values) => values.filter((_, i) => keep(i));
  return {
    name,
    x: kept(x),
    y: kept(y),
    customdata: kept(ids),
    mode: "markers",
    marker: { color: token(color), symbol, size: ids.length > 400 ? 5 : 7, opacity: 0.6 },
    hovertemplate: `${name}: %{y:.3~g} at %{x:,d} characters<extra></extra>`,
  };
}

function open(pair) {
  const query = new URLSearchParams(location.search);
  for (const name of ["show", "flagged", "page"]) query.delete(name);
  query.set("problem", pair);
  location.assign(`?${query}`);
}

function plot(id, traces, { trend }, [across, up]) {
  const element = document.getElementById(id);
  const isNew = !element.data;
  const line = { name: "Mean", ...trend, mode: "lines", line: { color: token("text"), width: 2 }, hoverinfo: "skip" };
  const axis = (text) => ({ title: { text, standoff: 6 }, gridcolor: token("line"), zerolinecolor: token("control-line"), automargin: true });
  const legend = { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" };
  const layout = { ...plainLayout(), showlegend: true, legend, hovermode: "closest", xaxis: axis(across), yaxis: axis(up) };
  Plotly.react(element, [...traces, line], layout, { ...CONFIG, doubleClick: "reset" });
  if (isNew) onGestures(element, { onPick: ({ customdata }) => open(customdata) });
}

function draw() {
  const [x, y] = [minus(lengths), minus(scores)];
  plot(
    "by-length",
    [points("Chosen", "series-0", "circle", lengths[0], scores[0]), points("Rejected", "series-1", "diamond", lengths[1], scores[1])],
    replies,
    ["Length in characters", "Score"],
  );
  plot(
    "by-difference",
    [points("Right", "good", "circle", x, y, (i) => right[i]), points("Wrong", "bad", "x", x, y, (i) => !right[i])],
    differences,
    ["Chosen minus rejected, in characters", "Margin"],
  );
}

draw();
addEventListener("themechange", draw);
