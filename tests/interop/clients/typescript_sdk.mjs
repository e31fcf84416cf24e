// As python_sdk.py. Its first argument is the folder with node_modules.
import { createRequire } from 'node:module';

const [folder, mode, first, ...rest] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');
const { StdioClientTransport } = require('@modelcontextprotocol/client/stdio');

const capabilities = { elicitation: {}, sampling: {}, roots: {} };
const client = new Client({ name: 'interop', version: '1' }, { capabilities, versionNegotiation: { mode } });
client.setRequestHandler('elicitation/create', () => ({ action: 'accept', content: { name: 'Ada' } }));
client.setRequestHandler('roots/list', () => ({ roots: [{ uri: 'file:///work' }] }));
client.setRequestHandler('sampling/createMessage', () => ({
  role: 'assistant',
  model: 'm',
  content: { type: 'text', text: 'Hello' },
}));
const events = ['notifications/resources/updated', 'notifications/tools/list_changed'].map(
  (method) => new Promise((resolve) => client.setNotificationHandler(method, (event) => resolve(event.method))),
);
await client.connect(
  rest.length ? new StdioClientTransport({ command: first, args: rest }) : new StreamableHTTPClientTransport(new URL(first)),
);
const uri = 'demo://readme';
await (mode === 'auto' ? client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
await client.listTools(); // it validates only the tools that it has seen listed

let steps = 0;
const call = (name, args = {}, options) => client.callTool({ name, arguments: args }, options);
await call('wait', { seconds: 0.05 }, { onprogress: () => steps++ });
const ref = { type: 'ref/prompt', name: 'review' };
const seen = {
  version: client.getNegotiatedProtocolVersion(),
  sum: (await call('add', { a: 2, b: 3 })).content[0].text,
  counts: (await call('count', { text: 'a b' })).structuredContent,
  numbers: (await call('numbers')).structuredContent,
  report: (await call('report')).structuredContent,
  interview: (await call('interview')).content[0].text,
  square: (await client.readResource({ uri: 'demo://squares/4' })).contents[0].text,
  role: (await client.getPrompt({ name: 'review', arguments: { code: '1' } })).messages[0].role,
  completions: (await client.complete({ ref, argument: { name: 'language', value: 'r' } })).completion.values,
  steps,
};
await call('change');
seen.events = await Promise.all(events);
seen['has new tool'] = (await client.listTools()).tools.some((tool) => tool.name === 'new');
await client.close();
console.log(JSON.stringify(seen));
