//! Says what other hosts can learn from the server, and what will lock them out.

use std::net::SocketAddr;

use rocetap_export::Access;

pub fn log(address: SocketAddr, access: &Access) {
    access.certificate_lapse().inspect(|lapse| tracing::warn!("{lapse}"));
    if address.ip().to_canonical().is_loopback() {
        return;
    }
    if !access.has_read_token() {
        tracing::warn!(
            "whoever reaches {address} can read the traffic map and the names: set read_token_file, or pass \
             --read-token-file"
        );
    } else if !access.has_tls() {
        tracing::info!(
            "tokens and answers cross the network unencrypted: set tls.cert_file and tls.key_file"
        );
    }
}
