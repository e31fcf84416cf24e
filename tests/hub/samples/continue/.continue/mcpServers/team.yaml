name: Team servers
version: 0.0.1
schema: v1
mcpServers:
  - name: Café orders
    command: orders-server
    args:
      - --key
      - ${{ secrets.API_TOKEN }}
    connectionTimeout: 30000
  - name: wiki
    type: streamable-http
    url: https://wiki.example.com/mcp
    apiKey: ${{ secrets.API_TOKEN }}
    requestOptions:
      headers:
        X-Team: 7
  - uses: example/search
