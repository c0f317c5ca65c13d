// Sends all of Node's HTTP clients through the recorder. NODE_USE_ENV_PROXY would miss http2 and
// every Agent that a program makes itself.
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const net = require("node:net");
const { Duplex, PassThrough } = require("node:stream");
const tls = require("node:tls");

function tunnel(proxy, host, port, secure, done) {
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const credential = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  const request = http.request({
    method: "CONNECT",
    path: target,
    headers: { host: target, "proxy-authorization": `Basic ${credential}` },
    createConnection: () => net.connect(proxy.port, proxy.hostname),
  });
  request.on("error", done).on("connect", (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      return done(new Error(`The recorder answered ${response.statusCode}`));
    }
    const servername = net.isIP(host) ? undefined : host;
    done(null, secure ? tls.connect({ host, servername, ...secure, socket }) : socket);
  });
  request.end();
}

if (process.env.HTTPS_PROXY?.startsWith("http://missionlog:")) {
  const proxy = new URL(process.env.HTTPS_PROXY);

  for (const module of [http, https]) {
    const direct = module.Agent.prototype.createConnection;
    module.Agent.prototype.createConnection = function (options, done) {
      const toProxy = options.host === proxy.hostname && String(options.port) === proxy.port;
      if (toProxy || options.socketPath) return direct.call(this, options, done);
      tunnel(proxy, options.host, options.port, module === https && options, done);
    };
  }

  // http2 wants its socket at once, so it gets a stream that is joined to the tunnel later.
  const connect = http2.connect;
  http2.connect = (authority, ...rest) => {
    const options = rest.find((argument) => typeof argument === "object") ?? {};
    const createConnection = ({ hostname, port, protocol }) => {
      const [host, secure] = [hostname.replace(/^\[|\]$/g, ""), protocol === "https:"];
      const [writable, readable] = [new PassThrough(), new PassThrough()];
      const socket = Duplex.from({ writable, readable });
      tunnel(proxy, host, port || (secure ? 443 : 80), false, (error, far) =>
        error ? socket.destroy(error) : writable.pipe(far).on("error", (e) => socket.destroy(e)).pipe(readable),
      );
      const servername = net.isIP(host) ? undefined : host;
      return secure ? tls.connect({ host, servername, ALPNProtocols: ["h2"], ...options, socket }) : socket;
    };
    return connect(authority, { createConnection, ...options }, rest.find((a) => typeof a === "function"));
  };

  // Node does not export the class of fetch's pool. Using Headers makes the first instance.
  new Headers();
  const slots = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
  const slot = slots.findLast((slot) => globalThis[slot]);
  globalThis[slot] = new globalThis[slot].constructor({
    connect({ hostname, port, protocol }, done) {
      const secure = protocol === "https:";
      tunnel(proxy, hostname.replace(/^\[|\]$/g, ""), port || (secure ? 443 : 80), secure && {}, done);
    },
  });
}
