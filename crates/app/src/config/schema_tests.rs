//! The JSON Schema has the keys that the config does.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;

/// The keys that prism offers for a mapping in which `@` stands for an unknown one.
fn offered(yaml: &str) -> BTreeSet<String> {
    let (yaml, sinks) = (yaml.replace('@', "'#': 1"), crate::Prism::new().sink_types);
    let mistake = Config::parse(&yaml, Path::new(""), &Variables::new(), &sinks).unwrap_err();
    assert!(mistake.message.starts_with("unknown key; expected"), "{yaml}: {mistake}");
    mistake.message.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn every_mapping_has_the_same_keys() {
    let schema: Value = JSON_SCHEMA.parse().unwrap();
    let described = |pointer: &str| -> BTreeSet<String> {
        let properties = schema.pointer(&format!("{pointer}/properties")).unwrap();
        properties.as_object().unwrap().keys().cloned().collect()
    };
    let stream = |keys: &str| format!("networks: {{ name: a }}\nstreams: {{ {keys} }}");
    for (pointer, yaml) in [
        ("", "@"),
        ("/properties/database", "database: { @ }"),
        ("/properties/api", "api: { @ }"),
        ("/properties/on_reorg", "on_reorg: { @ }"),
        ("/definitions/network", "networks: { @ }"),
        ("/definitions/network/properties/reorg_handling", "networks: { reorg_handling: { @ } }"),
        ("/definitions/endpoint/anyOf/1", "networks: { rpc: { @ } }"),
        ("/definitions/contract", "contracts: { @ }"),
        ("/definitions/contract/properties/factory", "contracts: { factory: { @ } }"),
        ("/definitions/filter", &stream("filter: { @ }")),
        ("/definitions/choices/anyOf/2", &stream("filter: { to_address: { @ } }")),
    ] {
        assert_eq!(described(pointer), offered(yaml), "{pointer}");
    }

    let common: BTreeSet<_> = stream::KEYS.iter().map(|key| key.to_string()).collect();
    assert_eq!(described("/definitions/stream"), common);
    for kind in crate::Prism::new().sink_types.names() {
        let own = offered(&stream(&format!("type: {kind}, @")));
        assert_eq!(described(&format!("/definitions/{kind}")), &own | &common, "{kind}");
    }
}
