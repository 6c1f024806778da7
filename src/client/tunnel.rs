//! Passing plain connections on to a server over TLS.
//!
//! The bytes pass unchanged, so the server itself checks each request's token and origin.

use std::{
    io, mem,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncWriteExt, copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};

use super::ClientError;
use crate::host::Locked;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client that has been refused gets to finish sending.
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Finds where the server is now. It may block.
pub(crate) type Locator = Box<dyn Fn() -> Option<SocketAddr> + Send + Sync>;

pub(crate) struct Tunnel {
    connector: TlsConnector,
    address: Mutex<SocketAddr>,
    locator: Mutex<Locator>,
    /// Why the latest connection failed, if it did.
    last_failure: Mutex<Option<String>>,
}

impl Tunnel {
    /// Only `authority`, which is PEM, is trusted. The locator is asked after a failure to connect.
    pub(crate) fn new(
        address: SocketAddr,
        authority: &str,
        locator: Locator,
    ) -> Result<Self, ClientError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(authority.as_bytes()).flatten(),
        );
        if roots.is_empty() {
            return Err(ClientError::Setup("the authority is not a PEM certificate".to_owned()));
        }
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| ClientError::Setup(format!("cannot set up TLS: {error}")))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = Arc::new(config).into();
        Ok(Self {
            connector,
            address: address.into(),
            locator: locator.into(),
            last_failure: Mutex::default(),
        })
    }

    /// Fails unless the server can be reached and is who it should be.
    pub(crate) async fn check(&self) -> Result<(), ClientError> {
        self.dial().await.map(drop)
    }

    /// Never returns. `warn` is told of each new reason why connections cannot be passed on.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, warn: fn(&str)) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(Arc::clone(&self).pass_on(client, warn))),
                // A lack of descriptors ends when other connections do.
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn pass_on(self: Arc<Self>, mut client: TcpStream, warn: fn(&str)) {
        // Either side may hang up at any moment, which needs no report.
        let _ = client.set_nodelay(true);
        let dialed = self.dial().await;
        let failure = dialed.as_ref().err().map(ToString::to_string);
        if mem::replace(&mut *self.last_failure.locked(), failure.clone()) != failure {
            warn(failure.as_deref().unwrap_or("the server answers again"));
        }
        match dialed {
            Ok(mut server) => drop(copy_bidirectional(&mut client, &mut server).await),
            Err(error) => {
                tokio::task::spawn_blocking(move || self.relocate());
                let _ = timeout(LINGER, refuse(client, &error)).await;
            }
        }
    }

    /// Every certificate that a server's own authority signs has the name `localhost`.
    async fn dial(&self) -> Result<TlsStream<TcpStream>, ClientError> {
        let address = *self.address.locked();
        let connect = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let name = ServerName::try_from("localhost").expect("a host name");
            self.connector.connect(name, stream).await
        };
        let outcome = timeout(CONNECT_TIMEOUT, connect).await;
        outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            let cure = match error.kind() {
                io::ErrorKind::TimedOut => {
                    "if your public address has changed, give it to `snugfit up --allow-from`"
                }
                io::ErrorKind::InvalidData => {
                    "it is not the server that this authority vouches for"
                }
                _ => "the server may be restarting",
            };
            ClientError::Unreachable { server: address.to_string(), cause: error.to_string(), cure }
        })
    }

    /// Connections that fail together ask only once.
    fn relocate(&self) {
        if let Some(address) = self.locator.try_lock().ok().and_then(|locate| locate()) {
            *self.address.locked() = address;
        }
    }
}

/// Answers as the server's own errors do, so that commands and workflow engines show the cause.
async fn refuse(mut client: TcpStream, error: &ClientError) -> io::Result<()> {
    let body = serde_json::json!({"message": error.to_string()}).to_string();
    let head = "HTTP/1.1 502 Bad Gateway\r\ncontent-type: application/json\r\nconnection: close";
    // A client takes an answer that precedes its request for a fault of the protocol.
    client.peek(&mut [0]).await?;
    let reply = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    client.write_all(reply.as_bytes()).await?;
    client.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    copy(&mut client, &mut sink()).await.map(drop)
}
