//! The config's JSON Schema, made from its types.

use std::borrow::Cow;

use prism_domain::{Name, U256, internal::IndexSettings};
use prism_infra_rpc::Check;
use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::transform_subschemas,
};
use serde_json::{Value, json};

use super::{
    ConfigFile, SinkTypes,
    choices::{Choices, WatchlistSection},
    contract::DistanceRule,
    network::{DetailedEndpoint, Endpoint},
    stream::KEYS,
    values::*,
};

macro_rules! schemas {
    ($($($type:ty),+: |$generator:pat_param| $schema:tt;)*) => {$($(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+)*};
}

schemas! {
    Parsed<HttpUrl>, Parsed<SocketUrl>, Parsed<DatabaseUrl>, Parsed<ListenAddress>, Parsed<Wei>:
        |_| { "type": "string" };
    Parsed<Name>: |_| { "type": "string", "pattern": "^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$" };
    Parsed<WrittenAddress>: |_| { "type": "string", "pattern": "^(0[xX])?[0-9a-fA-F]{40}$" };
    Parsed<Number<U256>>, Parsed<FileLength>: |_| { "type": "integer" };
    Parsed<Check>: |_| { "enum": Check::names() };
    Parsed<IndexEntry>: |_| { "enum": IndexSettings::known_entries() };
    Parsed<StartRule>: |_| { "anyOf": [{ "enum": ["latest"] }, { "type": "integer" }] };
    Parsed<FinalityRule>:
        |_| { "anyOf": [{ "enum": ["auto", "finalized", "safe"] }, { "type": "integer" }] };
    Parsed<RetentionRule>: |_| { "anyOf": [{ "type": "string" }, { "type": "integer" }] };
    Parsed<DistanceRule>: |_| { "anyOf": [{ "type": "boolean" }, { "type": "integer" }] };
    Endpoint: |it| { "anyOf": [{ "type": "string" }, it.subschema_for::<DetailedEndpoint>()] };
    Choices: |it| {
        "anyOf": [it.subschema_for::<Vec<String>>(), it.subschema_for::<WatchlistSection>()]
    };
}

pub(super) fn integrity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "enum": ["standard", "proof", "lenient"] })
}

pub(crate) fn json_schema(sinks: &SinkTypes) -> Value {
    let mut generator =
        SchemaSettings::draft07().with(|it| it.inline_subschemas = true).into_generator();
    let own_keys = sinks.schemas.iter().map(|(kind, schema)| {
        let mut keys = schema(&mut generator).to_value();
        KEYS.iter().for_each(|key| keys["properties"][key] = true.into());
        json!({ "if": { "required": ["type"], "properties": { "type": { "const": kind } } }, "then": keys })
    });
    let own_keys: Value = own_keys.chain([json!({})]).collect();
    let mut root = generator.into_root_schema_for::<ConfigFile>().to_value();
    (root["title"], root["properties"]["streams"]["items"]["allOf"]) =
        ("prism.yaml".into(), own_keys);
    let mut root = Schema::try_from(root).unwrap_or_default();
    transform_subschemas(&mut loosen, &mut root);
    root.to_value()
}

/// Allows the other spellings that the config's reader does: text for any single value, a
/// `${VARIABLE}`, one item in place of a list, and nothing at all.
fn loosen(schema: &mut Schema) {
    transform_subschemas(&mut loosen, schema);
    let Some(strict) = schema.as_object_mut() else { return };
    let types = strict.get("type").map(Value::to_string).unwrap_or_default();
    let other = match () {
        () if strict.contains_key("enum") => json!({ "type": "null" }),
        () if types.contains("array") => {
            json!({ "anyOf": [strict.get("items"), { "type": "null" }] })
        }
        () if types.contains("integer") => {
            json!({ "type": ["string", "null"], "pattern": "^(0[xX][0-9a-fA-F_]+|[0-9][0-9_.eE]*)$" })
        }
        () if types.contains("boolean") => {
            json!({ "enum": ["true", "false", "yes", "no", "on", "off", null] })
        }
        // An editor reads an unquoted address as a number.
        () if types.contains("string") => json!({ "type": ["number", "boolean", "null"] }),
        () if types.contains("object") => {
            return drop(strict.insert("type".into(), json!(["object", "null"])));
        }
        () => return,
    };
    let description = strict.remove("description");
    *schema = json_schema!({ "anyOf": [strict, other, { "type": "string", "pattern": r"\$\{" }] });
    schema.ensure_object().extend(description.map(|text| ("description".to_owned(), text)));
}
