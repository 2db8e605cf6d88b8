// Text from the chain or the config only ever goes in as text nodes.
"use strict";

/** @typedef {Record<string, any>} Json */

const PATIENCE_MS = 15000;

/** @type {(number: number | null) => string} */
const count = (number) => (number === null ? "–" : number.toLocaleString("en"));
/** @type {(number: number, noun: string) => string} */
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(seconds: number) => string} */
function duration(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  return some(Math.max(0, Math.floor(seconds / size)), unit);
}

/** @type {(tag: string, attributes: Json, ...children: (Node | string)[]) => Element} */
function make(tag, attributes, ...children) {
  const isSvg = ["g", "rect", "path", "text", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** @type {(name: string, text: string, tone?: string) => Element} */
const item = (name, text, tone = "muted") => make("li", {}, make("span", {}, name), make("span", { class: tone }, text));

/** Gives `parent` these children, and touches only what differs. @type {(parent: Element, ...children: (Node | string)[]) => void} */
function patch(parent, ...children) {
  const fresh = [...make("div", {}, ...children.filter((child) => child !== "")).childNodes];
  [...parent.childNodes].slice(fresh.length).forEach((old) => old.remove());
  fresh.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (node instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) patch(old, ...node.childNodes);
    else old.replaceWith(node);
  });
}

/** The same, unless text is selected there. Then it is marked as held. @type {(parent: Element, ...children: (Node | string)[]) => void} */
function update(parent, ...children) {
  const isHeld = !getSelection().isCollapsed && getSelection().containsNode(parent, true);
  parent.classList.toggle("held", isHeld && parent.textContent !== children.map((it) => it.textContent ?? it).join(""));
  if (!isHeld) patch(parent, ...children);
}

/** An answer other than 200. */
class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** How far prism's clock is ahead of the browser's, in milliseconds. */
let clockSkew = 0;

/** With a `body`, it is a POST. @type {(path: string, body?: Json) => Promise<Json>} */
async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  // A header takes bytes, one to a character.
  const headers = token ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "content-type": "application/json" } };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS), ...post });
  document.querySelector("#login").hidden = response.status !== 401;
  clockSkew = Date.parse(response.headers.get("date")) - Date.now() || 0;
  const answer = await response.json();
  if (response.status === 401) throw new Refusal(token ? "wrong token" : "", 401);
  if (!response.ok) throw new Refusal(answer.error ?? answer.errors?.[0].message, response.status);
  return answer;
}

/** @type {(error: Error) => string} */
const explain = (error) => (error instanceof Refusal ? error.message : "prism does not answer");

/** @type {(text: string) => void} */
const complain = (text) => patch(document.querySelector("#connection"), text);

/** Runs `load` now, and again whenever a token is given. @type {(load: () => Promise<void>) => void} */
function begin(load) {
  const attempt = () => load().then(() => complain(""), (error) => complain(explain(error)));
  document.querySelector("#login").addEventListener("submit", attempt);
  attempt();
}

document.querySelector("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", document.querySelector("#token").value.replace(/\p{Cc}/gu, "").trim());
});
