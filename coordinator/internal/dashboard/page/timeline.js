"use strict";
// The events, each service's last day, and the traffic between services. It uses the helpers of app.js.

const timelineRefreshMs = 5000;

function eventItem(event) {
  const outcome = event.outcome === "done" ? "" : element("b", event.outcome, ` ${event.outcome}`);
  const title = element("span", "", element("b", "", event.kind), ` by ${event.who}`, outcome);
  return element("li", "", element("div", "title", title, element("time", "", new Date(event.at).toLocaleString())), element("p", "about", event.what));
}

function dayItem(service, timeline) {
  const width = 100 / service.replicas.length;
  // Each point is a step, and one without replicas is a gap.
  const steps = (points) => {
    const most = Math.max(...points) || 1;
    return points.map((value, i) => {
      const y = 100 - 100 * value / most;
      return service.replicas[i] ? `${service.replicas[i - 1] ? "L" : "M"}${i * width} ${y}H${(i + 1) * width}` : "";
    }).join("");
  };
  const svg = shape("svg", { viewBox: "0 -2 100 104", preserveAspectRatio: "none", role: "img", "aria-label": `Use and replicas of ${service.name}` });
  const from = new Date(timeline.from), span = new Date(timeline.until) - from;
  for (const event of timeline.events) {
    const x = 100 * (new Date(event.at) - from) / span;
    if (x < 0 || !event.changes.some((change) => change.service === service.name)) continue;
    const mark = shape("path", { class: "mark", d: `M${x} 0V100` }), title = shape("title", {});
    title.append(`${new Date(event.at).toLocaleTimeString()} ${event.what}`);
    mark.append(title);
    svg.append(mark);
  }
  const series = [["replicas", service.replicas, "replicas", 0], ["cpu", service.cpus, "CPU", 2], ["memory", service.memory_mib, "MiB", 0]];
  svg.append(...series.map(([name, points]) => shape("path", { class: name, d: steps(points) })));
  const peaks = series.map(([name, points, unit, digits]) => element("span", name, ` ${Math.max(...points).toFixed(digits)} ${unit}`.replace(" 1 replicas", " 1 replica")));
  return element("li", "", element("div", "title", element("span", "", service.name), element("span", "about", "at most", ...peaks)), svg);
}

function pairItem(pair) {
  const figures = `${pair.rate}, ${pair.local_percent.toFixed(0)}% on one node`;
  return element("li", "", element("div", "title", element("span", "", `${pair.a} ↔ ${pair.b}`), element("span", "about", figures)));
}

async function drawTimeline() {
  const filter = byId("filter").value.trim();
  // The overview reports an agent that does not answer.
  const timeline = await get(`v1/timeline?filter=${encodeURIComponent(filter)}`).catch(() => null);
  if (!timeline || filter !== byId("filter").value.trim()) return;
  const note = (text) => text ? [element("li", "empty", text)] : [];
  update(byId("events"), [timeline.events, timeline.error], () =>
    [...note(timeline.error ?? (timeline.events.length ? "" : "No events.")), ...timeline.events.map(eventItem)]);
  byId("talkers").hidden = timeline.traffic.length === 0;
  update(byId("traffic"), timeline.traffic, () => timeline.traffic.map(pairItem));
  update(byId("days"), timeline, () =>
    [...timeline.services.map((service) => dayItem(service, timeline)), ...note(timeline.more && `The filter finds ${counted(timeline.more, "more service")}.`)]);
}

byId("filter").addEventListener("input", drawTimeline);
setInterval(() => document.hidden || drawTimeline(), timelineRefreshMs);
drawTimeline();
