//! Sends the orders, many at once. It follows no redirect and uses no proxy, so a token goes only where it was meant to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rocetap_control::{OtherTraffic, Time, Token};
use rustls::CertificateError;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::address::Address;

const AT_ONCE: usize = 128;
/// For each of the connection, the handshake and the answer.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 2 << 20;

pub struct Order {
    pub address: Address,
    pub tls: Option<TlsConnector>,
    pub token: Token,
    pub body: String,
}

#[derive(Deserialize)]
pub struct Watching {
    pub until_ns: Option<Time>,
    pub other_traffic: OtherTraffic,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

/// The outcomes are in the order of the orders.
pub fn send_all(orders: Vec<Order>) -> Result<Vec<Result<Watching>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let places = Arc::new(Semaphore::new(AT_ONCE));
    let start = |order: Order| {
        let places = places.clone();
        runtime.spawn(async move {
            let _place = places.acquire().await?;
            order.send().await
        })
    };
    let tasks = Vec::from_iter(orders.into_iter().map(start));
    let outcomes = tasks.into_iter().map(|task| runtime.block_on(task)?).collect();
    // A name that is still being looked up must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcomes)
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, step).await.map_err(|_| io::Error::other(format!("no answer within {PATIENCE:?}")))?
}

impl Order {
    async fn send(&self) -> Result<Watching> {
        let host = self.address.host.to_string();
        let stream =
            in_time(TcpStream::connect((&*host, self.address.port))).await.context("cannot connect")?;
        let Some(tls) = &self.tls else { return self.exchange(stream).await };
        let stream = in_time(tls.connect(host.try_into()?, stream)).await.map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
                    anyhow!("{error}; renew it")
                }
                Some(rustls::Error::InvalidCertificate(_)) => {
                    anyhow!(
                        "{error}; call it by a name in its certificate, and give its authority with --ca-file"
                    )
                }
                _ => {
                    anyhow!("TLS failed: {error}; if it has none, write http://{}", self.address.authority())
                }
            }
        })?;
        self.exchange(stream).await
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Watching> {
        let request = Request::post(format!("{}/api/v1/watch", self.address.prefix))
            .header(HOST, self.address.authority())
            .header(AUTHORIZATION, format!("Bearer {}", self.token.reveal()))
            .header(CONTENT_TYPE, "application/json")
            .body(self.body.clone())?;
        let answer = async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
                .await
                .map_err(io::Error::other)?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
            Ok((
                head.status,
                Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(io::Error::other)?.to_bytes(),
            ))
        };
        let (status, body) = in_time(answer).await.context("it is unknown whether the order arrived")?;
        match (status, serde_json::from_slice(&body), serde_json::from_slice(&body)) {
            (StatusCode::OK, Ok(watching), _) => Ok(watching),
            (StatusCode::NOT_FOUND, _, Ok(Refusal { .. })) => {
                bail!("it has no route for the order; upgrade it, or correct its URL")
            }
            (_, _, Ok(Refusal { error })) => bail!("{error}"),
            _ => bail!("the answer, {status}, is not rocetap's; check the address"),
        }
    }
}
