//! Puts the failures of TLS and gRPC into words that name the cause and the way out.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError};

use crate::CA_FILE;

/// What rustls can sign and verify with.
pub const SUPPORTED_KEYS: &str = "ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits";

pub fn certificate_fault(error: &rustls::Error) -> String {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            format!("it is from another CA than those in our {CA_FILE}")
        }
        rustls::Error::InvalidCertificate(ExpiredContext { .. }) => "it has expired".into(),
        rustls::Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => format!("it is signed with {}", unsupported_signature()),
        // rustls has no variant for this fault, and passes on webpki's name for it.
        rustls::Error::InvalidCertificate(Other(fault))
            if fault.to_string() == "UnsupportedCertVersion" =>
        {
            "it is X.509 version 1, or comes with an intermediate that is. Have that issued again as \
             version 3, which OpenSSL does once it is given an extension with -extfile"
                .into()
        }
        rustls::Error::InvalidCertificate(fault) => fault.to_string(),
        other => other.to_string(),
    }
}

fn unsupported_signature() -> String {
    format!(
        "an unsupported key or hash, such as P-521 or SHA-1. Use a CA whose key is {SUPPORTED_KEYS}, \
         with SHA-256 or SHA-384"
    )
}

pub(crate) fn explain_handshake(error: io::Error) -> io::Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let why = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        None => return error,
        Some(AlertReceived(AlertDescription::CertificateExpired)) => {
            "our certificate has expired, or is not valid yet. Renew it with `allot certs`".into()
        }
        Some(AlertReceived(AlertDescription::UnknownCA)) => {
            "our certificate is from another CA than those that it trusts".into()
        }
        // The alert is the same for both causes.
        Some(AlertReceived(AlertDescription::DecryptError)) => format!(
            "our certificate is from another CA than those that it trusts, or is signed with {}",
            unsupported_signature()
        ),
        Some(AlertReceived(AlertDescription::HandshakeFailure)) => format!(
            "it shares no TLS algorithm with us, as when its key is P-521. Its key must be {SUPPORTED_KEYS}"
        ),
        Some(error @ InvalidCertificate(_)) => {
            format!("its certificate is refused: {}", certificate_fault(error))
        }
        Some(InvalidMessage(_)) => "it does not use TLS".into(),
        Some(other) => format!("TLS failed: {other}"),
    };
    io::Error::new(ErrorKind::PermissionDenied, why)
}

/// The layers above it say only "transport error".
pub fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// What a failed call says, for people.
pub fn describe(status: &tonic::Status) -> String {
    let cause = std::error::Error::source(status).map(root_cause);
    cause.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether the call failed because the host answered that nothing listens on its port.
pub fn is_refused(status: &tonic::Status) -> bool {
    let cause = root_cause(status).downcast_ref::<io::Error>();
    cause.is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
