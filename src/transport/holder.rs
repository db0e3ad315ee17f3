//! Reads from a certificate whose it is.
//!
//! The subject's common name is the holder's name, and its organizational unit is its kind:
//! `coordinator`, `admin`, or anything else for a client.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::pki_types::CertificateDer;
use x509_parser::prelude::AttributeTypeAndValue;

use crate::credentials::read_pem;

#[derive(Clone, Debug)]
pub struct Holder {
    pub name: String,
    /// In lower-case hexadecimal, with no leading 0.
    pub serial: String,
    pub is_admin: bool,
    pub is_coordinator: bool,
    pub is_ca: bool,
    pub life: Range<SystemTime>,
}

impl Holder {
    /// It does not check who has signed the certificate.
    pub fn of(certificate: &CertificateDer) -> io::Result<Self> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(certificate).map_err(io::Error::other)?;
        let (subject, validity) = (certificate.subject(), certificate.validity());
        let text = |value: &AttributeTypeAndValue| value.as_str().ok().map(str::to_owned);
        let is = |kind| subject.iter_organizational_unit().filter_map(text).any(|it| it == kind);
        let name = subject.iter_common_name().find_map(text);
        let [begins, expires] = [validity.not_before, validity.not_after]
            .map(|time| UNIX_EPOCH + Duration::from_secs(time.timestamp().max(0) as u64));
        Ok(Self {
            // Otherwise all such clients could act on each other's leases.
            name: name.ok_or_else(|| io::Error::other("the certificate has no common name"))?,
            serial: certificate.serial.to_str_radix(16),
            is_admin: is("admin"),
            is_coordinator: is("coordinator"),
            is_ca: certificate.is_ca(),
            life: begins..expires,
        })
    }

    /// Of the first certificate in a PEM file.
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::of(&read_pem(path)?[0])
    }
}
