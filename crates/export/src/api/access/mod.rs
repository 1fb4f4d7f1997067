//! Who may read: TLS, the read token, and the names by which a server without one may be called.

mod host_name;
mod tls;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use rocetap_control::{Store, Token};
use tokio_rustls::TlsAcceptor;

pub use self::host_name::HostName;
pub use self::tls::{Lapse, TlsFiles, provider as tls_provider};
use super::error::ApiError;
use super::mode::bearer_token;
use crate::lock;

/// They hold no measurement. A probe has no token, and the page must load to ask for one.
const OPEN_PATHS: [&str; 4] = ["/healthz", "/", "/page/app.js", "/page/style.css"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessSettings {
    pub read_token_file: Option<PathBuf>,
    pub allowed_hosts: Vec<HostName>,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Token(#[from] rocetap_control::Error),
    #[error(
        "the read token is the same as the one in token_file, so readers could make changes; give {0} its own"
    )]
    SameTokens(PathBuf),
    #[error("cannot use {path} for TLS: {problem}")]
    Tls { path: PathBuf, problem: String },
}

/// The default is plain HTTP with no read token.
#[derive(Default)]
pub struct Access {
    read_token: Option<Token>,
    allowed_hosts: Vec<HostName>,
    tls: Option<TlsAcceptor>,
    lapse: Option<Lapse>,
}

impl Access {
    /// The certificate's files are followed for as long as it lives.
    pub fn load(settings: &AccessSettings, change_token: Option<&Token>) -> Result<Self, AccessError> {
        let read_token = settings.read_token_file.as_ref().map(|path| match Token::read(path)? {
            token if change_token.is_some_and(|other| token.is_same_as(other)) => {
                Err(AccessError::SameTokens(path.clone()))
            }
            token => Ok(token),
        });
        let read_token = read_token.transpose()?;
        let (tls, lapse) = settings.tls.as_ref().map(tls::acceptor).transpose()?.unzip();
        Ok(Self { read_token, allowed_hosts: settings.allowed_hosts.clone(), tls, lapse: lapse.flatten() })
    }

    /// Of the certificate as it was loaded.
    pub fn certificate_lapse(&self) -> Option<Lapse> {
        self.lapse
    }

    pub fn has_read_token(&self) -> bool {
        self.read_token.is_some()
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// A browser sends the name that its page came from, even once that name has been pointed at loopback.
    fn check_host(&self, request: &Request) -> Result<(), ApiError> {
        let headers =
            request.headers().get_all(header::HOST).iter().map(|it| it.to_str().unwrap_or_default());
        let mut names =
            headers.chain(request.uri().authority().map(|it| it.as_str())).map(HostName::of_authority);
        let is_ours = |name: &HostName| name.is_loopback() || self.allowed_hosts.contains(name);
        let refusal = match names.find(|name| !name.as_ref().is_some_and(is_ours)) {
            None => return Ok(()),
            Some(None) => "the Host header is no host name: call this server localhost".to_owned(),
            Some(Some(name)) => format!(
                "the Host {name} is not this server's: if a proxy of yours sends it, set allowed_hosts = \
                 [\"{name}\"] in the config or pass --allow-host {name}; or set read_token_file"
            ),
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, refusal))
    }
}

/// Holds the [`Access`] in force, which a reload replaces.
#[derive(Default)]
pub struct Gate(Mutex<Arc<Access>>);

impl Gate {
    pub fn current(&self) -> Arc<Access> {
        lock(&self.0).clone()
    }

    pub fn replace(&self, access: Access) {
        *lock(&self.0) = Arc::new(access);
    }

    pub(super) fn tls(&self) -> Option<TlsAcceptor> {
        self.current().tls.clone()
    }
}

pub(super) struct Guard {
    pub gate: Arc<Gate>,
    pub control: Arc<Store>,
    pub listens_on_loopback: bool,
}

impl Guard {
    fn check(&self, request: &Request) -> Result<(), ApiError> {
        let access = self.gate.current();
        let Some(read_token) = &access.read_token else {
            return if self.listens_on_loopback { access.check_host(request) } else { Ok(()) };
        };
        match bearer_token(request) {
            _ if OPEN_PATHS.contains(&request.uri().path()) => Ok(()),
            offered if [Method::PUT, Method::POST].contains(request.method()) => {
                Ok(self.control.authorize(offered)?)
            }
            Some(offered) if read_token.check(offered).or(self.control.authorize(Some(offered))).is_ok() => {
                Ok(())
            }
            Some(_) => {
                Err(ApiError::new(StatusCode::FORBIDDEN, "wrong token: send the one in the read_token_file"))
            }
            None => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "reading needs the header `Authorization: Bearer TOKEN`, with the token in the read_token_file",
            )),
        }
    }
}

/// Comes before every route, so that a new one is closed unless it is listed as open.
pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    guard.check(&request)?;
    Ok(next.run(request).await)
}
