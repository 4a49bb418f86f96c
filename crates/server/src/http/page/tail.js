// The live tail: a sample of a channel's or a pattern's messages, newest first.

import { bytes, count, endpoint, find, html } from "./dom.js";

const MAX_ROWS = 200;
const form = find("#tail form");
const button = form.querySelector("button");
const messages = find("#messages");
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
let source = null;

function setState(text, tone = "") {
  Object.assign(find("#tail-state"), { textContent: text, className: tone });
}

function addRow(...cells) {
  messages.prepend(html("li", {}, html("time", {}, clock.format()), ...cells));
  messages.children[MAX_ROWS]?.remove();
}

const addNote = (text) => addRow(html("span", { class: "note" }, text));

function addMessage({ channel, payload, size, cut }) {
  const rest = cut ? [html("span", { class: "quiet" }, ` … ${bytes(size)} in all`)] : [];
  addRow(html("bdi", { class: "channel" }, channel), html("bdi", { class: "payload" }, payload, ...rest));
}

function stop(reason = "") {
  source?.close();
  source = null;
  button.textContent = "Listen";
  setState(reason, "bad");
}

export function listen(kind, topic) {
  stop();
  form.kind.value = kind;
  form.topic.value = topic;
  button.textContent = "Stop";
  messages.dataset.empty = "No message yet.";
  messages.replaceChildren();
  setState("connecting");
  source = new EventSource(endpoint(`tail?${new URLSearchParams({ [kind]: topic })}`));
  const on = (event, handle) => source.addEventListener(event, ({ data }) => handle(JSON.parse(data)));
  on("listening", () => setState("listening", "good"));
  on("message", addMessage);
  on("skipped", (skipped) => addNote(`${count(skipped)} more not shown`));
  on("notice", addNote);
  on("ended", stop);
  // The browser reconnects by itself, and the node goes on after the last event's id.
  source.onerror = () =>
    (source.readyState === EventSource.CLOSED ? stop("the node cannot be reached") : setState("reconnecting", "bad"));
}

form.addEventListener("input", () => stop());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (source) stop();
  else listen(form.kind.value, form.topic.value);
});
