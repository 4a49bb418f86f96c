// Building elements and formatting figures. Strings only ever become text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const find = (selector) => document.querySelector(selector);

// Without any credentials that the page's own address has, which fetch would refuse.
export const endpoint = (path) => new URL(path, location.origin + location.pathname);

const COLOURS = ["#e5a23c", "#4f9de8", "#3fbfa0", "#b085e8", "#e8749a", "#93b83f", "#5bc2dc"];
export const nodeColour = (index) => COLOURS[index % COLOURS.length];

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const count = (value) => compact.format(Math.round(value));

export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = units.findLastIndex((_, index) => index === 0 || value >= 999.5 * 1000 ** (index - 1));
  return `${compact.format(Math.round(value) / 1000 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? units.at(-1);
  return `${Math.floor(seconds / size)} ${unit}`;
}
