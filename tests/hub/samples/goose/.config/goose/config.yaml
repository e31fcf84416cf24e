GOOSE_MODE: approve
extensions:
  developer:
    enabled: true
    type: builtin
    name: developer
  shop:
    enabled: true
    type: stdio
    name: shop
    description: null
    cmd: shop-server
    args: [--price, $PRICE, 1.10]
    envs:
      COUNTRY: no
      PIN: 010
    env_keys:
    - API_TOKEN
    timeout: 300
    available_tools: [find]
  wiki:
    enabled: true
    type: streamable_http
    name: wiki
    uri: https://${REGION}.example.com/mcp
    envs: {REGION: eu}
    env_keys: [API_TOKEN]
    headers:
      X-Key: $API_TOKEN
    timeout: 60
    available_tools: []
  off:
    enabled: false
    type: stdio
    cmd: old-server
    args: []
    timeout: null
