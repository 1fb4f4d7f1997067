//! Which certificates an appliance may show.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rocetap_control::read_text;
use rocetap_export::tls_provider;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug)]
struct Trust {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// That of the appliance on this host. It is reached by an address that its certificate need not name.
    own: Option<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read_text(path, MAX_FILE_BYTES).with_context(|| path.display().to_string())?;
    let all =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{} holds no whole certificate; give PEM", path.display());
    Ok(all)
}

pub fn connector(ca_file: Option<&Path>, own_file: Option<&Path>) -> Result<TlsConnector> {
    let trusted = ca_file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?;
    let own = own_file.map(certificates).transpose()?.and_then(|chain| chain.into_iter().next());
    let (provider, mut roots) = (tls_provider(), RootCertStore::empty());
    roots.add_parsable_certificates(trusted.iter().cloned());
    let trust = Trust { trusted, roots, own, algorithms: provider.signature_verification_algorithms };
    let config =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth();
    Ok(Arc::new(config).into())
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.own.as_ref() != Some(shown) {
            let parsed = ParsedCertificate::try_from(shown)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as an authority's, which no chain may end in.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(shown) => {}
                verdict => verdict?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
