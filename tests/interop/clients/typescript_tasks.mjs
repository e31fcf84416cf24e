// As python_tasks.py, with the tasks extension. Its first argument is the folder with node_modules.
import { createRequire } from 'node:module';

const [folder, first, ...rest] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');
const { StdioClientTransport } = require('@modelcontextprotocol/client/stdio');
const { TasksClientExtension } = require('@modelcontextprotocol/client/ext/tasks');

const tasks = new TasksClientExtension();
const options = { capabilities: { elicitation: {} }, versionNegotiation: { mode: 'auto' }, extensions: [tasks] };
const client = new Client({ name: 'interop', version: '1' }, options);
await client.connect(
  rest.length ? new StdioClientTransport({ command: first, args: rest }) : new StreamableHTTPClientTransport(new URL(first)),
);
await client.listTools(); // it validates only the tools that it has seen listed

const { task: created } = await tasks.callTool({ name: 'report', arguments: {} });
const { result } = await tasks.waitFor(created.taskId, {
  async onUpdate({ taskId, inputRequests = {} }) {
    for (const key of Object.keys(inputRequests)) await tasks.update(taskId, { [key]: { action: 'accept', content: { name: 'Ada' } } });
  },
});
let message;
const { task: slow } = await tasks.callTool({ name: 'report', arguments: { seconds: 1000 } });
const { status } = await tasks.waitFor(slow.taskId, {
  async onUpdate({ taskId, statusMessage }) {
    message ??= statusMessage;
    if (statusMessage) await tasks.cancel(taskId);
  },
});
await client.close();
console.log(JSON.stringify({ created: created.status, result: result.structuredContent, message, end: status }));
