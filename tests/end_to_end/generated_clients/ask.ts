import { Configuration, DefaultApi } from "./index";

declare const process: { argv: string[] };

async function main() {
  const api = new DefaultApi(new Configuration({ basePath: process.argv[2] }));
  const answer = await api.compile({
    compileRequest: {
      workload: { op: "elementwise", inputs: { x: [4, 6] }, expr: "x * 701" },
      device: (await api.listDevices()).devices[0].fingerprint,
      maxScratchBytes: 5 * 2 ** 30,
      tune: "off",
    },
  });
  const launch = answer.plan.launches[0];
  const cap = (await api.getEntry({ key: answer.key })).constraints.maxScratchBytes;
  const binary = await api.getBinary({ sha256: launch.binary });
  console.log(answer.key, answer.plan.buffers[0].bytes, launch.args[0].buffer, cap, binary.size);
}

main();
