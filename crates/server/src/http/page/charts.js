// The rate graphs and the picture of the mesh.

import { nodeColour, svg } from "./dom.js";

export const WINDOW_MS = 60_000;
const NARROWEST_WINDOW_MS = 10_000;
const AXIS_WIDTH = 46;

function roundUp(value) {
  const step = 10 ** Math.floor(Math.log10(value));
  return step * [1, 2, 3, 4, 6, 8, 10].find((multiple) => multiple * step >= value);
}

// Stacks one band per node. Each sample is { time, values }, with a value for each node.
export function drawRates(target, samples, format) {
  const { width, height } = target.getBoundingClientRect();
  const upTo = (sample, nodes) => sample.values.slice(0, nodes).reduce((sum, value) => sum + value, 0);
  const ceiling = roundUp(Math.max(10, ...samples.map((sample) => upTo(sample, Infinity))));
  const newest = samples.at(-1);
  const right = width - AXIS_WIDTH;
  // The window widens as samples come, so that a new page is not mostly empty.
  const span = Math.min(WINDOW_MS, Math.max(NARROWEST_WINDOW_MS, newest ? newest.time - samples[0].time : 0));
  const x = (time) => right * Math.max(0, 1 - (newest.time - time) / span);
  const y = (value) => 8 + (height - 26) * (1 - value / ceiling);
  const outline = (nodes) => samples.map((sample) => `${x(sample.time)},${y(upTo(sample, nodes))}`);

  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    svg("line", { x1: 0, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: right + 6, y: y(value) + 3 }, format(value)),
  ]);
  const times = [
    svg("text", { x: 0, y: height - 3 }, `${Math.round(span / 1000)} s ago`),
    svg("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  ];
  const bands = (newest?.values ?? []).map((_, node) => {
    const [below, above] = [outline(node), outline(node + 1)];
    return svg("g", {},
      svg("polygon", { points: [...above, ...below.reverse()].join(" "), fill: nodeColour(node) }),
      svg("polyline", { points: above.join(" "), stroke: nodeColour(node) }));
  });
  // The lowest band goes on last, so that an idle node's line does not cover a busy one's.
  target.replaceChildren(...grid, ...times, ...bands.reverse());
}

// Each node draws its own half of a link, so a link that only one end has lost shows as such.
export function drawMesh(target, nodes) {
  const places = nodes.map((_, index) => {
    const angle = (2 * Math.PI * index) / nodes.length;
    if (nodes.length === 1) return { x: 0, y: 0 };
    return nodes.length === 3
      ? { x: 78 * Math.sin(angle), y: 22 - 70 * Math.cos(angle) }
      : { x: 70 * Math.sin(angle), y: -54 * Math.cos(angle) };
  });
  const halves = nodes.flatMap((node, from) => nodes.flatMap((peer, to) => {
    if (from === to) return [];
    const up = node.report?.links.some((link) => link.peer === peer.address && link.up);
    const [a, b] = [places[from], places[to]];
    const ends = { x1: a.x, y1: a.y, x2: (a.x + b.x) / 2, y2: (a.y + b.y) / 2 };
    return svg("line", { ...ends, class: up ? "good" : "bad" },
      svg("title", {}, `${node.address} to ${peer.address}: ${up ? "up" : "down"}`));
  }));
  const marks = nodes.map((node, index) => {
    const { x, y } = places[index];
    const labelY = y + (y < 0 ? -25 : 25);
    return svg("g", {},
      ...(node.role === "leader" ? [svg("circle", { cx: x, cy: y, r: 15, class: "halo" })] : []),
      svg("circle", { cx: x, cy: y, r: 12, fill: node.colour }),
      svg("text", { x, y: labelY, "text-anchor": "middle" }, node.label));
  });
  target.replaceChildren(...halves, ...marks);
}
