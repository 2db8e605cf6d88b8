
// The status page.

const REFRESH_MS = 700, STALE_MS = 2500, RATE_WINDOW_MS = 20000, REORGS_SHOWN = 6, MORE_REORGS = 30;
/** A head stands still after this many of its usual block times, and no sooner than these seconds. */
const MISSED_BLOCKS = 4, LEAST_STANDSTILL = 15;
/** A look-up is repeated once this many times its own duration has passed. */
const LOOK_UP_REST = 20;
const TONES = { following: "good", finished: "good", backfilling: "warn", waiting: "warn" };

/** @typedef {{ text: string, epoch?: number, due: number, isRunning?: boolean }} LookUp */
/**
 * @typedef {{ card: HTMLElement, epoch: number, reorgs: Json[], olderReorgs: string | null, tips: [number, number][],
 *   head?: number, headMovedAt?: number, lookUp?: LookUp }} View
 */
/** @type {Map<string, View>} */
const views = new Map();
/** When the page was last right. @type {number | undefined} */
let refreshedAt;
/** Why the last refresh failed. @type {string | undefined} */
let trouble;

/** @type {(name: string) => View} */
function viewOf(name) {
  if (!views.has(name)) {
    const card = document.querySelector("#network").content.firstElementChild.cloneNode(true);
    const view = { card, epoch: 0, reorgs: [], olderReorgs: null, tips: [] };
    card.querySelector("h2").textContent = name;
    card.querySelector(".lookup").onsubmit = (event) => {
      event.preventDefault();
      view.lookUp = { text: card.querySelector("input").value.trim(), due: 0 };
      repeatLookUp(name, view);
    };
    card.querySelector(".older").onclick = () => showOlderReorgs(name, view).catch((error) => complain(explain(error)));
    document.querySelector("main").append(card);
    views.set(name, view);
  }
  return views.get(name);
}

/** @type {(name: string, view: View) => Promise<void>} */
async function repeatLookUp(name, view) {
  const { lookUp: wanted, epoch } = view, started = Date.now();
  if (!wanted || wanted.isRunning || (wanted.epoch === epoch && started < wanted.due)) return;
  wanted.isRunning = true;
  const found = await lookUp(name, wanted.text).catch((error) => [line(explain(error), "warn")]);
  // What a reorg may have undone goes, even if it is selected.
  if (view.lookUp === wanted) (wanted.epoch === epoch ? update : patch)(view.card.querySelector(".found"), ...found);
  Object.assign(wanted, { epoch, isRunning: false, due: started + LOOK_UP_REST * (Date.now() - started) });
}

/** @type {(name: string, view: View) => Promise<void>} */
async function showOlderReorgs(name, view) {
  const cursor = view.olderReorgs;
  const page = await ask(`api/v1/${name}/reorgs?limit=${MORE_REORGS}&cursor=${cursor}`);
  if (view.olderReorgs === cursor) Object.assign(view, { reorgs: [...view.reorgs, ...page.data], olderReorgs: page.next_cursor });
  showReorgs(view);
}

/** @type {(network: Json, view: View) => Promise<void>} */
async function readNewReorgs(network, view) {
  const page = await ask(`api/v1/${network.name}/reorgs?limit=${REORGS_SHOWN}`);
  const known = view.reorgs.findIndex((it) => it.epoch === page.data.at(-1)?.epoch);
  if (known >= 0 && view.reorgs.length > REORGS_SHOWN) view.reorgs = [...page.data, ...view.reorgs.slice(known + 1)];
  else Object.assign(view, { reorgs: page.data, olderReorgs: page.next_cursor });
  view.epoch = network.epoch;
}

/** @type {(view: View) => void} */
function showReorgs({ card, reorgs, olderReorgs }) {
  const describe = (it) => item(`${some(it.depth, "block")} after ${count(it.fork_block)}, ${some(it.invalidated_tx_count, "transaction")}`,
    `${it.source} · ${new Date(it.detected_at).toLocaleString()}`);
  update(card.querySelector(".reorgs"), ...(reorgs.length ? reorgs.map(describe) : [item("None so far", "")]));
  card.querySelector(".older").hidden = olderReorgs === null;
}

/** Blocks a second, over the last few seconds. @type {(view: View, tip: number) => number} */
function rate(view, tip) {
  const now = performance.now();
  view.tips = [...view.tips.filter(([at]) => now - at < RATE_WINDOW_MS), [now, tip]];
  const [since, from] = view.tips[0];
  return Math.max(0, (1000 * (tip - from)) / (now - since) || 0);
}

/** A warning if the node's head stands still, or else nothing. @type {(view: View, network: Json, blocks: Json[]) => string} */
function standstill(view, network, blocks) {
  const now = Date.now() + clockSkew, times = blocks.map((it) => Date.parse(it.block_time));
  const isAtHead = network.tip_block === network.head_block && times[0] <= now;
  // Until the page has seen the head move, it goes by the newest block's own time.
  if (view.head !== network.head_block) view.headMovedAt = view.head === undefined && isAtHead ? times[0] : now;
  view.head = network.head_block;
  const gaps = times.slice(1).map((time, at) => (times[at] - time) / 1000 / (blocks[at].block_number - blocks[at + 1].block_number));
  const usual = gaps.sort((a, b) => a - b)[gaps.length >> 1] || 0, still = (now - view.headMovedAt) / 1000;
  if (!blocks.length || !["following", "waiting"].includes(network.state) || still < Math.max(LEAST_STANDSTILL, MISSED_BLOCKS * usual)) return "";
  return `The node's head stands still at ${count(network.head_block)}: the newest block is ${duration(Math.max(still, (now - times[0]) / 1000 || 0))} old.`;
}

/** That of whichever has the furthest to go: the blocks, or a contract. @type {(network: Json) => { start: number, done: number, goal: number }} */
function progress(network) {
  const goalOf = (it) => Math.min(network.head_block ?? 0, network.end_block ?? Infinity, it.end_block ?? Infinity);
  const part = (it, block) => ({ start: it.start_block ?? 0, done: block ?? it.start_block ?? 0, goal: goalOf(it) });
  const contracts = network.contracts.filter((it) => it.is_followed).map((it) => part(it, it.block));
  return contracts.reduce((a, b) => (b.goal - b.done > a.goal - a.done ? b : a), part(network, network.tip_block));
}

/** @type {(table: Json) => string} */
function covered({ first_block, last_block, start_block, blocks_left, seconds_left }) {
  const whole = first_block === null ? "no block yet" : `${count(first_block)} to ${count(last_block)}`;
  const time = seconds_left === null ? "" : `, about ${some(Math.ceil(seconds_left / 60), "minute")}`;
  return blocks_left ? `${whole}; ${count(blocks_left)} more down to ${count(start_block)}${time}` : whole;
}

/** @type {(stream: Json) => Element} */
function streamItem({ name, delivery, is_removed, lag, dead_letters, error }) {
  if (is_removed) return item(`${name} (${delivery})`, "removed from the config");
  const state = `${some(lag, "block")} behind${dead_letters ? `, ${count(dead_letters)} skipped` : ""}${error ? `: ${error}` : ""}`;
  return item(`${name} (${delivery})`, state, error ? "bad" : "good");
}

/** @type {(network: Json) => Promise<void>} */
async function show(network) {
  const view = viewOf(network.name), part = (selector) => view.card.querySelector(selector), base = `api/v1/${network.name}`;
  const room = Math.max(2, Math.floor((part(".chain").clientWidth - 16) / STEP));
  const blocks = network.tip_block === null ? [] : (await ask(`${base}/blocks?limit=${room}`)).data;
  const hasTokens = network.coverage.some((it) => it.name === "token_transfers" && !it.is_contract);
  const tokens = hasTokens ? (await ask(`${base}/tokens?limit=6`)).data : [];
  if (view.epoch !== network.epoch) await readNewReorgs(network, view);
  repeatLookUp(network.name, view);

  const say = (selector, text) => ((part(selector).hidden = !text), (text ? update : patch)(part(selector), text));
  const warning = standstill(view, network, blocks);
  say(".standstill", warning);
  say(".chain-id", network.chain_id === null ? "" : `chain ${network.chain_id}`);
  showState(view, network.state, warning ? "warn" : TONES[network.state] ?? "bad");
  const block = network.waiting_for_block === null ? null : `Block ${count(network.waiting_for_block)}`;
  say(".reason", network.reason ? [block, network.endpoint, network.reason].filter(Boolean).join(": ") : "");

  const { start, done, goal } = progress(network), speed = rate(view, done), left = Math.max(0, goal - done);
  const behind = network.end_block === null ? ["Behind head", count(network.lag)] : ["End block", count(network.end_block)];
  const figures = [["Tip", count(network.tip_block)], behind, ["Finalized", count(network.finalized_block)], ["Blocks/s", speed.toFixed(speed < 10 ? 1 : 0)], ["Epoch", count(network.epoch)]];
  figures.forEach(([name, value], at) =>
    update(part(".figures").children[at] ?? part(".figures").appendChild(make("div", {})), make("dt", {}, name), make("dd", {}, value)));
  part(".backfill").hidden = network.state !== "backfilling";
  Object.assign(part("progress"), { max: Math.max(1, goal - start), value: Math.max(0, done - start) });
  say(".backfill span", `${some(left, "block")} to go to ${count(goal)}${speed ? `, about ${duration(left / speed)}` : ""}`);
  drawChain(part(".chain"), network, blocks, view.reorgs.slice(0, REORGS_SHOWN));

  showReorgs(view);
  const fill = (selector, rows, describe) => update(part(selector), ...rows.map(describe));
  fill(".tokens", tokens, (it) => item(`${it.symbol ?? "–"} · ${it.name ?? "no name"}${it.decimals === null ? "" : `, ${some(it.decimals, "decimal")}`}`, it.token_address));
  fill(".endpoints", network.endpoints, (it) => item(it.endpoint, it.fault ?? "healthy", it.fault ? "bad" : "good"));
  fill(".streams", network.streams, streamItem);
  fill(".exports", network.exports, (it) => item(it.name, it.is_removed ? "removed from the config" : `${some(it.lag, "block")} behind${it.error ? `: ${it.error}` : ""}`, it.error ? "bad" : "good"));
  fill(".tables", network.tables, (it) => item(it.name, `${it.state}, ${some(it.lag, "block")} behind${it.error ? `: ${it.error}` : ""}`, it.error ? "bad" : TONES[it.state] ?? "warn"));
  fill(".coverage", network.coverage, (it) => item(it.name, covered(it), it.blocks_left ? "warn" : "muted"));
  fill(".contracts", network.contracts, (it) => item(it.name, `up to ${count(it.block)}${it.undecoded_logs ? `, ${some(it.undecoded_logs, "log")} undecoded` : ""}${it.is_followed ? "" : ", not in the config"}`));
}

/** @type {(view: View, state: string, tone: string) => void} */
function showState({ card }, state, tone) {
  patch(card.querySelector(".state"), state);
  card.querySelector(".state").className = `state badge ${tone}`;
}

/** A frozen prism fails no request for a long while, so this goes by the clock. @type {() => void} */
function showFreshness() {
  const age = Date.now() - refreshedAt, isStale = trouble !== undefined || age > STALE_MS, why = trouble ?? "prism does not answer";
  document.body.classList.toggle("stale", isStale);
  if (isStale) views.forEach((view) => showState(view, "unknown", "muted"));
  const since = `This page is out of date since ${new Date(refreshedAt).toLocaleTimeString()}`;
  complain(!isStale ? "" : views.size && refreshedAt ? `${since}: ${why || "it needs the token"}` : why);
}

/** @type {() => Promise<void>} */
async function refresh() {
  const started = Date.now();
  try {
    const networks = (await ask("api/v1/networks")).data;
    await Promise.all(networks.map(show));
    const isGone = ([name]) => networks.every((it) => it.name !== name);
    [...views].filter(isGone).forEach(([name, { card }]) => (card.remove(), views.delete(name)));
    [refreshedAt, trouble] = [Date.now(), undefined];
  } catch (error) {
    trouble = explain(error);
  }
  showFreshness();
  setTimeout(refresh, Math.max(REFRESH_MS / 2, REFRESH_MS - (Date.now() - started)));
}

setInterval(showFreshness, 250);
refresh();
