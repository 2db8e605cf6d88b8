apiVersion: v2
name: prism
description: An EVM ingestion service that survives every reorg
type: application
version: 0.1.0
appVersion: "0.1.0"
