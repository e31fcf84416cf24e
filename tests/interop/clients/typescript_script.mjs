// As python_script.py. Its first argument is the folder with node_modules.
import { createRequire } from 'node:module';

const [folder, mode, text] = process.argv.slice(2);
const script = JSON.parse(text);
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
let onChange = () => {};
client.setNotificationHandler('notifications/tools/list_changed', () => onChange());
const requestInit = { headers: { Authorization: `Bearer ${script.token}` } };
await client.connect(
  script.url
    ? new StreamableHTTPClientTransport(new URL(script.url), { requestInit })
    : new StdioClientTransport({ command: script.command[0], args: script.command.slice(1), env: script.env }),
);
if (mode === 'auto') await client.listen({ toolsListChanged: true });

const texts = [];
for (const [name, args] of script.calls) {
  for (;;) {
    const changed = new Promise((resolve) => (onChange = resolve));
    if ((await client.listTools()).tools.some((tool) => tool.name === name)) break;
    await changed;
  }
  const { content } = await client.callTool({ name, arguments: args });
  texts.push(content.flatMap((part) => (part.type === 'text' ? [part.text] : [])).join('\n'));
}
const version = client.getNegotiatedProtocolVersion();
await client.close();
console.log(JSON.stringify({ version, texts }));
