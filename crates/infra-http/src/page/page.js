// Text from the chain or the config only ever goes in as text nodes.
"use strict";

const STEP = 58, SIZE = 38, CHAIN_Y = 28, ORPHAN_Y = 100, RATE_WINDOW_MS = 20000;
const TONES = { following: "good", finished: "good", backfilling: "warn", waiting: "warn" };

/** @typedef {Record<string, any>} Json */
/** @typedef {{ card: HTMLElement, epoch: number, reorgs: Json[], tips: [number, number][] }} View */
/** @type {Map<string, View>} */
const views = new Map();

/** @type {(number: number | null) => string} */
const count = (number) => (number === null ? "–" : number.toLocaleString("en"));
/** @type {(number: number, noun: string) => string} */
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(tag: string, attributes: Json, ...children: (Node | string)[]) => Element} */
function make(tag, attributes, ...children) {
  const isSvg = ["g", "rect", "path", "text", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** @type {(path: string) => Promise<Json>} */
async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/v1/${path}`, { headers: token ? { authorization: `Bearer ${token}` } : {} });
  document.querySelector("#login").hidden = response.status !== 401;
  const body = await response.json();
  if (!response.ok) throw new Error(response.status === 401 ? (token ? "wrong token" : "") : body.error);
  return body;
}

/** @type {(name: string) => View} */
function viewOf(name) {
  if (!views.has(name)) {
    const card = document.querySelector("#network").content.firstElementChild.cloneNode(true);
    card.querySelector("h2").textContent = name;
    card.querySelector(".lookup").onsubmit = (event) => (event.preventDefault(), lookUp(name, card));
    document.querySelector("main").append(card);
    views.set(name, { card, epoch: 0, reorgs: [], tips: [] });
  }
  return views.get(name);
}

/** @type {(name: string, card: HTMLElement) => Promise<void>} */
async function lookUp(name, card) {
  const [tone, text] = await get(`${name}/transactions/${encodeURIComponent(card.querySelector("input").value.trim())}`).then(
    (tx) => [
      tx.success === false ? "bad" : "good",
      `${{ true: "Succeeded", false: "Failed", null: "Included" }[tx.success]} in block ${count(tx.block_number)}, ` +
        `with ${some(tx.confirmations, "confirmation")}; ${tx.finalized ? "final" : "not final yet"}.`,
    ],
    (error) => ["warn", error.message],
  );
  card.querySelector(".found").replaceChildren(make("span", { class: tone }, text));
}

/** Blocks a second, over the last few seconds. @type {(view: View, tip: number) => number} */
function rate(view, tip) {
  const now = performance.now();
  view.tips = [...view.tips.filter(([at]) => now - at < RATE_WINDOW_MS), [now, tip]];
  const [since, from] = view.tips[0];
  return Math.max(0, (1000 * (tip - from)) / (now - since) || 0);
}

/** @type {(svg: Element, network: Json, blocks: Json[], reorgs: Json[]) => void} */
function drawChain(svg, network, blocks, reorgs) {
  if (!blocks.length) return svg.replaceChildren();
  const first = blocks.at(-1).block_number, middle = SIZE / 2;
  const x = (number) => 16 + (number - first) * STEP;
  const box = (number, y, label, title) => [
    make("rect", { x: x(number), y, width: SIZE, height: SIZE, rx: 8 }, make("title", {}, title)),
    make("text", { x: x(number) + middle, y: y + middle + 4, "pointer-events": "none" }, label),
  ];
  const link = (number, from, to) => {
    const [left, right] = [x(number - 1) + SIZE, x(number)];
    return make("path", { d: `M${left} ${from + middle}C${right} ${from + middle} ${left} ${to + middle} ${right} ${to + middle}` });
  };
  const label = (number) => (number < 10000 ? `${number}` : `…${String(number).slice(-3)}`);

  const orphans = reorgs.toReversed().flatMap((reorg) =>
    reorg.orphaned_block_hashes.map((hash, at) => [reorg.fork_block + 1 + at, hash, at]).filter(([number]) => number >= first)
      .map(([number, hash, at]) =>
        make("g", { class: "orphan" }, link(number, at ? ORPHAN_Y : CHAIN_Y, ORPHAN_Y),
          ...box(number, ORPHAN_Y, label(number), `Orphaned in epoch ${reorg.epoch}: ${hash}`))));
  const chain = blocks.map(({ block_number: number, block_hash, transaction_count, finalized }) =>
    make("g", { class: finalized ? "good" : "pending" }, link(number, CHAIN_Y, CHAIN_Y),
      ...box(number, CHAIN_Y, label(number), `Block ${count(number)}, ${some(transaction_count, "transaction")}: ${block_hash}`)));
  const edge = Math.max(2, x((network.finalized_block ?? -1) + 1) - (STEP - SIZE) / 2);
  const words = network.finalized_block === null ? "nothing is final yet" : `← final up to ${count(network.finalized_block)}`;
  const finality = make("g", { class: "finality good" }, make("path", { d: `M${edge} 4V146` }),
    make("text", { x: Math.min(edge + 6, svg.clientWidth - 150), y: 15 }, words));
  svg.replaceChildren(...orphans, ...chain, finality);
}

/** @type {(table: Json) => string} */
function covered({ first_block, last_block, start_block, blocks_left, seconds_left }) {
  const whole = first_block === null ? "no block yet" : `${count(first_block)} to ${count(last_block)}`;
  const time = seconds_left === null ? "" : `, about ${some(Math.ceil(seconds_left / 60), "minute")}`;
  return blocks_left ? `${whole}; ${count(blocks_left)} more down to ${count(start_block)}${time}` : whole;
}

/** @type {(network: Json) => Promise<void>} */
async function show(network) {
  const view = viewOf(network.name), part = (selector) => view.card.querySelector(selector);
  const room = Math.max(2, Math.floor((part(".chain").clientWidth - 16) / STEP));
  const blocks = network.tip_block === null ? [] : (await get(`${network.name}/blocks?limit=${room}`)).data;
  const hasTokens = network.coverage.some((it) => it.name === "token_transfers" && !it.is_contract);
  const tokens = hasTokens ? (await get(`${network.name}/tokens?limit=6`)).data : [];
  if (view.epoch !== network.epoch) {
    view.reorgs = (await get(`${network.name}/reorgs?limit=6`)).data;
    view.epoch = network.epoch;
  }

  part(".chain-id").textContent = network.chain_id === null ? "" : `chain ${network.chain_id}`;
  Object.assign(part(".state"), { textContent: network.state, className: `state badge ${TONES[network.state] ?? "bad"}` });
  const block = network.waiting_for_block === null ? null : `Block ${count(network.waiting_for_block)}`;
  Object.assign(part(".reason"), { hidden: !network.reason, textContent: [block, network.endpoint, network.reason].filter(Boolean).join(": ") });

  // Progress is that of whichever is furthest behind: the blocks, or a contract.
  const parts = [[network.tip_block ?? 0, network.start_block ?? 0], ...network.contracts.map((it) => [it.block ?? it.start_block, it.start_block])];
  const [done, start] = parts.reduce((a, b) => (b[0] < a[0] ? b : a));
  const speed = rate(view, done), left = (network.head_block ?? 0) - done;
  const figures = { Tip: count(network.tip_block), "Behind head": count(network.lag), Finalized: count(network.finalized_block), "Blocks/s": speed.toFixed(speed < 10 ? 1 : 0), Epoch: count(network.epoch) };
  part(".figures").replaceChildren(...Object.entries(figures).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  part(".backfill").hidden = network.state !== "backfilling";
  Object.assign(part("progress"), { max: Math.max(1, done + left - start), value: Math.max(0, done - start) });
  part(".backfill span").textContent = `${some(left, "block")} to go${speed ? `, about ${some(Math.ceil(left / speed / 60), "minute")}` : ""}`;
  drawChain(part(".chain"), network, blocks, view.reorgs);

  const fill = (selector, rows) => part(selector).replaceChildren(...rows.map(([name, text, tone]) => make("li", {}, make("span", {}, name), make("span", { class: tone }, text))));
  fill(".reorgs", view.reorgs.length
    ? view.reorgs.map((it) => [`${some(it.depth, "block")} after ${count(it.fork_block)}, ${some(it.invalidated_tx_count, "transaction")}`, `${it.source} · ${new Date(it.detected_at).toLocaleTimeString()}`, "muted"])
    : [["None so far", "", ""]]);
  fill(".tokens", tokens.map((it) => [
    `${it.symbol ?? "–"} · ${it.name ?? "no name"}${it.decimals === null ? "" : `, ${some(it.decimals, "decimal")}`}`, it.token_address, "muted"]));
  fill(".endpoints", network.endpoints.map((it) => [it.endpoint, it.fault ?? "healthy", it.fault ? "bad" : "good"]));
  fill(".streams", network.streams.map((it) => [`${it.name} (${it.delivery})`, `${some(it.lag, "block")} behind${it.dead_letters ? `, ${count(it.dead_letters)} skipped` : ""}${it.error ? `: ${it.error}` : ""}`, it.error ? "bad" : "good"]));
  fill(".tables", network.tables.map((it) => [it.name, `${it.state}, ${some(it.lag, "block")} behind${it.error ? `: ${it.error}` : ""}`, it.error ? "bad" : TONES[it.state] ?? "warn"]));
  fill(".coverage", network.coverage.map((it) => [it.name, covered(it), it.blocks_left ? "warn" : "muted"]));
  fill(".contracts", network.contracts.map((it) => [it.name, `up to ${count(it.block)}${it.undecoded_logs ? `, ${some(it.undecoded_logs, "log")} undecoded` : ""}${it.is_followed ? "" : ", not in the config"}`, "muted"]));
}

/** @type {() => Promise<void>} */
async function refresh() {
  const outcome = get("networks").then((networks) => Promise.all(networks.data.map(show)));
  document.querySelector("#connection").textContent = await outcome.then(() => "", (error) => (error instanceof TypeError ? "prism does not answer" : error.message));
  setTimeout(refresh, 700);
}

document.querySelector("#login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", document.querySelector("#token").value.trim());
};
refresh();
