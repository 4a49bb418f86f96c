// Usage: node node_redis.js SENDER_URL LISTENER_URL CHANNEL. Prints what the listener gets.
const { createClient } = require("redis");

async function main(senderUrl, listenerUrl, channel) {
  const [sender, listener] = [senderUrl, listenerUrl].map((url) =>
    createClient({ url, name: "test", database: 1 }),
  );
  await Promise.all([sender.connect(), listener.connect()]);
  await sender.set(channel, "stored");
  console.log(await listener.get(channel));

  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  await listener.subscribe(channel, (message, name) => console.log(name, message));
  await listener.pSubscribe(`${channel}.*`, (message, name) => finish(console.log(name, message)));
  await sender.multi().publish(channel, "one").publish(`${channel}.a`, "two").exec();
  await finished;
  await Promise.all([sender.quit(), listener.quit()]);
}

main(...process.argv.slice(2));
