// Sends Node's connections through the proxy, as its own clients ignore the proxy variables.
"use strict";
const net = require("net");
const tls = require("tls");
const connect = net.connect;
// A program may have passed NODE_OPTIONS on, and not the rest of its variables.
const proxy = process.env.COMPUTER_PROXY && new URL(process.env.COMPUTER_PROXY);
let relays = 0;

function isLocal(host) {
  return !host || ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"].includes(host);
}

// A TLS socket starts its handshake as soon as it is connected, which leaves no room for a CONNECT.
// So it connects to a relay in this process, which has said that first.
function viaRelay(original, options, callback) {
  const host = net.isIPv6(options.host) ? `[${options.host}]` : options.host;
  const target = `${host}:${options.port}`;
  const path = `\0computerd-${process.pid}-${++relays}-${Math.random()}`;
  const relay = net.createServer((inner) => {
    relay.close();
    const outer = connect(proxy.port, proxy.hostname);
    const user = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
    let head = Buffer.alloc(0);
    for (const each of [inner, outer]) {
      each.unref();
      each.on("error", (error) => socket.destroy(each === outer ? error : undefined));
    }
    inner.on("close", () => outer.end());
    outer.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n`);
    outer.write(`Proxy-Authorization: Basic ${user}\r\n\r\n`);
    outer.on("data", function read(data) {
      head = Buffer.concat([head, data]);
      const end = head.indexOf("\r\n\r\n");
      if (end < 0) return;
      outer.off("data", read);
      const status = head.toString("latin1", 9, head.indexOf("\r\n"));
      if (!status.startsWith("200")) {
        return socket.destroy(Object.assign(new Error(status), { code: "ECONNREFUSED" }));
      }
      inner.write(head.subarray(end + 4));
      inner.pipe(outer).pipe(inner);
    });
  });
  relay.listen({ path, exclusive: true }).unref();
  const socket = original({ ...options, path }, ...(callback ? [callback] : []));
  socket.once("close", () => relay.close());
  return socket;
}

function proxied(original) {
  return (...given) => {
    const options = Object.assign({}, ...given.filter((each) => each && typeof each === "object"));
    if (typeof given[0] !== "object") {
      options.port = given[0];
      if (typeof given[1] === "string") options.host = given[1];
    }
    if (!proxy || options.path || options.socket || isLocal(options.host)) {
      return original(...given);
    }
    return viaRelay(original, options, given.find((each) => typeof each === "function"));
  };
}

net.connect = net.createConnection = proxied(connect);
tls.connect = proxied(tls.connect);
