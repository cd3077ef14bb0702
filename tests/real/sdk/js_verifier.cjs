// Verifies a card with @a2a-js/sdk. py_verifier.py says how it is driven.
const { createPublicKey } = require("node:crypto");
const { createInterface } = require("node:readline");
const a2a = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");
const { GrpcTransportFactory } = require("@a2a-js/sdk/client/grpc");

// The SDK reports each signature that does not fit on standard output.
console.debug = () => {};
const legacyCompat = { enabled: true };

const verify = a2a.verifyAgentCardSignature(async (kid, jku) => {
  const { keys } = await (await fetch(jku)).json();
  return createPublicKey({ key: keys.find((key) => key.kid === kid), format: "jwk" });
});

async function verifiedCard({ url, token, binding }) {
  const card = await new sdk.DefaultAgentCardResolver({ legacyCompat }).resolve(url);
  await verify(card);
  if (!binding) return card;
  const Factory = {
    JSONRPC: sdk.JsonRpcTransportFactory,
    "HTTP+JSON": sdk.RestTransportFactory,
    GRPC: GrpcTransportFactory,
  }[binding];
  const factory = new sdk.ClientFactory({ transports: [new Factory({ legacyCompat })] });
  const client = await factory.createFromAgentCard(card);
  return client.getAgentCard({ serviceParameters: { Authorization: `Bearer ${token}` } }, verify);
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      console.log(`verified ${(await verifiedCard(JSON.parse(line))).name}`);
    } catch (error) {
      if (!error.message.startsWith("No valid signatures")) throw error;
      console.log("rejected");
    }
  }
})();
