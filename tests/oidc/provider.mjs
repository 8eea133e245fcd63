// A real OpenID provider on loopback, with TLS. Its one argument is JSON: {port, pem, redirectUri, secret, audience}.
import { createPrivateKey, generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const { port, pem, redirectUri, secret, audience } = JSON.parse(process.argv[2]);
// Node can deadlock if it collects garbage while it exports a generated key as a JWK. A key that was parsed is safe.
const privateKeyEncoding = { type: "pkcs8", format: "pem" };
const generated = generateKeyPairSync("rsa", { modulusLength: 2048, privateKeyEncoding });
const key = createPrivateKey(generated.privateKey).export({ format: "jwk" });
const GROUPS = { ada: ["staff", "keepers"], eve: ["staff"] };

const provider = new Provider(`https://localhost:${port}`, {
  jwks: { keys: [key] },
  cookies: { keys: [secret] },
  clients: [
    { client_id: "console", client_secret: secret, redirect_uris: [redirectUri] },
    { client_id: "bot", client_secret: secret, grant_types: ["client_credentials"], response_types: [] },
  ],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.org`, email_verified: true, groups: GROUPS[sub] }),
  }),
  // The built-in pages load a font from the internet.
  renderError: (context, error) => (context.body = error),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ audience, scope: "", accessTokenFormat: "jwt" }) },
  },
});

async function signIn(request, response) {
  const accountId = new URL(request.url, provider.issuer).searchParams.get("user");
  if (!accountId) {
    response.setHeader("Content-Type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form><label>User<input name="user"></label></form>');
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
createServer({ key: readFileSync(pem), cert: readFileSync(pem) }, (request, response) =>
  (request.url.startsWith("/interaction/") ? signIn : answer)(request, response),
).listen(port, "127.0.0.1");
