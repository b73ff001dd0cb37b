// Helpers for both pages. Elements are built from nodes and text, never from markup.

const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);

function setUp(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  setUp(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  setUp(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function setChildren(element, ...children) {
  element.replaceChildren();
  setUp(element, {}, children);
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const max = (numbers, initial = 0) => numbers.reduce((a, b) => Math.max(a, b), initial);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
// Names match without regard to case, - and _. Upper case also makes "ß" equal to "ss".
const fold = (name) => name.normalize("NFC").toLowerCase().toUpperCase().replace(/[-_]/g, "");
const tile = (figure, caption) => html("div", {}, html("b", {}, String(figure)), caption);

const definitions = (rows) => html("dl", {},
  rows.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));

// The first entries, and a button that shows the rest.
function shortList(list, entries, entry, limit) {
  const showAll = () => {
    setChildren(list, entries.map(entry));
    list.children[limit].focus();
  };
  setChildren(list, entries.slice(0, limit).map(entry),
    entries.length > limit && html("button", { onclick: showAll }, `and ${entries.length - limit} more`));
  return list;
}

function commandBox(command) {
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    await navigator.clipboard?.writeText(command).then(() => setChildren(target, "Copied"), () => {});
  };
  // A browser would break an option at its hyphens.
  const words = command.split(/( +)/).map((word) => (word.trim() ? html("span", {}, word) : word));
  return html("div", { class: "command" }, html("code", {}, words), html("button", { onclick: copy }, "Copy"));
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const rounded = Math.round(seconds), minutes = Math.floor(rounded / 60);
  const two = (n) => String(n % 60).padStart(2, "0");
  return minutes < 60 ? `${minutes}m${two(rounded)}s` : `${Math.floor(minutes / 60)}h${two(minutes)}m`;
}

function otherTheme() {
  const current = document.documentElement.className;
  const dark = current ? current === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  return dark ? "light" : "dark";
}
