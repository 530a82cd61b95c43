"use strict";
const { execFileSync } = require("node:child_process");
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs/promises");
const http = require("node:http");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));

async function main() {
  const [result] = await once(new Worker(__filename), "message");
  console.log("worker:", result);

  const directory = await fs.mkdtemp("/tmp/node-");
  await fs.writeFile(`${directory}/page`, "sedge\n".repeat(100000));
  const server = http.createServer(async (_, reply) => {
    reply.end(await fs.readFile(`${directory}/page`));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const request = http.get({ host: "127.0.0.1", port: server.address().port, agent: false });
  const [response] = await once(request, "response");
  const hash = createHash("sha256");
  for await (const chunk of response) hash.update(chunk);
  console.log("http:", response.statusCode, hash.digest("hex").slice(0, 16));
  server.close();
  await fs.rm(directory, { recursive: true });

  console.log("child:", execFileSync(process.execPath, ["-p", "6 * 7"]).toString().trim());
}

if (isMainThread) main();
else parentPort.postMessage(fibonacci(32));
