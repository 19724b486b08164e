// Classifies a picture, from the .proto alone: npm install && node classify.mjs PICTURE [MODEL]

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTO = fileURLToPath(new URL("../../protos/edged/v1/inference.proto", import.meta.url));
const { EDGED_SERVER = "127.0.0.1:50051", EDGED_CA_FILE, EDGED_TOKEN_FILE } = process.env;
const [picture, model = ""] = process.argv.slice(2);
if (!picture) {
  console.error("usage: node classify.mjs PICTURE [MODEL]");
  process.exit(1);
}

const { Inference } = grpc.loadPackageDefinition(protoLoader.loadSync(PROTO, { defaults: true })).edged.v1;
const client = new Inference(
  EDGED_SERVER,
  EDGED_CA_FILE ? grpc.credentials.createSsl(readFileSync(EDGED_CA_FILE)) : grpc.credentials.createInsecure(),
);
const metadata = new grpc.Metadata();
if (EDGED_TOKEN_FILE) {
  metadata.set("authorization", `Bearer ${readFileSync(EDGED_TOKEN_FILE, "utf8").trim().split(/\s/)[0]}`);
}

client.classify({ model, topK: 3, images: [{ data: readFileSync(picture) }] }, metadata, (error, response) => {
  client.close();
  if (error) {
    console.error(error.message);
    process.exitCode = 1;
    return;
  }
  for (const { score, label, index } of response.results[0].classes) {
    console.log(`${score.toFixed(3)}\t${label || index}`);
  }
});
