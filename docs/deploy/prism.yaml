networks:
  - name: ethereum
    rpc: ${RPC_URL}
