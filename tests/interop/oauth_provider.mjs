// npm oidc-provider with its own login and consent pages. Arguments: the node_modules folder, the port, and JSON settings.
import { pathToFileURL } from 'node:url';

const [modules, port, settings] = process.argv.slice(2);
const { life, clients, needsNonce } = JSON.parse(settings);
const { default: Provider } = await import(pathToFileURL(`${modules}/oidc-provider/lib/index.js`));

new Provider(`http://127.0.0.1:${port}`, {
  clients,
  scopes: ['openid', 'offline_access', 'tools'],
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    dPoP: { enabled: true, nonceSecret: Buffer.alloc(32, 1), requireNonce: () => needsNonce },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (context, audience) => ({ scope: 'tools', audience, accessTokenTTL: life }),
    },
  },
}).listen(Number(port), '127.0.0.1');
