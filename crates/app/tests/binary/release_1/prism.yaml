networks:
  - name: test
    rpc: ${RPC_URL}
    start_block: 0
    poll_interval_ms: 20
    index: [transactions, token_transfers, accounts, logs]
contracts:
  - name: Coin
    address: 0x1111111111111111111111111111111111111111
    events: event Transfer(address indexed from, address indexed to, uint256 value)
  - name: Pool
    factory:
      address: 0x2222222222222222222222222222222222222222
      event: event Created(address indexed child)
      parameter: child
    events: event Transfer(address indexed from, address indexed to, uint256 value)
streams:
  - name: transfers
    type: webhook
    endpoint: ${TRANSFERS_URL}
    secret: ${WEBHOOK_SECRET}
    include: [token_transfers, Coin, Pool]
  - name: deposits
    type: webhook
    endpoint: ${DEPOSITS_URL}
    secret: ${WEBHOOK_SECRET}
    delivery: finalized
    include: [token_transfers]
    filter:
      to_address: { watchlist: customers }
