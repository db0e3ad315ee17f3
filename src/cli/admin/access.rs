//! `allot access`: confines clients, and revokes certificates.

use std::path::PathBuf;

use allot_client::cluster::{Access, AccessRole, Admin};
use allot_transport::{CERTIFICATE_FILE, Holder};
use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

use crate::output::{self, Format, note};

pub const HELP: &str = "\
A client is known by the name in its certificate. Once access control is enabled, a client that is no
admin may do only what its permits allow, and only its owner may cancel, close or resume a scan.

Examples:
  allot access allow analytics owner --prefix analytics/
  allot access enable";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows the permits, the quotas and the revoked certificates. A client sees only its own
    #[command(after_help = "Example:\n  allot access list --json")]
    List(Format),
    /// Gives a client a role for the scan ids and storage names that begin with a prefix
    #[command(
        after_help = "Examples:\n  allot access allow analytics owner --prefix analytics/\n  \
                            allot access allow '*' reader --prefix ''"
    )]
    Allow {
        /// The name in its certificate, or * for every client
        name: String,
        /// It replaces the role that the client had for this prefix
        role: Role,
        /// An empty one stands for all scans and storages
        #[arg(long)]
        prefix: String,
    },
    /// Takes away a client's permit for a prefix
    #[command(after_help = "Example:\n  allot access remove analytics --prefix analytics/")]
    Remove {
        name: String,
        /// As `allot access list` shows it
        #[arg(long)]
        prefix: String,
    },
    /// Limits the memory that one client's scans, refs and moves take in the cluster
    #[command(after_help = "Example:\n  allot access quota analytics 128MiB")]
    Quota {
        /// The name in its certificate, or * for each client that has no quota of its own
        name: String,
        /// A size, or `none` to remove the quota
        #[arg(value_parser = parse_quota)]
        size: Quota,
    },
    /// Holds clients to their permits and quotas, at once
    #[command(after_help = "Example:\n  allot access enable")]
    Enable,
    /// Lets every client do all but an admin's work again. The permits and quotas are kept
    #[command(after_help = "Example:\n  allot access disable")]
    Disable,
    /// Shuts out a certificate, and closes its connections
    #[command(
        after_help = "Examples:\n  allot access revoke certs/laptop\n  allot access revoke --name laptop"
    )]
    Revoke(Certificate),
    /// Takes back a revocation
    #[command(after_help = "Example:\n  allot access reinstate --name laptop")]
    Reinstate(Certificate),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    /// Sees scans with their outputs, and storages
    Reader,
    /// Also works on scans, and takes refs
    Worker,
    /// Also starts scans and takes moves, and cancels, closes, resumes and adopts its own
    Owner,
}

#[derive(Clone, Copy)]
pub struct Quota(Option<u64>);

#[derive(clap::Args)]
pub struct Certificate {
    /// The certificate's file, or the folder that has it
    #[arg(required_unless_present = "name", conflicts_with_all = ["name", "serial"])]
    path: Option<PathBuf>,

    /// Every certificate with this name, also those that are made later
    #[arg(long)]
    name: Option<String>,

    /// Only the one of that name with this serial number, in hexadecimal
    #[arg(long, requires = "name", value_parser = parse_serial)]
    serial: Option<String>,
}

pub async fn run(admin: &Admin, command: Command) -> Result<()> {
    let is_about_permits = matches!(command, Command::Allow { .. } | Command::Quota { .. });
    let access = match command {
        Command::List(Format { json: true }) => return output::json(&admin.access().await?),
        Command::List(_) => return print(&admin.access().await?),
        Command::Allow { name, role, prefix } => {
            let role = match role {
                Role::Reader => AccessRole::Reader,
                Role::Worker => AccessRole::Worker,
                Role::Owner => AccessRole::Owner,
            };
            ensure!(
                !prefix.ends_with('*'),
                "a prefix is no pattern. For all that begin with it, leave out the *"
            );
            admin.permit(&name, &prefix, Some(role)).await?
        }
        Command::Remove { name, prefix } => {
            // The cluster takes the removal of nothing for a repeat, and would let a typo pass.
            let permits = admin.access().await?.permits;
            let access = admin.permit(&name, &prefix, None).await?;
            ensure!(
                permits.iter().any(|it| it.name == name && it.prefix == prefix),
                "{name:?} has no permit for the prefix {prefix:?}. See `allot access list`"
            );
            access
        }
        Command::Quota { name, size } => admin.set_memory_quota(&name, size.0).await?,
        Command::Enable => admin.enable_access_control(true).await?,
        Command::Disable => admin.enable_access_control(false).await?,
        Command::Revoke(certificate) => {
            let (name, serial) = certificate.identify()?;
            admin.revoke(&name, serial.as_deref()).await?;
            note!("revoked {}", in_words(&name, serial.as_deref()));
            return Ok(());
        }
        Command::Reinstate(certificate) => return reinstate(admin, certificate).await,
    };
    if is_about_permits && !access.enabled {
        note!("this has no effect until `allot access enable`");
    } else if access.enabled && access.permits.is_empty() {
        note!(
            "there are no permits, so only admins are served. Add some with `allot access allow`"
        );
    }
    Ok(())
}

async fn reinstate(admin: &Admin, certificate: Certificate) -> Result<()> {
    let (name, serial) = certificate.identify()?;
    let before = admin.access().await?.revoked;
    let after = admin.reinstate(&name, serial.as_deref()).await?.revoked;
    let subject = in_words(&name, serial.as_deref());
    ensure!(
        before.iter().any(|it| it.name == name && it.serial == serial),
        "there is no revocation of {subject}. See `allot access list`"
    );
    match after.iter().filter(|it| it.name == name).count() {
        0 => note!("reinstated {subject}"),
        more => note!("took back the revocation of {subject}. That name still has {more} more"),
    }
    Ok(())
}

impl Certificate {
    fn identify(self) -> Result<(String, Option<String>)> {
        let Some(path) = self.path else { return Ok((self.name.unwrap_or_default(), self.serial)) };
        let path = if path.is_dir() { path.join(CERTIFICATE_FILE) } else { path };
        let holder = Holder::read(&path).context("give a certificate or its folder, or --name")?;
        ensure!(
            !holder.is_ca,
            "that is a CA's certificate, which shuts out nobody. To drop a CA, take it out of the nodes' ca.crt"
        );
        Ok((holder.name, Some(holder.serial)))
    }
}

fn in_words(name: &str, serial: Option<&str>) -> String {
    match serial {
        Some(serial) => format!("the certificate of {name:?} with the serial number {serial}"),
        None => format!("every certificate of {name:?}"),
    }
}

fn parse_quota(text: &str) -> Result<Quota> {
    let size = (text != "none").then(|| text.parse::<ByteSize>().map_err(|error| anyhow!(error)));
    Ok(Quota(size.transpose()?.map(|size| size.as_u64())))
}

/// Takes each form in which openssl prints one.
fn parse_serial(text: &str) -> Result<String> {
    let digits = text.trim().trim_start_matches("serial=").replace(':', "").to_lowercase();
    ensure!(
        !digits.is_empty() && digits.chars().all(|digit| digit.is_ascii_hexdigit()),
        "it is not hexadecimal"
    );
    Ok(Some(digits.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0").into())
}

fn print(Access { enabled, permits, quotas, revoked, .. }: &Access) -> Result<()> {
    output::line(match enabled {
        true => "Access control is enabled.",
        false => "Access control is disabled, so permits and quotas have no effect.",
    })?;
    let permits =
        permits.iter().map(|it| [it.name.clone(), it.role.to_string(), format!("{:?}", it.prefix)]);
    section(["CLIENT", "ROLE", "PREFIX"], permits)?;
    let size = |bytes| ByteSize(bytes).to_string();
    let quotas = quotas.iter().map(|it| {
        let used = if it.name == "*" { "-".into() } else { size(it.used_bytes) };
        [it.name.clone(), used, it.bytes.map_or("none".into(), size)]
    });
    section(["CLIENT", "MEMORY", "QUOTA"], quotas)?;
    let revoked =
        revoked.iter().map(|it| [it.name.clone(), it.serial.clone().unwrap_or("all".into())]);
    section(["REVOKED", "SERIAL NUMBER"], revoked)
}

fn section<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    output::line("")?;
    output::table(header, rows)
}
