
// The OpenAPI document, for people.

/** @type {(schema: Json) => string} */
function describe(schema) {
  if (schema.enum) return schema.enum.join(", ");
  const bytes = { 40: "address", 64: "hash" }[schema.pattern?.match(/^\^0[^-]*-9a-f[^{]*\{(\d+)\}/)?.[1]];
  return [schema.type ?? "any"].flat().map((type) => (type === "string" && bytes) || type).join(" or ");
}

/** @type {(path: string, route: Json) => Element} */
function routeDetails(path, { summary, parameters, responses }) {
  const { schema } = Object.values(responses[200].content)[0];
  const fields = Object.entries((schema.properties?.data?.items ?? schema).properties ?? {});
  return make("details", {}, make("summary", {}, make("code", {}, path), " ", make("span", { class: "muted" }, summary)),
    make("h3", {}, "Parameters"), make("ul", {}, ...parameters.map((it) => item(it.name, describe(it.schema)))),
    make("h3", {}, "Fields"), make("ul", {}, ...fields.map(([name, it]) => item(name, describe(it)))));
}

begin(async () => {
  const openapi = await ask("openapi.json");
  document.querySelector("#routes").replaceChildren(...Object.entries(openapi.paths).map(([path, { get }]) => routeDetails(path, get)));
  // A plain link would not send the token.
  if (sessionStorage.getItem("token")) document.querySelector("[download]").href = URL.createObjectURL(new Blob([JSON.stringify(openapi)]));
});
