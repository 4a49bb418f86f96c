// Polls status.json and shows it.

import { drawMesh, drawRates, WINDOW_MS } from "./charts.js";
import { bytes, count, duration, endpoint, find, html, nodeColour } from "./dom.js";
import { listen } from "./tail.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const GRAPHS = { published: count, deliveries: count, delivered_bytes: bytes };

let earlierReports = new Map();
// Samples of { time, rates }, where rates maps a node's address to a rate for each graph.
let history = [];

// Rates go by each node's own clock, so a late answer makes no spike.
function recordRates(nodes) {
  const rates = new Map();
  for (const { address, report } of nodes) {
    const before = earlierReports.get(address);
    const seconds = (report?.uptime_ms - before?.uptime_ms) / 1000;
    if (!(seconds > 0)) continue;
    const rate = (name) => [name, Math.max(0, report[name] - before[name]) / seconds];
    rates.set(address, Object.fromEntries([...Object.keys(GRAPHS), "ack_waits", "ack_wait_us"].map(rate)));
  }
  earlierReports = new Map(nodes.map((node) => [node.address, node.report]));
  const time = performance.now();
  history = history.filter((sample) => time - sample.time < WINDOW_MS + POLL_MS);
  if (rates.size > 0) history.push({ time, rates });
  return rates;
}

function showGraphs(nodes) {
  for (const [name, format] of Object.entries(GRAPHS)) {
    const samples = history.map(({ time, rates }) =>
      ({ time, values: nodes.map((node) => rates.get(node.address)?.[name] ?? 0) }));
    const total = samples.at(-1)?.values.reduce((sum, value) => sum + value, 0);
    find(`#${name} b`).textContent = total === undefined ? "–" : format(total);
    drawRates(find(`#${name} svg`), samples, format);
  }
}

function swatch({ colour }) {
  const dot = html("span", { class: "swatch" });
  dot.style.background = colour;
  return dot;
}

function nodeRow(node, rates) {
  const { address, label, id, role, report } = node;
  const name = html("td", { title: `${address}\n${id ?? ""}` }, swatch(node), label);
  if (!report) return html("tr", {}, name, html("td", { class: "bad", colspan: 10 }, "unreachable"));
  const linked = report.links.filter((link) => link.up).length;
  const lags = report.links.map((link) => `${link.peer}: ${bytes(link.lag_bytes)} not yet acknowledged`);
  const wanted = ({ interests }) => (Number.isInteger(interests) ? count(interests) : "all");
  const tables = report.links.map((link) => `${link.peer} wants ${wanted(link)} channels and patterns`);
  const figures = [
    rates ? count(rates.published) : "–",
    rates ? count(rates.deliveries) : "–",
    rates?.ack_waits ? `${(rates.ack_wait_us / rates.ack_waits / 1000).toFixed(2)} ms` : "–",
    count(report.subscribers),
    bytes(report.backlog_bytes),
    count(report.keys),
    duration(report.uptime_ms / 1000),
  ];
  return html("tr", {}, name,
    html("td", { class: role }, role),
    html("td", { class: linked < report.links.length ? "bad" : "good", title: lags.join("\n") },
      `${linked}/${report.links.length}`),
    html("td", { title: tables.join("\n") }, report.links.map(wanted).join(" · ") || "–"),
    ...figures.map((figure) => html("td", {}, figure)));
}

function bar(share, label, figure) {
  const item = html("li", {}, label, html("span", {}, figure));
  item.style.setProperty("--share", `${100 * share}%`);
  return item;
}

function channelBar({ name, subscribers }, most) {
  const button = html("button", { title: name, value: name }, name);
  return bar(subscribers / most, button, count(subscribers));
}

// The bar fills as the subscriber nears the backlog at which it is closed.
function slowBar({ address, protocol, backlog_bytes, node }) {
  const label = html("span", { title: `on ${node.address}` },
    swatch(node), address, html("span", { class: "quiet" }, ` ${protocol}`));
  return bar(backlog_bytes / node.report.max_backlog, label, bytes(backlog_bytes));
}

// Leaves unchanged lists alone, so that focus and selection survive a poll.
function update(list, items) {
  const same = (item, index) => item.isEqualNode(list.children[index]);
  if (items.length !== list.children.length || !items.every(same)) list.replaceChildren(...items);
}

function setHealth(text, isGood) {
  Object.assign(find("#health"), { textContent: text, className: `pill ${isGood ? "good" : "bad"}` });
}

function showHealth(nodes) {
  const up = nodes.filter((node) => node.report);
  const troubles = [
    up.every((node) => node.role !== "leader") && "no leader",
    up.length === nodes.length && up.some((node) => node.report.links.some((link) => !link.up)) && "a link is down",
    up.some((node) => node.report.storage_error) && "a disk is failing",
  ].filter(Boolean);
  const summary = `${up.length} of ${nodes.length} ${nodes.length === 1 ? "node" : "nodes"} up`;
  setHealth([summary, ...troubles].join(", "), up.length === nodes.length && troubles.length === 0);
  const failing = up.filter((node) => node.report.storage_error);
  update(find("#problems"), failing.map((node) => html("li", {}, `${node.label}: ${node.report.storage_error}`)));
}

function addLabelsAndColours(nodes) {
  // Kubernetes names are long, and differ in their first part.
  const short = nodes.map((node) => node.address.replace(/^([a-z][^.:]*)\..*$/i, "$1"));
  const distinct = new Set(short).size === nodes.length;
  nodes.forEach((node, index) => {
    node.label = distinct ? short[index] : node.address;
    node.colour = node.report ? nodeColour(index) : "gray";
  });
}

function streamRow({ db, key, length, disk_bytes, group }) {
  const name = (text) => html("td", { class: "name", title: text }, html("bdi", {}, text));
  const stream = name(key);
  if (db > 0) stream.prepend(html("span", { class: "quiet" }, `db ${db} `));
  const optional = (value, format) => (Number.isFinite(value) ? format(value) : "–");
  const figures = [
    count(length),
    bytes(disk_bytes),
    optional(group?.lag, count),
    optional(group?.pending, count),
    optional(group?.oldest_pending_ms, (ms) => duration(ms / 1000)),
    optional(group?.consumers, count),
  ];
  return html("tr", {}, stream, name(group?.name ?? "–"), ...figures.map((figure) => html("td", {}, figure)));
}

function showStreams({ total, entries, disk_bytes, rows }) {
  find("#streams").hidden = total === 0;
  find("#streams h2 span").textContent = `· ${count(total)} with ${count(entries)} entries, ${bytes(disk_bytes)} on disk`;
  update(find("#streams tbody"), rows.map(streamRow));
}

function show({ address, version, term, nodes, channels, streams }) {
  addLabelsAndColours(nodes);
  const rates = recordRates(nodes);
  find("#about").textContent = `Seen from ${address} · version ${version} · term ${term}`;
  showHealth(nodes);
  showGraphs(nodes);
  showStreams(streams);
  drawMesh(find("#mesh"), nodes);
  update(find("#nodes tbody"), nodes.map((node) => nodeRow(node, rates.get(node.address))));
  update(find("#channels"), channels.map((channel) => channelBar(channel, channels[0].subscribers)));
  const behind = nodes.flatMap((node) => (node.report?.slowest ?? []).map((slow) => ({ ...slow, node })));
  behind.sort((a, b) => b.backlog_bytes - a.backlog_bytes);
  update(find("#slowest"), behind.slice(0, 5).map(slowBar));
}

async function fetchStatus() {
  const response = await fetch(endpoint("status.json"), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function poll() {
  const status = await fetchStatus().catch((error) => setHealth(`No answer from this node: ${error.message}`, false));
  setTimeout(poll, POLL_MS);
  document.body.classList.toggle("stale", !status);
  if (status) show(status);
}

find("#channels").addEventListener("click", ({ target }) => {
  if (target.matches("button")) listen("channel", target.value);
});
poll();
