//! `allot certs`: a CA, and a folder for each holder with all that it needs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_transport::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, SUPPORTED_KEYS};
use anyhow::{Context, Result, bail, ensure};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::{DnsName, ServerName};
use time::OffsetDateTime;
use x509_parser::pem::{Pem, parse_x509_pem};

use super::{PRIVATE, PUBLIC, write_files};
use crate::output::{self, clean, note};

pub const HELP: &str = "\
The CA is made on first use. Run it again to add holders, or to renew their certificates.

Example:
  allot certs --coordinator host1,host2,host3 --admin ops --client replicas";

const CA_KEY_FILE: &str = "ca.key";
const CA_LIFE: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
/// For hosts whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);
/// X.509's limit.
const LONGEST_COMMON_NAME: usize = 64;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holders").required(true).multiple(true))]
pub struct Args {
    /// Holds the CA, and gets a folder for each holder
    #[arg(long, default_value = "certs")]
    dir: PathBuf,

    /// A coordinator's host name or IP address, as it advertises it. Add others, which may be
    /// wildcards, with `+`: host1+10.0.0.1+*.example.com
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', group = "holders")]
    coordinator: Vec<String>,

    /// Someone who may change members, limits and quotas, save backups and release moves
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', group = "holders")]
    admin: Vec<String>,

    /// A replica, an initiator or a mover
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', group = "holders")]
    client: Vec<String>,

    /// How long the certificates last
    #[arg(long, value_name = "TIME", default_value = "1year")]
    valid_for: humantime::Duration,
}

struct Holder {
    name: String,
    role: &'static str,
    params: CertificateParams,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(*args.valid_for <= CA_LIFE, "a certificate cannot outlast its CA's 20 years");
    let roles =
        [("coordinator", &args.coordinator), ("admin", &args.admin), ("client", &args.client)];
    let wanted = roles.iter().flat_map(|(role, names)| names.iter().map(move |name| (role, name)));
    let holders = wanted.map(|(role, name)| holder(role, name.trim(), *args.valid_for));
    let holders = holders.collect::<Result<Vec<_>>>()?;
    let names: BTreeSet<_> = holders.iter().map(|holder| &holder.name).collect();
    ensure!(names.len() == holders.len(), "a name is given twice, and each needs its own folder");
    holders.iter().try_for_each(|holder| check_keeps_role(&args.dir, holder))?;

    let (trusted, issuer) = authority(&args.dir)?;
    for Holder { name, params, .. } in holders {
        let (folder, key) = (args.dir.join(name), KeyPair::generate()?);
        let certificate = params.signed_by(&key, &issuer)?;
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        write_files(&[
            (&folder.join(CA_FILE), trusted.as_bytes(), PUBLIC),
            (&folder.join(KEY_FILE), key.serialize_pem().as_bytes(), PRIVATE),
            (&folder.join(CERTIFICATE_FILE), certificate.pem().as_bytes(), PUBLIC),
        ])?;
        output::line(clean(&folder.to_string_lossy()))?;
    }
    Ok(())
}

fn holder(role: &'static str, given: &str, life: Duration) -> Result<Holder> {
    let is_coordinator = role == "coordinator";
    let hosts = match is_coordinator {
        true => given.split('+').map(host).collect::<Result<_>>()?,
        false => Vec::new(),
    };
    let name = hosts.first().cloned().unwrap_or(given.into());
    ensure!(!name.starts_with("*."), "a wildcard cannot name a folder. Write NAME+{name}");
    let is_plain = |character: char| character.is_alphanumeric() || "-_.:@".contains(character);
    ensure!(
        name.starts_with(|first: char| first != '.')
            && name.chars().all(is_plain)
            && !name.starts_with("ca."),
        "{name:?} cannot name a folder here. Use letters, digits and -_.@"
    );
    // Leases belong to a client's name, so that is never cut short.
    ensure!(
        is_coordinator || name.len() <= LONGEST_COMMON_NAME,
        "{name:?} has over {LONGEST_COMMON_NAME} bytes"
    );
    let mut params = params(hosts, &name[..name.floor_char_boundary(LONGEST_COMMON_NAME)], life)?;
    params.distinguished_name.push(DnType::OrganizationalUnitName, role);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        if is_coordinator { vec![ClientAuth, ServerAuth] } else { vec![ClientAuth] };
    params.use_authority_key_identifier_extension = true;
    Ok(Holder { name, role, params })
}

/// Whoever has the folder would get the new role with the next renewal.
fn check_keeps_role(dir: &Path, Holder { name, role, .. }: &Holder) -> Result<()> {
    let folder = dir.join(name);
    let old_role = || {
        let (_, pem) = parse_x509_pem(&fs::read(folder.join(CERTIFICATE_FILE)).ok()?).ok()?;
        let certificate = pem.parse_x509().ok()?;
        Some(certificate.subject().iter_organizational_unit().next()?.as_str().ok()?.to_owned())
    };
    match old_role() {
        Some(old) if old != *role => {
            bail!(
                "{name:?} has the role {old:?}. To change that, delete {} first",
                folder.display()
            )
        }
        _ => Ok(()),
    }
}

/// Takes an endpoint too, since a certificate names no port.
fn host(given: &str) -> Result<String> {
    if let Some(domain) = given.strip_prefix("*.") {
        // Clients accept a wildcard only above two labels or more.
        let is_domain = DnsName::try_from(domain).is_ok() && domain.trim_matches('.').contains('.');
        ensure!(is_domain, "{given:?} needs a domain of two parts or more, as in *.example.com");
        return Ok(given.into());
    }
    let uri = allot_transport::uri(given);
    let host = uri.as_ref().map_or(given.trim_matches(['[', ']']), allot_transport::host);
    let name = ServerName::try_from(host);
    name.map(|_| host.into()).with_context(|| format!("{given:?} is no host name or IP address"))
}

fn params(hosts: Vec<String>, name: &str, life: Duration) -> Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(hosts)?, OffsetDateTime::now_utc());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - BACKDATING, now + life);
    Ok(params)
}

/// Returns all the CAs to trust, and the one of them whose key is there to sign.
fn authority(dir: &Path) -> Result<(String, Issuer<'static, KeyPair>)> {
    let (certificate_path, key_path) = (dir.join(CA_FILE), dir.join(CA_KEY_FILE));
    match (certificate_path.try_exists()?, key_path.try_exists()?) {
        (true, true) => {}
        (false, false) => {
            fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
            let key = KeyPair::generate()?;
            // A name of its own keeps two CAs apart in one ca.crt.
            let name =
                format!("Allot CA {:08x}", xxhash_rust::xxh3::xxh3_64(key.public_key_raw()) as u32);
            let mut params = params(Vec::new(), &name, CA_LIFE)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            write_files(&[
                (&key_path, key.serialize_pem().as_bytes(), PRIVATE),
                (&certificate_path, params.self_signed(&key)?.pem().as_bytes(), PUBLIC),
            ])?;
            note!(
                "made a CA. Keep {} safe, and off the cluster's hosts",
                clean(&key_path.to_string_lossy())
            );
        }
        _ => bail!(
            "{} has only one of {CA_FILE} and {CA_KEY_FILE}. Put the other back",
            dir.display()
        ),
    }
    let open = || -> Result<_> {
        let trusted = fs::read_to_string(&certificate_path)?;
        let key = KeyPair::from_pem(&fs::read_to_string(&key_path)?).ok().with_context(|| {
            format!(
                "{CA_KEY_FILE} is of an unsupported kind, such as P-521, or is not plain PKCS #8 as \
                 `openssl pkey` writes it. Use a CA whose key is {SUPPORTED_KEYS}, or another --dir for a new CA"
            )
        })?;
        let has_key = |pem: &Pem| {
            pem.parse_x509()
                .is_ok_and(|ca| *ca.public_key().subject_public_key.data == *key.public_key_raw())
        };
        let own = Pem::iter_from_buffer(trusted.as_bytes()).map_while(Result::ok).find(has_key);
        let own =
            own.with_context(|| format!("no certificate in {CA_FILE} goes with {CA_KEY_FILE}"))?;
        Ok((trusted, Issuer::from_ca_cert_der(&own.contents.into(), key)?))
    };
    open().with_context(|| format!("cannot read the CA in {}", dir.display()))
}
