
// The GraphQL explorer.

const TYPES = `{ __schema { types { name kind fields { name description args { name type { kind } } type { ...Type } } } } }
  fragment Type on __Type { kind name ofType { kind name ofType { kind name ofType { kind name } } } }`;
const [query, variables, answer] = ["#query", "#variables", "#answer"].map((id) => document.querySelector(id));

/** @type {(type: Json) => Json} */
const innermost = (type) => (type.ofType ? innermost(type.ofType) : type);
/** @type {(type: Json) => string} */
const spell = (type) => ({ NON_NULL: () => `${spell(type.ofType)}!`, LIST: () => `[${spell(type.ofType)}]` })[type.kind]?.() ?? type.name;

/** @type {() => Promise<void>} */
async function run() {
  answer.textContent = "…";
  try {
    const request = { query: query.value, variables: JSON.parse(variables.value.trim() || "{}") };
    answer.textContent = await ask("graphql", request).then((it) => JSON.stringify(it, null, 2), explain);
  } catch (error) {
    answer.textContent = `The variables are not JSON: ${error.message}`;
  }
}

/** @type {(root: Json, fields: Json[], network: string | undefined) => string} */
function example(root, fields, network) {
  const needsNetwork = root.args.some((it) => it.name === "network" && it.type.kind === "NON_NULL");
  const columns = fields.filter((it) => innermost(it.type).kind === "SCALAR").map((it) => it.name).join(" ");
  return `{\n  ${root.name}(${needsNetwork ? `network: "${network}", ` : ""}first: 5) {\n    nodes { ${columns} }\n    pageInfo { hasNextPage endCursor }\n  }\n}\n`;
}

document.querySelector("#request").onsubmit = (event) => (event.preventDefault(), run());
document.querySelector("#request").onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());

begin(async () => {
  const types = new Map((await ask("graphql", { query: TYPES })).data.__schema.types.map((it) => [it.name, it]));
  const network = (await ask("api/v1/networks")).data[0]?.name;
  const fieldsOf = (field) => types.get(innermost(field.type).name).fields;
  const tables = types.get("Query").fields.map((root) => {
    const fields = fieldsOf(fieldsOf(root).find((it) => it.name === "nodes")), text = example(root, fields, network);
    const button = make("button", { class: "quiet" }, "Try it");
    button.onclick = () => ((query.value = text), scrollTo(0, 0), run());
    query.value ||= text;
    return make("details", {}, make("summary", {}, make("code", {}, root.name), " ", make("span", { class: "muted" }, root.description)),
      make("ul", {}, ...fields.map((it) => item(it.name, spell(it.type)))), button);
  });
  document.querySelector("#tables").replaceChildren(...tables);
});
