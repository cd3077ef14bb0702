// An OpenID provider on oidc-provider. The client `billing` has the secret CLIENT_SECRET.
// A token for `https://notes.example/ALGORITHM` is signed with that algorithm.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const { Provider } = require("oidc-provider");

const key = (...kind) => generateKeyPairSync(...kind).privateKey.export({ format: "jwk" });
const settings = {
  jwks: {
    keys: [key("rsa", { modulusLength: 2048 }), key("ec", { namedCurve: "P-256" }), key("ed25519")],
  },
  clients: [
    {
      client_id: "billing",
      client_secret: process.env.CLIENT_SECRET,
      grant_types: ["client_credentials"],
      response_types: [],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      getResourceServerInfo: (_, resource) => ({
        audience: new URL(resource).origin,
        scope: "call read",
        accessTokenFormat: "jwt",
        jwt: { sign: { alg: new URL(resource).pathname.slice(1) } },
      }),
    },
  },
};

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  server.on("request", new Provider(issuer, settings).callback());
  console.log(JSON.stringify({ message: "listening", issuer }));
});
