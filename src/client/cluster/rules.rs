//! Makes the calls that need a newer version of the ledger's rules, and explains a refusal.
//!
//! All coordinators must apply the log alike, so a cluster takes up a new version of the *rules*
//! only when every member knows it. Until then it refuses the newer calls as unknown. The client
//! then asks the nodes which of them are in the way, and names those in the error. If none is, the
//! cluster is about to change over, and the call is tried again.

use allot_proto::v1;
use tokio::time::{Instant, sleep};

use super::RETRY_PAUSE;
use super::survey::Survey;
use crate::{Client, Error, ErrorKind, Result};

impl Client {
    /// Makes a call that older rules refuse. `deed` is the subject of "needs".
    pub(crate) async fn with_rules<T, F: Future<Output = Result<T>>>(
        &self,
        rules: u32,
        deed: &str,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + self.request_timeout;
        loop {
            match call().await {
                Err(error) if error.is_unknown_kind() => {}
                result => return result,
            }
            let (dialer, addresses) = self.link.nodes();
            let mut obstacles = Survey::take(dialer, &addresses).await.obstacles_to(rules);
            // With nothing in its way, the cluster is about to rise.
            if obstacles.is_empty() && Instant::now() < deadline {
                sleep(RETRY_PAUSE).await;
                continue;
            }
            obstacles.push("See `allot status`".into());
            let why =
                format!("{deed} needs version {rules} of the rules. {}", obstacles.join(". "));
            return Err(Error::new(ErrorKind::NeedsUpgrade, why));
        }
    }
}

impl Survey {
    /// None if no node of the cluster has answered.
    pub(super) fn rules_in_force(&self) -> Option<u32> {
        self.insiders().map(|(_, status)| status.rules_in_force.max(1)).max()
    }

    /// None if the cluster uses the newest rules that any of its nodes knows.
    pub(super) fn rules_warning(&self) -> Option<String> {
        let in_force = self.rules_in_force()?;
        let known = self.insiders().map(|(_, status)| status.rules).max()?;
        let obstacles = self.obstacles_to(known).join(". ");
        (in_force < known && !obstacles.is_empty()).then(|| {
            format!(
                "the cluster uses version {in_force} of the rules, and not yet {known}. {obstacles}"
            )
        })
    }

    /// A sentence for each thing to do, without its full stop.
    fn obstacles_to(&self, rules: u32) -> Vec<String> {
        let members = self.newest().map_or(&[][..], |newest| &newest.members);
        let has_risen = self.rules_in_force() >= Some(rules);
        let sentence = |advice: &str, applies: &dyn Fn(Option<&v1::NodeStatus>) -> bool| {
            let named = members.iter().filter(|member| applies(self.status_of(member)));
            let named = Vec::from_iter(named.map(|it| format!("node {} ({})", it.id, it.address)));
            (!named.is_empty()).then(|| format!("{advice} {}", named.join(" and ")))
        };
        let holds = |status: &v1::NodeStatus| status.held_rules.is_some_and(|held| held < rules);
        let sentences = [
            sentence("Upgrade", &|status| status.is_some_and(|status| status.rules < rules)),
            sentence("Remove `hold_rules` from", &|status| !has_risen && status.is_some_and(holds)),
            sentence("Start or remove", &|status| !has_risen && status.is_none()),
        ];
        sentences.into_iter().flatten().collect()
    }
}
