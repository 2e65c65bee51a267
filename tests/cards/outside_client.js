// Buys and then reverses with the npm package iso_8583, which shares no code with Lastro. Prints each reply.
const net = require("net");
const Iso8583 = require("iso_8583");

const [port, pan, step] = process.argv.slice(2);
const common = { 2: pan, 3: "000000", 4: "000000004200", 32: "123456", 41: "TERM0001", 49: "986" };
const messages = {
  purchase: { ...common, 0: "0100", 7: "0101120000", 11: "000777" },
  reversal: { ...common, 0: "0420", 7: "0101120100", 11: "000778", 90: "010000077701011200000000012345600000000000" },
};
const socket = net.connect(Number(port), "127.0.0.1", () => socket.write(new Iso8583(messages[step]).getBufferMessage()));
socket.on("data", (reply) => {
  console.log(JSON.stringify(new Iso8583().getIsoJSON(reply, {})));
  socket.end();
});
