// Makes a key, takes a snapshot, and prints another.
const crypto = require("crypto");
const key = () => crypto.generateKeyPairSync("ed25519").publicKey.export({ format: "jwk" }).x;
key();
require("fs").readFileSync("/dev/sedge/snapshot");
process.kill(process.pid, 0);
console.log(key());
