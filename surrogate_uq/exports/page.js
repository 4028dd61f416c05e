// The page of an export. STEPS, before this, holds the functions that make one prediction.
const DATA = JSON.parse(document.getElementById("data").textContent);
const SLICE_MS = 40; // of computing between two drawings, so that the sliders stay responsive
const MARGIN = { left: 52, right: 12, top: 18, bottom: 20 };

const surrogate = (() => {
  const work = new Float64Array(DATA.work), tables = {};
  const arrays = { 0: new Float64Array(DATA.inputs.length) };
  for (const [node, [text, type]] of Object.entries(DATA.tables)) {
    const characters = atob(text), bytes = new Uint8Array(characters.length);
    for (let k = 0; k < bytes.length; k++) bytes[k] = characters.charCodeAt(k);
    arrays[node] = tables[node] = new (type === "<f8" ? Float64Array : Int32Array)(bytes.buffer);
  }
  for (const [node, ends] of Object.entries(DATA.places)) arrays[node] = work.subarray(...ends);
  const args = DATA.steps.map((nodes) => [tables[nodes[0]], ...nodes.map((node) => arrays[node])]);

  function predict(x) {
    arrays[0].set(x);
    STEPS.forEach((step, k) => step(...args[k]));
    const [mean, std, outside] = DATA.results.map((node) => Array.from(arrays[node]));
    return { mean, std, extrapolating: outside[0] !== 0 };
  }

  function check() {
    const { x, tolerance, extrapolating, ...expected } = DATA.checks;
    return x.every((point, row) => {
      const found = predict(point);
      const close = (key) => found[key].every((v, k) => fabs(v - expected[key][row][k]) <= tolerance[row][k]);
      return close("mean") && close("std") && found.extrapolating === extrapolating[row];
    });
  }

  return { predict, check, point: DATA.inputs.map((input) => input.start), current: null, pending: 0 };
})();
window.surrogate = surrogate;

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const child = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [key, value] of Object.entries(attributes)) child.setAttribute(key, value);
  child.textContent = text;
  return parent.appendChild(child);
}

// As many digits as a change of `step` shows in.
function format(value, step, trailingZeros = false) {
  const digits = floor(Math.log10(fabs(value))) - floor(Math.log10(step)) + 1;
  const text = value.toPrecision(Math.min(Math.max(digits || 1, 1), 12)), rounded = Number(text);
  if (rounded && (fabs(rounded) >= 1e6 || fabs(rounded) < 1e-3)) return rounded.toExponential();
  return trailingZeros && !text.includes("e") ? text : String(rounded);
}

function ticks(low, high, count) {
  const rough = (high - low) / count, power = pow(10, floor(Math.log10(rough)));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.9 * rough), first = Math.ceil(low / step);
  const length = Math.min(floor(high / step) - first + 1, count + 2) || 0;
  return Array.from({ length }, (_, k) => [(first + k) * step, format((first + k) * step, step)]);
}

// How an input's values are laid out, on its slider and on its charts alike.
function axisOf({ grid, levels = [], log: logarithmic = false, kind = "real" }) {
  let to = logarithmic ? Math.log10 : Number, from = logarithmic ? (t) => pow(10, t) : Number;
  if (levels.length) [to, from] = [(value) => grid.indexOf(value), (place) => grid[place]];
  const low = to(grid[0]), high = to(grid.at(-1));
  const marks = (count) => {
    if (levels.length) {
      const every = Math.ceil(levels.length / (count + 1));
      return levels.map((level, k) => [k, level]).filter(([k]) => k % every === 0);
    }
    if (!logarithmic) return ticks(low, high, count);
    return ticks(low, high, Math.min(count, high - low)).map(([t]) => [t, format(from(t), from(t))]);
  };
  return { to, from, low, high, marks, separate: kind === "categorical" };
}

// Samples are { at, mean, std, outside }, in order along the axis.
function chart(svg, title, axis, [low, high], samples, here) {
  const { width, height } = svg.size, { left, right, top, bottom } = MARGIN;
  const x = (t) => left + (width - left - right) * ((t - axis.low) / (axis.high - axis.low) || 0);
  const y = (v) => height - bottom - (height - top - bottom) * Math.min(Math.max((v - low) / (high - low), 0), 1);
  const path = (points, spread) => points.map((s) => `${x(s.at)},${y(s.mean + spread * s.std)}`).join(" ");
  svg.replaceChildren();
  add(svg, "text", { x: left, y: 11 }, title);
  for (const [value, text] of ticks(low, high, Math.round(height / 36))) {
    add(svg, "line", { class: "rule", x1: left, x2: width - right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, text);
  }
  let marks = axis.marks(Math.max(Math.round(width / 55), 2));
  const room = Math.max(floor((width - left) / 7.5 / marks.length), 4);
  if (!axis.separate && marks.some(([, text]) => text.length >= room - 1)) marks = marks.filter((_, k) => k % 2 === 0);
  for (const [t, text] of marks) {
    const shown = axis.separate && text.length > room ? `${text.slice(0, room - 1)}…` : text;
    const anchor = x(t) + 3.3 * shown.length > width ? "end" : "middle";
    add(svg, "text", { x: anchor === "end" ? width : x(t), y: height - 5, "text-anchor": anchor }, shown);
  }
  if (axis.separate) {
    for (const s of samples) {
      add(svg, "polyline", { class: "bar", points: `${path([s], -2)} ${path([s], 2)}` });
      add(svg, "circle", { class: "dot", cx: x(s.at), cy: y(s.mean), r: 3 });
    }
  } else {
    add(svg, "polygon", { class: "band", points: `${path(samples, 2)} ${path([...samples].reverse(), -2)}` });
    for (let start = 0, end = 1; end <= samples.length; end++) {
      if (end < samples.length && samples[end].outside === samples[start].outside) continue;
      const style = samples[start].outside ? "mean outside" : "mean";
      add(svg, "polyline", { class: style, points: path(samples.slice(start, end + 1), 0) });
      start = end;
    }
  }
  if (here) add(svg, "circle", { class: "here", cx: x(here.at), cy: y(here.mean), r: 5 });
}

// The range of the runs, which keeps a chart still as the sliders move, widened to hold `means`.
function range(outputs, means) {
  const low = Math.min(...outputs.map((k) => DATA.lowest[k]), ...means);
  const high = Math.max(...outputs.map((k) => DATA.highest[k]), ...means);
  const pad = 0.08 * (high - low || fabs(high) || 1);
  return [low - pad, high + pad];
}

// The places on a grid, in an order that halves the gaps again and again.
function coarseFirst(count) {
  const order = new Set([0, count - 1]);
  for (let parts = 2; order.size < count; parts *= 2)
    for (let k = 1; k < parts; k += 2) order.add(Math.round((k * (count - 1)) / parts));
  return [...order];
}

const curveCharts = DATA.curves.map(() => add(document.getElementById("curves"), "svg", { role: "img" }));
const panels = DATA.inputs.map((input, column) => {
  const section = add(document.getElementById("inputs"), "section"), axis = axisOf(input);
  const charts = DATA.curves.length ? [] : DATA.outputs.map(() => add(section, "svg", { role: "img" }));
  const whole = input.levels.length || (input.kind === "integer" && !input.log);
  const limits = { min: axis.low, max: axis.high, step: whole ? 1 : "any" };
  const slider = add(section, "input", { type: "range", ...limits, "aria-label": input.label });
  const label = add(section, "label", {}, input.label);
  const box = input.levels.length ? add(label, "select") : add(label, "input", { type: "number", step: "any" });
  input.levels.forEach((level, k) => add(box, "option", { value: input.grid[k] }, level));
  const set = (value) => {
    surrogate.point[column] = box.value = value;
    slider.value = axis.to(value);
    update(column);
  };
  slider.oninput = () => {
    const value = axis.from(Number(slider.value)), span = input.log ? value : axis.high - axis.low;
    set(input.levels.length ? value : input.kind === "integer" ? Math.round(value) : Number(format(value, span / 1e3)));
  };
  box.onchange = () => set(box.value === "" || (input.log && box.value <= 0) ? surrogate.point[column] : Number(box.value));
  [box.value, slider.value] = [input.start, axis.to(input.start)];
  return { column, axis, charts, grid: input.grid, found: [], waiting: [] };
});

function draw() {
  const { current, point } = surrogate, answer = document.getElementById("answer");
  const sample = (at, found, k) => ({ at, mean: found.mean[k], std: found.std[k], outside: found.extrapolating });
  // Sizes are read first, since reading one after each change would lay the page out again.
  for (const svg of document.querySelectorAll("svg")) svg.size = svg.getBoundingClientRect();
  answer.replaceChildren();
  DATA.curves.forEach((curve, k) => {
    const samples = curve.places.map((place, j) => sample(curve.grid[j], current, place));
    const limits = range(curve.places, samples.map((s) => s.mean));
    chart(curveCharts[k], `${curve.label}, against ${curve.coordinate}`, axisOf(curve), limits, samples);
  });
  (DATA.curves.length ? [] : DATA.outputs).forEach((name, k) => {
    const mean = current.mean[k], std = current.std[k];
    add(add(answer, "span", {}, name), "b", {}, `${format(mean, std / 5, true)} ± ${format(2 * std, std / 5, true)}`);
    const along = panels.map((p) => p.found.flatMap((found, j) => sample(p.axis.to(p.grid[j]), found, k)));
    const limits = range([k], along.flat().map((s) => s.mean));
    for (const { column, axis, charts } of panels) {
      const here = sample(axis.to(point[column]), current, k), samples = along[column];
      if (!axis.separate && axis.low < here.at && here.at < axis.high) samples.push(here);
      chart(charts[k], name, axis, limits, samples.sort((a, b) => a.at - b.at), here);
    }
  });
  const outside = current.extrapolating;
  add(answer, "small", { class: outside ? "warning" : "" }, outside ? "Outside the runs" : "Among the runs");
}

// A costly model's curves are drawn from fewer points at first, and filled in between events.
let timer;
function refine(started = performance.now(), rounds = 1) {
  do {
    for (const { column, grid, found, waiting } of panels.filter((panel) => panel.waiting.length)) {
      const place = waiting.shift();
      found[place] = surrogate.predict(surrogate.point.map((value, k) => (k === column ? grid[place] : value)));
    }
    surrogate.pending = panels.reduce((total, panel) => total + panel.waiting.length, 0);
  } while (surrogate.pending && (--rounds > 0 || performance.now() - started < SLICE_MS));
  draw();
  clearTimeout(timer);
  if (surrogate.pending) timer = setTimeout(() => refine());
}

// The curve along the input that moved stays as it is.
function update(moved) {
  const started = performance.now();
  surrogate.current = surrogate.predict(surrogate.point);
  for (const panel of panels.filter(({ column, charts }) => column !== moved && charts.length))
    [panel.found, panel.waiting] = [[], coarseFirst(panel.grid.length)];
  refine(started, 2); // both ends of each curve
}

const agrees = surrogate.check();
document.getElementById("check").textContent = `This browser ${agrees ? "reproduces" : "does NOT reproduce"} the library's answers at ${DATA.checks.x.length} check points.`;
document.getElementById("check").className = agrees ? "" : "warning";
update();
window.onresize = draw;
