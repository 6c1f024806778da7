//! The socket, TLS, and the limits on connections.

use std::{
    fs,
    future::{Ready, ready},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::Router;
use axum_server::{
    Handle, Server,
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures_util::future::try_join_all;
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use tokio::{
    net::{TcpSocket, TcpStream},
    runtime::{Builder, Runtime},
};

use super::{
    Access, App, Authority,
    connection::{Connection, ReadRate},
    head::MAX_HEAD_BYTES,
    replies::ReplyBudget,
    router::{Routers, routers},
};
use crate::host::{at, system};

const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: u64 = 10_000;
/// How long the requests that are under way may go on once the server is stopping.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// The limits on connections.
#[derive(Clone, Copy)]
struct Limits {
    connections: usize,
    /// The timeout for the TLS handshake, and then again for the first request's headers.
    first_request: Duration,
    /// The timeout for each later request's headers.
    idle: Duration,
    reading: ReadRate,
}

impl Default for Limits {
    fn default() -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            // Half of the process's files are kept for the store, the tasks and the cloud.
            connections: (files / 2).min(MAX_CONNECTIONS) as usize,
            first_request: Duration::from_secs(10),
            // This outlasts the 90 seconds for which clients keep an idle connection, since closing
            // one just as a client reuses it fails that request.
            idle: Duration::from_mins(2),
            reading: ReadRate::USUAL,
        }
    }
}

/// The PEM files of a server's certificate chain and key.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Addresses that are bound, and that refuse connections until they are served.
pub(crate) struct Listener {
    runtime: Runtime,
    main: Socket,
    /// A second address, which serves only the nodes' routes.
    for_nodes: Option<Socket>,
    handle: Handle<SocketAddr>,
    budget: Arc<ReplyBudget>,
}

struct Socket {
    socket: TcpSocket,
    address: SocketAddr,
    tls: Option<RustlsConfig>,
}

/// Ends [`Listener::serve`] from any thread, even before it has begun.
pub(crate) struct Stopper(Handle<SocketAddr>);

impl Stopper {
    pub(crate) fn stop(&self) {
        self.0.graceful_shutdown(Some(GRACE_PERIOD));
    }
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr, identity: Option<&Identity>) -> io::Result<Self> {
        // Otherwise replies that were sent long ago would still take memory.
        system::release_large_blocks();
        let runtime = Builder::new_multi_thread().thread_name("http").enable_all().build()?;
        let tls = identity.map(|identity| runtime.block_on(identity.load())).transpose()?;
        let main = Socket { tls, ..Socket::bind(address)? };
        Ok(Self { runtime, main, for_nodes: None, handle: Handle::new(), budget: Arc::default() })
    }

    pub(crate) fn bind_for_nodes(&mut self, address: SocketAddr) -> io::Result<()> {
        self.for_nodes = Some(Socket::bind(address)?);
        Ok(())
    }

    /// The port that nodes are to call.
    pub(crate) fn port_for_nodes(&self) -> u16 {
        self.for_nodes.as_ref().unwrap_or(&self.main).address.port()
    }

    /// Serves the address that nodes call with a certificate for `names`, which is kept renewed.
    pub(crate) fn certify(&mut self, authority: Authority, names: Vec<String>) -> io::Result<()> {
        let socket = self.for_nodes.as_mut().unwrap_or(&mut self.main);
        socket.tls = Some(for_http1(authority.into_tls(names)?));
        Ok(())
    }

    /// The URL at which this machine reaches the server.
    pub(crate) fn url(&self) -> String {
        let mut address = self.main.address;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        format!("{}://{address}", if self.main.tls.is_some() { "https" } else { "http" })
    }

    pub(crate) fn stopper(&self) -> Stopper {
        Stopper(self.handle.clone())
    }

    /// Answers requests until it is stopped. `announce` is called once clients can connect.
    pub(crate) fn serve(
        self,
        app: App,
        access: Access,
        announce: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let routers = routers(&app, access, &self.budget);
        self.serve_within(Limits::default(), routers, announce)
    }

    fn serve_within(
        self,
        limits: Limits,
        routers: Routers,
        announce: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let Self { runtime, main, for_nodes, handle, budget } = self;
        let limiter = ConnectionLimiter { handle, limits, budget };
        let sockets = [Some((main, routers.all)), for_nodes.map(|it| (it, routers.for_nodes))];
        let served = runtime.block_on(async {
            let listen = |(socket, router): (Socket, _)| socket.listen(router, limiter.clone());
            let servers = sockets.into_iter().flatten().map(listen);
            let servers = servers.collect::<io::Result<Vec<_>>>()?;
            announce()?;
            try_join_all(servers).await.map(drop)
        });
        // A call that waits for a volume could take minutes more.
        runtime.shutdown_background();
        served
    }
}

impl Socket {
    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A restart must not wait for the last server's connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address).map_err(cannot_listen(address))?;
        Ok(Self { address: socket.local_addr()?, socket, tls: None })
    }

    /// Clients can connect from now on, and the returned future answers them.
    fn listen(
        self,
        router: Router,
        limiter: ConnectionLimiter,
    ) -> io::Result<impl Future<Output = io::Result<()>>> {
        let Self { socket, address, tls } = self;
        let listener = socket.listen(BACKLOG).map_err(cannot_listen(address))?;
        let (routes, limits) = (router.into_make_service(), limiter.limits);
        let server = Server::<SocketAddr>::from_listener(listener).handle(limiter.handle.clone());
        let mut server = server.http1_only().first_request_timeout(limits.first_request);
        server.http_builder().http1().header_read_timeout(limits.idle).max_buf_size(MAX_HEAD_BYTES);
        Ok(async move {
            let Some(tls) = tls else { return server.acceptor(limiter).serve(routes).await };
            let tls = RustlsAcceptor::new(tls).handshake_timeout(limits.first_request);
            server.acceptor(tls.acceptor(limiter)).serve(routes).await
        })
    }
}

impl Identity {
    async fn load(&self) -> io::Result<RustlsConfig> {
        let Self { certificate, key } = self;
        let read = |file| fs::read(file).map_err(at(file));
        let config =
            RustlsConfig::from_pem(read(certificate)?, read(key)?).await.map_err(|error| {
                let (certificate, key) = (certificate.display(), key.display());
                let cure = "give a PEM certificate chain and its unencrypted PEM key";
                io::Error::other(format!("cannot use {certificate} with {key}: {error}; {cure}"))
            })?;
        Ok(for_http1(Arc::unwrap_or_clone(config.get_inner())))
    }
}

fn for_http1(mut config: ServerConfig) -> RustlsConfig {
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    RustlsConfig::from_config(Arc::new(config))
}

fn cannot_listen(address: SocketAddr) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::other(format!(
            "cannot listen on {address}: {error}; choose another with --listen"
        ))
    }
}

/// Closes the connections that are over the limit.
#[derive(Clone)]
struct ConnectionLimiter {
    handle: Handle<SocketAddr>,
    limits: Limits,
    budget: Arc<ReplyBudget>,
}

impl<S> Accept<TcpStream, S> for ConnectionLimiter {
    type Stream = Connection;
    type Service = S;
    type Future = Ready<io::Result<(Connection, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let Limits { connections: limit, reading, .. } = self.limits;
        if self.handle.connection_count() > limit {
            tracing::warn!(limit, "too many connections; raise `ulimit -n`");
            return ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        let budget = Arc::clone(&self.budget);
        ready(
            stream.set_nodelay(true).map(|()| (Connection::new(stream, budget, reading), service)),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpStream,
        sync::mpsc,
        thread,
        time::Instant,
    };

    use super::*;

    const BRIEF: Duration = Duration::from_millis(300);
    const TIMEOUT: Duration = Duration::from_secs(30);
    const AMPLE: Limits = Limits {
        connections: 100,
        first_request: Duration::from_hours(1),
        idle: Duration::from_hours(1),
        reading: ReadRate::USUAL,
    };
    /// Far more than a socket buffers.
    const LARGE_BYTES: usize = 32 << 20;

    /// Gives `test` a way to connect to a server whose only route is `/large`.
    fn with_server(limits: Limits, test: impl FnOnce(&dyn Fn() -> TcpStream)) {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None).unwrap();
        let (address, stopper) = (listener.main.address, listener.stopper());
        let (announce, announced) = mpsc::channel();
        let announce = move || announce.send(()).map_err(io::Error::other);
        let router =
            Router::new().route("/large", axum::routing::get(async || vec![0; LARGE_BYTES]));
        let routers = Routers { all: router, for_nodes: Router::new() };
        let server = thread::spawn(move || listener.serve_within(limits, routers, announce));
        announced.recv().unwrap();
        test(&|| {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            stream
        });
        stopper.stop();
        server.join().unwrap().unwrap();
    }

    fn is_answered(mut stream: &TcpStream) -> bool {
        let mut reply = [0; 1024];
        let asked = stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n");
        asked.and_then(|()| stream.read(&mut reply)).is_ok() && reply.starts_with(b"HTTP/1.1 404")
    }

    /// A connection that has had an answer. A busy machine may need more than one try.
    fn answered(connect: &dyn Fn() -> TcpStream) -> TcpStream {
        let began = Instant::now();
        let mut tries = std::iter::repeat_with(connect).take_while(|_| began.elapsed() < TIMEOUT);
        tries.find(is_answered).expect("an answer")
    }

    fn is_closed(mut stream: &TcpStream) -> bool {
        let end = stream.read_to_end(&mut Vec::new());
        end.is_ok() || end.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset)
    }

    #[test]
    fn only_a_connection_that_never_finishes_its_first_request_is_closed_early() {
        with_server(Limits { first_request: BRIEF, ..AMPLE }, |connect| {
            let (regular, began) = (answered(connect), Instant::now());
            let (silent, mut halting) = (connect(), connect());
            // The connection may be closed already.
            let _ = halting.write_all(b"GET / HTTP/1.1\r\n");
            assert!(is_closed(&silent) && is_closed(&halting) && began.elapsed() >= BRIEF);
            assert!(is_answered(&regular));
        });
    }

    #[test]
    fn an_idle_connection_is_closed() {
        with_server(Limits { idle: BRIEF, ..AMPLE }, |connect| {
            let began = Instant::now();
            assert!(is_closed(&answered(connect)) && began.elapsed() >= BRIEF);
        });
    }

    #[test]
    fn a_client_that_reads_nothing_or_only_a_trickle_is_cut_off() {
        let reading = ReadRate { bytes_per_second: u32::MAX, lag: BRIEF };
        with_server(Limits { reading, ..AMPLE }, |connect| {
            let [absent, mut trickling] = [(); 2].map(|()| {
                let mut stream = connect();
                stream.write_all(b"GET /large HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
                stream
            });
            let (mut buffer, mut received) = (vec![0; 256 << 10], 0);
            while let Ok(count @ 1..) = trickling.read(&mut buffer) {
                received += count;
                thread::sleep(BRIEF / 10);
            }
            assert!(received < LARGE_BYTES);
            let began = Instant::now();
            while absent.take_error().unwrap().is_none() {
                assert!(began.elapsed() < TIMEOUT);
                thread::sleep(BRIEF / 10);
            }
        });
    }

    #[test]
    fn connections_past_the_limit_are_closed_until_another_ends() {
        with_server(Limits { connections: 2, ..AMPLE }, |connect| {
            let (first, second) = (answered(connect), answered(connect));
            assert!(is_closed(&connect()));
            assert!(is_answered(&first) && is_answered(&second));
            drop(first);
            answered(connect);
        });
    }
}
