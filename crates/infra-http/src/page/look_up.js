
// Looking up a hash, an address or a block. Which lists there are comes from the OpenAPI document.

const ROWS_SHOWN = 5, MOST_LISTS = 40;
const LEFT_OUT = ["chain_id", "block_number", "block_time", "confirmations", "finalized", "tx_index", "log_index", "batch_index", "transfer_index",
  "contract", "event", "input", "data", "nonce", "tx_type", "gas_limit", "gas_used", "effective_gas_price"];

/** @type {(text: string, tone?: string) => Element} */
const line = (text, tone = "") => make("p", { class: tone }, text);
/** @type {(row: Json) => string} */
const finality = (row) => `with ${some(row.confirmations, "confirmation")}; ${row.finalized ? "final" : "not final yet"}.`;

/** Null where the network has no such thing. @type {(path: string) => Promise<Json | null>} */
const askIfAny = (path) => ask(path).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** @type {(row: Json) => Element} */
function rowItem({ args, ...row }) {
  const fields = Object.entries(row).filter(([name, value]) => !LEFT_OUT.includes(name) && value !== null);
  const text = [...fields, ...Object.entries(args ?? {})].map(([name, value]) => `${name} ${typeof value === "object" ? JSON.stringify(value) : value}`);
  return item(`Block ${count(row.block_number)}`, text.join(" · ").slice(0, 600));
}

/**
 * The newest rows of each list, for each of the filters that `filtersFor` gives for its parameters.
 * @type {(base: string, filtersFor: (parameters: Json[], route: string) => [string, string][]) => Promise<Element[]>}
 */
async function listRows(base, filtersFor) {
  const lists = Object.entries((await ask("openapi.json")).paths).filter(([, { get }]) => get.parameters.some((it) => it.name === "finalized"));
  const wanted = lists.flatMap(([path, { get }]) => {
    const route = path.split("{network}/")[1];
    return filtersFor(get.parameters, route).map(([label, filter]) => [`${route} ${label}`, `${base}/${route}?limit=${ROWS_SHOWN}&${filter}`]);
  });
  const parts = [];
  for (const [title, path] of wanted.slice(0, MOST_LISTS)) {
    const page = await askIfAny(path);
    if (!page?.data.length) continue;
    parts.push(make("h3", {}, `${title}${page.next_cursor ? `, the newest ${ROWS_SHOWN}` : ""}`), make("ul", {}, ...page.data.map(rowItem)));
  }
  return wanted.length > MOST_LISTS ? [...parts, line(`${count(wanted.length - MOST_LISTS)} more lists were not searched; use the API for those.`, "warn")] : parts;
}

/** @type {(base: string, address: string) => Promise<Element[]>} */
async function lookUpAddress(base, address) {
  const [account, token] = await Promise.all(["accounts", "tokens"].map((route) => askIfAny(`${base}/${route}/${address}`)));
  const isAddress = (parameter) => parameter.schema.pattern?.includes("{40}");
  const rows = await listRows(base, (parameters) => parameters.filter(isAddress).map(({ name }) => [`by ${name}`, `${name}=${address}`]));
  const facts = [
    token && line(`A token: ${token.name ?? "no name"} (${token.symbol ?? "no symbol"}).`),
    account && line(`It has sent ${some(account.sent_count, "transaction")} and received ${count(account.received_count)}, from block ${count(account.first_block)} on.`),
  ].filter(Boolean);
  return facts.length + rows.length ? [...facts, ...rows] : [line("No stored row has this address.", "warn")];
}

/** @type {(base: string, number: string) => Promise<Element[]>} */
async function lookUpBlock(base, number) {
  const block = await askIfAny(`${base}/blocks/${number}`);
  const rows = await listRows(base, (_, route) => (route === "blocks" ? [] : [["", `from_block=${number}&to_block=${number}`]]));
  if (!block) return rows.length ? rows : [line(`Block ${number} is not stored.`, "warn")];
  return [line(`Block ${count(block.block_number)} has ${some(block.transaction_count, "transaction")}, ${finality(block)}`, "good"), line(block.block_hash, "muted"), ...rows];
}

/** @type {(base: string, hash: string) => Promise<Element[]>} */
async function lookUpTransaction(base, hash) {
  const tx = await ask(`${base}/transactions/${hash}`);
  const outcome = { true: "Succeeded", false: "Failed", null: "Included" }[tx.success];
  return [line(`${outcome} in block ${count(tx.block_number)}, ${finality(tx)}`, tx.success === false ? "bad" : "good")];
}

/** @type {(network: string, text: string) => Promise<Element[]>} */
function lookUp(network, text) {
  const [base, number] = [`api/v1/${network}`, text.replace(/[#,_\s]/g, "")];
  if (/^0x[0-9a-f]{64}$/i.test(text)) return lookUpTransaction(base, text);
  if (/^0x[0-9a-f]{40}$/i.test(text)) return lookUpAddress(base, text);
  if (/^\d{1,15}$/.test(number)) return lookUpBlock(base, number);
  return Promise.resolve([line("Give a transaction's hash, an address or a block's number.", "warn")]);
}
