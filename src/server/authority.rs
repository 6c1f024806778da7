//! The server's own certificate authority, and the certificate that it keeps renewed.

use std::{
    fmt, fs,
    fs::{DirBuilder, File},
    io,
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::PrivatePkcs8KeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use sha2::{Digest, Sha256};

use crate::{
    host::{Locked, at, write_private},
    protocol::state_folder,
};

const DAY: Duration = Duration::from_hours(24);
/// A renewed authority has the same name and key, so the copies that clients hold stay good.
const AUTHORITY: Lifetime = Lifetime { valid_days: 3650, renewed_after_days: 365 };
const CERTIFICATE: Lifetime = Lifetime { valid_days: 90, renewed_after_days: 30 };

struct Lifetime {
    valid_days: u32,
    renewed_after_days: u32,
}

impl Lifetime {
    /// It begins a day early, for a client whose clock is behind.
    fn validity(&self, now: SystemTime) -> Range<SystemTime> {
        now - DAY..now + DAY * self.valid_days
    }

    /// A certificate from the future, made while the clock was wrong, is due too.
    fn is_due(&self, issued: SystemTime, now: SystemTime) -> bool {
        !(issued - DAY..issued + DAY * self.renewed_after_days).contains(&now)
    }
}

pub(crate) struct Authority {
    key: KeyPair,
    certificate_file: PathBuf,
}

impl Authority {
    /// Reads the authority in the state folder, or makes it at the first start.
    pub(crate) fn open(state_dir: &Path) -> io::Result<Self> {
        let certificate_file = state_folder::authority_file(state_dir);
        let (folder, key_file) =
            (certificate_file.with_file_name(""), certificate_file.with_extension("key"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
        // The state folder is not locked yet, and two servers may be starting in it.
        let lock = File::open(&folder).map_err(at(&folder))?;
        lock.lock().map_err(at(&folder))?;
        if !key_file.try_exists().map_err(at(&key_file))? {
            let _ = fs::remove_file(&certificate_file);
            let key = KeyPair::generate().map_err(io::Error::other)?;
            write_private(&key_file, key.serialize_pem().as_bytes())?;
        }
        let pem = fs::read_to_string(&key_file).map_err(at(&key_file))?;
        let key = KeyPair::from_pem(&pem).map_err(|error| {
            let cure = "restore it, or delete it for a new authority, which running nodes and \
                        clients will not trust";
            at(&key_file)(io::Error::other(format!("{error}; {cure}")))
        })?;
        let authority = Self { key, certificate_file };
        authority.renew_if_due(SystemTime::now())?;
        Ok(authority)
    }

    /// The server's TLS, with a certificate for `names`. Its key is never stored.
    pub(super) fn into_tls(self, names: Vec<String>) -> io::Result<ServerConfig> {
        let now = SystemTime::now();
        let current = Mutex::new((now, self.issue(&names, now)?));
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let certificate = Arc::new(Renewing { authority: self, names, current });
        Ok(builder.with_no_client_auth().with_cert_resolver(certificate))
    }

    fn renew_if_due(&self, now: SystemTime) -> io::Result<()> {
        let file = &self.certificate_file;
        let issued = fs::metadata(file).and_then(|it| it.modified());
        if issued.is_ok_and(|issued| !AUTHORITY.is_due(issued, now)) {
            return Ok(());
        }
        let certificate = self.parameters(now).self_signed(&self.key).map_err(io::Error::other)?;
        write_private(file, certificate.pem().as_bytes())?;
        File::open(file).and_then(|it| it.set_modified(now)).map_err(at(file))
    }

    /// The name has part of the key's hash, since a client may trust several servers' authorities.
    fn parameters(&self, now: SystemTime) -> CertificateParams {
        let hash = Sha256::digest(self.key.der_bytes());
        let id: String = hash[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        let mut parameters = CertificateParams::default();
        describe(&mut parameters, &format!("snugfit authority {id}"), AUTHORITY.validity(now));
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
    }

    fn issue(&self, names: &[String], now: SystemTime) -> io::Result<Arc<CertifiedKey>> {
        let mut parameters = CertificateParams::new(names).map_err(io::Error::other)?;
        describe(&mut parameters, "snugfit", CERTIFICATE.validity(now));
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict checks demand this.
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let issuer = Issuer::new(self.parameters(now), &self.key);
        let certificate = parameters.signed_by(&key, &issuer).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let pair =
            CertifiedKey::from_der(vec![certificate.into()], key, &aws_lc_rs::default_provider());
        pair.map(Arc::new).map_err(io::Error::other)
    }
}

fn describe(parameters: &mut CertificateParams, name: &str, validity: Range<SystemTime>) {
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (validity.start.into(), validity.end.into());
}

/// The certificate is checked at each handshake, so no timer can be missed while a machine sleeps.
struct Renewing {
    authority: Authority,
    names: Vec<String>,
    /// The certificate, and when it was issued.
    current: Mutex<(SystemTime, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (now, mut current) = (SystemTime::now(), self.current.locked());
        if CERTIFICATE.is_due(current.0, now) {
            match self.authority.issue(&self.names, now) {
                Ok(renewed) => *current = (now, renewed),
                Err(error) => tracing::error!("cannot renew the certificate: {error}"),
            }
            if let Err(error) = self.authority.renew_if_due(now) {
                tracing::error!("cannot renew the authority's certificate: {error}");
            }
        }
        Some(Arc::clone(&current.1))
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Renewing").field("names", &self.names).finish_non_exhaustive()
    }
}
