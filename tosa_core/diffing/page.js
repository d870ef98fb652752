"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const ROW_HEIGHT = 24, LANE_WIDTH = 12, MOST_LANES = 12, CHART_MARGIN = 48, LEAST_BAR = 3;
const SEVERITY = { right: 0, unjudged: 1, rounding: 2, wrong: 3 };
const isWrong = (verdict) => SEVERITY[verdict?.status] >= SEVERITY.rounding;
let source, chosen = 0;

// Children that are strings become text nodes, so no name is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const worstAt = (row) => source.byRow.get(row)?.reduce((a, b) => (SEVERITY[b.status] > SEVERITY[a.status] ? b : a));
const address = (row, name = source.name) => `#${new URLSearchParams({ source: name, tensor: report.rows[row].name })}`;
const link = (row, text = report.rows[row].name, name = source.name) => html("a", { href: address(row, name) }, text);

// One operator a row. A result keeps its lane until its last reader, as a branch does in a commit graph.
function drawGraph() {
  const lastReader = report.rows.map((_, row) => row);
  for (const [row, each] of report.rows.entries()) {
    each.readers = [];
    for (const read of each.reads) report.rows[read].readers.push(row), (lastReader[read] = row);
  }
  const busyUntil = [];
  const lanes = report.rows.map((_, row) => {
    const free = busyUntil.findIndex((until) => until <= row);
    const lane = free >= 0 ? free : Math.min(busyUntil.length, MOST_LANES - 1);
    busyUntil[lane] = Math.max(busyUntil[lane] ?? 0, lastReader[row]);
    return lane;
  });
  const x = (row) => 24 + lanes[row] * LANE_WIDTH, y = (row) => (row + 0.5) * ROW_HEIGHT;
  const edges = report.rows.flatMap((each, row) =>
    each.reads.map((read) => `M${x(read)} ${y(read)}V${y(row) - 14}Q${x(read)} ${y(row)} ${x(row)} ${y(row)}`));
  const indent = 24 + busyUntil.length * LANE_WIDTH;
  for (const [row, each] of report.rows.entries()) {
    each.dot = svg("circle", { cx: x(row), cy: y(row) });
    each.item = html("li", { title: each.name }, html("b", {}, each.kind), html("span", {}, each.name), html("small", {}, each.type));
    each.item.onclick = () => choose(row, "nearest");
  }
  const size = { width: indent, height: report.rows.length * ROW_HEIGHT };
  fill(byId("edges"), size, [svg("path", { d: edges.join("") }), report.rows.map((each) => each.dot)]);
  fill(byId("rows"), { style: `--indent:${indent}px` }, [report.rows.map((each) => each.item)]);
}

// On a logarithmic scale. An error with no finite measure, as where there is no bound, reaches the top.
function drawChart() {
  const chart = byId("chart"), measure = byId("measure").value, { width, height } = chart.getBoundingClientRect();
  const powers = source.verdicts.map((each) => Math.log10(each[measure])).filter(Number.isFinite);
  const anchor = measure === "ratio" || !powers.length ? 0 : powers[0];
  const top = Math.floor(powers.reduce((a, b) => Math.max(a, b), anchor)) + 1;
  const bottom = Math.ceil(powers.reduce((a, b) => Math.min(a, b), anchor)) - 1;
  const base = height - 8, y = (power) => base - ((power - bottom) / (top - bottom)) * (base - 12);
  const step = (width - CHART_MARGIN - 4) / report.rows.length, x = (row) => CHART_MARGIN + row * step;
  const guide = (power, label, kind = "") => [
    svg("line", { x1: CHART_MARGIN, x2: width, y1: y(power), y2: y(power), class: kind }),
    svg("text", { x: 0, y: y(power) + 4 }, label),
  ];
  const tick = (power) => (report.decibels?.includes(measure) ? `${-10 * power} dB` : `1e${power}`);
  const bars = source.verdicts.map((each) => {
    const power = Math.log10(each[measure]), endless = each[measure] === "inf" || (each[measure] === null && each.error);
    const peak = Math.min(Number.isFinite(power) ? y(power) : endless ? y(top) : base, base - 2);
    return { ...each, peak, centre: x(each.row + 0.5), width: Math.max(step * 0.8, each.status === "right" ? 1 : LEAST_BAR) };
  }).sort((a, b) => SEVERITY[a.status] - SEVERITY[b.status] || b.peak - a.peak);
  const drawn = bars.map(({ centre, peak, width, status, heading, amount }) =>
    svg("rect", { x: centre - width / 2, y: peak, width, height: base - peak, class: status }, svg("title", {}, `${heading}: ${amount}`)));
  const cursorWidth = Math.max(step * 0.8, 1) + 6;
  chart.replaceChildren();
  fill(chart, {}, [
    svg("rect", { id: "cursor", class: "cursor", y: 4, height: base - 4, width: cursorWidth }),
    guide(top, tick(top)), guide(bottom, tick(bottom)), measure === "ratio" ? guide(0, "bound", "bound") : [], drawn,
  ]);
  chart.moveCursor = () => byId("cursor").setAttribute("x", x(chosen + 0.5) - cursorWidth / 2);
  chart.moveCursor();
  // Where several operators share a pixel, a click means the bar that is drawn on top.
  chart.onclick = (event) => {
    const at = event.clientX - chart.getBoundingClientRect().left, hit = bars[drawn.indexOf(event.target)];
    const near = bars.findLast((each) => Math.abs(each.centre - at) <= Math.max(step / 2, LEAST_BAR));
    choose((isWrong(hit) ? hit : near)?.row ?? Math.floor((at - CHART_MARGIN) / step));
    byId("scroller").focus({ preventScroll: true }); // so that the arrow keys reach a bar that this one hides
  };
}

function heatMap(grid, width, height, caption, describe) {
  const most = Math.max(...grid.flat());
  const cells = grid.flatMap((line, y) => line.flatMap((count, x) => !count ? [] :
    svg("rect", { x, y, width: 1, height: 1, "fill-opacity": 0.25 + (0.75 * count) / most }, svg("title", {}, `${describe(y, x)}: ${count} wrong`))));
  const box = { width, height, viewBox: `0 0 ${grid[0].length} ${grid.length}`, preserveAspectRatio: "none" };
  return html("figure", {}, html("figcaption", {}, caption), svg("svg", box, cells));
}

function errorMap({ shape, steps, by_axis, plane, grid }) {
  const at = (axis, bin) => steps[axis] > 1 ? `${bin * steps[axis]}:${Math.min((bin + 1) * steps[axis], shape[axis])}` : bin;
  const axes = by_axis.flatMap((counts, axis) => shape[axis] === 1 && shape.length > 1 ? [] :
    heatMap([counts], 256, 14, `axis ${axis}, 0 to ${shape[axis] - 1}`, (_, bin) => at(axis, bin)));
  const cell = 128 / Math.max(grid.length, grid[0].length), [down, across] = plane;
  const both = plane.length < 2 || plane.some((axis) => shape[axis] === 1) ? [] :
    heatMap(grid, Math.max(grid[0].length * cell, 32), Math.max(grid.length * cell, 32),
      `axis ${down} down, ${across} across`, (y, x) => `${at(down, y)}, ${at(across, x)}`);
  return [html("h3", {}, "Where the wrong elements lie"), html("div", { class: "maps" }, both, html("div", { class: "axes" }, axes))];
}

// Heights are logarithmic, so that a few outliers show beside millions of usual values.
function histogram({ caption, counts, ends, marks }) {
  const [width, height] = [320, 72], most = Math.log1p(Math.max(...counts)), step = width / counts.length;
  const bars = counts.flatMap((count, place) => {
    const tall = (height * Math.log1p(count)) / most;
    return !count ? [] : svg("rect", { x: place * step, y: 14 + height - tall, width: step, height: tall }, svg("title", {}, `${count} values`));
  });
  const lines = marks.flatMap(([label, share], place) => [
    svg("line", { x1: share * width, x2: share * width, y1: 14, y2: 14 + height }),
    svg("text", { x: share * width + (share > 0.85 ? -3 : 3), y: 11 + 12 * place, "text-anchor": share > 0.85 ? "end" : "start" }, label),
  ]);
  const ticks = ends.map((label, end) => svg("text", { x: end * width, y: height + 26, "text-anchor": end ? "end" : "start" }, label));
  return html("figure", { class: "histogram" }, html("figcaption", {}, caption), svg("svg", { width, height: height + 30 }, bars, lines, ticks));
}

function worstElements(worst) {
  const headings = ["index", "got", "expected", worst.some((each) => each.cells[3]) ? "allowed" : ""];
  const lines = worst.flatMap((each) => [
    html("tr", {}, each.cells.map((cell) => html("td", {}, cell))),
    html("tr", {}, html("td", { colspan: 4 }, each.inputs.map((input) => html("div", {}, input)))),
  ]);
  return [html("h3", {}, "Worst elements, with their inputs"), html("div", { class: "wide" }, html("table", {}, html("tr", {}, headings.map((each) => html("th", {}, each))), lines))];
}

function detail(verdict, row) {
  const links = (label, rows) => (rows.length ? [[label, rows.flatMap((each, place) => [place ? ", " : "", link(each)])]] : []);
  const facts = [
    ...(row.location ? [["source", row.location]] : []), ...verdict.facts, ...links("reads", row.reads), ...links("read by", row.readers),
  ];
  return html("article", { class: verdict.status },
    html("h2", {}, link(chosen, verdict.heading)),
    html("dl", {}, facts.flatMap(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
    verdict.histograms ? html("div", { class: "maps" }, verdict.histograms.map(histogram)) : [],
    verdict.map ? errorMap(verdict.map) : [], verdict.worst?.length ? worstElements(verdict.worst) : []);
}

function choose(place, block = "center") {
  const row = report.rows[place];
  if (!row) return;
  report.rows[chosen].item.classList.remove("chosen");
  chosen = place;
  row.item.classList.add("chosen");
  // Only the list scrolls, so that a narrow page stays where its reader has put it.
  const list = byId("scroller"), top = place * ROW_HEIGHT, lowest = top + ROW_HEIGHT - list.clientHeight;
  list.scrollTop = block === "center" ? (top + lowest) / 2 : Math.min(Math.max(list.scrollTop, lowest), top);
  history.replaceState(null, "", address(place));
  byId("chart").moveCursor();
  const unseen = { status: "", heading: `${row.kind} ${row.name}`, facts: [["type", row.type], ["error", "not compared"]], worst: [] };
  byId("detail").replaceChildren(...(source.byRow.get(place) ?? [unseen]).map((each) => detail(each, row)));
  byId("detail").scrollTop = 0;
}

function chooseNextWrong() {
  if (source.ranking) return choose(source.ranking[(source.ranking.indexOf(chosen) + 1) % source.ranking.length]);
  const rows = [...source.byRow.keys()].filter((row) => isWrong(worstAt(row))).sort((a, b) => a - b);
  choose(rows.find((row) => row > chosen) ?? rows[0]);
}

function show(shown, place) {
  source = shown;
  source.byRow = Map.groupBy(source.verdicts, (each) => each.row);
  const first = source.ranking ? worstAt(source.ranking[0]) : source.verdicts.find(isWrong), suspects = new Set(first?.suspects);
  for (const each of report.sources) each.tab.setAttribute("aria-pressed", each === source);
  report.rows.forEach((each, row) => {
    const verdict = worstAt(row), status = verdict?.status ?? "";
    each.item.className = `${status} ${row === first?.row ? "first" : suspects.has(row) ? "suspect" : ""}`;
    fill(each.dot, { class: status, r: isWrong(verdict) ? 6 : status ? 4 : 2.5 }, []);
  });
  byId("next").disabled = !first;
  byId("measure").value = source.measure;
  drawChart();
  choose(place ?? first?.row ?? source.verdicts.at(-1)?.row ?? 0);
}

// The address names a source and a tensor. Without them the page opens on its first headline.
function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1)), [headline] = report.headlines;
  const named = (name) => report.sources.find((each) => each.name === name);
  const row = report.rows.findIndex((each) => each.name === wanted.get("tensor"));
  show(named(wanted.get("source")) ?? named(headline?.source) ?? report.sources[0], row < 0 ? headline?.row : row);
}

// Exact names come first. A step of 0 goes to the best match, and 1 or -1 to the next or the one before.
function search(step) {
  const typed = byId("search").value.trim(), text = typed.toLowerCase();
  const rank = ({ name, layer, kind, location }) => [
    name === typed, name.toLowerCase() === text, layer?.toLowerCase() === text,
    [name, layer, kind, location].some((each) => each?.toLowerCase().includes(text)),
  ].indexOf(true);
  const ranks = report.rows.map(rank);
  const matches = text ? [...ranks.keys()].filter((row) => ranks[row] >= 0).sort((a, b) => ranks[a] - ranks[b]) : [];
  const now = matches.indexOf(chosen), place = step && now >= 0 ? (now + step + matches.length) % matches.length : 0;
  byId("search").classList.toggle("missed", Boolean(text) && !matches.length);
  byId("matches").textContent = matches.length ? `${place + 1} of ${matches.length}` : text ? "no match" : "";
  choose(matches[place]);
}

document.title = byId("title").textContent = report.title;
const headlines = report.headlines.map((each) => html("div", {}, `${each.label}: `, link(each.row, each.text, each.source)));
fill(byId("headline"), { class: report.ok ? "" : "wrong" }, headlines.length ? headlines : [report.conclusion]);
for (const each of report.sources) {
  each.tab = byId("sources").appendChild(html("button", {}, html("b", {}, each.name), html("small", {}, each.summary)));
  each.tab.onclick = () => show(each, chosen);
}
fill(byId("measure"), {}, Object.entries(report.measures).map(([value, label]) => html("option", { value }, label)));
fill(byId("legend"), {}, Object.entries(report.legend).map(([status, label]) => [html("i", { class: status }), label]));
byId("unmatched").hidden = !report.unmatched.length;
byId("unmatched").firstChild.append(`${report.labels?.unmatched ?? "Names in the dump that match no tensor"}: ${report.unmatched.length}`);
fill(byId("unmatched").lastChild, {}, [report.unmatched.map((name) => html("li", {}, name))]);
byId("next").textContent = report.labels?.next ?? "Next wrong";
byId("unmatched").after(...(report.notes ?? []).map((note) => html("div", {}, html("small", {}, note))));
byId("next").onclick = chooseNextWrong;
byId("search").oninput = () => search(0);
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") search(event.shiftKey ? -1 : 1);
});
byId("scroller").addEventListener("keydown", (event) => {
  const page = Math.floor(byId("scroller").clientHeight / ROW_HEIGHT), last = report.rows.length - 1;
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: last, Home: -last }[event.key];
  if (step) event.preventDefault(), choose(Math.min(Math.max(chosen + step, 0), last), "nearest");
});
byId("measure").onchange = window.onresize = drawChart;
window.onhashchange = followAddress;
drawGraph();
followAddress();
