# A token's holders and a Uniswap v3 pool's candles, for index.html beside this file.
api:
  cors: ["${PAGE_ORIGIN:-http://localhost:8000}"]
networks:
  - name: chain
    rpc: ${RPC_URL}
    start_block: ${START_BLOCK}
    index: []
contracts:
  - name: Token
    address: ${TOKEN_ADDRESS}
    events: event Transfer(address indexed from, address indexed to, uint256 value)
  - name: Pool
    address: ${POOL_ADDRESS}
    events: event Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1, uint160 sqrtPriceX96, uint128 liquidity, int24 tick)
tables:
  - name: holders
    query: |
      SELECT chain_id, block_number, "to" AS holder, value FROM events.token_transfer
      UNION ALL
      SELECT chain_id, block_number, "from", -value FROM events.token_transfer
    key: [holder]
    columns: { balance: sum(value) }
    indexes: [[balance]]
  - name: candles
    query: |
      SELECT chain_id, block_number, tx_index, log_index, date_bin('1 minute', block_time, 'epoch') AS minute,
             (sqrt_price_x96::float8 / 2 ^ 96) ^ 2 AS price
      FROM events.pool_swap
    key: [minute]
    columns: { open: first(price), high: max(price), low: min(price), close: last(price) }
