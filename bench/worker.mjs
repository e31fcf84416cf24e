// Times the TypeScript client, as worker.py times the Python ones. Its argument is the folder with node_modules.
import assert from 'node:assert';
import { createRequire } from 'node:module';
import { createInterface } from 'node:readline';

const require = createRequire(`${process.argv[2]}/`);
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');
const { StdioClientTransport } = require('@modelcontextprotocol/client/stdio');
const [WARM_UP, MEASURE, BATCH] = [0.3, 0.7, 0.05];
const now = () => performance.now() / 1000;

const operations = {
  small: async (client, size, n) =>
    (await client.callTool({ name: 'double', arguments: { n: n % 100 } })).content[0].text === String((n % 100) * 2),
  sum: async (client) => (await client.callTool({ name: 'get-sum', arguments: { a: 2, b: 3 } })).content[0].text.includes('5'),
  list: async (client, size) => (await client.listTools()).tools.length === size,
  rows: async (client, size) =>
    (await client.callTool({ name: 'rows', arguments: { rows: size } })).structuredContent.rows.at(-1).id === size - 1,
  text: async (client, size) =>
    (await client.callTool({ name: 'make', arguments: { text: size } })).content[0].text.length === size,
};

for await (const line of createInterface({ input: process.stdin })) {
  const { target, operation, size, width } = JSON.parse(line);
  const client = new Client({ name: 'bench', version: '1' }, { versionNegotiation: { mode: 'auto' } });
  await client.connect(
    typeof target === 'string'
      ? new StreamableHTTPClientTransport(new URL(target))
      : new StdioClientTransport({ command: target[0], args: target.slice(1) }),
  );
  await client.listTools(); // it validates only the tools that it has seen listed
  const lane = async (count) => {
    for (let n = 0; n < count; n++) assert(await operations[operation](client, size, n));
  };
  const [samples, began] = [[], now()];
  for (let count = 1; now() - began < WARM_UP + MEASURE || samples.length < 3; ) {
    const start = now();
    await Promise.all(Array.from({ length: width }, () => lane(count)));
    const each = (now() - start) / count;
    count = Math.max(1, Math.round(BATCH / each));
    if (start - began > WARM_UP) samples.push(each / width);
  }
  await client.close();
  console.log(samples.sort((a, b) => a - b)[samples.length >> 1]);
}
