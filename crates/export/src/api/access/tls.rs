//! The server's certificate, which is taken up anew when its files change.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, thread};

use jiff::Timestamp;
use rocetap_control::{read_text, with_descriptor_remedy};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use super::AccessError;
use crate::lock;

const MAX_FILE_BYTES: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Both are PEM, and may be one file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but AWS-LC would add minutes to each build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn unusable(path: &Path, problem: impl ToString) -> AccessError {
    AccessError::Tls { path: path.into(), problem: problem.to_string() }
}

impl TlsFiles {
    fn read(&self) -> Result<[String; 2], AccessError> {
        let read = |path| read_text(path, MAX_FILE_BYTES).map_err(|error| unusable(path, error));
        Ok([read(&self.cert_file)?, read(&self.key_file)?])
    }

    /// The PEM parser's errors are not passed on, since they can quote the key.
    fn parse(&self, [chain, key]: &[String; 2]) -> Result<Arc<CertifiedKey>, AccessError> {
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
            unusable(&self.cert_file, "it holds no whole certificate; give PEM, with the server's own first")
        })?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| unusable(&self.key_file, "it holds no private key; give PEM, with no passphrase"))?;
        CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => unusable(
                &self.key_file,
                "it is not the key of the first certificate; give a pair that belongs together",
            ),
            rustls::Error::InvalidCertificate(_) => {
                unusable(&self.cert_file, format!("{error}; give an X.509 certificate of version 3"))
            }
            _ => unusable(
                &self.key_file,
                format!("{error}; give RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
            ),
        })
    }
}

/// A certificate's end that is near, or past.
#[derive(Clone, Copy, Debug)]
pub struct Lapse(Timestamp);

impl Lapse {
    const NOTICE: Duration = Duration::from_hours(14 * 24);

    /// A verifier looks at the dates before it looks for an authority.
    fn of(key: &CertifiedKey) -> Option<Self> {
        let own = ParsedCertificate::try_from(key.end_entity_cert().ok()?).ok()?;
        let soon = UnixTime::since_unix_epoch(UNIX_EPOCH.elapsed().ok()? + Self::NOTICE);
        match verify_server_cert_signed_by_trust_anchor(&own, &RootCertStore::empty(), &[], soon, &[]) {
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => Timestamp::from_second(not_after.as_secs() as i64).ok().map(Self),
            _ => None,
        }
    }
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = if self.0 < Timestamp::now() { "expired" } else { "expires" };
        write!(f, "the certificate {verb} at {}, and clients refuse it from then on", self.0)
    }
}

#[derive(Debug)]
struct Certificate(Mutex<Arc<CertifiedKey>>);

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(lock(&self.0).clone())
    }
}

pub(super) fn acceptor(files: &TlsFiles) -> Result<(TlsAcceptor, Option<Lapse>), AccessError> {
    let texts = files.read()?;
    let key = files.parse(&texts)?;
    let (lapse, certificate) = (Lapse::of(&key), Arc::new(Certificate(Mutex::new(key))));
    let (followed, own_files) = (Arc::downgrade(&certificate), files.clone());
    // It has no heartbeat and is not waited for: a mount that hangs must stop nothing else.
    thread::Builder::new()
        .name("certificate".into())
        .spawn(move || follow(&followed, &own_files, texts))
        .map_err(|error| unusable(&files.cert_file, error))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable(&files.cert_file, error))?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok((Arc::new(config).into(), lapse))
}

/// The files count once they are the same at two looks, since a renewal writes one after the other.
fn follow(certificate: &Weak<Certificate>, files: &TlsFiles, texts: [String; 2]) {
    let (mut seen, mut is_judged) = (Ok(texts), true);
    loop {
        thread::sleep(LOOK_EVERY);
        let Some(certificate) = certificate.upgrade() else { return };
        let now = files.read().map_err(|error| error.to_string());
        if now != seen {
            (seen, is_judged) = (now, false);
        } else if !std::mem::replace(&mut is_judged, true) {
            match now.and_then(|texts| files.parse(&texts).map_err(|error| error.to_string())) {
                Ok(new) => {
                    Lapse::of(&new).inspect(|lapse| tracing::warn!("{lapse}"));
                    *lock(&certificate.0) = new;
                    tracing::info!("the certificate is read again");
                }
                Err(error) => tracing::warn!("the old certificate stays: {}", with_descriptor_remedy(error)),
            }
        }
    }
}
