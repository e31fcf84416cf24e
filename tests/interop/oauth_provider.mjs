// npm oidc-provider with its own login and consent pages. Arguments: the node_modules folder, the port, and JSON settings.
import { pathToFileURL } from 'node:url';

const [modules, port, settings] = process.argv.slice(2);
const { life, clients, needsNonce, scopes = ['tools'], format = 'opaque', jwks } = JSON.parse(settings);
const { default: Provider } = await import(pathToFileURL(`${modules}/oidc-provider/lib/index.js`));

new Provider(`http://127.0.0.1:${port}`, {
  clients,
  jwks,
  scopes: ['openid', 'offline_access', ...scopes],
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    dPoP: { enabled: true, nonceSecret: Buffer.alloc(32, 1), requireNonce: () => needsNonce },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (context, audience) => ({
        scope: scopes.join(' '), audience, accessTokenTTL: life, accessTokenFormat: format,
      }),
    },
  },
}).listen(Number(port), '127.0.0.1');
