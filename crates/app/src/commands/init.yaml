# yaml-language-server: $schema=./prism.schema.json
# ${NAME} and ${NAME:-default} come from the environment, or from .env.
# The lines that start with `#` and no space are examples: remove the `#` to use them.

networks:
  - name: mainnet
    # One URL, or a list in order of preference.
    rpc: ${RPC_URL:-http://127.0.0.1:8545}
    # `latest` or a number. If you lower it later, history is filled in.
    start_block: latest
    # Add `logs` for every log, and `native_transfers` for every payment of ether.
    # [] keeps contract events only.
    index: [transactions, token_transfers, accounts]

# Without this or DATABASE_URL, prism runs a private PostgreSQL in .prism/.
#database:
#  url: ${DATABASE_URL}

# Each event gets a table, here events.usdc_transfer.
#contracts:
#  - name: Usdc
#    address: 0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48
#    events:
#      - event Transfer(address indexed from, address indexed to, uint256 value)

# State that is kept from other tables by a query, here in derived.sent.
#tables:
#  - name: sent
#    query: SELECT chain_id, block_number, from_address, value FROM transactions
#    key: [from_address]
#    columns: { total: sum(value), transactions: count(*) }

# The types are webhook, kafka, sns, csv, redis and rabbitmq.
#streams:
#  - type: csv
#    path: ./out
#    delivery: finalized
#    include: [token_transfers]

# Parquet files of the final blocks, in a folder or at s3://bucket/prefix.
#exports:
#  - name: lake
#    url: ./lake
