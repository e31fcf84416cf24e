// The tools of tools.py on the TypeScript SDK: node tools.mjs FOLDER_WITH_NODE_MODULES [PORT]
import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';

const require = createRequire(`${process.argv[2]}/`);
const sdk = require('@modelcontextprotocol/server');
const { z } = require('zod');

const LINE = 'She said, "the café is shut."\n\tSo we left, and walked home along the river.\n';
const cached = (make, made = new Map()) => (size) => made.get(size) ?? made.set(size, make(size)).get(size);
const textOf = cached((size) => LINE.repeat(size / LINE.length + 1).slice(0, size));
const tableOf = cached((length) => ({
  rows: Array.from({ length }, (_, id) => ({ id, title: `The "${id}th"\nrow`, price: id / 8, tags: ['new', 'café'] })),
}));

const said = (text) => ({ content: [{ type: 'text', text }] });
const data = (value) => ({ ...said(JSON.stringify(value)), structuredContent: value });
const size = z.object({ size: z.int() });
const row = z.object({ id: z.int(), title: z.string(), price: z.number(), tags: z.array(z.string()) });
const numbers = { inputSchema: z.object({ n: z.int() }), outputSchema: z.int() };
const query = z.object({ query: z.string(), limit: z.int().default(10), exact: z.boolean().default(false) });
const tools = [
  ['double', numbers, async ({ n }) => data(2 * n)],
  ['double_in_thread', numbers, ({ n }) => data(2 * n)], // Node has no thread for it
  ['table', { inputSchema: size, outputSchema: z.object({ rows: z.array(row) }) }, async (it) => data(tableOf(it.size))],
  ['text', { inputSchema: size }, async (it) => said(textOf(it.size))],
  ['echo', { inputSchema: z.object({ text: z.string() }) }, async (it) => said(it.text)],
];
for (let number = 0; number < Number(process.env.MORE_TOOLS ?? 0); number++) {
  const description = `Finds "records" in collection ${number}.\nBest first.`;
  tools.push([`search_${number}`, { description, inputSchema: query }, async (it) => said(it.query)]);
}

function newServer() {
  const server = new sdk.McpServer({ name: 'tools', version: '0' });
  for (const tool of tools) server.registerTool(...tool);
  return server;
}

if (process.argv[3] === undefined) {
  require('@modelcontextprotocol/server/stdio').serveStdio(newServer);
} else {
  const [stateless, sessions] = [sdk.createMcpHandler(newServer, { legacy: 'reject' }), new Map()];
  const fetch = async (request) => {
    if (request.headers.has('mcp-method')) return stateless.fetch(request);
    let transport = sessions.get(request.headers.get('mcp-session-id'));
    if (transport === undefined) {
      transport = new sdk.WebStandardStreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await newServer().connect(transport);
    }
    return transport.handleRequest(request);
  };
  require('@hono/node-server').serve({ fetch, hostname: '127.0.0.1', port: Number(process.argv[3]) });
}
