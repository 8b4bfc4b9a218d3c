"use strict";
// Whatever comes from the cluster enters the page as a text node, and never as markup.

const refreshMs = 2000;
const nearCeilingPercent = 15;
const manyNodes = 12;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function get(path) {
  // An address with a password in it cannot be the base of a request.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(15000) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const excess = (node) => Math.max(...node.loads.map((load) => load.percent ?? 0)) - node.ceiling_percent;

function serviceButtons(counts) {
  return Object.keys(counts).sort().map((name) => {
    const button = element("button", "", counts[name] > 1 ? `${name} ×${counts[name]}` : name);
    button.addEventListener("click", () => explain(name));
    return button;
  });
}

function loadRow(load, ceiling) {
  const name = element("span", "", load.resource);
  if (load.percent === null) return [name, element("span", "figure", load.text)];
  const level = load.percent > ceiling ? "over" : load.percent > ceiling - nearCeilingPercent ? "near" : "";
  const bar = element("span", `bar ${level}`);
  bar.title = load.text;
  bar.style.setProperty("--load", `${Math.min(load.percent, 100)}%`);
  bar.style.setProperty("--ceiling", `${ceiling}%`);
  return [name, bar, element("b", "", `${load.percent}%`)];
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function chart(node) {
  // A point below zero is a gap.
  const line = (points) => points.map((percent, i) =>
    percent < 0 ? "" : `${points[i - 1] >= 0 ? "L" : "M"}${100 * i / Math.max(1, points.length - 1)} ${100 - Math.min(percent, 100)}`).join("");
  const svg = shape("svg", { viewBox: "0 -2 100 104", preserveAspectRatio: "none", role: "img", "aria-label": "Recent CPU and memory load" });
  svg.append(shape("path", { class: "ceiling", d: `M0 ${100 - node.ceiling_percent}H100` }));
  for (const resource of ["cpu", "memory"]) {
    const now = node.loads.find((load) => load.resource === resource).percent ?? -1;
    svg.append(shape("path", { class: resource, d: line([...(node.trend[resource] ?? [now]), now]) }));
  }
  return svg;
}

const labelsOf = (node) => Object.entries(node.labels ?? {}).map(([key, value]) => `${key}=${value}`);

// Cards are kept and only their changed parts replaced, so that focus and scrolling survive a refresh.
const cards = new Map();

function update(parent, value, draw) {
  const key = JSON.stringify(value);
  if (parent.drawn === key) return;
  parent.drawn = key;
  parent.replaceChildren(...draw(value));
}

function card(node) {
  if (!cards.has(node.name)) cards.set(node.name, element("article", "node", element("div", ""), element("div", "tasks")));
  const made = cards.get(node.name);
  const isOver = node.state === "ready" && excess(node) > 0;
  made.classList.toggle("over", isOver);
  update(made.firstChild, node, () => [
    element("div", "title", element("h3", "", node.name),
      element("span", `state ${isOver ? "over" : node.state}`, isOver ? "over the ceiling" : node.state)),
    element("p", "about", [node.role, `class ${node.class}`, ...labelsOf(node)].join(" · ")),
    element("div", "loads", ...node.loads.flatMap((load) => loadRow(load, node.ceiling_percent))),
    chart(node),
  ]);
  update(made.lastChild, node.tasks, (tasks) => Object.keys(tasks).length ? serviceButtons(tasks) : [element("span", "about", "No tasks")]);
  return made;
}

function moveItem(move, isPast) {
  const what = move.service ? `${move.service}: ${move.from} → ${move.to}` : move.from;
  const title = element("div", "title", element("span", "", isPast ? element("b", move.outcome, `${move.outcome} `) : "", what));
  if (isPast) title.append(element("time", "", new Date(move.at).toLocaleString()));
  return element("li", "", title, element("p", "about", [move.cause, move.reason, move.detail].filter(Boolean).join(" · ")));
}

let overview;

function drawNodes() {
  if (!overview) return;
  const wanted = byId("filter").value.trim().toLowerCase();
  const nodes = overview.nodes.filter((node) =>
    [node.name, ...labelsOf(node), ...Object.keys(node.tasks)].some((text) => text.toLowerCase().includes(wanted)));
  if (byId("order").value === "load") nodes.sort((a, b) => excess(b) - excess(a));
  const shown = nodes.map(card), grid = byId("nodes");
  if (!shown.length) shown.push(element("p", "empty", "No node matches."));
  if (shown.length !== grid.children.length || shown.some((made, i) => made !== grid.children[i])) grid.replaceChildren(...shown);
  for (const name of cards.keys()) if (!overview.nodes.some((node) => node.name === name)) cards.delete(name);
}

function draw() {
  const { nodes, unplaced } = overview;
  const tasks = nodes.flatMap((node) => Object.values(node.tasks)).reduce((sum, count) => sum + count, 0);
  byId("summary").textContent = [
    counted(nodes.length, "node"), counted(tasks, "task"), `${nodes.filter((node) => excess(node) > 0).length} over the ceiling`,
    `strategy ${overview.strategy}`, `automatic moves: ${overview.rebalance}`,
  ].join(" · ");
  update(byId("warnings"), overview.warnings, (warnings) => warnings.map((text) => element("li", "", text)));
  byId("unplaced").hidden = !Object.keys(unplaced).length;
  update(byId("unplaced"), unplaced, () => ["Waiting for a node:", ...serviceButtons(unplaced)]);
  for (const [id, none] of [["proposed", "No move would pay for its restart."], ["past", "Nothing has been moved."]]) {
    update(byId(id), overview[id], (moves) => moves.length ? moves.map((move) => moveItem(move, id === "past")) : [element("li", "empty", none)]);
  }
  // Below many nodes, nobody would find the moves.
  if (nodes.length > manyNodes && !byId("timeline").nextElementSibling) byId("nodes").before(byId("moves"), byId("timeline"));
  drawNodes();
}

async function explain(service) {
  const { strategy, facts, verdicts } = await get(`v1/explain?service=${encodeURIComponent(service)}`)
    .catch((error) => ({ facts: [error.message], verdicts: [] }));
  byId("why-title").textContent = strategy ? `${service}, scored by ${strategy}` : service;
  byId("facts").replaceChildren(...facts.map((text) => element("li", "", text)));
  byId("verdicts").replaceChildren(...verdicts.map((v) => element("tr", "",
    ...[v.node, v.replicas, v.score?.toPrecision(3) ?? "–"].map((text) => element("td", "", String(text))),
    element("td", v.score === null ? "rejected" : "", v.why))));
  if (!byId("why").open) byId("why").showModal();
}

async function refresh() {
  let fault = "";
  try {
    if (!document.hidden || !overview) {
      overview = await get("v1/overview");
      draw();
    }
  } catch (error) {
    fault = `${overview ? "This is out of date" : "There is nothing to show"}: ${error.message}`;
  }
  byId("fault").hidden = !fault;
  byId("fault").textContent = fault;
  document.body.classList.toggle("outdated", Boolean(fault));
  setTimeout(refresh, refreshMs);
}

byId("filter").addEventListener("input", drawNodes);
byId("order").addEventListener("change", drawNodes);
byId("close").addEventListener("click", () => byId("why").close());
refresh();
